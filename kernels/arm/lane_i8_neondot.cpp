// The int8 micro-kernels for the dot product.
#include "kernels/arm/aarch64_instructions.h"
#include "kernels/arm/lane_integers.h"

namespace skiff::SKIFF_ISA {
namespace {

struct Sdot {
  static constexpr Operands kOperands = Operands::i8_i8;

  template <int kLane>
  SKIFF_INLINE static void by_lane(Words& sum, Words b, Words a) {
    in_order::sdot_by_lane<kLane>(sum, b, a);
  }
};

}  // namespace

extern const MicroKernel kLaneI8ForA55 = lane_row<Sdot, Core::cortex_a55>(nullptr);
extern const MicroKernel kLaneI8 = lane_row<Sdot, Core::any>(&kLaneI8ForA55);

}  // namespace skiff::SKIFF_ISA
