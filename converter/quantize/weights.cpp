#include "converter/quantize/weights.h"

#include <algorithm>
#include <cmath>

namespace skiff {
namespace {

constexpr float kLargestHalf = 65504;

float largest_magnitude(const Tensor& tensor, const TensorView& values) {
  float largest = 0;
  for (const float value : std::span(values.as<float>(), static_cast<size_t>(values.elements()))) {
    require(std::isfinite(value), "tensor ", Quoted{tensor.name}, " holds ", value,
            ", which cannot be quantized");
    largest = std::max(largest, std::abs(value));
  }
  return largest;
}

TensorId named_constant(GraphBuilder& graph, TensorId original, DType type, const Shape& shape,
                        const Buffer& bytes) {
  const TensorId id = graph.constant(type, shape, Constant(bytes));
  graph[id].name = graph[original].name;
  return id;
}

int nibble(float value, float scale) {
  return scale == 0 ? 0 : static_cast<int>(std::clamp(std::rint(value / scale), -8.F, 7.F));
}

// The scale's sign maps the extreme value to the side that has 8 steps. Of a few sizes around that,
// the one with the least squared error wins.
uint16_t block_scale(std::span<const float> values) {
  const float extreme = *std::max_element(
      values.begin(), values.end(), [](float a, float b) { return std::abs(a) < std::abs(b); });
  uint16_t best = 0;
  double least = INFINITY;
  for (const float steps : {8.F, 7.F, 7.5F, 8.5F, 9.F}) {
    const uint16_t bits = float_to_half(-extreme / steps);
    const float scale = half_to_float(bits);
    double error = 0;
    for (const float value : values) {
      const double difference = value - scale * static_cast<float>(nibble(value, scale));
      error += difference * difference;
    }
    if (error >= least) continue;
    least = error;
    best = bits;
  }
  return best;
}

}  // namespace

TensorId int8_weights(GraphBuilder& graph, TensorId weights, int axis,
                      std::span<const float> least_scales) {
  const LoadedConstant values(graph[weights]);
  const float largest = largest_magnitude(graph[weights], values);
  const auto channels = static_cast<size_t>(axis < 0 ? 1 : values.shape[axis]);
  const auto inner = static_cast<size_t>(values.shape.product(axis + 1, values.rank()));
  const auto for_each = [&](const auto& visit) {
    for (size_t i = 0, count = static_cast<size_t>(values.elements()); i < count;) {
      for (size_t channel = 0; channel < channels; ++channel) {
        for (const size_t end = i + inner; i < end; ++i) visit(i, channel, values.as<float>()[i]);
      }
    }
  };
  // A channel of zeros still needs a positive scale.
  constexpr float kLeastShare = 0x1p-24F, kLeastScale = 0x1p-60F;
  Quantization parameters{
      std::vector<float>(channels, std::max(largest * kLeastShare, kLeastScale)),
      std::vector<int32_t>(channels), std::max(axis, 0)};
  std::vector<float>& scales = parameters.scales;
  for (size_t i = 0; i < least_scales.size(); ++i) {
    scales[i % channels] = std::max(scales[i % channels], least_scales[i]);
  }
  for_each([&](size_t, size_t channel, float value) {
    scales[channel] = std::max(scales[channel], std::abs(value) / INT8_MAX);
  });
  const Buffer bytes(static_cast<size_t>(values.elements()));
  for_each([&](size_t i, size_t channel, float value) {
    bytes.as<int8_t>()[i] = static_cast<int8_t>(std::rint(value / scales[channel]));
  });
  const TensorId id = named_constant(graph, weights, DType::i8, values.shape, bytes);
  graph[id].quantization = std::move(parameters);
  return id;
}

TensorId int4_weights(GraphBuilder& graph, TensorId weights, int channel_axis, int64_t block) {
  const LoadedConstant values(graph[weights]);
  require_supported(largest_magnitude(graph[weights], values) <= kLargestHalf, "tensor ",
                    Quoted{graph[weights].name}, " has values that are too large for 4 bits");
  const Shape order{channel_axis, 1 - channel_axis};
  const Shape shape = permuted(values.shape, order);
  const Shape strides = permuted(values.shape.strides(), order);
  const Shape scales_shape{shape[0], shape[1] / block};
  const Buffer bytes(static_cast<size_t>(shape.elements() / 2));
  const Buffer scales(checked_bytes(DType::f16, scales_shape));
  auto* pair = bytes.as<uint8_t>();
  auto* bits = scales.as<uint16_t>();
  std::vector<float> part(static_cast<size_t>(block));
  for (int64_t row = 0; row < shape[0]; ++row) {
    for (int64_t column = 0; column < shape[1];) {
      for (float& value : part)
        value = values.as<float>()[row * strides[0] + column++ * strides[1]];
      *bits = block_scale(part);
      const float scale = half_to_float(*bits++);
      for (size_t i = 0; i < part.size(); i += 2) {
        *pair++ = static_cast<uint8_t>((nibble(part[i], scale) & 15) |
                                       (nibble(part[i + 1], scale) & 15) << 4);
      }
    }
  }
  const TensorId packed = named_constant(graph, weights, DType::u8, {shape.elements() / 2}, bytes);
  return graph.op(
      "Dequantize",
      {graph.op("UnpackBits", {packed, graph.integers(shape)}, {{"bits", 4}, {"to", DType::i8}}),
       graph.constant(DType::f16, scales_shape, Constant(scales))},
      {{"axis", 1}, {"block_size", block}, {"to", DType::f32}});
}

TensorId float16_weights(GraphBuilder& graph, TensorId weights) {
  const LoadedConstant values(graph[weights]);
  if (largest_magnitude(graph[weights], values) > kLargestHalf) return weights;
  const Buffer halves(checked_bytes(DType::f16, values.shape));
  convert_elements(DType::f32, values.data, DType::f16, halves.data(),
                   static_cast<size_t>(values.elements()));
  return graph.cast(named_constant(graph, weights, DType::f16, values.shape, halves), DType::f32);
}

}  // namespace skiff
