// What kernels are chosen by: the features of the CPU, and the kind of core that a thread is on.
#pragma once

#include <cstdint>

namespace skiff {

// A set of features. A CPU may have any union of the named sets, for which kernels are compiled.
enum class Isa : uint32_t {
  portable = 0,    // the compiler's baseline
  avx2 = 1U << 0,  // with FMA and F16C
  avxvnni = avx2 | 1U << 1,
  avx512 = avx2 | 1U << 2,  // F, BW, DQ and VL
  avx512vnni = avx512 | 1U << 3,
  avx512bf16 = avx512vnni | 1U << 4,
  neon = 1U << 5,
  neonfp16 = neon | 1U << 6,
  neondot = neon | 1U << 7,
  neoni8mm = neondot | 1U << 8,
};

[[gnu::always_inline]] constexpr Isa operator|(Isa a, Isa b) {
  return static_cast<Isa>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b));
}

[[gnu::always_inline]] constexpr bool includes(Isa set, Isa part) { return (set | part) == set; }

// These two run instructions in order and load 64 bits a cycle, so a kernel must interleave its
// loads for them. Any other core does well on the same code.
enum class Core { any, cortex_a53, cortex_a55 };

}  // namespace skiff
