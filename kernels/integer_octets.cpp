#include "kernels/integer_octets.h"

#include <algorithm>
#include <cstring>

namespace skiff {
namespace {

using Eight = int16_t __attribute__((vector_size(16)));
using EightBytes = uint8_t __attribute__((vector_size(8)));

// Gives each weight the sum of the four that share its int16.
Eight shared_sums(Eight x) {
  x += __builtin_shufflevector(x, x, 4, 5, 6, 7, 0, 1, 2, 3);
  const auto pairs = __builtin_bit_cast(uint32_t __attribute__((vector_size(16))), x);
  return x + __builtin_bit_cast(Eight, pairs << 16 | pairs >> 16);
}

bool any(Eight x) {
  uint64_t halves[2];
  std::memcpy(halves, &x, sizeof x);
  return (halves[0] | halves[1]) != 0;
}

// As much of the weights as is safe.
Eight safe_part(Eight weights) {
  const Eight positive = weights > 0 ? weights : Eight{};
  if (!any((shared_sums(positive) > 127) | (shared_sums(weights - positive) < -128)))
    return weights;
  int above[2] = {127, 127}, below[2] = {-128, -128};
  for (int index = 0; index < 8; ++index) {
    const int lane = index / 2 % 2;
    const int taken = std::clamp<int>(weights[index], below[lane], above[lane]);
    (taken > 0 ? above : below)[lane] -= taken;
    weights[index] = static_cast<int16_t>(taken);
  }
  return weights;
}

}  // namespace

bool write_octets(const OctetPanel& panel, size_t most_extras, int8_t* to,
                  std::vector<uint32_t>& positions, uint32_t* sums) {
  const size_t channels = panel.zeros.size(), depth = panel.depth, quad_bytes = 4 * panel.columns;
  const auto flip = static_cast<int16_t>(panel.flip);
  std::fill_n(sums, channels, 0);
  int8_t* extras = to + (depth + 7) / 8 * 2 * quad_bytes;
  for (size_t at = 0; at < depth; at += 8, to += 2 * quad_bytes) {
    size_t added = 0;
    for (size_t channel = 0; channel < channels; ++channel) {
      const auto zero = static_cast<int16_t>(panel.zeros[channel]);
      EightBytes stored;
      if (at + 8 <= depth) {
        std::memcpy(&stored, panel.bytes + channel * depth + at, 8);
      } else {
        stored = EightBytes{} + static_cast<uint8_t>(zero ^ flip);
        std::memcpy(&stored, panel.bytes + channel * depth + at, depth - at);
      }
      Eight rest = (__builtin_convertvector(stored, Eight) ^ flip) - zero;
      const Eight halves = shared_sums(rest);
      sums[channel] += static_cast<uint32_t>(halves[0] + halves[2]);
      int8_t* place = to;
      for (size_t round = 0;; place = extras + round++ * 2 * quad_bytes) {
        const Eight part = safe_part(rest);
        const auto bytes = __builtin_convertvector(part, EightBytes);
        std::memcpy(place + 4 * channel, &bytes, 4);
        std::memcpy(place + quad_bytes + 4 * channel, reinterpret_cast<const char*>(&bytes) + 4, 4);
        rest -= part;
        if (!any(rest)) break;
        if (round < added) continue;
        if (positions.size() >= most_extras) return false;
        positions.push_back(static_cast<uint32_t>(at));
        ++added;
      }
    }
    extras += added * 2 * quad_bytes;
  }
  return true;
}

}  // namespace skiff
