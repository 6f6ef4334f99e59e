// LSTM, RNN and SVDF. Their state is a variable, so it lasts from one run to the next. Quantized
// forms compute in float, and keep their state in float.
#include "converter/tflite/node.h"
#include "converter/tflite/variables.h"

namespace skiff::tflite {
namespace {

// The state in input `index`, as float32 [batch, size].
class RecurrentState {
 public:
  RecurrentState(const TfliteNode& node, size_t index)
      : node_(node), stored_(node.stored_input(index)), index_(index) {}

  TensorId read(TensorId batch, TensorId size) const {
    GraphBuilder& graph = node_.graph();
    const TensorId shape = graph.concat({batch, size}, 0);
    const TensorId value =
        stored_.is_variable() ? read_variable(node_.scope(), variable_key(node_.scope(), stored_),
                                              stored_, graph.op("Expand", {graph.scalar(0), shape}))
                              : node_.input(index_);
    graph.begin_node(node_.name());
    return graph.op("Reshape", {value, shape});
  }

  void assign(TensorId value) const {
    if (!stored_.is_variable()) return;
    const TensorId matrix = node_.graph().op("Flatten", {value}, {{"axis", -1}});
    assign_variable(node_.scope(), variable_key(node_.scope(), stored_), stored_, matrix);
  }

 private:
  const TfliteNode& node_;
  const fb::Tensor& stored_;
  size_t index_;
};

struct Cell {
  fb::Activation activation;
  bool time_major = true;
  bool reversed = false;
  double cell_clip = 0, projection_clip = 0;
};

// For a sequence of rank 3. `gated` puts the function where an LSTM has its two.
Attributes cell_attributes(const Cell& cell, bool gated) {
  struct Function {
    const char* word;
    double alpha, beta;
  };
  constexpr Function kFunctions[] = {
      {"affine", 1, 0}, {"relu", 0, 0}, {"clamp", -1, 1}, {"clamp", 0, 6}, {"tanh", 0, 0}};
  const auto number = static_cast<size_t>(cell.activation);
  require_supported(number < std::size(kFunctions), "activation ", number, " is not supported");
  const Function& f = kFunctions[number];
  return {{"direction", cell.reversed ? "reverse" : "forward"},
          {"batch_first", !cell.time_major},
          {"activations", gated ? text("sigmoid ", f.word, " ", f.word) : f.word},
          {"alphas", std::vector<double>(gated ? 3 : 1, f.alpha)},
          {"betas", std::vector<double>(gated ? 3 : 1, f.beta)}};
}

// Turns the operands of one direction into those of Skiff's operator, and its result back.
class Layer {
 public:
  Layer(const TfliteNode& node, Cell cell) : node_(node), graph_(node.graph()), cell_(cell) {
    is_sequence_ = node.input_rank() == 3;
    if (!is_sequence_) cell_.time_major = true;
    x_ = is_sequence_ ? node.input() : graph_.unsqueeze(node.input(), {0});
    batch_ = node.extents(x_, cell_.time_major ? 1 : 0, cell_.time_major ? 2 : 1);
  }

  // `first` is the position of the input gate's weights; `norms` that of its scale, or 0.
  TensorId lstm(size_t first, size_t states, size_t norms) const {
    const TensorId w = gates(first);
    const TensorId r = gates(first + 4);
    const RecurrentState h(node_, states);
    const RecurrentState c(node_, states + 1);
    const TensorId output_size = node_.extents(r, 2, 3);
    const TensorId hidden_size = node_.extents(node_.input(first + 3), 0, 1);
    TensorId peepholes = kAbsent;
    if (node_.has_input(first + 10)) {
      peepholes = joined({input_gate(first + 8), weight(first + 10), weight(first + 9)});
    }
    TensorId scales = kAbsent;
    if (norms != 0 && node_.has_input(norms + 1)) {
      scales = joined({weight(node_.has_input(norms) ? norms : norms + 1), weight(norms + 3),
                       weight(norms + 1), weight(norms + 2)});
    }
    const auto optional = [&](size_t index) {
      return node_.has_input(index) ? joined({weight(index)}) : kAbsent;
    };
    const std::vector<TensorId> results =
        graph_.op_n("LSTM",
                    {x_, w, r, with_recurrent_bias(gates(first + 11)), kAbsent,
                     as_state(h.read(batch_, output_size)), as_state(c.read(batch_, hidden_size)),
                     peepholes, optional(first + 15), optional(first + 16), scales},
                    3,
                    cell_attributes(cell_, true)
                        .set({"cell_clip", std::max(cell_.cell_clip, 0.0)})
                        .set({"projection_clip", std::max(cell_.projection_clip, 0.0)}));
    h.assign(results[1]);
    c.assign(results[2]);
    return as_output(results[0]);
  }

  TensorId rnn() const {
    const RecurrentState h(node_, 4);
    const TensorId initial = as_state(h.read(batch_, node_.extents(node_.input(1), 0, 1)));
    const std::vector<TensorId> results =
        graph_.op_n("RNN",
                    {x_, joined({weight(1)}), joined({weight(2)}),
                     with_recurrent_bias(joined({weight(3)})), kAbsent, initial},
                    2, cell_attributes(cell_, false));
    h.assign(results[1]);
    return as_output(results[0]);
  }

 private:
  TensorId weight(size_t index) const { return node_.weights(index); }
  TensorId joined(std::vector<TensorId> parts) const {
    return graph_.unsqueeze(graph_.concat(std::move(parts), 0), {0});
  }
  // Without one of its own it is one minus the forget gate, and 1 - sigmoid(x) = sigmoid(-x).
  TensorId input_gate(size_t index) const {
    return node_.has_input(index) ? weight(index) : graph_.unary("neg", weight(index + 1));
  }
  // From input, forget, candidate and output.
  TensorId gates(size_t first) const {
    return joined({input_gate(first), weight(first + 3), weight(first + 1), weight(first + 2)});
  }
  TensorId with_recurrent_bias(TensorId bias) const {
    return graph_.concat({bias, graph_.op("Expand", {graph_.scalar(0), node_.extents(bias)})}, 1);
  }
  TensorId as_state(TensorId matrix) const {
    return graph_.unsqueeze(matrix, {cell_.time_major ? 0 : 1});
  }
  TensorId as_output(TensorId y) const {
    return graph_.squeeze(y, is_sequence_ ? Shape{cell_.time_major ? 1 : 2} : Shape{0, 1});
  }

  const TfliteNode& node_;
  GraphBuilder& graph_;
  Cell cell_;
  bool is_sequence_;
  TensorId x_, batch_;
};

void lstm(TfliteNode& node) {
  const auto& options = node.options<fb::LstmOptions>();
  require_supported(options.kernel_type() == 0, "the basic kernel type is not supported");
  const Cell cell{options.fused_activation_function(), true, false, options.cell_clip(),
                  options.proj_clip()};
  node.emit("Identity", {Layer(node, cell).lstm(1, 18, 20)});
}

void sequence_lstm(TfliteNode& node) {
  const auto& options = node.options<fb::SequenceLstmOptions>();
  require_supported(!options.diagonal_recurrent_tensors(),
                    "diagonal recurrent weights are not supported");
  const Cell cell{options.fused_activation_function(), options.time_major(), false,
                  options.cell_clip(), options.proj_clip()};
  node.emit("Identity", {Layer(node, cell).lstm(1, 18, 20)});
}

void bidirectional_lstm(TfliteNode& node) {
  const auto& options = node.options<fb::BidirectionalLstmOptions>();
  require_supported(!node.has_input(39), "an auxiliary input is not supported");
  Cell cell{options.fused_activation_function(), options.time_major(), false, options.cell_clip(),
            options.proj_clip()};
  const TensorId forward = Layer(node, cell).lstm(1, 35, 0);
  cell.reversed = true;
  const TensorId backward = Layer(node, cell).lstm(18, 37, 0);
  if (options.merge_outputs()) return node.emit("Concat", {forward, backward}, {{"axis", -1}});
  node.graph().assign(node.output(0), forward);
  node.graph().assign(node.output(1), backward);
}

void rnn(TfliteNode& node) {
  node.emit("Identity",
            {Layer(node, {node.options<fb::RnnOptions>().fused_activation_function()}).rnn()});
}

void sequence_rnn(TfliteNode& node) {
  const auto& options = node.options<fb::SequenceRnnOptions>();
  node.emit("Identity",
            {Layer(node, {options.fused_activation_function(), options.time_major()}).rnn()});
}

// Each filter remembers its last projections of the input, and weighs them over time. A unit is
// the sum of `rank` filters.
void svdf(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const auto& options = node.options<fb::SvdfOptions>();
  const Shape time = shape_of(node.stored_input(2).shape());
  require(time.rank() == 2 && time[0] > 0 && time[1] > 0 && options.rank() > 0 &&
              time[0] % options.rank() == 0,
          "its time weights ", time, " do not fit rank ", options.rank());
  const RecurrentState state(node, 4);
  const TensorId past =
      graph.reshape(state.read(node.extents(node.input(), 0, 1), node.list({time.elements()})),
                    {-1, time[0], time[1]});
  const TensorId fresh =
      graph.op("MatMul", {node.input(), node.weights(1)}, {{"transpose_b", true}});
  const TensorId memory =
      graph.concat({graph.slice(past, 2, 1, time[1]), graph.unsqueeze(fresh, {2})}, 2);
  state.assign(graph.reshape(memory, {-1, time.elements()}));
  const TensorId weighted = graph.reshape(graph.binary("mul", memory, node.weights(2)),
                                          {-1, time[0] / options.rank(), options.rank() * time[1]});
  TensorId y = graph.reduce("sum", weighted, {2}, false);
  if (node.has_input(3)) y = graph.binary("add", y, node.wide_input(3));
  node.emit("Unary", {y},
            with_activation({{"kind", "identity"}}, options.fused_activation_function(), "kind"));
}

constexpr Handler kHandlers[] = {
    {"BIDIRECTIONAL_SEQUENCE_LSTM", bidirectional_lstm},
    {"LSTM", lstm},
    {"RNN", rnn},
    {"SVDF", svdf},
    {"UNIDIRECTIONAL_SEQUENCE_LSTM", sequence_lstm},
    {"UNIDIRECTIONAL_SEQUENCE_RNN", sequence_rnn},
};

}  // namespace

std::span<const Handler> recurrent_handlers() { return kHandlers; }

}  // namespace skiff::tflite
