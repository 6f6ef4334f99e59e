// Elements change places within vectors of 16 bytes, which every CPU can shuffle. Where vectors are
// wider, a transposition of 4-byte elements does two such blocks at once.
#include "kernels/tiled_copy.h"

#include "kernels/simd/unrolled.h"

namespace skiff::SKIFF_ISA {
namespace {

template <class T>
struct VectorOf {
  typedef T Type __attribute__((vector_size(16)));  // GCC ignores the attribute in an alias
};
template <class T>
using Block = typename VectorOf<T>::Type;
template <class T>
constexpr int kCount = 16 / sizeof(T);

SKIFF_INLINE ptrdiff_t times(size_t count, ptrdiff_t step) {
  return static_cast<ptrdiff_t>(count) * step;
}

// Lane i of the result is lane Map::at(i) of a and b together.
template <class T, class Map>
SKIFF_INLINE Block<T> shuffle(Block<T> a, Block<T> b) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) __attribute__((always_inline)) {
    return __builtin_shufflevector(a, b, Map::at(kLane)...);
  }
  (std::make_integer_sequence<int, kCount<T>>());
}

// Vector kPart of the kWays that result from interleaving kWays vectors of kN lanes.
template <int kN, int kWays, int kPart>
struct Zip {
  static constexpr int at(int lane) {
    return (kPart * kN + lane) % kWays * kN + (kPart * kN + lane) / kWays;
  }
};
template <int kN, int kWays, int kPart>
struct Unzip {
  static constexpr int at(int lane) { return lane * kWays + kPart; }
};

// A shuffle of three vectors as two of two.
template <int kN, class Map>
struct OfFirstTwo {
  static constexpr int at(int lane) { return Map::at(lane) < 2 * kN ? Map::at(lane) : 0; }
};
template <int kN, class Map>
struct WithThird {
  static constexpr int at(int lane) { return Map::at(lane) < 2 * kN ? lane : Map::at(lane) - kN; }
};

// Interleaves kWays vectors, or undoes that. To interleave as many as they have lanes transposes.
template <class T, int kWays, bool kZips>
SKIFF_INLINE void regroup(Block<T> (&v)[kWays]) {
  constexpr int kN = kCount<T>, kHalf = kWays / 2;
  Block<T> next[kWays];
  if constexpr (kWays == 3) {
    unrolled<3>(SKIFF_AT(i) {
      constexpr int kPart = decltype(i)::value;
      using Map = std::conditional_t<kZips, Zip<kN, 3, kPart>, Unzip<kN, 3, kPart>>;
      next[i] = shuffle<T, WithThird<kN, Map>>(shuffle<T, OfFirstTwo<kN, Map>>(v[0], v[1]), v[2]);
    });
    unrolled<3>(SKIFF_AT(i) { v[i] = next[i]; });
  } else {
    unrolled<__builtin_ctz(kWays)>([&](auto) __attribute__((always_inline)) {
      unrolled<kHalf>(SKIFF_AT(i) {
        if constexpr (kZips) {
          next[2 * i] = shuffle<T, Zip<kN, 2, 0>>(v[i], v[i + kHalf]);
          next[2 * i + 1] = shuffle<T, Zip<kN, 2, 1>>(v[i], v[i + kHalf]);
        } else {
          next[i] = shuffle<T, Unzip<kN, 2, 0>>(v[2 * i], v[2 * i + 1]);
          next[i + kHalf] = shuffle<T, Unzip<kN, 2, 1>>(v[2 * i], v[2 * i + 1]);
        }
      });
      unrolled<kWays>(SKIFF_AT(i) { v[i] = next[i]; });
    });
  }
}

// Regroups vectors that lie a pitch apart, all along an axis of at least one vector. The last turn
// may overlap the one before.
template <class T, int kWays, bool kZips>
[[gnu::noinline]] void regroup_along(const CopyAxis& given, const std::byte* from,
                                     ptrdiff_t from_pitch, std::byte* to, ptrdiff_t to_pitch) {
  constexpr size_t kN = kCount<T>;
  const CopyAxis axis = given;
  const auto turn = [&](const std::byte* source, std::byte* target) __attribute__((always_inline)) {
    Block<T> v[kWays];
    unrolled<kWays>(SKIFF_AT(i) { v[i] = load_as<Block<T>>(source + i * from_pitch); });
    regroup<T, kWays, kZips>(v);
    unrolled<kWays>(SKIFF_AT(i) { store_as(target + i * to_pitch, v[i]); });
  };
  const size_t last = axis.extent - kN;
  for (size_t at = 0;; at = smaller(at + kN, last)) {
    turn(from + times(at, axis.from), to + times(at, axis.to));
    if (at == last) return;
  }
}

// Between kWays planes and pixels of kWays channels.
template <class T, int kWays>
bool regroup_pixels(const CopyTile& tile, const std::byte* from, std::byte* to) {
  if constexpr (kWays < kCount<T>) {
    constexpr size_t kN = kCount<T>;
    constexpr auto kPixel = static_cast<ptrdiff_t>(kWays * sizeof(T));
    const CopyAxis &rows = tile.rows, &columns = tile.columns;
    if (columns.extent == kWays && rows.to == kPixel && rows.extent >= kN) {
      regroup_along<T, kWays, true>(rows, from, columns.from, to, 16);
      return true;
    }
    if (rows.extent == kWays && columns.from == kPixel && columns.extent >= kN) {
      regroup_along<T, kWays, false>(columns, from, 16, to, rows.to);
      return true;
    }
  }
  return false;
}

#if defined(__x86_64__) && !defined(SKIFF_ISA_PORTABLE)
constexpr size_t kWide = 8;

// As regroup_along(), for blocks of 8 by 8. Each vector is loaded from two rows, and stored whole.
[[gnu::noinline]] void transpose_wide(const CopyAxis& given, const std::byte* from,
                                      ptrdiff_t from_pitch, std::byte* to, ptrdiff_t to_pitch) {
  using Pair = float __attribute__((vector_size(32)));
  const CopyAxis axis = given;
  const size_t last = axis.extent - kWide;
  for (size_t at = 0;; at = smaller(at + kWide, last)) {
    unrolled<2>(SKIFF_AT(half) {
      const std::byte* const source = from + times(at, axis.from) + 16 * half;
      std::byte* const target = to + times(at, axis.to) + 4 * half * to_pitch;
      Pair v[4], t[4];
      unrolled<4>(SKIFF_AT(i) {
        v[i] = __builtin_shufflevector(load_as<Quad>(source + i * from_pitch),
                                       load_as<Quad>(source + (i + 4) * from_pitch), 0, 1, 2, 3, 4,
                                       5, 6, 7);
      });
      unrolled<2>(SKIFF_AT(i) {
        t[i] = __builtin_shufflevector(v[2 * i], v[2 * i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
        t[i + 2] = __builtin_shufflevector(v[2 * i], v[2 * i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
      });
      unrolled<2>(SKIFF_AT(i) {
        v[2 * i] = __builtin_shufflevector(t[2 * i], t[2 * i + 1], 0, 1, 8, 9, 4, 5, 12, 13);
        v[2 * i + 1] = __builtin_shufflevector(t[2 * i], t[2 * i + 1], 2, 3, 10, 11, 6, 7, 14, 15);
      });
      unrolled<4>(SKIFF_AT(i) { store_as(target + i * to_pitch, v[i]); });
    });
    if (at == last) return;
  }
}
#endif

// Walks along `inner`, so that a few long streams are open on the side where that is contiguous.
template <class T>
void transpose_blocks(const CopyAxis& outer, const CopyAxis& inner, const std::byte* from,
                      ptrdiff_t from_pitch, std::byte* to, ptrdiff_t to_pitch) {
  constexpr size_t kN = kCount<T>;
#if defined(__x86_64__) && !defined(SKIFF_ISA_PORTABLE)
  const auto wastes_little = [](size_t extent) {
    return extent % kWide == 0 || extent > 4 * kWide;
  };
  if (sizeof(T) == 4 && wastes_little(outer.extent) && wastes_little(inner.extent)) {
    for (size_t next = 0; next < outer.extent; next += kWide) {
      const size_t at = smaller(next, outer.extent - kWide);
      transpose_wide(inner, from + times(at, outer.from), from_pitch, to + times(at, outer.to),
                     to_pitch);
    }
    return;
  }
#endif
  for (size_t next = 0; next < outer.extent; next += kN) {
    const size_t at = smaller(next, outer.extent - kN);
    regroup_along<T, kN, true>(inner, from + times(at, outer.from), from_pitch,
                               to + times(at, outer.to), to_pitch);
  }
}

// Calls move(source, target) for each unit, with the longer side innermost where one is short.
template <class Move>
SKIFF_INLINE void for_each_unit(const CopyTile& tile, const std::byte* from, std::byte* to,
                                const Move& move) {
  constexpr size_t kShort = 8;
  const bool swaps = tile.columns.extent < kShort && tile.rows.extent > tile.columns.extent;
  const CopyAxis outer = swaps ? tile.columns : tile.rows, inner = swaps ? tile.rows : tile.columns;
  for (size_t i = 0; i < outer.extent; ++i) {
    const std::byte* const source = from + times(i, outer.from);
    std::byte* const target = to + times(i, outer.to);
#pragma GCC unroll 2
    for (size_t j = 0; j < inner.extent; ++j)
      move(source + times(j, inner.from), target + times(j, inner.to));
  }
}

// Units of one to two pieces, as two moves that may overlap.
template <class Piece>
void copy_short_units(const CopyTile& tile, const std::byte* from, std::byte* to) {
  const size_t last = tile.unit - sizeof(Piece);
  for_each_unit(tile, from, to, [last](const std::byte* source, std::byte* target) {
    store_as(target, load_as<Piece>(source));
    store_as(target + last, load_as<Piece>(source + last));
  });
}

void copy_units(const CopyTile& tile, const std::byte* from, std::byte* to) {
  constexpr size_t kLongestLoop = 1024;  // beyond that, the C library's copy repays its call
  const size_t unit = tile.unit;
  if (unit == 1) return copy_short_units<uint8_t>(tile, from, to);
  if (unit < 4) return copy_short_units<uint16_t>(tile, from, to);
  if (unit < 8) return copy_short_units<uint32_t>(tile, from, to);
  if (unit < 16) return copy_short_units<uint64_t>(tile, from, to);
  if (unit <= 32) return copy_short_units<Quad>(tile, from, to);
  using Piece = float __attribute__((vector_size(kLanes == 4 ? 16 : 32)));
  for (size_t row = 0; row < tile.rows.extent; ++row) {
    const CopyAxis columns = tile.columns;
    for (size_t column = 0; column < columns.extent; ++column) {
      const std::byte* source = from + times(row, tile.rows.from) + times(column, columns.from);
      std::byte* target = to + times(row, tile.rows.to) + times(column, columns.to);
      if (unit > kLongestLoop) {
        __builtin_memcpy(target, source, unit);
        continue;
      }
      const size_t last = unit - sizeof(Piece);
      for (size_t at = 0; at < last; at += sizeof(Piece)) {
        store_as(target + at, load_as<Piece>(source + at));
        asm("");  // or the loop becomes a call to memcpy
      }
      store_as(target + last, load_as<Piece>(source + last));
    }
  }
}

template <class T>
void transpose(const CopyTile& tile, const std::byte* from, std::byte* to) {
  // Lines that lie a multiple of this apart share a few sets of the cache, and push each other out.
  // Where both sides do, a tile goes through a buffer.
  constexpr ptrdiff_t kConflictingPitch = 1024;
  constexpr size_t kSide = CopyTile::kSide, kMostLines = 64;
  const CopyAxis &rows = tile.rows, &columns = tile.columns;
  const ptrdiff_t from_pitch = columns.from, to_pitch = rows.to;
  if ((from_pitch | to_pitch) % kConflictingPitch != 0 || columns.extent * sizeof(T) > kSide) {
    const bool along_source = larger(from_pitch, -from_pitch) > to_pitch;
    return transpose_blocks<T>(along_source ? columns : rows, along_source ? rows : columns, from,
                               from_pitch, to, to_pitch);
  }
  alignas(64) std::byte lines[kMostLines * kSide];
  for (size_t next = 0; next < rows.extent; next += kMostLines) {
    const size_t at = smaller<size_t>(next, rows.extent - kCount<T>);
    const size_t count = smaller(kMostLines, rows.extent - at);
    transpose_blocks<T>(columns, {count, rows.from, kSide}, from + times(at, rows.from), from_pitch,
                        lines, kSide);
    copy_units({{1, 0, 0}, {count, kSide, to_pitch}, columns.extent * sizeof(T)}, lines,
               to + times(at, to_pitch));
  }
}

template <class T>
void copy_elements(const CopyTile& tile, const std::byte* from, std::byte* to) {
  constexpr size_t kN = kCount<T>;
  constexpr auto kSize = static_cast<ptrdiff_t>(sizeof(T));
  const CopyAxis rows = tile.rows, columns = tile.columns;
  if (columns.to == kSize && columns.from == kSize)
    return copy_units({{1, 0, 0}, rows, columns.extent * sizeof(T)}, from, to);
  if (columns.to == kSize && columns.from == 0 && columns.extent >= kN) {
    for (size_t row = 0; row < rows.extent; ++row) {
      const Block<T> value = Block<T>{} + load_as<T>(from + times(row, rows.from));
      std::byte* const target = to + times(row, rows.to);
      size_t at = 0;
      for (; at + 4 * kN <= columns.extent; at += 4 * kN)
        unrolled<4>(SKIFF_AT(i) { store_as(target + times(at + i * kN, kSize), value); });
      for (; at < columns.extent; at += kN)
        store_as(target + times(smaller(at, columns.extent - kN), kSize), value);
    }
    return;
  }
  if (columns.to == kSize && rows.from == kSize) {
    if (rows.extent >= kN && columns.extent >= kN) return transpose<T>(tile, from, to);
    if (regroup_pixels<T, 2>(tile, from, to) || regroup_pixels<T, 3>(tile, from, to) ||
        regroup_pixels<T, 4>(tile, from, to))
      return;
  }
  for_each_unit(tile, from, to, [](const std::byte* source, std::byte* target) {
    store_as(target, load_as<T>(source));
  });
}

void copy_tile(const CopyTile& tile, const std::byte* from, std::byte* to) {
  switch (tile.unit) {
    case 1: return copy_elements<uint8_t>(tile, from, to);
    case 2: return copy_elements<uint16_t>(tile, from, to);
    case 4: return copy_elements<uint32_t>(tile, from, to);
    case 8: return copy_elements<uint64_t>(tile, from, to);
    default: return copy_units(tile, from, to);
  }
}

constexpr CopyKernels kKernels{copy_tile};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(CopyKernels, kKernels)
