// Operators that read or write at positions given as data.
#include <algorithm>
#include <cfloat>

#include "converter/tflite/node.h"

namespace skiff::tflite {
namespace {

void gather(TfliteNode& node) {
  const auto& options = node.options<fb::GatherOptions>();
  const int64_t shared = options.batch_dims();
  node.emit("Gather", {node.input(0), node.input(1)},
            {{"axis", options.axis()},
             {"batch_dims", shared < 0 ? shared + node.input_rank(1) : shared}});
}

void embedding_lookup(TfliteNode& node) {
  if (node.stored_input(1).type() == node.stored_output().type()) {
    return node.emit("Gather", {node.input(1), node.input(0)});
  }
  require_supported(is_float(node.output_type()), "it can expand its table only to floats");
  node.emit_cast(node.graph().op("Gather", {node.weights(1), node.input(0)}));
}

void gather_nd(TfliteNode& node) { node.emit("GatherND", {node.input(0), node.input(1)}); }

void one_hot(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const TensorId off_and_on =
      graph.concat({graph.reshape(node.input(3), {1}), graph.reshape(node.input(2), {1})}, 0);
  node.emit("OneHot", {node.input(0), node.input(1), off_and_on},
            {{"axis", node.options<fb::OneHotOptions>().axis()}, {"wrap_negative", false}});
}

void scatter_nd(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const TensorId zeros = graph.op("Expand", {graph.scalar_like(0, node.input(1)), node.input(2)});
  node.emit("ScatterND", {zeros, node.input(0), node.input(1)}, {{"reduction", "add"}});
}

// Inputs: indices, shape, values, and the value of all other elements.
void sparse_to_dense(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const TensorId rows = graph.concat({node.list({-1}), node.extents(node.input(1))}, 0);
  const TensorId indices = graph.op("Reshape", {node.input(0), rows});
  node.emit("ScatterND", {graph.op("Expand", {node.input(3), node.input(1)}), indices,
                          graph.op("Expand", {node.input(2), node.extents(indices, 0, 1)})});
}

// 0, 1, ... along an axis of x.
TensorId positions(TfliteNode& node, TensorId x, int axis) {
  GraphBuilder& graph = node.graph();
  return graph.op("Range",
                  {graph.integer(0), node.extents(x, axis, axis == -1 ? kMaxRank : axis + 1),
                   graph.integer(1)});
}

// The start is data, so that a cache's write position costs no new prepare.
void dynamic_update_slice(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const TensorId x = node.input(0);
  const TensorId update = node.input(1);
  const Shape whole = declared_shape(node.stored_input(0));
  const Shape part = declared_shape(node.stored_input(1));
  require(whole.rank() == part.rank(), "its update ", part, " does not fit ", whole);
  require_supported(!whole.empty() || declared_shape(node.stored_input(2)) == Shape{0},
                    "the model does not give the rank of its input");
  int indexed = whole.rank();
  while (indexed > 0 && whole[indexed - 1] == part[indexed - 1] && part[indexed - 1] >= 0)
    --indexed;
  if (indexed == 0) return node.emit("Identity", {update});

  const TensorId grid_shape = graph.concat({node.extents(update, 0, indexed), node.list({1})}, 0);
  std::vector<TensorId> grid;
  for (int axis = 0; axis < indexed; ++axis) {
    Shape along = Shape::filled(indexed + 1, 1);
    along[axis] = -1;
    grid.push_back(
        graph.op("Expand", {graph.reshape(positions(node, update, axis), along), grid_shape}));
  }
  const TensorId room = graph.binary("sub", node.extents(x), node.extents(update));
  const TensorId start =
      graph.binary("max", graph.binary("min", node.int64_input(2), room), graph.integer(0));
  node.emit(
      "ScatterND",
      {x, graph.binary("add", graph.concat(grid, -1), graph.slice(start, 0, 0, indexed)), update});
}

// Combines the rows of input 0 into `count` segments. Those with a negative id go to a spare one.
void emit_segments(TfliteNode& node, TensorId count) {
  GraphBuilder& graph = node.graph();
  const std::string_view kind = node.variant();
  const bool floats = is_float(node.output_type());
  double start = kind == "mul" ? 1 : 0;
  if (kind == "max") start = floats ? -double{FLT_MAX} : INT32_MIN;
  if (kind == "min") start = floats ? double{FLT_MAX} : INT32_MAX;
  const TensorId shape = graph.concat({graph.binary("add", count, graph.integer(1)),
                                       node.extents(node.input(0), node.input_rank(1))},
                                      0);
  const TensorId ids = graph.binary("max", node.int64_input(1), graph.integer(-1));
  const TensorId segments =
      graph.op("ScatterND",
               {graph.op("Expand", {graph.scalar(start, node.output_type()), shape}),
                graph.unsqueeze(ids, {-1}), node.input(0)},
               {{"reduction", kind}});
  node.emit("Slice", {segments, node.list({0}), count});
}

void segment_sum(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const TensorId last = graph.reduce("max", node.int64_input(1), {0}, true);
  emit_segments(node, graph.binary("add", last, graph.integer(1)));
}

void unsorted_segments(TfliteNode& node) {
  emit_segments(node, node.graph().reshape(node.int64_input(2), {1}));
}

TensorId on_diagonal(TfliteNode& node, TensorId rows, TensorId columns) {
  return node.graph().binary("equal", node.graph().unsqueeze(rows, {1}), columns);
}

void matrix_diag(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const TensorId x = node.input();
  const TensorId line = positions(node, x, -1);
  node.emit("Select",
            {on_diagonal(node, line, line), graph.unsqueeze(x, {-1}), graph.scalar_like(0, x)});
}

void matrix_set_diag(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const TensorId x = node.input(0);
  const TensorId missing =
      graph.binary("sub", node.extents(x, -1), node.extents(node.input(1), -1));
  const TensorId values = graph.op(
      "Pad", {node.input(1), graph.concat({node.list({0}), missing}, 0), kAbsent, node.list({-1})});
  node.emit("Select", {on_diagonal(node, positions(node, x, -2), positions(node, x, -1)),
                       graph.unsqueeze(values, {-2}), x});
}

void reverse_sequence(TfliteNode& node) {
  const auto& options = node.options<fb::ReverseSequenceOptions>();
  GraphBuilder& graph = node.graph();
  const int rank = node.input_rank();
  Shape order{options.batch_dim(), options.seq_dim()};
  require(order[0] != order[1] && std::min(order[0], order[1]) >= 0 &&
              std::max(order[0], order[1]) < rank,
          "axes ", order, " do not fit rank ", rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (axis != order[0] && axis != order[1]) order.push_back(axis);
  }
  const TensorId x = node.moved("Transpose", {node.input()}, {{"order", order}});
  const TensorId time = positions(node, x, 1);
  const TensorId last =
      graph.binary("sub", graph.unsqueeze(node.int64_input(1), {1}), graph.integer(1));
  const TensorId sources = graph.op(
      "Select", {graph.binary("less_equal", time, last), graph.binary("sub", last, time), time});
  node.emit("Transpose", {node.moved("Gather", {x, sources}, {{"axis", 1}, {"batch_dims", 1}})},
            {{"order", inverse_order(order)}});
}

void where(TfliteNode& node) {
  node.emit("Transpose", {node.graph().op("NonZero", {node.input()})});
}

// Gives the distinct values in their order of appearance, and each element's position among them.
void unique(TfliteNode& node) {
  const TensorId positions = node.graph().tensor();
  node.graph().op_into({node.output(0), kAbsent, positions}, "Unique", {node.input()},
                       {{"sorted", false}});
  node.emit_cast(positions, 1);
}

constexpr Handler kHandlers[] = {
    {"GATHER", gather, "", Handler::each_part, kFirstInput},
    {"EMBEDDING_LOOKUP", embedding_lookup, "", 0, input_set(1)},
    {"GATHER_ND", gather_nd, "", 0, kFirstInput},
    {"ONE_HOT", one_hot, "", Handler::raw, input_set(2, 3)},
    {"SCATTER_ND", scatter_nd, "", Handler::raw, input_set(1)},
    {"SPARSE_TO_DENSE", sparse_to_dense, "", Handler::raw, input_set(2, 3)},
    {"DYNAMIC_UPDATE_SLICE", dynamic_update_slice, "", Handler::raw, input_set(0, 1)},
    {"SEGMENT_SUM", segment_sum, "add"},
    {"UNSORTED_SEGMENT_SUM", unsorted_segments, "add"},
    {"UNSORTED_SEGMENT_PROD", unsorted_segments, "mul"},
    {"UNSORTED_SEGMENT_MAX", unsorted_segments, "max"},
    {"UNSORTED_SEGMENT_MIN", unsorted_segments, "min"},
    {"MATRIX_DIAG", matrix_diag, "", Handler::raw, kFirstInput},
    {"MATRIX_SET_DIAG", matrix_set_diag, "", Handler::raw, input_set(0, 1)},
    {"REVERSE_SEQUENCE", reverse_sequence, "", 0, kFirstInput},
    {"WHERE", where, "", Handler::raw, kFirstInput},
    {"UNIQUE", unique, "", Handler::raw, kFirstInput},
};

}  // namespace

std::span<const Handler> indexing_handlers() { return kHandlers; }

}  // namespace skiff::tflite
