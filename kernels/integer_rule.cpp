#include "kernels/integer_rule.h"

#include <algorithm>
#include <cmath>

namespace skiff {

ByteCoding ByteCoding::of(DType type, int64_t zero_point) {
  const int32_t flip = type == DType::i8 ? 0x80 : 0;
  return {flip, static_cast<int32_t>(zero_point) + flip};
}

uint8_t ByteCoding::encode(float steps) const {
  const float bounded = std::isnan(steps) ? 0 : std::clamp(steps, -256.0F, 256.0F);
  const int32_t value = static_cast<int32_t>(std::nearbyint(bounded)) + zero;
  return static_cast<uint8_t>(std::clamp(value, low, high) ^ flip);
}

void read_zeros(const TensorView& zero_points, std::span<int32_t> zeros) {
  const int32_t flip = ByteCoding::of(zero_points.type, 0).flip;
  const uint8_t* next = zero_points.as<uint8_t>();
  for (int32_t& zero : zeros) zero = *next++ ^ flip;
}

uint8_t BinaryRule::apply(uint8_t a_byte, uint8_t b_byte) const {
  const auto left = static_cast<float>(a.decode(a_byte));
  const auto right = static_cast<float>(b.decode(b_byte));
  return out.encode(multiplies ? left * right * a_factor : left * a_factor + right * b_factor);
}

ChannelRule ChannelRule::of(double unit, double bias, double step, int64_t room) {
  const auto most = static_cast<double>(room);
  const double shift = room > 0 && std::isfinite(bias / unit)
                           ? std::clamp(std::nearbyint(bias / unit), -most, most)
                           : 0;
  return {static_cast<int32_t>(shift), finite_factor(unit / step),
          static_cast<float>((bias - shift * unit) / step)};
}

bool ChannelRule::is_modest(int64_t least, int64_t most) const {
  constexpr double kRoom = 512;  // for a zero point, and for rounding
  const auto largest = static_cast<double>(std::max(-(least + shift), most + shift));
  return largest + kRoom < 0x1p22 && largest * std::abs(factor) + std::abs(offset) + kRoom < 0x1p15;
}

float finite_factor(double ratio) { return static_cast<float>(std::clamp(ratio, -0x1p90, 0x1p90)); }

}  // namespace skiff
