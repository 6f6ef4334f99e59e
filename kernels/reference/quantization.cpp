#include "kernels/reference/quantization.h"

#include <algorithm>
#include <cmath>

namespace skiff {
namespace {

constexpr int64_t kChunk = 256;

// Sets each output element to function(x, scale, zero point).
template <class Function>
void convert(const ScaleLayout& layout, const TensorView& x, const TensorView& scale,
             const TensorView* zero_point, const TensorView& out, const Function& function) {
  const bool blocked = layout.kind == ScaleLayout::Kind::blocked;
  const int64_t blocks = (layout.length + layout.block - 1) / layout.block;
  int64_t outer = 0, position = 0, inner = 0, loaded = -1;
  double step = 1, zero = 0;
  double values[kChunk];
  for (int64_t first = 0, total = x.elements(); first < total; first += kChunk) {
    const auto count = static_cast<size_t>(std::min(kChunk, total - first));
    load_elements(x.type, x.address(first), count, values);
    for (size_t i = 0; i < count; ++i) {
      const int64_t index =
          blocked ? (outer * blocks + position / layout.block) * layout.inner + inner : position;
      if (index != loaded) {
        step = scale.real(index);
        zero = zero_point != nullptr ? zero_point->real(index) : 0;
        loaded = index;
      }
      values[i] = function(values[i], step, zero);
      if (++inner < layout.inner) continue;
      inner = 0;
      if (++position < layout.length) continue;
      position = 0;
      ++outer;
    }
    store_elements(out.type, values, count, out.address(first));
  }
}

double rounded_to(DType type, double value) {
  if (type == DType::f32) return static_cast<float>(value);
  double storage = 0;
  store_elements(type, &value, 1, &storage);
  load_elements(type, &storage, 1, &value);
  return value;
}

double to_steps(double quotient, double zero, IntegerRange range) {
  if (std::isnan(quotient)) return zero;
  return std::clamp(std::nearbyint(quotient) + zero, static_cast<double>(range.low),
                    static_cast<double>(range.high));
}

}  // namespace

IntegerRange range_of(DType type, int64_t bits) {
  if (bits == 0) bits = 8 * static_cast<int64_t>(element_size(type));
  const int64_t count = int64_t{1} << bits;
  return is_unsigned(type) ? IntegerRange{0, count - 1} : IntegerRange{-count / 2, count / 2 - 1};
}

DynamicScale dynamic_scale(float low, float high) {
  const float span = high - low;
  const float scale = std::isinf(span) ? high / 255 - low / 255 : span / 255;
  if (!std::isnormal(scale)) return {1, 0};
  return {scale, static_cast<uint8_t>(to_steps(-low / scale, 0, {0, 255}))};
}

namespace reference {

void quantize(const ScaleLayout& layout, const TensorView& x, const TensorView& scale,
              const TensorView* zero_point, IntegerRange range, const TensorView& out) {
  convert(layout, x, scale, zero_point, out, [&](double value, double step, double zero) {
    return to_steps(rounded_to(scale.type, value / step), zero, range);
  });
}

void dequantize(const ScaleLayout& layout, const TensorView& x, const TensorView& scale,
                const TensorView* zero_point, const TensorView& out) {
  convert(layout, x, scale, zero_point, out,
          [](double value, double step, double zero) { return (value - zero) * step; });
}

void dynamic_quantize(int64_t rows, const float* x, int64_t length, uint8_t* out, float* scales,
                      uint8_t* zero_points) {
  for (int64_t row = 0; row < rows; ++row, x += length, out += length) {
    float low = 0, high = 0;
    for (int64_t i = 0; i < length; ++i) {
      if (!std::isfinite(x[i])) continue;
      low = std::min(low, x[i]);
      high = std::max(high, x[i]);
    }
    const DynamicScale found = dynamic_scale(low, high);
    scales[row] = found.scale;
    zero_points[row] = found.zero_point;
    for (int64_t i = 0; i < length; ++i) {
      out[i] = static_cast<uint8_t>(to_steps(x[i] / found.scale, found.zero_point, {0, 255}));
    }
  }
}

void unpack_bits(const uint8_t* packed, int bits, const TensorView& out) {
  const int mask = (1 << bits) - 1;
  const int sign = is_unsigned(out.type) ? 0 : 1 << (bits - 1);
  auto* target = out.as<uint8_t>();
  for (int64_t i = 0, count = out.elements(); i < count; ++i) {
    const int field = packed[i * bits >> 3] >> (i * bits & 7) & mask;
    target[i] = static_cast<uint8_t>((field ^ sign) - sign);
  }
}

}  // namespace reference
}  // namespace skiff
