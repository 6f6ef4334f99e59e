// Transforms weights for winograd.cpp. That is done in float32, whatever they are stored in.
#include "kernels/convolution.h"
#include "kernels/gemm.h"
#include "kernels/simd/winograd_transform.h"

namespace skiff::SKIFF_ISA {
namespace {

// The taps are laid out first, so that the transform runs along whole vectors.
template <size_t kTile>
void pack_tiles(const GemmDriver& gemm, size_t outputs, size_t terms, const float* weights,
                float* scratch, void* packed) {
  using T = Transform<kTile>;
  constexpr size_t kPiece = 256;
  const size_t size = gemm.packed_floats(outputs, terms);
  for (size_t tap = 0; tap < 9; ++tap) {
    gemm.lay_out(outputs, terms, weights + tap * terms, 1, static_cast<ptrdiff_t>(9 * terms),
                 scratch + tap * size);
  }
  const bool rounds = gemm.element.bytes() != sizeof(float);
  alignas(64) float pieces[T::kPoints * kPiece];
  for (size_t j = 0; j < T::kPoints; ++j) {
    for (size_t first = 0; first < size; first += kPiece) {
      void* const target = gemm.element.at(packed, j * T::kPoints * size + first);
      float* const to = rounds ? pieces : static_cast<float*>(target);
      const size_t pitch = rounds ? kPiece : size, count = smaller(kPiece, size - first);
      for (size_t at = 0; at < count; at += kLanes) {
        // The emulated float16 row may have fewer lanes than these vectors.
        const auto tap = [&](size_t index) {
          return load_first(scratch + index * size + first + at, count - at);
        };
        const auto row = [&](size_t kh) {
          return T::weight(j, tap(3 * kh), tap(3 * kh + 1), tap(3 * kh + 2));
        };
        const Vec rows[] = {row(0), row(1), row(2)};
        for (size_t i = 0; i < T::kPoints; ++i)
          store(to + i * pitch + at, T::weight(i, rows[0], rows[1], rows[2]));
      }
      for (size_t i = 0; rounds && i < T::kPoints; ++i)
        gemm.store(pieces + i * kPiece, count, gemm.element.at(target, i * size));
    }
  }
}

void pack(const GemmDriver& gemm, int tile, size_t outputs, size_t terms, const float* weights,
          float* scratch, void* packed) {
  (tile == 2 ? pack_tiles<2> : (tile == 4 ? pack_tiles<4> : pack_tiles<6>))(
      gemm, outputs, terms, weights, scratch, packed);
}

constexpr WinogradPacking kKernels{pack};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(WinogradPacking, kKernels)
