// The int16 micro-kernels of aarch64, for Winograd and for weights that no int8 kernel takes.
#include "kernels/arm/lane_integers.h"

namespace skiff::SKIFF_ISA {
namespace {

struct Smlal {
  static constexpr Operands kOperands = Operands::i16_i16;

  // A lane of 16 bits can only come from the first sixteen registers.
  template <int kLane>
  SKIFF_INLINE static void by_lane(Words& sum, Words b, Words a) {
    asm volatile("smlal %0.4s, %1.4h, %2.h[%3]\n\tsmlal2 %0.4s, %1.8h, %2.h[%4]"
                 : "+w"(sum)
                 : "w"(b), "x"(a), "i"(2 * kLane), "i"(2 * kLane + 1));
  }
};

}  // namespace

extern const MicroKernel kLaneI16ForA53 = lane_row<Smlal, Core::cortex_a53>(nullptr);
extern const MicroKernel kLaneI16 = lane_row<Smlal, Core::any>(&kLaneI16ForA53);

}  // namespace skiff::SKIFF_ISA
