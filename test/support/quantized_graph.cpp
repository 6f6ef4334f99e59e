#include "test/support/quantized_graph.h"

#include <algorithm>
#include <cmath>

namespace skiff::testing {
namespace {

int64_t lowest(DType type) { return type == DType::i8 ? -128 : 0; }

void expect_within_a_step(const Array& actual, const Array& expected) {
  if (is_float(actual.type)) {
    EXPECT_TRUE(near(actual, Array(actual.type, expected.shape, expected.values()), 1e-5));
    return;
  }
  ASSERT_EQ(actual.shape, expected.shape);
  for (int64_t index = 0; index < actual.elements(); ++index) {
    ASSERT_NEAR(actual.real(index), expected.real(index), element_size(actual.type) == 1 ? 1 : 0)
        << index;
  }
}

}  // namespace

Array QuantizedGraph::bytes(DType type, const Shape& shape) {
  const bool extreme = random.chance(0.2);
  Array array(type, shape);
  for (int64_t index = 0; index < array.elements(); ++index) {
    array.set_integer(index,
                      lowest(type) + (extreme ? random.one_of({0, 255}) : random.between(0, 255)));
  }
  return array;
}

int64_t QuantizedGraph::any_zero_point(DType type) {
  return lowest(type) +
         random.one_of({0, 255, 128, random.between(0, 255), random.between(100, 150)});
}

TensorId QuantizedGraph::dequantized(TensorId id, const std::vector<double>& scales,
                                     const std::vector<double>& zero_points, DType type,
                                     int64_t axis) {
  const Shape shape{std::ssize(scales)};
  return op("Dequantize",
            {id, weights(floats(shape, scales)), weights(Array(type, shape, zero_points))},
            {{"axis", axis}, {"to", real_}});
}

TensorId QuantizedGraph::quantized_input(const Shape& shape, double scale) {
  const DType type = any_byte();
  const TensorId x = feed(bytes(type, shape));
  return dequantized(x, {scale}, {static_cast<double>(any_zero_point(type))}, type);
}

TensorId QuantizedGraph::quantized_weights(const Shape& shape, int axis, double scale) {
  const DType type = any_byte();
  const bool symmetric = random.chance();
  std::vector<double> scales, zero_points;
  for (int64_t count = random.chance() ? shape[axis] : 1; count > 0; --count) {
    scales.push_back(scale * random.real(0.5, 1.5));
    zero_points.push_back(
        static_cast<double>(symmetric ? lowest(type) + 128 : any_zero_point(type)));
  }
  const Array values = bytes(type, shape);
  // Like trained weights: mostly near their zero point, with a few outliers.
  const bool concentrated = random.chance();
  const int64_t inner = shape.product(axis + 1, shape.rank());
  for (int64_t index = 0; concentrated && index < values.elements(); ++index) {
    const double zero = zero_points[static_cast<size_t>(index / inner) % zero_points.size()];
    if (random.chance(0.995)) values.set_real(index, zero + (values.real(index) - zero) / 8);
  }
  return dequantized(weights(values), scales, zero_points, type, axis);
}

TensorId QuantizedGraph::quantized(TensorId real, double scale, int64_t zero_point, DType type) {
  return op("Quantize", {real, scalar(static_cast<float>(scale), real_),
                         scalar(static_cast<double>(zero_point), type)});
}

TensorId QuantizedGraph::rounded(TensorId real, double scale) {
  const DType type = any_byte();
  const int64_t zero_point = any_zero_point(type);
  return dequantized(quantized(real, scale, zero_point, type), {scale},
                     {static_cast<double>(zero_point)}, type);
}

void QuantizedGraph::quantized_output(TensorId real, double scale) {
  const DType type = any_byte();
  output(quantized(real, scale, any_zero_point(type), type));
}

Outcome expect_exact(unsigned seed, const std::string& kernel,
                     const std::function<void(QuantizedGraph&)>& build) {
  SCOPED_TRACE(text(kernel, ", seed ", seed));
  QuantizedGraph graph(seed, DType::f32), precise(seed, DType::f64);
  build(graph);
  build(precise);
  const Outcome fast = graph.run({.threads = 1 + static_cast<int>(seed % 3), .kernels = kernel});
  const Outcome reference = graph.run({.kernels = "reference"});
  const Outcome expected = precise.run(plain_options());
  const auto is_wanted = [&](const std::string& name) {
    return name.find(kernel) != std::string::npos;
  };
  EXPECT_TRUE(std::any_of(fast.kernels.begin(), fast.kernels.end(), is_wanted))
      << ::testing::PrintToString(fast.kernels);
  for (size_t index = 0; index < fast.outputs.size(); ++index) {
    if (!is_float(fast.outputs[index].type) && kernel != "xnnpack") {
      EXPECT_TRUE(near(fast.outputs[index], reference.outputs[index], 0));
    }
    expect_within_a_step(fast.outputs[index], expected.outputs[index]);
    expect_within_a_step(reference.outputs[index], expected.outputs[index]);
  }
  return fast;
}

}  // namespace skiff::testing
