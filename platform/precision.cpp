#include "platform/precision.h"

#include <cpuinfo.h>

#include "platform/cpu.h"

namespace skiff {

bool has_bfloat16_products() {
#ifdef SKIFF_EMULATE_AVX512
  return active_isa() == Isa::avx512vnni;
#else
  return active_isa() == Isa::avx512vnni && cpuinfo_has_x86_avx512bf16();
#endif
}

bool has_float16_arithmetic() {
#ifdef __aarch64__
  active_isa();  // reads the CPU's features
  return cpuinfo_has_arm_neon_fp16_arith();
#else
  return false;
#endif
}

}  // namespace skiff
