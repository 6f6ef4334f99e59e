// Block-quantized weights for a Case, which no pass prepares.
#pragma once

#include "test/support/kernel_driver.h"

namespace skiff::testing {

// [n, k], of any width, type and kind of scale. Extreme values are common.
inline TensorId block_weights(Case& c, int64_t n, int64_t k, int64_t block) {
  Random& random = c.random;
  const DType type = c.any_byte();
  const int64_t count = random.chance() ? 16 : 256, low = type == DType::i8 ? -count / 2 : 0;
  const auto integers = [&](const Shape& shape) {
    Array array(type, shape);
    const bool is_extreme = random.chance(0.2);
    for (int64_t at = 0; at < array.elements(); ++at)
      array.set_integer(
          at, low + (is_extreme ? random.one_of({0, count - 1}) : random.between(0, count - 1)));
    return array;
  };
  const Shape blocks{n, k / block};
  const Array values = integers({n, k}), zeros = integers(blocks);
  if (random.chance()) {
    for (int64_t at = 0; at < zeros.elements(); ++at) zeros.set_integer(at, low + count / 2);
  }
  const double most = 1 / static_cast<double>(count);
  const Array scales =
      floats(blocks,
             random.array(blocks, -most, most, random.chance() ? DType::f16 : DType::f32).values());
  const Array real(DType::f32, {n, k});
  for (int64_t at = 0; at < n * k; ++at)
    real.set_real(at, (values.real(at) - zeros.real(at / block)) * scales.real(at / block));
  const TensorId id = c.weights(real);
  c[id].encoding = {c.weights(values), c.weights(scales), c.weights(zeros)};
  return id;
}

inline void block_matmul(Case& c, std::string_view op) {
  Random& random = c.random;
  const int64_t block = random.one_of({32, 32, 64, 96}), k = block * random.between(1, 3);
  const int64_t products = random.between(1, 3), first_n = random.between(1, 140);
  const bool is_gated = products == 2 && random.chance();
  std::vector<TensorId> inputs{c.varying({N, H, W, k}),
                               products == 1 ? c.maybe(c.residual()) : kAbsent};
  for (int64_t product = 0; product < products; ++product) {
    const int64_t n = product == 0 || is_gated ? first_n : random.between(1, 70);
    inputs.push_back(block_weights(c, n, k, block));
    inputs.push_back(c.maybe(c.fixed({n})));
  }
  Attributes attributes{{"gated", is_gated}};
  if (random.chance()) attributes.set({"activation", "tanh"});
  c.op_n(op, inputs, static_cast<size_t>(is_gated ? 1 : products), attributes);
  c.largest = {2, 4, 19};
}

inline void embedding(Case& c, std::string_view op) {
  const int64_t n = c.random.between(1, 140), k = 8 * c.random.between(1, 60);
  const TensorId indices = c.varying([&c, n](Extents e) {
    return c.random.array({e.n, e.w}, static_cast<double>(-n), static_cast<double>(n - 1),
                          DType::i32);
  });
  c.op(op, {indices, c.random.chance() ? c.fixed({n, k}) : block_weights(c, n, k, 8)});
}

}  // namespace skiff::testing
