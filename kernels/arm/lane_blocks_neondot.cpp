// The micro-kernel for block-quantized operands with the dot product.
#include "kernels/arm/lane_blocks.h"

namespace skiff::SKIFF_ISA {

extern const MicroKernel kLaneBlocks = block_row<LaneBlocks>("lane");

}  // namespace skiff::SKIFF_ISA
