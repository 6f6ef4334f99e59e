#include "kernels/micro_kernel.h"

#include "kernels/dispatch.h"
#include "platform/cpu.h"

namespace skiff {
namespace {

const MicroKernel* find(std::span<const MicroKernel* const> table, Operands operands, Isa isa) {
  for (const MicroKernel* row : table) {
    if (row->operands == operands && row->core == Core::any && includes(isa, row->needs) &&
        vector_isa(row->needs) == vector_isa(isa)) {
      return row;
    }
  }
  return nullptr;
}

}  // namespace

#define SKIFF_FLOAT_KERNEL(isa, row) \
  namespace isa {                    \
  extern const MicroKernel row;      \
  }
#define SKIFF_INTEGER_KERNEL SKIFF_FLOAT_KERNEL
#define SKIFF_BLOCK_KERNEL SKIFF_FLOAT_KERNEL
#include "kernels/micro_kernels.def"

std::span<const MicroKernel* const> float_micro_kernels() {
#define SKIFF_FLOAT_KERNEL(isa, row) &isa::row,
#define SKIFF_INTEGER_KERNEL(isa, row)
#define SKIFF_BLOCK_KERNEL(isa, row)
  static constexpr const MicroKernel* kRows[] = {
#include "kernels/micro_kernels.def"
  };
  return kRows;
}

std::span<const MicroKernel* const> integer_micro_kernels() {
#define SKIFF_FLOAT_KERNEL(isa, row)
#define SKIFF_INTEGER_KERNEL(isa, row) &isa::row,
#define SKIFF_BLOCK_KERNEL(isa, row)
  static constexpr const MicroKernel* kRows[] = {
#include "kernels/micro_kernels.def"
  };
  return kRows;
}

// Some CPUs have none, and an array cannot be empty.
std::span<const MicroKernel* const> block_micro_kernels() {
#define SKIFF_FLOAT_KERNEL(isa, row)
#define SKIFF_INTEGER_KERNEL(isa, row)
#define SKIFF_BLOCK_KERNEL(isa, row) &isa::row,
  static constexpr const MicroKernel* kRows[] = {
#include "kernels/micro_kernels.def"
      nullptr};
  return {kRows, std::size(kRows) - 1};
}

const MicroKernel* find_block_kernel(Isa isa) {
  return find(block_micro_kernels(), Operands::blocks, isa);
}

const MicroKernel* find_float_kernel(Operands operands, Isa isa) {
  if (operands == Operands::f32) return find(float_micro_kernels(), operands, isa);
  // The emulation of float16 has no row for AVX-512.
  const bool is_emulated = operands == Operands::f16 && includes(isa, Isa::avx2);
  return find(narrow_micro_kernels(), operands, is_emulated ? Isa::avx2 : isa);
}

const MicroKernel* find_integer_kernel(Operands operands, Isa isa) {
  return find(integer_micro_kernels(), operands, isa);
}

const MicroKernel& for_this_core(const MicroKernel& kernel) {
  if (kernel.variant == nullptr) return kernel;
  const Core core = current_core();
  if (core == Core::any) return kernel;
  // A core with no variant of its own takes the last one, which is written for another in-order
  // core and so suits it better than the plain row.
  const MicroKernel* row = kernel.variant;
  while (row->core != core && row->variant != nullptr) row = row->variant;
  return *row;
}

}  // namespace skiff
