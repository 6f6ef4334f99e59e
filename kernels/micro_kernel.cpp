#include "kernels/micro_kernel.h"

#include "kernels/dispatch.h"
#include "kernels/selection.h"
#include "platform/cpu.h"

namespace skiff {

#define SKIFF_MICRO_KERNEL(kind, isa, row) \
  namespace isa {                          \
  extern const MicroKernel row;            \
  }
#include "kernels/micro_kernels.def"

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

enum Kind : unsigned { floats = 1, bytes = 2, words = 4, blocks = 8 };

// Each instruction set has its own rows for bytes and blocks, and shares the others with the sets
// of its width. Only NEON can do without words.
constexpr bool is_kept(Kind kind, Isa isa) {
  if (kind == words && isa == Isa::neon && !has(Component::int16_products)) return false;
  return some_kept_isa([=](Isa set) {
    if (kind == bytes || kind == blocks) return set == isa;
    return includes(set, isa) && vector_isa(set) == vector_isa(isa);
  });
}

template <unsigned kKinds>
constexpr size_t kCountOf =
#define SKIFF_MICRO_KERNEL(kind, isa, row) \
  size_t{(kKinds & (kind)) != 0 && is_kept(kind, Isa::isa)} +
#include "kernels/micro_kernels.def"
    0;

static_assert(kCountOf<floats> != 0, "`skiff select --isa` names no instruction set of this CPU");

template <unsigned kKinds>
std::span<const MicroKernel* const> rows_of() {
  static constexpr auto kRows = [] {
    std::array<const MicroKernel*, kCountOf<kKinds>> rows{};
    [[maybe_unused]] size_t count = 0;
#define SKIFF_MICRO_KERNEL(kind, isa, row) \
  if constexpr ((kKinds & (kind)) != 0 && is_kept(kind, Isa::isa)) rows[count++] = &isa::row;
#include "kernels/micro_kernels.def"
    return rows;
  }();
  return kRows;
}

}  // namespace

std::span<const MicroKernel* const> float_micro_kernels() { return rows_of<floats>(); }
std::span<const MicroKernel* const> integer_micro_kernels() { return rows_of<bytes | words>(); }
std::span<const MicroKernel* const> block_micro_kernels() { return rows_of<blocks>(); }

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
