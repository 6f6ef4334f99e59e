#include "kernels/simd/copy_runs.h"

namespace skiff::SKIFF_ISA {
namespace {

struct Runs {
  const uint8_t* from;
  size_t from_step;
  uint8_t* to;
  size_t to_step, length, count;
};

// Runs of kPieces - 1 pieces and a last one that may overlap them. With kLoops any number
// come first.
template <class Piece, size_t kPieces, bool kLoops = false>
SKIFF_INLINE void copy_by(const Runs& runs) {
  constexpr size_t kBytes = sizeof(Piece);
  const uint8_t* from = runs.from;
  uint8_t* to = runs.to;
  const size_t last = runs.length - kBytes, tail = kLoops ? runs.length - kPieces * kBytes : 0;
  for (size_t left = runs.count; left != 0; --left, from += runs.from_step, to += runs.to_step) {
    const auto move = [&](size_t first, size_t final) __attribute__((always_inline)) {
      Piece pieces[kPieces];
      SKIFF_UNROLL
      for (size_t i = 0; i < kPieces; ++i)
        pieces[i] = load_as<Piece>(from + (i + 1 < kPieces ? first + i * kBytes : final));
      SKIFF_UNROLL
      for (size_t i = 0; i < kPieces; ++i)
        store_as(to + (i + 1 < kPieces ? first + i * kBytes : final), pieces[i]);
    };
    for (size_t at = 0; at < tail; at += kPieces * kBytes) {
      move(at, at + (kPieces - 1) * kBytes);
      asm("");  // or the loop becomes a call to memcpy
    }
    move(tail, last);
  }
}

}  // namespace

void copy_runs(const uint8_t* from, size_t from_step, uint8_t* to, size_t to_step, size_t length,
               size_t count) {
  constexpr size_t kLongest = sizeof(Vec) == 16 ? 4 : 2;
  const Runs runs{from, from_step, to, to_step, length, count};
  if (length > 4 * sizeof(Vec)) return copy_by<Vec, kLongest, true>(runs);
  if (length > 3 * sizeof(Vec)) return copy_by<Vec, 4>(runs);
  if (length > 2 * sizeof(Vec)) return copy_by<Vec, 3>(runs);
  if (length >= sizeof(Vec)) return copy_by<Vec, 2>(runs);
  if (kLanes == 16 && length > 32) return copy_by<Quad, 2, true>(runs);
  if (length >= 16) return copy_by<Quad, 2>(runs);
  if (length >= 8) return copy_by<uint64_t, 2>(runs);
  if (length >= 4) return copy_by<uint32_t, 2>(runs);
  if (length >= 2) return copy_by<uint16_t, 2>(runs);
  if (length == 1) copy_by<uint8_t, 1>(runs);
}

}  // namespace skiff::SKIFF_ISA
