// Sequences and optional values, which dissolve into plain tensors here.

#include "converter/onnx/sequences.h"
#include "converter/onnx/node.h"
#include "converter/onnx/scope.h"

namespace skiff::onnx {
namespace {

using Kind = Value::Kind;

// Runs `action` on input 0. If that comes from a refused node there is nothing more to report.
template <void (*action)(OnnxNode&, Value)>
void with_sequence(OnnxNode& node) {
  Value sequence = node.value(0);
  if (sequence.kind == Kind::refused) return node.skip();
  require_supported(sequence.kind != Kind::carried,
                    "a loop can carry a sequence only to append to it");
  require_supported(sequence.kind == Kind::list || sequence.kind == Kind::parts,
                    "its sequence is not known before the run");
  action(node, std::move(sequence));
}

void require_list(const Value& sequence) {
  require_supported(sequence.kind == Kind::list,
                    "the length of its sequence depends on a shape, which is not supported here");
}

// Input `index` as a position in [0, end).
ptrdiff_t position_in(OnnxNode& node, size_t index, const Value& sequence, int64_t end) {
  const Tensor* tensor = node.constant_input(index);
  require_supported(tensor != nullptr && tensor->shape.elements() == 1,
                    "its position must be a constant");
  const int64_t given = LoadedConstant(*tensor).integer(0);
  const int64_t position = given < 0 ? given + std::ssize(sequence.items) : given;
  require(position >= 0 && position < end, "position ", given, " lies outside a sequence of ",
          sequence.items.size());
  return static_cast<ptrdiff_t>(position);
}

TensorId join(GraphBuilder& graph, std::vector<TensorId> items, int64_t axis, bool new_axis) {
  if (new_axis) {
    for (TensorId& item : items) item = graph.unsqueeze(item, {axis});
  }
  return graph.concat(std::move(items), axis);
}

bool is_stacked(const Value& sequence) {
  return sequence.kind == Kind::parts && sequence.axis == 0 && !sequence.keep_axis;
}

// Makes one axis of two neighbours, the first of which is `axis`.
TensorId merge_axes(GraphBuilder& graph, TensorId x, int64_t axis) {
  const TensorId shape = graph.op("Shape", {x});
  const auto part = [&](int64_t begin, int64_t end) {
    return graph.slice(shape, 0, begin, end == 0 && axis < 0 ? kMaxRank : end);
  };
  std::vector<TensorId> extents{
      graph.slice(shape, 0, 0, axis),
      graph.binary("mul", part(axis, axis + 1), part(axis + 1, axis + 2))};
  if (axis != -2) extents.push_back(part(axis + 2, kMaxRank));
  return graph.op("Reshape", {x, graph.concat(extents, 0)});
}

// The rank is not known yet, and only Einsum moves an axis without it.
TensorId join_stacked(GraphBuilder& graph, TensorId stacked, int64_t axis, bool new_axis) {
  require(axis > -kMaxRank && axis < kMaxRank, "axis ", axis, " is out of range");
  const int64_t place = axis < 0 && !new_axis ? axis - 1 : axis;
  const std::string others =
      std::string("bcdefghijklm").substr(0, static_cast<size_t>(place < 0 ? -place - 1 : place));
  if (place != 0) {
    const std::string equation = place > 0 ? text("a", others, "...->", others, "a...")
                                           : text("a...", others, "->...a", others);
    stacked = graph.op("Einsum", {stacked}, {{"equation", equation}});
  }
  return new_axis ? stacked : merge_axes(graph, stacked, place);
}

TensorId split_points(GraphBuilder& graph, const Value& parts) {
  const TensorId sizes = parts.part_sizes != kAbsent ? parts.part_sizes : graph.integer(1);
  return graph.op("SplitPoints", {parts.tensor, sizes}, {{"axis", parts.axis}});
}

void construct(OnnxNode& node) {
  node.ignore("dtype");  // of an empty sequence; its items bring their own
  Value sequence{.kind = Kind::list};
  for (size_t index = 0; index < node.input_count(); ++index) {
    sequence.items.push_back(node.input(index));
  }
  node.set_value(0, sequence);
}

void split_to_sequence(OnnxNode& node) {
  const int64_t axis = node.integer("axis", 0);
  const bool keep_axis = node.flag("keepdims", true) || node.has_input(1);
  const Tensor* sizes = node.constant_input(1);
  if (sizes == nullptr || sizes->shape.rank() != 1) {
    return node.set_value(0, {.kind = Kind::parts,
                              .tensor = node.input(),
                              .part_sizes = node.optional_input(1),
                              .axis = axis,
                              .keep_axis = keep_axis});
  }
  const auto count = static_cast<size_t>(sizes->shape[0]);
  node.spend_on_tensors(count);
  node.set_value(0, {.kind = Kind::list,
                     .items = node.graph.op_n("Split", node.inputs(), count, {{"axis", axis}})});
}

void at(OnnxNode& node, Value sequence) {
  GraphBuilder& graph = node.graph;
  if (sequence.kind == Kind::list) {
    if (node.constant_input(1) != nullptr) {
      const ptrdiff_t position = position_in(node, 1, sequence, std::ssize(sequence.items));
      return node.set_output(sequence.items.begin()[position]);
    }
    return node.emit("Gather",
                     {join(graph, sequence.items, 0, true), graph.reshape(node.input(1), {})});
  }
  const TensorId position = graph.reshape(node.input(1), sequence.keep_axis ? Shape{1} : Shape());
  if (sequence.part_sizes == kAbsent) {
    return node.emit("Gather", {sequence.tensor, position}, {{"axis", sequence.axis}});
  }
  const TensorId points = split_points(graph, sequence);
  node.emit("Slice",
            {sequence.tensor, graph.op("Gather", {graph.slice(points, 0, 0, -1), position}),
             graph.op("Gather", {graph.slice(points, 0, 1, kMaxExtent), position}),
             graph.integers(Shape{sequence.axis})});
}

void length(OnnxNode& node, Value sequence) {
  GraphBuilder& graph = node.graph;
  if (sequence.kind == Kind::list)
    return node.set_output(graph.integer(std::ssize(sequence.items)));
  const TensorId points = graph.reshape(graph.op("Shape", {split_points(graph, sequence)}), {});
  node.set_output(graph.binary("sub", points, graph.integer(1)));
}

void insert(OnnxNode& node, Value sequence) {
  require_list(sequence);
  const ptrdiff_t count = std::ssize(sequence.items);
  const ptrdiff_t position = node.has_input(2) ? position_in(node, 2, sequence, count + 1) : count;
  sequence.items.insert(sequence.items.begin() + position, node.input(1));
  node.set_value(0, sequence);
}

void append_or_insert(OnnxNode& node) {
  Value sequence = node.value(0);
  if (sequence.kind != Kind::carried || node.has_input(2)) return with_sequence<insert>(node);
  sequence.items.push_back(node.input(1));
  node.set_value(0, sequence);
}

void erase(OnnxNode& node, Value sequence) {
  require_list(sequence);
  const ptrdiff_t count = std::ssize(sequence.items);
  require(count > 0, "its sequence is empty");
  const ptrdiff_t position = node.has_input(1) ? position_in(node, 1, sequence, count) : count - 1;
  sequence.items.erase(sequence.items.begin() + position);
  node.set_value(0, sequence);
}

void concat(OnnxNode& node, Value sequence) {
  if (is_stacked(sequence)) {
    return node.set_output(
        join_stacked(node.graph, sequence.tensor, node.integer("axis"), node.flag("new_axis")));
  }
  require_list(sequence);
  node.spend_on_tensors(sequence.items.size());
  node.set_output(
      join(node.graph, std::move(sequence.items), node.integer("axis"), node.flag("new_axis")));
}

void optional(OnnxNode& node) {
  node.ignore("type");
  node.set_value(0, node.has_input(0) ? node.value(0) : Value{.kind = Kind::nothing});
}

void has_element(OnnxNode& node) {
  const bool present = node.has_input(0) && node.value(0).kind != Kind::nothing;
  node.set_output(node.graph.scalar(present ? 1 : 0, DType::boolean));
}

void get_element(OnnxNode& node) {
  const Value value = node.value(0);
  require_supported(value.kind != Kind::nothing, "its optional value is empty");
  node.set_value(0, value);
}

constexpr Handler kHandlers[] = {
    {"ConcatFromSequence", with_sequence<concat>},
    {"Optional", optional},
    {"OptionalGetElement", get_element},
    {"OptionalHasElement", has_element},
    {"SequenceAt", with_sequence<at>},
    {"SequenceConstruct", construct},
    {"SequenceEmpty", construct},
    {"SequenceErase", with_sequence<erase>},
    {"SequenceInsert", append_or_insert},
    {"SequenceLength", with_sequence<length>},
    {"SplitToSequence", split_to_sequence},
};

}  // namespace

TensorId stack(GraphBuilder& graph, std::vector<TensorId> items) {
  return join(graph, std::move(items), 0, true);
}

Value extended(GraphBuilder& graph, const Value& start, TensorId appended) {
  if (!is_stacked(start)) require_list(start);
  TensorId all = merge_axes(graph, appended, 0);
  if (is_stacked(start) || !start.items.empty())
    all = graph.concat({is_stacked(start) ? start.tensor : stack(graph, start.items), all}, 0);
  return {.kind = Kind::parts, .tensor = all, .keep_axis = false};
}

std::span<const Handler> sequences_handlers() { return kHandlers; }

}  // namespace skiff::onnx
