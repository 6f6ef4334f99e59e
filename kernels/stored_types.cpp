// The only file that names the kernels for 16 bits, so that a selective build can drop them all.
#include "kernels/stored_types.h"

#include "kernels/micro_kernel.h"
#include "kernels/selection.h"
#include "platform/error.h"

namespace skiff {

struct BinaryKernels;
struct ConvKernels;
struct NormalizationKernels;
struct PoolKernels;
struct ReductionKernels;
struct ResizeKernels;
struct UnaryKernels;
struct WinogradKernels;

bool has_narrow_kernels() { return SKIFF_WITH_16_BITS != 0; }

#if SKIFF_WITH_16_BITS

namespace {

template <class Table, Isa kIsa>
const Table& of_type(DType type) {
  return type == DType::f16 ? narrow_table<Table, kIsa, DType::f16>()
                            : narrow_table<Table, kIsa, DType::bf16>();
}

}  // namespace

// These kernels wait for memory, so wider vectors are worth their code only beside BF16's products.
template <class Table>
const Table& narrow_kernels([[maybe_unused]] Isa isa, DType type) {
#if defined(__x86_64__)
  if (type == DType::bf16 && includes(isa, Isa::avx512bf16))
    return narrow_table<Table, Isa::avx512bf16, DType::bf16>();
  if (includes(isa, Isa::avx2)) return of_type<Table, Isa::avx2>(type);
#elif defined(__arm__)
  if (includes(isa, Isa::neon)) return of_type<Table, Isa::neon>(type);
#endif
#if defined(__aarch64__)
  return of_type<Table, Isa::neon>(type);
#else
  return of_type<Table, Isa::portable>(type);
#endif
}

#define SKIFF_NARROW_KERNEL(isa, row) \
  namespace isa {                     \
  extern const MicroKernel row;       \
  }
#include "kernels/narrow_micro_kernels.def"

std::span<const MicroKernel* const> narrow_micro_kernels() {
#define SKIFF_NARROW_KERNEL(isa, row) &isa::row,
  static constexpr const MicroKernel* kRows[] = {
#include "kernels/narrow_micro_kernels.def"
  };
  return kRows;
}

#else

template <class Table>
const Table& narrow_kernels(Isa /*isa*/, DType type) {
  fail(Status::internal, "this build has no kernels for ", type);
}

std::span<const MicroKernel* const> narrow_micro_kernels() { return {}; }

#endif

template <class Table>
const Table& fastest_narrow_kernels(Isa isa, DType type) {
#if SKIFF_WITH_16_BITS && defined(__aarch64__)
  if (type == DType::f16 && includes(isa, Isa::neonfp16))
    return narrow_table<Table, Isa::neonfp16, DType::f16>();
#endif
  return narrow_kernels<Table>(isa, type);
}

template const ConversionKernels& narrow_kernels(Isa, DType);
template const NormalizationKernels& narrow_kernels(Isa, DType);
template const PoolKernels& narrow_kernels(Isa, DType);
template const ReductionKernels& narrow_kernels(Isa, DType);
template const BinaryKernels& fastest_narrow_kernels(Isa, DType);
template const ConvKernels& fastest_narrow_kernels(Isa, DType);
template const PoolKernels& fastest_narrow_kernels(Isa, DType);
template const ResizeKernels& fastest_narrow_kernels(Isa, DType);
template const UnaryKernels& fastest_narrow_kernels(Isa, DType);
template const WinogradKernels& fastest_narrow_kernels(Isa, DType);

}  // namespace skiff
