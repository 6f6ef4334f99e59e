#pragma once

#include "kernels/micro_kernel.h"
#include "platform/cpu.h"
#include "platform/error.h"

namespace skiff::testing {

// Such as "neondot/i8_i8/lane_6x16/a55".
inline std::string describe(const MicroKernel& kernel) {
  constexpr const char* kOperands[] = {"f32",   "f16",    "bf16",    "u8_i8",
                                       "i8_i8", "i16_i8", "i16_i16", "blocks"};
  constexpr const char* kCores[] = {"", "/a53", "/a55"};
  return text(isa_name(kernel.needs), "/", kOperands[static_cast<int>(kernel.operands)], "/",
              kernel.name, "_", int{kernel.rows}, "x", kernel.vectors * kernel.lanes,
              kCores[static_cast<int>(kernel.core)]);
}

}  // namespace skiff::testing
