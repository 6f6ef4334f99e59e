// ONNX Runtime's operators on weights of a few bits, with a scale for each block of them.
#include "converter/onnx/block_quantized.h"
#include <algorithm>

#include "converter/onnx/node.h"
#include "converter/onnx/scope.h"
#include "converter/onnx/shapes.h"
#include "runtime/graph/structure.h"
#include "runtime/ops/operator.h"

namespace skiff::onnx {
namespace {

int64_t extent_attribute(OnnxNode& node, std::string_view name) {
  const int64_t value = node.integer(name);
  require(value > 0 && value <= kMaxExtent, name, " ", value, " is out of range");
  return value;
}

int64_t bits_of(OnnxNode& node) {
  const int64_t bits = node.integer("bits", 4);
  require_supported(bits == 2 || bits == 4 || bits == 8, "weights of ", bits,
                    " bits are not supported");
  return bits;
}

// What zero points that are not whole numbers add to x times the weights. `offsets` is [N, blocks].
// Kept apart from the weights, they leave those as small as they are.
TensorId product_with_offsets(GraphBuilder& graph, TensorId x, TensorId offsets, int64_t k,
                              int64_t block) {
  const int64_t blocks = (k + block - 1) / block;
  const TensorId padded = pad_end(graph, x, -1, graph.integers(Shape{blocks * block - k}));
  const TensorId shape = graph.concat(
      {graph.op("Shape", {x}, {{"end", -1}}), graph.integers(Shape{blocks, block})}, 0);
  const TensorId sums = graph.reduce("sum", graph.op("Reshape", {padded, shape}), {-1}, false);
  return graph.op("MatMul", {sums, offsets}, {{"transpose_b", true}});
}

// Whether `groups` is a constant that leaves each of the k columns in its own block.
bool is_in_order(const Tensor* groups, int64_t k, int64_t block) {
  if (groups == nullptr || groups->shape.elements() < k) return false;
  const LoadedConstant values(*groups);
  for (int64_t column = 0; column < k; ++column) {
    if (values.integer(column) != column / block) return false;
  }
  return true;
}

// Has the lookups in a language model's embedding read the `weights` of its output layer, where the
// two are tied, so that they are held once.
void share_with_lookups(OnnxNode& node, TensorId weights, int64_t bits, int64_t block,
                        const Shape& scales_shape) {
  Graph& graph = node.graph.graph();
  std::erase_if(node.scope().block_lookups, [&](const BlockLookup& lookup) {
    if (lookup.scales != node.input(2) || node.graph[lookup.scales].shape != scales_shape ||
        lookup.zero_points != node.optional_input(3) || lookup.bits != bits ||
        lookup.block != block) {
      return false;
    }
    // The table is the same bytes, which an exporter reshapes to two axes.
    TensorId table = lookup.table;
    for (const std::string_view op : {"Identity", "Reshape"}) {
      if (const Node* view = writer_of(graph, table);
          view != nullptr && std::string_view(view->op) == op)
        table = view->input(0);
    }
    if (table != node.input(1)) return false;
    Node& rows = *writer_of(graph, lookup.rows);
    rows = {rows.name, "Gather", {weights, lookup.indices}, rows.outputs};
    return true;
  });
}

// The weights are [N, K] unsigned fields in whole blocks. The zero points are floats, or else
// fields of which each row is whole bytes. Input 4 may name the block of each of the K columns.
void matmul_n_bits(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  require_supported(!node.flag("weight_prepacked"),
                    "its weights are laid out for a GPU; export the model for the CPU");
  const int64_t k = extent_attribute(node, "K"), n = extent_attribute(node, "N");
  const int64_t bits = bits_of(node), block = extent_attribute(node, "block_size");
  const int64_t blocks = (k + block - 1) / block;
  const auto unpacked = [&](TensorId bytes, int64_t stored, int64_t used) {
    const TensorId fields =
        graph.op("UnpackBits", {bytes, graph.integers(Shape{n, stored})}, {{"bits", bits}});
    return stored == used ? fields : graph.slice(fields, 1, 0, used);
  };
  const TensorId given = node.optional_input(3);
  const bool has_offsets = given != kAbsent && is_float(graph[given].type);
  const double middle = 1 << (bits - 1);
  TensorId scales = graph.reshape(node.input(2), {n, blocks});
  TensorId zero_points =
      given != kAbsent && !has_offsets
          ? unpacked(given, (blocks * bits + 7) / 8 * 8 / bits, blocks)
          : graph.op("Expand", {graph.scalar(middle, DType::u8), graph.integers(Shape{n, blocks})});
  TensorId offsets = kAbsent;
  if (has_offsets) {
    offsets = graph.binary(
        "mul", scales,
        graph.binary("sub", graph.scalar_like(middle, given), graph.reshape(given, {n, blocks})));
  }
  const bool is_reordered = node.has_input(4) && !is_in_order(node.constant_input(4), k, block);
  for (TensorId* id : {&scales, &zero_points, &offsets}) {
    if (!is_reordered || *id == kAbsent) continue;
    *id = graph.op("Gather", {*id, graph.slice(node.input(4), 0, 0, k)}, {{"axis", 1}});
  }
  const int64_t sharing = is_reordered ? 1 : block;
  const TensorId weights =
      graph.op("Dequantize", {unpacked(node.input(1), blocks * block, k), scales, zero_points},
               {{"axis", 1}, {"block_size", sharing}});
  if (!is_reordered && !has_offsets && k % block == 0)
    share_with_lookups(node, weights, bits, block, {n, blocks});
  const TensorId x = node.input(0);
  Attributes attributes{{"transpose_b", true}};
  constexpr int64_t kInt8Level = 4;  // lower ones ask for floats
  if (node.integer("accuracy_level", 0) == kInt8Level)
    attributes.set({"quantize_activations", true});
  const TensorId y = graph.op("MatMul", {x, weights, node.optional_input(5)}, attributes);
  node.set_output(has_offsets
                      ? graph.binary("add", y, product_with_offsets(graph, x, offsets, k, sharing))
                      : y);
}

// The values of the 4-bit codes FP4 and NF4, from "QLoRA" (Dettmers et al., 2023) and bitsandbytes.
constexpr float kCodeValues[2][16] = {
    {0, 1 / 192.0F, 2 / 3.0F, 1, 1 / 3.0F, 0.5F, 1 / 6.0F, 0.25F, -0.0F, -1 / 192.0F, -2 / 3.0F, -1,
     -1 / 3.0F, -0.5F, -1 / 6.0F, -0.25F},
    {-1, -0.6961928010F, -0.5250730515F, -0.3949174881F, -0.2844413817F, -0.1847734302F,
     -0.0910500363F, 0, 0.0795802996F, 0.1609302014F, 0.2461123019F, 0.3379152417F, 0.4407098293F,
     0.5626170039F, 0.7229568362F, 1}};

// Each byte holds two codes, the first in its high half, and blocks run on from row to row.
void matmul_bnb4(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  node.ignore("training_mode");
  const int64_t k = extent_attribute(node, "K"), n = extent_attribute(node, "N");
  const int64_t block = extent_attribute(node, "block_size"), code = node.integer("quant_type");
  require_supported(code == 0 || code == 1, "quant_type ", code, " is not supported");
  float pairs[256][2];
  for (int byte = 0; byte < 256; ++byte) {
    pairs[byte][0] = kCodeValues[code][byte >> 4];
    pairs[byte][1] = kCodeValues[code][byte & 15];
  }
  const TensorId table = graph.constant(DType::f32, {256, 2}, pairs);
  const TensorId values = graph.op("Gather", {table, graph.cast(node.input(1), DType::i32)});
  const TensorId scales =
      graph.op("Expand", {graph.reshape(graph.cast(node.input(2), DType::f32), {-1, 1}),
                          graph.integers(Shape{1, block})});
  const auto as_matrix = [&](TensorId x) {
    return graph.reshape(graph.slice(graph.reshape(x, {-1}), 0, 0, n * k), {n, k});
  };
  const TensorId weights = graph.binary("mul", as_matrix(values), as_matrix(scales));
  node.emit("MatMul", {node.input(0), graph.op("CastLike", {weights, node.input(0)})},
            {{"transpose_b", node.flag("transB", true)}});
}

// Only what is picked is expanded, so the table stays small. An index out of range gives zeros.
void gather_block_quantized(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  int own_bits = 0;
  const TensorId table = node.widened_input(0, &own_bits);
  const TensorId scales = node.input(2), zero_points = node.optional_widened_input(3);
  const int64_t bits = bits_of(node);
  int64_t axis = node.integer("gather_axis", 0), quantized_axis = node.integer("quantize_axis", 1);
  require(axis >= -kMaxRank && axis < kMaxRank, "gather_axis ", axis, " is out of range");
  if (graph[table].has_shape) {
    axis = resolve_axis(axis, graph[table].shape.rank());
    quantized_axis = resolve_axis(quantized_axis, graph[table].shape.rank());
  }
  const Attributes blocks{{"axis", quantized_axis},
                          {"block_size", node.integer("block_size", 128)}};

  const TensorId given = graph.cast(graph.reshape(node.input(1), {-1}), DType::i64);
  const TensorId length = extent_of(graph, table, axis);
  const TensorId in_range =
      graph.binary("bit_and", graph.binary("less", given, length),
                   graph.binary("greater_equal", given, graph.unary("neg", length)));
  const TensorId indices = graph.op("Select", {in_range, given, graph.integer(0)});
  const auto picked = [&](TensorId from) {
    return from == kAbsent ? kAbsent : graph.op("Gather", {from, indices}, {{"axis", axis}});
  };
  TensorId real = kAbsent;
  if (own_bits == 0) {
    const TensorId own_scales = picked(scales);
    const TensorId zeros = block_zero_points(graph, picked(zero_points), own_scales, bits);
    real = graph.op("Dequantize", {unpack_rows(graph, picked(table), bits), own_scales, zeros},
                    blocks);
    if (axis == 0 && (quantized_axis == 1 || quantized_axis == -1)) {
      node.scope().block_lookups.push_back(
          {table, scales, zero_points, bits, blocks.integer("block_size"), indices, real});
    }
  } else if (axis != quantized_axis) {
    real = graph.op("Dequantize", {picked(table), picked(scales), picked(zero_points)}, blocks);
  } else {
    real = picked(graph.op("Dequantize", {table, scales, zero_points}, blocks));
  }

  const TensorId inner = graph.op("Shape", {real}, {{"start", axis == -1 ? kMaxRank : axis + 1}});
  const TensorId ones = graph.op("Expand", {graph.integer(1), graph.op("Shape", {inner})});
  const TensorId kept =
      graph.op("Reshape", {in_range, graph.concat({graph.op("Shape", {given}), ones}, 0)});
  const TensorId shape = graph.concat(
      {graph.op("Shape", {real}, {{"end", axis}}), graph.op("Shape", {node.input(1)}), inner}, 0);
  node.emit("Reshape", {graph.op("Select", {kept, real, graph.scalar_like(0, scales)}), shape});
}

constexpr Handler kHandlers[] = {
    {"GatherBlockQuantized", gather_block_quantized, {}, kMicrosoft},
    {"MatMulBnb4", matmul_bnb4, {}, kMicrosoft},
    {"MatMulNBits", matmul_n_bits, {}, kMicrosoft},
};

}  // namespace

std::span<const Handler> block_quantized_handlers() { return kHandlers; }

TensorId unpack_rows(GraphBuilder& graph, TensorId bytes, int64_t bits) {
  if (bits == 8) return bytes;
  const TensorId length = graph.binary("mul", extent_of(graph, bytes, -1), graph.integer(8 / bits));
  const TensorId shape = graph.concat({graph.op("Shape", {bytes}, {{"end", -1}}), length}, 0);
  return graph.op("UnpackBits", {bytes, shape}, {{"bits", bits}});
}

TensorId block_zero_points(GraphBuilder& graph, TensorId packed, TensorId scales, int64_t bits) {
  if (packed == kAbsent) {
    return graph.op("Expand",
                    {graph.scalar(1 << (bits - 1), DType::u8), graph.op("Shape", {scales})});
  }
  return graph.op("Slice", {unpack_rows(graph, packed, bits), graph.integers(Shape{0}),
                            extent_of(graph, scales, -1), graph.integers(Shape{-1})});
}

}  // namespace skiff::onnx
