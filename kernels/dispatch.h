// Each file in simd/ is compiled once for every width of vector, into a namespace named after the
// instruction set, and fills in one table of function pointers. A header in kernels/ declares the
// table. Matrix products go by micro_kernel.h instead.
#pragma once

#include <initializer_list>

#include "platform/isa.h"

namespace skiff {

// Defined by SKIFF_KERNEL_TABLE in simd/vector.h.
template <class Table, Isa>
const Table& kernel_table();

// The part of `isa` that settles the width of vectors.
[[gnu::always_inline]] constexpr Isa vector_isa(Isa isa) {
  if (includes(isa, Isa::avx512)) return Isa::avx512;
  if (includes(isa, Isa::avx2)) return Isa::avx2;
  return includes(isa, Isa::neon) ? Isa::neon : Isa::portable;
}

// The same with the instruction that sums four products of bytes, if there is one of that width.
constexpr Isa dot_product_isa(Isa isa) {
  for (const Isa set : {Isa::avx512vnni, Isa::avxvnni, Isa::neondot}) {
    if (includes(isa, set) && vector_isa(set) == vector_isa(isa)) return set;
  }
  return vector_isa(isa);
}
constexpr bool has_dot_product(Isa isa) { return dot_product_isa(isa) != vector_isa(isa); }

template <class Table>
const Table& vector_kernels(Isa isa) {
  switch (vector_isa(isa)) {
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

// For the files that are also compiled for the dot-product extensions.
template <class Table>
const Table& dot_product_kernels(Isa isa) {
  switch (dot_product_isa(isa)) {
#if defined(__x86_64__)
    case Isa::avxvnni: return kernel_table<Table, Isa::avxvnni>();
    case Isa::avx512vnni: return kernel_table<Table, Isa::avx512vnni>();
#elif defined(__aarch64__)
    case Isa::neondot: return kernel_table<Table, Isa::neondot>();
#endif
    default: return vector_kernels<Table>(isa);
  }
}

}  // namespace skiff
