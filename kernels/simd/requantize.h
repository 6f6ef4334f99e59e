// Turns a tile of sums into bytes straight from its registers, by the rule of integer_rule.h.
#pragma once

#include "kernels/micro_kernel.h"
#include "kernels/simd/integer_vector.h"
#include "kernels/simd/unrolled.h"

#ifdef __aarch64__
#include "kernels/arm/aarch64_requantize.h"
#else
namespace skiff::SKIFF_ISA {

inline constexpr bool kHasModestWay = false;

class Requantizer {
 public:
  SKIFF_INLINE explicit Requantizer(const Requantization& how)
      : factors_(how.factors), offsets_(how.offsets), encoder_(how.coding) {}

  // What the caller has to add to every sum, best before the first product.
  SKIFF_INLINE static uint32_t bias_of(const Requantization& /*how*/) { return 0; }

  template <size_t Pixels, size_t Vectors>
  SKIFF_INLINE void store(const Words (&sums)[Pixels][Vectors], uint8_t* y, size_t y_stride) const {
    constexpr size_t kCount = Pixels * Vectors;
    // As many vectors as lie next to each other in the output go in one store.
    constexpr size_t kRun = Vectors % 4 == 0 ? 4 : (Vectors % 2 == 0 ? 2 : 1);
    SKIFF_UNROLL
    for (size_t first = 0; first < kCount; first += 4) {
      Vec steps[4];
      SKIFF_UNROLL
      for (size_t part = 0; part < 4; ++part) {
        const size_t index = smaller(first + part, kCount - 1);
        const size_t at = index % Vectors * kLanes;
        steps[part] =
            to_float(integers(sums[index / Vectors][index % Vectors])) * load(factors_ + at) +
            load(offsets_ + at);
      }
      const ByteVec result = encoder_(steps);
      SKIFF_UNROLL
      for (size_t part = 0; part < 4; part += kRun) {
        const size_t index = first + part;
        if (index >= kCount) break;
        __builtin_memcpy(y + index / Vectors * y_stride + index % Vectors * kLanes,
                         reinterpret_cast<const uint8_t*>(&result) + part * kLanes, kRun * kLanes);
      }
    }
  }

 private:
  const float *factors_, *offsets_;
  Encoder encoder_;
};

}  // namespace skiff::SKIFF_ISA
#endif

namespace skiff::SKIFF_ISA {

// Into memory instead. The stride counts vectors.
template <size_t TileRows, size_t Vectors>
SKIFF_INLINE void spill(const Words (&sums)[TileRows][Vectors], uint32_t* to, size_t stride) {
  unrolled<TileRows * Vectors>(SKIFF_AT(i) {
    store_as(to + (i / Vectors * stride + i % Vectors) * kLanes, sums[i / Vectors][i % Vectors]);
  });
}

}  // namespace skiff::SKIFF_ISA
