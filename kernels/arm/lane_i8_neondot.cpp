// The int8 micro-kernels for the dot product.
#include "kernels/arm/lane_integers.h"

namespace skiff::SKIFF_ISA {
namespace {

struct Sdot {
  static constexpr Operands kOperands = Operands::i8_i8;

  template <int kLane>
  SKIFF_INLINE static void by_lane(Words& sum, Words b, Words a) {
    asm volatile("sdot %0.4s, %1.16b, %2.4b[%3]" : "+w"(sum) : "w"(b), "w"(a), "i"(kLane));
  }
};

}  // namespace

extern const MicroKernel kLaneI8ForA55 = lane_row<Sdot, Core::cortex_a55>(nullptr);
extern const MicroKernel kLaneI8 = lane_row<Sdot, Core::any>(&kLaneI8ForA55);

}  // namespace skiff::SKIFF_ISA
