// Builds a quantized graph twice from one seed: as models have it, and with float64 between its
// conversions, which is what the integer operators are held against.
#pragma once

#include "test/support/harness.h"

namespace skiff::testing {

class QuantizedGraph : public TestGraph {
 public:
  QuantizedGraph(unsigned seed, DType real) : random(seed), real_(real) {}

  DType any_byte() { return random.chance() ? DType::i8 : DType::u8; }
  // Uniform, or now and then only the two extremes.
  Array bytes(DType type, const Shape& shape);
  int64_t any_zero_point(DType type);

  // These give the real values.
  TensorId dequantized(TensorId id, const std::vector<double>& scales,
                       const std::vector<double>& zero_points, DType type, int64_t axis = 0);
  TensorId quantized_input(const Shape& shape, double scale);
  // With any kind of parameters, for the channels along `axis`.
  TensorId quantized_weights(const Shape& shape, int axis, double scale);
  TensorId real_weights(const Array& values) { return cast(weights(values), real_); }

  TensorId quantized(TensorId real, double scale, int64_t zero_point, DType type);
  // Through 8 bits and back.
  TensorId rounded(TensorId real, double scale);
  void quantized_output(TensorId real, double scale);

  Random random;

 private:
  DType real_;
};

// Runs the graph with the kernel of that name, which must give the bits of the reference kernels
// and be within a step of float64. Returns that run's outcome.
Outcome expect_exact(unsigned seed, const std::string& kernel,
                     const std::function<void(QuantizedGraph&)>& build);

}  // namespace skiff::testing
