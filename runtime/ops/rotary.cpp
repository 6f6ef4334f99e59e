// Rotary(x, cos, sin, positions?) turns pairs of each head's first "rotated" elements: by default
// all, and with -1 as many as the angles reach. A pair is two neighbours if "interleaved", else one
// from each half. x is [B, H, S, D], or [B, S, H * D] with "heads". cos and sin are
// [B, S, rotated / 2], or tables with a row for each position, where `positions` is [B, S]. With
// "from_position" it may be just the first one.
#include "runtime/ops/rotary.h"

#include <cstring>

#include "runtime/ops/extents.h"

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
  require(symbols.assume_equal(graph[sin].shape, graph[cos].shape) &&
              symbols.assume_equal(
                  broadcast(symbols, graph[x].shape.slice(0, 3), graph[cos].shape.slice(0, 3)),
                  graph[x].shape.slice(0, 3)),
          "its angles do not fit ", shape);
  const TensorId y =
      graph.op("Rotate", {x, cos, sin},
               {{"pairs", half}, {"interleaved", node.attributes.flag("interleaved")}});
  graph.assign(node.output(), packed ? reshape_keeping(graph, y, {0, 0, shape[2]}) : y);
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "Rotary",
     .inputs = {3, 4},
     .attributes = "interleaved heads rotated from_position",
     .lower = lower_rotary,
     .lowers_dynamic = true},
    {.name = "Rotate",
     .inputs = {3, 3},
     .attributes = "pairs interleaved shape source",
     .internal = true,
     .extents =
         [](const ExtentCall& call) {
           const Attributes& attributes = call.node.attributes;
           call.out() = attributes.has("shape") ? attributes.shape("shape") : call.in();
         },
     .create = make<Rotate>},
};

}  // namespace

std::span<const OpDef> rotary_ops() { return kOps; }

Rotate::Rotate(const Node& node) : x_(node) {
  rotation_.half = static_cast<size_t>(node.attributes.integer("pairs"));
  rotation_.interleaved = node.attributes.flag("interleaved");
}

void Rotate::infer(const Call& call) {
  x_.infer(call, 0);
  const Shape& angles = call.in(1).shape;
  Shape rows = x_.shape;
  rows.back() = angles.back();
  require(call.in(2).shape == angles && broadcast(angles, rows) == rows, "its angles ", angles,
          " do not fit ", x_.shape);
  angle_strides_ = broadcast_strides(angles, rows);
  rotation_.depth = static_cast<size_t>(x_.shape.back());
  rotation_.second = static_cast<size_t>(angles.back()) - rotation_.half;
  call.set_output(0, call.in().type, x_.shape);
}

void Rotate::for_each_row(FunctionRef<void(int64_t, int64_t, int64_t)> visit) const {
  const Shape& shape = x_.shape;
  int64_t y = 0;
  for (int64_t i = 0; i < shape[0]; ++i) {
    for (int64_t j = 0; j < shape[1]; ++j) {
      for (int64_t k = 0; k < shape[2]; ++k, y += shape[3]) {
        visit(x_.offset(i, j, k),
              i * angle_strides_[0] + j * angle_strides_[1] + k * angle_strides_[2], y);
      }
    }
  }
}

void Rotate::run(const Call& call) {
  const TensorView &in = call.in(), &cos = call.in(1), &sin = call.in(2), &out = call.out();
  const auto half = static_cast<int64_t>(rotation_.half);
  const auto second = static_cast<int64_t>(rotation_.second);
  for_each_row([&](int64_t x, int64_t angles, int64_t y) {
    std::memcpy(out.address(y), in.address(x), rotation_.depth * element_size(in.type));
    for (int64_t pair = 0; pair < half; ++pair, ++angles) {
      const int64_t i = rotation_.interleaved ? 2 * pair : pair;
      const int64_t j = i + (rotation_.interleaved ? 1 : half);
      const double a = in.real(x + i), b = in.real(x + j);
      out.set_real(y + i, a * cos.real(angles) - b * sin.real(angles));
      out.set_real(y + j, b * cos.real(angles + second) + a * sin.real(angles + second));
    }
  });
}

}  // namespace skiff
