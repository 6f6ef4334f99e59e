// The loops of a tile on aarch64 that loads A as vectors and multiplies by lane. A step is 32 bits
// of a row of A, so floats, pairs of int16 and quads of bytes differ only in the instruction:
//
//   Multiply::by_lane<kLane>(sum, b, a)
//
// Each instruction adds one term to a sum. A step has one term, or kParts = 2 of float16.
//
// A tile of 6 by 4 needs all 32 registers, and a core that runs in order needs each load in its
// place. So every instruction is an asm statement, which compilers keep in order, and they only
// assign the registers.
#pragma once

#include "kernels/arm/aarch64_instructions.h"

namespace skiff::SKIFF_ISA {

// Sets the sums of every row to `starts`. An in-order core loads them once and copies registers. An
// out-of-order core loads them for each row, since its load units are idle and its vector units
// busy.
template <Core kCore, class Sum, size_t kRows, size_t kVectors>
SKIFF_INLINE void start_rows(const void* starts, Sum (&sums)[kRows][kVectors]) {
  in_order::finish_stores();
  unrolled<kRows * kVectors>(SKIFF_AT(i) {
    constexpr int kRow = i / kVectors, kVector = i % kVectors;
    if constexpr (kCore != Core::any && kRow != 0) {
      sums[kRow][kVector] = sums[0][kVector];
    } else if constexpr (kVector % 2 == 0 && kVector + 1 == kVectors) {
      in_order::load_whole<16 * kVector>(sums[kRow][kVector], starts);
    } else if constexpr (kVector % 2 == 0) {
      in_order::load_two<16 * kVector>(sums[kRow][kVector], sums[kRow][kVector + 1], starts);
    }
  });
}

// The memory that a loop prefetches: each iteration fetches `next` and advances it by `step` bytes.
struct Ahead {
  const char* next = nullptr;
  ptrdiff_t step = 0;
};

template <class Multiply, class Sum, int kRows, int kVectors, int kParts = 1>
class LaneTile {
 public:
  // Strides count bytes.
  SKIFF_INLINE LaneTile(Sum (&sums)[kRows][kVectors], const void* a, ptrdiff_t a_row, const void* b)
      : sums_(sums), b_(static_cast<const char*>(b)) {
    const char* row = static_cast<const char*>(a);
    unrolled<kRows>(SKIFF_AT(r) {
      rows_[r] = in_order::apart(row);
      row += a_row;
    });
    next_rows_ = {row, 8 * kRows};
  }

  // Any number of terms that lie `a_step` apart.
  SKIFF_INLINE void single_terms(size_t count, ptrdiff_t a_step) {
    for (; count != 0; --count, offset_ += a_step) {
      Sum a[kRows];
      unrolled<kRows>(SKIFF_AT(r) {
        if constexpr (kParts == 1) in_order::load_lane(a[r], rows_[r], offset_);
        if constexpr (kParts == 2) in_order::load_half_lane(a[r], rows_[r], offset_);
      });
      multiply_terms<1>(a);
    }
  }

  // For a core that reorders: `count` times four adjacent steps.
  template <bool kPrefetches>
  SKIFF_INLINE void four_steps(size_t count, Ahead& next_panel) {
    for (const char* const end = b_ + count * 4 * kStepBytes; b_ != end; offset_ += 16) {
      Sum a[kRows];
      unrolled<kRows>(SKIFF_AT(r) { in_order::load_whole(a[r], rows_[r], offset_); });
      if constexpr (kPrefetches) {
        in_order::prefetch<2>(next_panel.next);
        next_panel.next += next_panel.step;
      }
      multiply_terms<4 * kParts>(a);
    }
  }

  // Terms that lie `a_step` apart, of rows that are adjacent.
  SKIFF_INLINE void transposed_terms(size_t count, ptrdiff_t a_step) {
    static_assert(kRows == 6 || kRows == 8);
    for (const char* const end = b_ + count * kTermBytes; b_ != end; offset_ += a_step) {
      Sum a[2];
      load_bytes<16 / kParts>(a[0], rows_[0]);
      load_bytes<(kRows - 4) * 4 / kParts>(a[1], rows_[4]);
      multiply_terms<1, true>(a);
    }
  }

  // For a core in order: `count` times two steps, at least once. They are adjacent, or with
  // kTransposed the rows are, and the steps lie `a_step` apart.
  template <Core kCore, bool kTransposed, bool kPrefetches>
  SKIFF_INLINE void two_steps(size_t count, ptrdiff_t a_step, Ahead& next_panel) {
    static_assert(!kTransposed || kParts == 1);
    Pipeline p;
    p.stride = kTransposed ? 2 * a_step : 8;
    unrolled<kPairs>(SKIFF_AT(j) {
      const char* const second = kTransposed ? rows_[2 * j] + a_step : rows_[2 * j + 1];
      in_order::load_low(p.a[j], rows_[2 * j], offset_);
      in_order::load_high(p.a_high[j], second, offset_);
      p.next_high[j] = second + p.stride;
    });
    unrolled<kRing - 1>(SKIFF_AT(i) { in_order::load_whole<i * 16>(p.b[i], b_); });
    unrolled<kPairs>(SKIFF_AT(j) { in_order::insert_high(p.a[j], p.a_high[j]); });
    for (p.left = 1 - static_cast<ptrdiff_t>(count); p.left != 0;)
      turn<kCore, kTransposed, kPrefetches, false>(p, next_panel);
    turn<kCore, kTransposed, false, true>(p, next_panel);
    b_ += 2 * kStepBytes;
    offset_ += p.stride;
  }

 private:
  static constexpr int kTermBytes = 16 * kVectors, kStepBytes = kParts * kTermBytes;
  // A turn of two steps has a slot after each multiplication, in groups that take one vector of B
  // against all rows.
  static constexpr int kGroups = 2 * kParts * kVectors, kSlots = kGroups * kRows;
  // A register of A holds two steps of two rows. The vectors of B go round a ring of registers.
  static constexpr int kPairs = kRows / 2, kRing = kVectors > 2 ? kVectors : smaller(kGroups, 4);
  // From these slots on there is room for the high halves of A, and for counting.
  static constexpr int kHighSlot = kVectors > 1 ? kRows + 1 : 2;
  static constexpr int kCountSlot = kVectors > 1 ? 2 * kRows + 1 : kHighSlot + kPairs - 1;

  struct Pipeline {
    Sum a[kPairs], b[kRing];
    uint64_t a_high[kPairs], b_high[kRing];
    const char* next_high[kPairs];
    ptrdiff_t stride, left;  // the second counts up to 0
  };

  template <int kBytes>
  SKIFF_INLINE void load_bytes(Sum& to, const char* row) const {
    if constexpr (kBytes == 16) in_order::load_whole(to, row, offset_);
    if constexpr (kBytes == 8) in_order::load_low(to, row, offset_);
    if constexpr (kBytes == 4) in_order::load_lane(to, row, offset_);
  }

  template <int kTerms, bool kTransposed = false>
  SKIFF_INLINE void multiply_terms(const Sum* a) {
    constexpr int kCount = kTerms * kVectors;
    Sum b[2];
    unrolled<kCount>(SKIFF_AT(i) {
      constexpr int kAt = i;
      if constexpr (kAt % 2 == 0 && kAt + 1 == kCount) {
        in_order::load_whole<kAt * 16>(b[0], b_);
      } else if constexpr (kAt % 2 == 0) {
        in_order::load_two<kAt * 16>(b[0], b[1], b_);
      }
      unrolled<kRows>(SKIFF_AT(r) {
        Multiply::template by_lane<kTransposed ? r % 4 : kAt / kVectors>(
            sums_[r][kAt % kVectors], b[kAt % 2], a[kTransposed ? r / 4 : r]);
      });
    });
    b_ += kTerms * kTermBytes;
  }

  // A 128-bit load would stop the multiplications for two cycles. So each is three instructions:
  // the low half, the high half into a general register, and its insertion. The A55 can issue any
  // of them beside a multiplication. The A53 can only the second, but pairs the other two.
  //
  // A low half is loaded right after the last use of its register, and completed along with the
  // next low half: at once on the A53, and a slot later on the A55. The last turn fetches nothing
  // for a later one.
  template <Core kCore, bool kTransposed, bool kPrefetches, bool kLast>
  SKIFF_INLINE void turn(Pipeline& p, Ahead& next_panel) {
    // Small tiles leave no time for an insertion to wait.
    constexpr int kDelay = kCore == Core::cortex_a55 && kVectors > 1 && kRows > 4 ? 1 : 0;
    unrolled<kSlots>(SKIFF_AT(slot) {
      constexpr int kSlot = slot, kGroup = kSlot / kRows, kRow = kSlot % kRows,
                    kTerm = kGroup / kVectors;
      Multiply::template by_lane<kTransposed ? 2 * kTerm + kRow % 2
                                             : kRow % 2 * 2 * kParts + kTerm>(
          sums_[kRow][kGroup % kVectors], p.b[kGroup % kRing], p.a[kRow / 2]);
      load_low_halves<kSlot, kLast>(p);
      // In the last turn, slot 0 may still complete what the one before has loaded.
      insert<(kSlot + kSlots - kDelay) % kSlots, kLast && kSlot != 0>(p);
      load_high_halves<kSlot, kDelay, kLast>(p);
      if constexpr (!kLast) count<kSlot, kPrefetches>(p, next_panel);
    });
  }

  // Vector kIndex of B counts from this turn's first, and from kGroups on is of the next turn.
  template <int kIndex, int kSlot, bool kLast, bool kHigh>
  SKIFF_INLINE void load_b(Pipeline& p) const {
    constexpr int kAt = kIndex * 16 - (!kLast && kSlot > kCountSlot ? 2 * kStepBytes : 0);
    constexpr bool kExists = !kLast || kIndex < kGroups;
    if constexpr (kExists && kHigh) in_order::load_high<kAt + 8>(p.b_high[kIndex % kRing], b_);
    if constexpr (kExists && !kHigh) in_order::load_low<kAt>(p.b[kIndex % kRing], b_);
  }

  // The last group frees A as well as its own vector, which therefore waits for the next turn.
  template <int kSlot, bool kLast>
  SKIFF_INLINE void load_low_halves(Pipeline& p) const {
    constexpr int kGroup = kSlot / kRows, kRow = kSlot % kRows;
    if constexpr (kSlot == 1) load_b<kRing - 1, kSlot, kLast, false>(p);
    if constexpr (kGroup + 1 < kGroups && kRow == kRows - 1)
      load_b<kGroup + kRing, kSlot, kLast, false>(p);
    if constexpr (kGroup + 1 == kGroups && kRow % 2 == 1 && !kLast)
      in_order::load_low(p.a[kRow / 2], rows_[kRow - 1], offset_);
  }

  template <int kSlot, int kDelay, bool kLast>
  SKIFF_INLINE void load_high_halves(Pipeline& p) const {
    constexpr int kGroup = kSlot / kRows, kPair = kSlot - kHighSlot;
    if constexpr (kSlot == 3 * kDelay) load_b<kRing - 1, kSlot, kLast, true>(p);
    if constexpr (kGroup + 1 < kGroups && kSlot % kRows == kRows - 2)
      load_b<kGroup + kRing, kSlot, kLast, true>(p);
    if constexpr (kPair >= 0 && kPair < kPairs && !kLast)
      in_order::load_high(p.a_high[kPair], p.next_high[kPair], offset_);
  }

  // A vector is loaded as two halves. This inserts the high half of the vector whose low half was
  // loaded most recently before slot kSlot.
  template <int kSlot, bool kLast>
  SKIFF_INLINE static void insert(Pipeline& p) {
    constexpr int kLastGroup = kSlots - kRows, kRow = kSlot % kRows;
    if constexpr (kSlot == 1) {
      in_order::insert_high(p.a[kPairs - 1], p.a_high[kPairs - 1]);
    } else if constexpr (kSlot < kLastGroup ? kRow == kRows - 1 : kRow == 1) {
      constexpr int kIndex = kSlot / kRows + kRing - 1;
      if constexpr (!kLast || kIndex < kGroups)
        in_order::insert_high(p.b[kIndex % kRing], p.b_high[kIndex % kRing]);
    } else if constexpr (kSlot > kLastGroup && kRow % 2 == 1 && !kLast) {
      in_order::insert_high(p.a[kRow / 2 - 1], p.a_high[kRow / 2 - 1]);
    }
  }

  // These cores wait out every miss, and follow few streams on their own. So they also fetch the
  // rows of the next tile.
  template <int kSlot, bool kPrefetches>
  SKIFF_INLINE void count(Pipeline& p, Ahead& next_panel) {
    constexpr int kApart = kVectors > 1 ? 1 : 0,
                  kRowsSlot = kVectors > 2 ? 3 * kRows + 1 : kCountSlot + 3;
    if constexpr (kSlot == kCountSlot) in_order::advance(b_, 2 * kStepBytes);
    if constexpr (kSlot == kCountSlot + kApart) in_order::advance(offset_, p.stride);
    if constexpr (kSlot == kCountSlot + 2 * kApart) in_order::advance(p.left, 1);
    if constexpr (kVectors > 1 && kSlot == kRowsSlot) in_order::prefetch<1>(next_rows_.next);
    if constexpr (kVectors > 1 && kSlot == kRowsSlot + 1)
      in_order::advance(next_rows_.next, next_rows_.step);
    if constexpr (kVectors > 2 && kPrefetches && kSlot == 4 * kRows + 1)
      in_order::prefetch<2>(next_panel.next);
    if constexpr (kVectors > 2 && kPrefetches && kSlot == 4 * kRows + 2)
      in_order::advance(next_panel.next, next_panel.step);
  }

  Sum (&sums_)[kRows][kVectors];
  const char* rows_[kRows];
  const char* b_;
  ptrdiff_t offset_ = 0;
  Ahead next_rows_;
};

}  // namespace skiff::SKIFF_ISA
