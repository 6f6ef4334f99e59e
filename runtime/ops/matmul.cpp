#include "runtime/ops/matmul.h"

namespace skiff {
namespace {

// One operand as a batch of matrices, whose axis of summation has `depth` elements.
struct Operand {
  Shape batch;
  int64_t free, depth, free_stride, depth_stride;
};

Operand operand_of(const Shape& shape, bool depth_is_last) {
  require(!shape.empty(), "an operand is a scalar");
  const int rank = shape.rank();
  if (rank == 1) return {{}, 1, shape[0], shape[0], 1};
  const int64_t rows = shape[rank - 2];
  const int64_t columns = shape[rank - 1];
  if (depth_is_last) return {shape.slice(0, rank - 2), rows, columns, columns, 1};
  return {shape.slice(0, rank - 2), columns, rows, 1, columns};
}

Shape batch_strides(const Operand& operand, const Shape& batch) {
  Shape strides = broadcast_strides(operand.batch, batch);
  for (int64_t& stride : strides) stride *= operand.free * operand.depth;
  return strides;
}

constexpr OpDef kOps[] = {
    {.name = "MatMul",
     .inputs = {2, 4},
     .attributes = "transpose_a transpose_b activation alpha beta quantize_activations",
     .create = make<MatMul>},
};

}  // namespace

std::span<const OpDef> matmul_ops() { return kOps; }

MatMul::MatMul(const Node& node)
    : transpose_a_(node.attributes.flag("transpose_a")),
      transpose_b_(node.attributes.flag("transpose_b")),
      activation_(read_activation(node.attributes)) {}

void MatMul::infer(const Call& call) {
  check_weight_type(call.in(0), call.in(1));
  if (call.has_input(kBiasInput) || call.has_input(kResidualInput) ||
      activation_.kind != UnaryKind::identity) {
    require_float(call.in());
  }
  Operand a = operand_of(call.in(0).shape, !transpose_a_);
  Operand b = operand_of(call.in(1).shape, transpose_b_);
  require(a.depth == b.depth, "it cannot multiply ", call.in(0).shape, " by ", call.in(1).shape);
  Shape batch = broadcast(a.batch, b.batch);
  Shape shape = batch;
  if (call.in(0).rank() > 1) shape.push_back(a.free);
  if (call.in(1).rank() > 1) shape.push_back(b.free);
  checked_bytes(call.in().type, shape);
  call.set_output(0, call.in().type, shape);
  check_epilogue(call, b.free);

  if (b.batch.elements() == 1 && a.depth_stride == 1 && a.free_stride == a.depth) {
    a.free *= a.batch.elements();
    a.batch = b.batch = batch = {};
  }
  geometry_ = {.m = a.free,
               .n = b.free,
               .k = a.depth,
               .a_row = a.free_stride,
               .a_column = a.depth_stride,
               .b_row = b.depth_stride,
               .b_column = b.free_stride,
               .batch = batch,
               .a_batch = batch_strides(a, batch),
               .b_batch = batch_strides(b, batch)};
}

void MatMul::run(const Call& call) {
  reference::matmul(geometry_, call.in(0), call.in(1), epilogue_of(call, activation_), call.out());
}

double MatMul::multiply_adds(const Call& call) const {
  return static_cast<double>(call.out().elements()) * static_cast<double>(geometry_.k);
}

}  // namespace skiff
