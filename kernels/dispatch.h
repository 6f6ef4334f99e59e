// Each file in simd/ is compiled once for every instruction set, into a namespace of that name, and
// fills in one table of function pointers. A header in kernels/ declares the table. Files named
// integer_*.cpp are also compiled for the dot-product extensions.
#pragma once

#include "platform/isa.h"

namespace skiff {

// Defined by SKIFF_KERNEL_TABLE in simd/vector.h.
template <class Table, Isa>
const Table& kernel_table();

constexpr Isa float_isa(Isa isa) {
  if (isa == Isa::avx512vnni) return Isa::avx512;
  return isa == Isa::neondot ? Isa::neon : isa;
}

template <class Table>
const Table& float_kernels(Isa isa) {
  switch (float_isa(isa)) {
#if defined(__x86_64__)
    case Isa::avx2: return kernel_table<Table, Isa::avx2>();
    case Isa::avx512: return kernel_table<Table, Isa::avx512>();
#elif defined(__arm__)
    case Isa::neon: return kernel_table<Table, Isa::neon>();
#endif
#if defined(__aarch64__)
    default: return kernel_table<Table, Isa::neon>();  // NEON is the baseline
#else
    default: return kernel_table<Table, Isa::portable>();
#endif
  }
}

template <class Table>
const Table& integer_kernels(Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::avx512vnni) return kernel_table<Table, Isa::avx512vnni>();
#elif defined(__aarch64__)
  if (isa == Isa::neondot) return kernel_table<Table, Isa::neondot>();
#endif
  return float_kernels<Table>(isa);
}

}  // namespace skiff
