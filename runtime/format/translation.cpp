#include "runtime/format/translation.h"

#include <algorithm>

#include "kernels/selection.h"
#include "runtime/graph/structure.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/rewriter.h"

namespace skiff {
namespace {

constexpr char kPosition[] = "position";

// Writers of 2019 store a scalar as [1], and Caffe's a matrix as [N, C, 1, 1].
Shape without_trailing_ones(const Shape& shape) {
  int rank = shape.rank();
  while (rank > 0 && shape[rank - 1] == 1) --rank;
  return shape.slice(0, rank);
}

// Leaves out the inputs that have no value, since an original operator may never read them.
void drop_inputs_without_value(Node& node, const std::vector<bool>& has_value) {
  for (const TensorId id : node.outputs) require(id != kAbsent, "an output index is out of range");
  for (TensorId& id : node.inputs) {
    require(id >= 0 && static_cast<size_t>(id) < has_value.size(), "input index ",
            static_cast<uint32_t>(id), " is out of range: the graph has ", has_value.size(),
            " tensors");
    if (!has_value[id]) id = kAbsent;
  }
}

std::vector<bool> tensors_with_value(const Graph& graph) {
  std::vector<bool> has_value(graph.tensors.size());
  const auto mark = [&](const std::vector<TensorId>& ids) {
    for (const TensorId id : ids) {
      if (id >= 0 && static_cast<size_t>(id) < has_value.size()) has_value[id] = true;
    }
  };
  for (size_t id = 0; id < has_value.size(); ++id) has_value[id] = graph.tensors[id].is_constant();
  mark(graph.inputs);
  for (const Node& node : graph.nodes) mark(node.outputs);
  return has_value;
}

}  // namespace

void translate_original_ops(Container& file, const fb::SubGraphDef& stored, Graph& graph) {
  const auto op_at = [&](int64_t position) -> const fb::OpDef& {
    return *stored.nodes()->Get(static_cast<uint32_t>(position))->opDef();
  };
  const auto count = static_cast<int64_t>(graph.nodes.size());
  int64_t first = 0;
  while (first < count && !is_original_op(op_at(first).attr_type())) ++first;
  if (first == count) return;
  use(Component::format_2019);

  // Sorting moves the nodes, so each takes its position along.
  const std::vector<bool> has_value = tensors_with_value(graph);
  for (int64_t position = 0; position < count; ++position) {
    Node& node = graph.nodes[static_cast<size_t>(position)];
    at_node(node, [&] {
      require_supported(!node.attributes.has(kPosition), "it cannot have a position");
      if (is_original_op(op_at(position).attr_type())) drop_inputs_without_value(node, has_value);
    });
    node.attributes.set({kPosition, position});
  }
  check_and_sort(graph, file.limits());

  Translation translation(file, stored, graph);
  for (Node& node : std::exchange(graph.nodes, {})) {
    const fb::OpDef& op = op_at(node.attributes.integer(kPosition));
    node.attributes.erase(kPosition);
    if (is_original_op(op.attr_type())) {
      at_node(node, [&] { translation.translate(node, op); });
    } else {
      translation.keep(std::move(node));
    }
  }
}

Translation::Translation(Container& file, const fb::SubGraphDef& stored, Graph& graph)
    : GraphBuilder(graph), file_(file), stored_(stored), channels_last_(graph.tensors.size()) {
  options_.limits = file.limits();
  // Only arithmetic on shapes has to be folded here, and each node has this allowance anew.
  options_.limits.fold_work = std::min<int64_t>(options_.limits.most_fold_work(), 1 << 16);
  for (TensorId id = 0; static_cast<size_t>(id) < channels_last_.size(); ++id) {
    channels_last_[id] = is_labelled_nhwc(id);
  }
}

const void* Translation::empty_table() {
  // A vtable of no fields, then the table: the distance back to that.
  alignas(uint32_t) static constexpr uint8_t kBytes[] = {4, 0, 4, 0, 4, 0, 0, 0};
  return kBytes + 4;
}

void Translation::translate(const Node& node, const fb::OpDef& op) {
  node_ = &node;
  op_ = &op;
  begin_node(node.name, node.policy);
  first_node_ = graph_.nodes.size();
  file_.count_nodes(-1);  // what it becomes counts instead
  const size_t tensors = graph_.tensors.size();
  answers_.clear();
  for (std::optional<Error> first_error;;) {
    try {
      return try_reading();
    } catch (const Error& error) {
      if (!first_error) first_error = error;
    }
    file_.count_nodes(-static_cast<int64_t>(graph_.nodes.size() - first_node_));
    graph_.nodes.resize(first_node_);
    graph_.tensors.resize(tensors);
    inferred_.resize(tensors);
    // Counts in binary, so that the last question asked is the first to be answered otherwise.
    while (!answers_.empty() && answers_.back()) answers_.pop_back();
    if (answers_.empty()) throw Error(*first_error);
    answers_.back() = true;
  }
}

void Translation::try_reading() {
  asked_ = 0;
  const bool has_several = tag() == fb::OpT::DetectionPostProcess || tag() == fb::OpT::NetOutput;
  require(has_several || output_count() == 1, "it has ", output_count(), " outputs, but needs 1");
  translate_node(*this);
  for (const TensorId id : node_->outputs) {
    Tensor& output = graph_[id];
    if (!output.quantization) output.type = type(id);
    output.shape = shape(id);
    output.has_shape = true;
    checked_bytes(output.type, output.shape);
  }
}

bool Translation::second_reading() {
  constexpr size_t kMostQuestions = 5;  // the readings double with each
  if (asked_ == kMostQuestions) return false;
  if (asked_ == answers_.size()) answers_.push_back(false);
  return answers_[asked_++];
}

// A node of the core set among original ones, which may need to know what it gives.
void Translation::keep(Node node) {
  const bool is_stored = std::all_of(node.outputs.begin(), node.outputs.end(), [&](TensorId id) {
    return id == kAbsent || facts(id).type != DType::unknown;
  });
  const bool has_body = std::any_of(node.attributes.begin(), node.attributes.end(),
                                    [](const Attribute& each) { return each.graph != nullptr; });
  const bool is_ready = std::all_of(node.inputs.begin(), node.inputs.end(), [&](TensorId id) {
    return id == kAbsent || facts(id).type != DType::unknown;
  });
  at_node(node, [&] {
    if (is_stored || has_body || !is_ready) return;
    const OpDef& def = op_def(node.op);
    // Some conditional operators have no shape rule until the whole graph's masks are known.
    if (!def.internal && (def.create != nullptr || def.lower != nullptr)) infer(node);
  });
  GraphBuilder::add(std::move(node));
}

void Translation::add(Node node) {
  file_.charge(node.name.size());
  infer(node);
  GraphBuilder::add(std::move(node));
  file_.count_nodes(1);
}

// Applies the runtime's own shape rules, in a graph of this node alone.
void Translation::infer(const Node& node) {
  Graph alone;
  Rewriter rewriter(alone, options_);
  Node copy = node;
  for (TensorId& id : copy.inputs) {
    if (id == kAbsent) continue;
    // Shape rules read only short lists, and weights should stay untouched.
    const Tensor& input = graph_[id];
    const bool is_short = input.is_constant() && !input.quantization && input.bytes() <= 256;
    id = rewriter.constant(type(id), shape(id), is_short ? input.value : Constant());
  }
  for (TensorId& id : copy.outputs) {
    if (id != kAbsent) id = rewriter.tensor();
  }
  rewriter.add(copy);
  inferred_.resize(graph_.tensors.size());
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (node.outputs[index] == kAbsent) continue;
    const Tensor& output = alone[copy.outputs[index]];
    if (!output.is_dynamic()) inferred_[node.outputs[index]] = {output.type, output.shape};
  }
}

Translation::Facts Translation::stored_facts(const Tensor& tensor) {
  const bool is_open = std::count(tensor.shape.begin(), tensor.shape.end(), kUnknownExtent) != 0;
  if (!tensor.has_shape || is_open || tensor.type == DType::unknown) return {};
  checked_bytes(real_type(tensor), tensor.shape);
  return {real_type(tensor), tensor.shape};
}

Translation::Facts Translation::facts(TensorId id) const {
  const bool is_inferred =
      static_cast<size_t>(id) < inferred_.size() && inferred_[id].type != DType::unknown;
  return is_inferred ? inferred_[id] : stored_facts(graph_[id]);
}

DType Translation::type(TensorId id) const {
  const DType known = facts(id).type;
  if (known == DType::unknown) {
    fail(Status::unsupported, "an operator of 2019 needs a type and fixed dims for ",
         describe_tensor(graph_, id));
  }
  return known;
}

Shape Translation::shape(TensorId id) const {
  type(id);
  return facts(id).shape;
}

TensorId Translation::stored_input(size_t index) const {
  require(index < input_count(), "it has ", input_count(), " inputs, but needs ", index + 1);
  return static_cast<TensorId>(op_->inputIndex()->Get(static_cast<uint32_t>(index)));
}

TensorId Translation::input(size_t index) const {
  const TensorId id = stored_input(index);
  if (!has_input(index)) {
    fail(Status::invalid_model, "it reads ", describe_tensor(graph_, id),
         ", which has no data and no producer");
  }
  return id;
}

Shape Translation::input_shape(size_t index) const { return shape(stored_input(index)); }

std::optional<Shape> Translation::stored_shape(size_t output) const {
  const Tensor& tensor = graph_[node_->output(output)];
  const bool is_open = std::count(tensor.shape.begin(), tensor.shape.end(), kUnknownExtent) != 0;
  if (!tensor.has_shape || is_open) return {};
  return tensor.shape;
}

DType Translation::stored_type(DType if_undefined) const {
  const DType stored = real_type(graph_[node_->output()]);
  return stored == DType::unknown ? if_undefined : stored;
}

void Translation::pass_on_quantization() {
  if (output_count() == 0) return;
  const Tensor& from = graph_[input()];
  Tensor& to = graph_[node_->output()];
  if (to.type == from.type && !to.quantization && from.quantization.scales.size() == 1) {
    to.quantization = from.quantization;
  }
}

bool Translation::is_labelled_nhwc(TensorId id) const {
  return stored_.allTensors()->Get(static_cast<uint32_t>(id))->format() == fb::Format::NHWC;
}

bool Translation::is_channels_last(TensorId id, fb::DataFormatType format) {
  const bool known = channels_last_[id];
  const bool is_certain = known ? is_labelled_nhwc(id) && !graph_[id].is_constant()
                                : format != fb::DataFormatType::NHWC;
  return is_certain ? known : known != second_reading();
}

TensorId Translation::to_layout(bool channels_last, TensorId id) {
  return transpose(id, channels_last ? Shape{0, 2, 3, 1} : Shape{0, 3, 1, 2});
}

TensorId Translation::in_layout_of(TensorId id, TensorId like) {
  const Shape from = shape(id);
  const bool wanted = channels_last_[like];
  if (channels_last_[id] == wanted || from.rank() != 4 || shape(like).rank() != 4) return id;
  // NCHW is also the label of whatever has no layout, such as one value for each channel.
  const bool fits = from[wanted ? 3 : 1] == from.elements();
  const bool differs = is_labelled_nhwc(id) != is_labelled_nhwc(like) && !fits;
  return differs != second_reading() ? to_layout(wanted, id) : id;
}

void Translation::give_in(bool channels_last, TensorId result, TensorId like,
                          bool honour_last_conv) {
  const TensorId output = node_->output();
  bool wanted = channels_last;
  if (honour_last_conv && op_->isLastConv()) {
    wanted = true;
  } else if (shape(result).rank() == 4 && shape(like).rank() == 4) {
    const bool labelled = is_labelled_nhwc(output);
    const bool is_stated = labelled || (is_labelled_nhwc(like) && stored_shape());
    if (is_stated && labelled != channels_last && !second_reading()) wanted = labelled;
  }
  give(wanted == channels_last ? result : to_layout(wanted, result));
  channels_last_[output] = is_labelled_nhwc(output) || (wanted && shape(output).rank() == 4);
}

void Translation::give(TensorId result, size_t output) {
  const TensorId target = node_->output(output);
  const std::optional<Shape> stored = stored_shape(output);
  if (stored && *stored != shape(result)) {
    require(without_trailing_ones(*stored) == without_trailing_ones(shape(result)),
            "its output is stored with dims ", *stored, ", but it computes ", shape(result));
    result = reshape(result, *stored);
  }
  // A tensor without dims may have been left blank altogether.
  const DType wanted = real_type(graph_[target]);
  const bool is_blank = !stored && graph_[target].type == DType::f32;
  if (wanted != DType::unknown && wanted != type(result) && !is_blank) {
    require(is_float(wanted) && is_float(type(result)), "its output is stored as ",
            graph_[target].type, ", but it computes ", type(result));
    result = cast(result, wanted);
  }
  const bool is_newest = graph_.nodes.size() > first_node_ &&
                         static_cast<size_t>(result) >= channels_last_.size() &&
                         graph_.nodes.back().outputs == std::vector{result};
  if (!is_newest) return assign(target, result);
  graph_.nodes.back().outputs = {target};
  inferred_[target] = inferred_[result];
}

}  // namespace skiff
