#pragma once

namespace skiff {

// The instruction sets that our kernels are compiled for. Within an architecture each one includes
// those before it. `portable` is the compiler's baseline.
enum class Isa { portable, avx2, avx512, avx512vnni, neon, neondot };

}  // namespace skiff
