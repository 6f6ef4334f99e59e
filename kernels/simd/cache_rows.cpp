#include "kernels/cache_rows.h"

#include "kernels/simd/halves.h"

namespace skiff::SKIFF_ISA {
namespace {

using Bytes = int8_t __attribute__((vector_size(kLanes)));

void encode(DType type, size_t depth, const float* from, std::byte* to) {
  if (depth % kLanes != 0)
    return reference::encode_row(type, depth, reinterpret_cast<const std::byte*>(from), to);
  if (type == DType::f16) {
    for (size_t at = 0; at < depth; at += kLanes) {
      store_as(to + 2 * at,
               narrow_to_halves(clamp(load(from + at), splat(-kLargestHalf), splat(kLargestHalf))));
    }
    return;
  }
  IntVec peaks{};
  for (size_t at = 0; at < depth; at += kLanes) {
    const IntVec bits = bits_of(abs(load(from + at)));
    peaks = bits > peaks ? bits : peaks;
  }
  int32_t peak = 0;
  for (size_t lane = 0; lane < kLanes; ++lane) peak = larger<int32_t>(peak, peaks[lane]);
  const float scale = row_scale(peak);
  for (size_t at = 0; at < depth; at += kLanes) {
    // The sum has the nearest integer in its low bits.
    const IntVec steps = scale > 0 ? bits_of(load(from + at) / scale + 0x1.8p23F) : IntVec{};
    store_as(to + at, __builtin_convertvector(steps, Bytes));
  }
  store_as(to + depth, scale);
}

constexpr CacheRowKernels kKernels{encode};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(CacheRowKernels, kKernels)
