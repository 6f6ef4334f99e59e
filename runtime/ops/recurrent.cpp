#include "runtime/ops/recurrent.h"
#include "runtime/ops/extents.h"

#include <algorithm>

namespace skiff {
namespace {

void read_functions(const Attributes& attributes, reference::Recurrence& g) {
  const size_t count = g.cell == Cell::rnn ? 1 : (g.cell == Cell::gru ? 2 : 3);
  const std::string_view words = attributes.word("activations", "");
  const std::span<const double> alphas = attributes.reals("alphas");
  const std::span<const double> betas = attributes.reals("betas");
  for (size_t index = 0; index < count * static_cast<size_t>(g.directions); ++index) {
    GateFunction& function = g.functions[index / count][index % count];
    function.kind = index % count == 0 && count > 1 ? GateKind::sigmoid : GateKind::tanh;
    if (words.empty()) continue;
    const std::string_view word = word_at(words, static_cast<int>(index));
    require(!word.empty(), "it names only ", index, " activations");
    const int kind = word_index(kGateWords, word);
    require_supported(kind >= 0, "activation ", Quoted{word}, " is not supported");
    function = {static_cast<GateKind>(kind), index < alphas.size() ? alphas[index] : 0,
                index < betas.size() ? betas[index] : 0};
  }
}

// Exporters often write lengths that leave nothing out.
bool drop_full_lengths(GraphBuilder& graph, const Node& node) {
  const Tensor& x = graph[node.input(Recurrent::x)];
  const TensorId given = node.input(Recurrent::lengths);
  if (x.shape.rank() != 3 || given == kAbsent || !graph[given].has_value()) return false;
  const int time = node.attributes.flag("batch_first") ? 1 : 0;
  if (graph[given].shape != Shape{x.shape[1 - time]} || is_float(graph[given].type)) return false;
  for (const Extent length : elements_of(graph.graph(), given)) {
    if (length != x.shape[time]) return false;
  }
  if (!graph.symbols().assume_at_most(1, x.shape[time])) return false;
  Node plain = node;
  plain.inputs[Recurrent::lengths] = kAbsent;
  graph.add(plain);
  return true;
}

#define SKIFF_RECURRENT_ATTRIBUTES "direction batch_first hidden_size activations alphas betas clip"

constexpr OpDef kOps[] = {
    {.name = "RNN",
     .inputs = {3, 6},
     .outputs = {0, 2},
     .attributes = SKIFF_RECURRENT_ATTRIBUTES,
     .lower = drop_full_lengths,
     .lowers_dynamic = true,
     .create = make<Recurrent>},
    {.name = "GRU",
     .inputs = {3, 6},
     .outputs = {0, 2},
     .attributes = SKIFF_RECURRENT_ATTRIBUTES " linear_before_reset",
     .lower = drop_full_lengths,
     .lowers_dynamic = true,
     .create = make<Recurrent>},
    {.name = "LSTM",
     .inputs = {3, 11},
     .outputs = {0, 3},
     .attributes = SKIFF_RECURRENT_ATTRIBUTES " input_forget cell_clip projection_clip",
     .lower = drop_full_lengths,
     .lowers_dynamic = true,
     .create = make<Recurrent>},
};

}  // namespace

std::span<const OpDef> recurrent_ops() { return kOps; }

Recurrent::Recurrent(const Node& node)
    : declared_hidden_(node.attributes.integer("hidden_size", -1)) {
  const Attributes& attributes = node.attributes;
  reference::Recurrence& g = recurrence_;
  g.cell = static_cast<Cell>(word_index("RNN GRU LSTM", node.op));
  const int direction = attributes.choice<int>("direction", "forward reverse bidirectional");
  g.reversed = direction == 1;
  g.directions = direction == 2 ? 2 : 1;
  g.batch_first = attributes.flag("batch_first");
  g.resets_last = attributes.flag("linear_before_reset");
  g.couples_gates = attributes.flag("input_forget");
  g.clip = attributes.real("clip", 0);
  g.cell_clip = attributes.real("cell_clip", 0);
  g.projection_clip = attributes.real("projection_clip", 0);
  require(g.clip >= 0 && g.cell_clip >= 0 && g.projection_clip >= 0, "a clip is negative");
  read_functions(attributes, g);
}

void Recurrent::infer(const Call& call) {
  reference::Recurrence& g = recurrence_;
  const TensorView& input = call.in(x);
  require_float(input);
  require(input.rank() == 3 && call.in(r).rank() == 3, "its input ", input.shape,
          " and its recurrent weights ", call.in(r).shape, " must have rank 3");
  g.steps = input.shape[g.batch_first ? 1 : 0];
  g.batch = input.shape[g.batch_first ? 0 : 1];
  g.input = input.shape[2];
  g.hidden = call.in(r).shape[1] / gate_count(g.cell);
  g.output = call.has_input(projection) ? call.in(r).shape[2] : g.hidden;
  require(declared_hidden_ < 0 || declared_hidden_ == g.hidden, "hidden_size is ", declared_hidden_,
          ", but its recurrent weights are ", call.in(r).shape);

  const int64_t rows = gate_count(g.cell) * g.hidden;
  const auto state = [&](int64_t size) {
    return g.batch_first ? Shape{g.batch, g.directions, size} : Shape{g.directions, g.batch, size};
  };
  const auto expect = [&](Input index, const char* role, const Shape& shape) {
    if (!call.has_input(index)) return;
    require(call.in(index).shape == shape, "its ", role, " has shape ", call.in(index).shape,
            ", but must have ", shape);
    if (index != lengths) require_same_type(input, call.in(index));
  };
  expect(w, "weight", {g.directions, rows, g.input});
  expect(r, "recurrent weight", {g.directions, rows, g.output});
  expect(bias, "bias", {g.directions, 2 * rows});
  expect(lengths, "list of lengths", {g.batch});
  expect(initial_h, "hidden state", state(g.output));
  expect(initial_c, "cell state", state(g.hidden));
  expect(peepholes, "peephole weight", {g.directions, 3 * g.hidden});
  expect(projection, "projection", {g.directions, g.output, g.hidden});
  expect(projection_bias, "projection's bias", {g.directions, g.output});
  expect(norm_scales, "normalization scale", {g.directions, rows});

  call.set_output(0, input.type,
                  g.batch_first ? Shape{g.batch, g.steps, g.directions, g.output}
                                : Shape{g.steps, g.directions, g.batch, g.output});
  call.set_output(1, input.type, state(g.output));
  call.set_output(2, input.type, state(g.hidden));
}

size_t Recurrent::scratch_bytes(const Call& /*call*/) const {
  return checked_size(int64_t{sizeof(double)} * reference::recurrent_scratch(recurrence_));
}

bool Recurrent::check_lengths(const Call& call) const {
  bool whole = true;
  for (int64_t index = 0; call.has_input(lengths) && index < recurrence_.batch; ++index) {
    const int64_t length = call.in(lengths).integer(index);
    if (length < 0 || length > recurrence_.steps) {
      fail(Status::run_failed, "length ", length, " is out of range for ", recurrence_.steps,
           " steps");
    }
    whole = whole && length == recurrence_.steps && length != 0;
  }
  return whole;
}

void Recurrent::run(const Call& call) {
  check_lengths(call);
  const auto in = [&](Input index) { return call.optional_in(index); };
  const auto out = [&](size_t index) {
    return call.has_output(index) ? &call.out(index) : nullptr;
  };
  reference::recur(
      recurrence_,
      {in(x), in(w), in(r), in(bias), in(lengths), in(initial_h), in(initial_c), in(peepholes),
       in(projection), in(projection_bias), in(norm_scales), out(0), out(1), out(2)},
      reinterpret_cast<double*>(call.scratch));
}

double Recurrent::multiply_adds(const Call& /*call*/) const {
  const reference::Recurrence& g = recurrence_;
  return static_cast<double>(g.steps * g.batch) *
         static_cast<double>(g.directions * gate_count(g.cell) * g.hidden) *
         static_cast<double>(std::max<int64_t>(g.input + g.output, 1));
}

}  // namespace skiff
