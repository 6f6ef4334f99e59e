#include "kernels/cache_rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace skiff::reference {
namespace {

template <class T>
T read(const std::byte* from, size_t index = 0) {
  T value;
  std::memcpy(&value, from + index * sizeof value, sizeof value);
  return value;
}

template <class T>
void write(std::byte* to, size_t index, T value) {
  std::memcpy(to + index * sizeof value, &value, sizeof value);
}

}  // namespace

void encode_row(DType type, size_t depth, const std::byte* from, std::byte* to) {
  if (type == DType::f16) {
    for (size_t i = 0; i < depth; ++i)
      write(to, i, float_to_half(std::clamp(read<float>(from, i), -kLargestHalf, kLargestHalf)));
    return;
  }
  int32_t peak = 0;
  for (size_t i = 0; i < depth; ++i) peak = std::max(peak, read<int32_t>(from, i) & INT32_MAX);
  const float scale = row_scale(peak);
  for (size_t i = 0; i < depth; ++i)
    write(to, i, static_cast<int8_t>(scale > 0 ? std::nearbyint(read<float>(from, i) / scale) : 0));
  write(to + depth, 0, scale);
}

void decode_row(DType type, size_t depth, const std::byte* from, std::byte* to) {
  for (size_t i = 0; i < depth; ++i) {
    write(to, i,
          type == DType::f16
              ? half_to_float(read<uint16_t>(from, i))
              : static_cast<float>(read<int8_t>(from, i)) * read<float>(from + depth));
  }
}

}  // namespace skiff::reference
