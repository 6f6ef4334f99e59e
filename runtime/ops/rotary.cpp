// Rotary(x, cos, sin, positions?) turns pairs of each head's first "rotated" elements: by default
// all, and with -1 as many as the angles reach. A pair is two neighbours if "interleaved", else one
// from each half. x is [B, H, S, D], or [B, S, H * D] with "heads". cos and sin are
// [B, S, rotated / 2], or tables with a row for each position, where `positions` is [B, S]. With
// "from_position" it may be just the first one.
#include "runtime/ops/operator.h"

namespace skiff {
namespace {

TensorId reshape_keeping(GraphBuilder& graph, TensorId x, const Shape& shape) {
  return graph.op("Reshape", {x, graph.integers(shape)}, {{"zero_copies", true}});
}

TensorId positions_of(GraphBuilder& graph, const Node& node, int sequence_axis) {
  const TensorId given = node.input(3);
  if (given == kAbsent || !node.attributes.flag("from_position") || graph[given].shape.rank() > 1) {
    return given;
  }
  const TensorId length =
      graph.op("Gather", {graph.op("Shape", {node.input(0)}), graph.integer(sequence_axis)});
  const TensorId steps = graph.op("Range", {graph.integer(0), length, graph.integer(1)});
  return graph.unsqueeze(graph.binary("add", steps, graph.cast(given, DType::i64)), {0});
}

bool lower_rotary(GraphBuilder& graph, const Node& node) {
  TensorId x = node.input(0);
  Symbols& symbols = graph.symbols();
  for (const TensorId id : {x, node.input(1), node.input(2)}) {
    Shape& own = graph[id].shape;
    if (!own.empty()) own.back() = symbols.fix(own.back());
  }
  const Shape shape = graph[x].shape;
  const bool packed = shape.rank() == 3;
  require(packed || shape.rank() == 4, "its input is ", shape, ", but must have rank 3 or 4");
  require_supported(is_float(graph[x].type), "it takes floating-point values");
  const Shape& table_shape = graph[node.input(1)].shape;
  const int table_rank = node.input(3) == kAbsent ? 3 : 2;
  require(table_shape.rank() == table_rank &&
              symbols.assume_equal(graph[node.input(2)].shape, table_shape) &&
              table_shape.back() > 0,
          "its cosines and sines must be of one shape, of rank ", table_rank);
  const int64_t half = table_shape.back();
  int64_t depth = shape.back();
  if (packed) {
    const int64_t heads = node.attributes.integer("heads", 0);
    depth = heads > 0 ? depth / heads : 2 * half;
    require(depth > 0 && shape[2] % depth == 0 && (heads <= 0 || heads * depth == shape[2]),
            "it cannot split ", shape, " into heads");
    x = reshape_keeping(graph, x, {0, 0, shape[2] / depth, depth});
  }
  const int64_t rotated = node.attributes.integer("rotated", 0);
  require((rotated == -1 || 2 * half == (rotated == 0 ? depth : rotated)) && 2 * half <= depth,
          "its tables have ", half, " columns, which is not half of what it rotates");

  const TensorId positions = positions_of(graph, node, packed ? 1 : 2);
  const auto angles = [&](TensorId table) {
    if (positions != kAbsent) table = graph.op("Gather", {table, positions});
    require(graph[table].shape.rank() == 3, "its positions must have rank 2");
    return graph.unsqueeze(graph.cast(table, graph[x].type), {packed ? 2 : 1});
  };
  const TensorId cos = angles(node.input(1));
  const TensorId sin = angles(node.input(2));
  const bool interleaved = node.attributes.flag("interleaved");
  const TensorId a = interleaved ? graph.slice(x, 3, 0, 2 * half, 2) : graph.slice(x, 3, 0, half);
  const TensorId b = graph.slice(x, 3, interleaved ? 1 : half, 2 * half, interleaved ? 2 : 1);
  const TensorId a_cos = graph.binary("mul", a, cos);
  require(symbols.assume_equal(graph[a_cos].shape, graph[a].shape), "its angles do not fit ",
          shape);
  const TensorId real = graph.binary("sub", a_cos, graph.binary("mul", b, sin));
  const TensorId a_sin = graph.binary("mul", a, sin);
  const TensorId imaginary = graph.binary("add", a_sin, graph.binary("mul", b, cos));
  std::vector<TensorId> parts{real, imaginary};
  if (interleaved) {
    for (TensorId& part : parts) part = graph.unsqueeze(part, {4});
    parts = {reshape_keeping(graph, graph.concat(parts, 4), {0, 0, 0, 2 * half})};
  }
  if (2 * half < depth) parts.push_back(graph.slice(x, 3, 2 * half, depth));
  const TensorId y = graph.concat(parts, 3);
  graph.assign(node.output(), packed ? reshape_keeping(graph, y, {0, 0, shape[2]}) : y);
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "Rotary",
     .inputs = {3, 4},
     .attributes = "interleaved heads rotated from_position",
     .lower = lower_rotary,
     .lowers_dynamic = true},
};

}  // namespace

std::span<const OpDef> rotary_ops() { return kOps; }

}  // namespace skiff
