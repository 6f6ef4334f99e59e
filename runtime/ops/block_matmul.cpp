#include "runtime/ops/block_matmul.h"

#include <algorithm>
#include <cmath>

#include "kernels/block_product.h"
#include "kernels/reference/access.h"
#include "platform/interruption.h"
#include "runtime/ops/extents.h"
#include "runtime/ops/operands.h"

namespace skiff {
namespace {

void round_in_blocks(const float* x, int64_t k, float* rounded) {
  constexpr int64_t kValues = ActivationBlock::kValues;
  for (int64_t first = 0; first < k; first += kValues, x += kValues) {
    float largest = 0;
    bool is_finite = true;
    for (int64_t at = 0; at < kValues; ++at) {
      largest = std::max(largest, std::abs(x[at]));
      is_finite = is_finite && std::isfinite(x[at]);
    }
    const float inverse = largest > kLeastBlockMagnitude ? 127 / largest : 0;
    for (int64_t at = 0; at < kValues; ++at)
      *rounded++ = is_finite ? std::nearbyint(x[at] * inverse) * (largest / 127) : NAN;
  }
}

void block_matmul_extents(const ExtentCall& call) {
  for (size_t index = 0; index < call.outputs.size(); ++index) {
    call.outputs[index] = call.in();
    call.outputs[index].back() = call.in(BlockMatMul::weights_input(index))[0];
  }
}

// Embedding(indices, table): the rows of a float32 matrix. Unlike Gather's, its table can be held
// as a product holds its weights.
class Embedding final : public Operator {
 public:
  void infer(const Call& call) override {
    require_integers(call.in(), "indices");
    Shape shape = call.in().shape;
    shape.push_back(call.in(1).shape[1]);
    call.set_output(0, DType::f32, shape);
  }
  void run(const Call& call) override {
    const TensorView& table = call.in(1);
    const int64_t length = table.shape[1];
    for (int64_t index = 0; index < call.in().elements(); ++index) {
      const int64_t row = reference::load_position(call.in(), index, table.shape[0]);
      std::copy_n(table.as<float>() + row * length, length,
                  call.out().as<float>() + index * length);
    }
  }
};

void embedding_extents(const ExtentCall& call) {
  call.out() = call.in();
  call.out().push_back(call.in(1)[1]);
}

constexpr OpDef kOps[] = {
    {.name = "BlockMatMul",
     .inputs = {1, 2 + 2 * BlockMatMul::kMostProducts},
     .outputs = {1, BlockMatMul::kMostProducts},
     .attributes = "gated activation alpha beta",
     .internal = true,
     .extents = block_matmul_extents,
     .create = make<BlockMatMul>},
    {.name = "Embedding",
     .inputs = {2, 2},
     .internal = true,
     .extents = embedding_extents,
     .create = make<Embedding>},
};

}  // namespace

std::span<const OpDef> block_matmul_ops() { return kOps; }

BlockMatMul::BlockMatMul(const Node& node)
    : products_((node.inputs.size() - 1) / 2),
      is_gated_(node.attributes.flag("gated")),
      activation_(read_activation(node.attributes)) {}

void BlockMatMul::infer(const Call& call) {
  Shape shape = call.in().shape;
  for (size_t index = 0; index < call.outputs.size(); ++index) {
    shape.back() = call.in(weights_input(index)).shape[0];
    checked_bytes(DType::f32, shape);
    call.set_output(index, DType::f32, shape);
  }
}

size_t BlockMatMul::scratch_bytes(const Call& call) const {
  return checked_bytes(DType::f32, {call.in().shape.back()});
}

void BlockMatMul::run(const Call& call) {
  const int64_t k = call.in().shape.back();
  auto* const x = reinterpret_cast<float*>(call.scratch);
  const auto product = [&](size_t index, int64_t column) {
    const TensorView* bias = call.optional_in(bias_input(index));
    const float* weights = call.in(weights_input(index)).as<float>() + column * k;
    double sum = bias != nullptr ? bias->real(column) : 0;
    for (int64_t at = 0; at < k; ++at) sum += double{x[at]} * weights[at];
    return sum;
  };
  for (int64_t row = 0; row * k < call.in().elements(); ++row) {
    check_interruption();
    round_in_blocks(call.in().as<float>() + row * k, k, x);
    for (size_t index = 0; index < call.outputs.size(); ++index) {
      const int64_t n = call.out(index).shape.back();
      for (int64_t column = 0, place = row * n; column < n; ++column, ++place) {
        double value = product(index, column);
        if (index == 0 && call.has_input(kResidual)) value += call.in(kResidual).real(place);
        if (index == 0) value = reference::apply(activation_, value);
        call.out(index).set_real(place, is_gated_ ? value * product(1, column) : value);
      }
    }
  }
}

double BlockMatMul::multiply_adds(const Call& call) const {
  double columns = 0;
  for (size_t index = 0; index < products_; ++index)
    columns += static_cast<double>(call.in(weights_input(index)).shape[0]);
  return columns * static_cast<double>(call.in().elements());
}

}  // namespace skiff
