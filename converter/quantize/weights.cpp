#include "converter/quantize/weights.h"

#include <algorithm>
#include <cmath>

#include "converter/quantize/layers.h"
#include "converter/quantize/matrices.h"

namespace skiff {
namespace {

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

// Positions and angles would lose too much, and so would values near float16's least.
bool suits_float16(const Tensor& tensor) {
  constexpr float kLargest = 16, kLeastLargest = 0x1p-6F;
  const LoadedConstant values(tensor);
  float largest = 0;
  for (const float value : std::span(values.as<float>(), static_cast<size_t>(values.elements()))) {
    if (!(std::abs(value) <= kLargest)) return false;
    largest = std::max(largest, std::abs(value));
  }
  return largest >= kLeastLargest;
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

TensorId as_argument(GraphBuilder& graph, TensorId weights) {
  return graph[weights].quantization ? graph.op("Identity", {weights}) : weights;
}

void require_within_float16(const Tensor& weights) {
  require_supported(largest_magnitude(weights, LoadedConstant(weights)) <= kLargestHalf, "tensor ",
                    Quoted{weights.name}, " has values that are too large for 4 bits");
}

TensorId block_weights(GraphBuilder& graph, TensorId weights, const BlockMatrix& rounded) {
  const Shape shape{static_cast<int64_t>(rounded.rows), static_cast<int64_t>(rounded.depth)};
  const auto block = static_cast<int64_t>(rounded.block);
  TensorId values = kAbsent;
  if (rounded.bits == 8) {
    values = named_constant(graph, weights, DType::i8, shape, rounded.values);
  } else {
    const TensorId bytes =
        named_constant(graph, weights, DType::u8, {shape.elements() / 2}, rounded.values);
    values =
        graph.op("UnpackBits", {bytes, graph.integers(shape)}, {{"bits", 4}, {"to", DType::i8}});
  }
  return graph.op(
      "Dequantize",
      {values, graph.constant(DType::f16, {shape[0], shape[1] / block}, Constant(rounded.scales))},
      {{"axis", 1}, {"block_size", block}, {"to", DType::f32}});
}

void read_in_blocks(Node& reader, size_t block) {
  constexpr size_t kActivationBlock = 32;
  if (reader.op != "MatMul") return;
  reader.attributes.set({"transpose_b", true});
  if (block % kActivationBlock == 0) reader.attributes.set({"quantize_activations", true});
}

TensorId float16_weights(GraphBuilder& graph, TensorId weights) {
  const LoadedConstant values(graph[weights]);
  if (largest_magnitude(graph[weights], values) > kLargestHalf) return weights;
  const Buffer halves(checked_bytes(DType::f16, values.shape));
  convert_elements(DType::f32, values.data, DType::f16, halves.data(),
                   static_cast<size_t>(values.elements()));
  return graph.cast(named_constant(graph, weights, DType::f16, values.shape, halves), DType::f32);
}

void halve_tables(Graph& graph, std::span<const TensorId> kept, const Limits& limits) {
  constexpr int64_t kLeastElements = 1 << 14;
  drop_unused(graph, limits);
  for (Node& node : graph.nodes) {
    if (node.op == "If") edit_branches(node, [&](Graph& body) { halve_tables(body, {}, limits); });
  }
  GraphBuilder builder(graph);
  for (TensorId id = 0, end = static_cast<TensorId>(graph.tensors.size()); id < end; ++id) {
    const Tensor& tensor = graph[id];
    if (tensor.is_constant() && tensor.type == DType::f32 && tensor.shape.rank() > 1 &&
        tensor.shape.elements() >= kLeastElements &&
        std::count(kept.begin(), kept.end(), id) == 0 && suits_float16(tensor)) {
      redirect(graph, id, float16_weights(builder, id));
    }
  }
  drop_unused(graph, limits);
}

}  // namespace skiff
