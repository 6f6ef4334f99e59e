// The loops of a tile on aarch64 that loads A as vectors and multiplies by lane. A step is 32 bits
// of a row of A, so floats, pairs of int16 and quads of bytes differ only in the instruction:
//
//   Multiply::by_lane<kLane>(sum, b, a)
//
// A tile of 6 by 4 needs all 32 registers, and a core that runs in order needs each load in its
// place. So every instruction is an asm statement, which compilers keep in order, and they only
// assign the registers.
#pragma once

#include "kernels/simd/unrolled.h"

namespace skiff::SKIFF_ISA {

// Gives every row the same start. A core that reorders has load units to spare, and no vector unit.
template <Core kCore, class Sum, size_t kRows, size_t kVectors>
SKIFF_INLINE void start_rows(const void* starts, Sum (&sums)[kRows][kVectors]) {
  unrolled<kRows * kVectors>(SKIFF_AT(i) {
    constexpr int kRow = i / kVectors, kVector = i % kVectors;
    Sum* const row = sums[kRow];
    const auto& all = *static_cast<const Sum(*)[kVectors]>(starts);
    if constexpr (kCore != Core::any) {
      row[kVector] = kRow == 0 ? load_as<Sum>(&all[kVector]) : sums[0][kVector];
    } else if constexpr (kVector % 2 == 0 && kVector + 1 == kVectors) {
      asm volatile("ldr %q0, [%1, %2]"
                   : "=w"(row[kVector])
                   : "r"(starts), "i"(16 * kVector), "m"(all));
    } else if constexpr (kVector % 2 == 0) {
      asm volatile("ldp %q0, %q1, [%2, %3]"
                   : "=w"(row[kVector]), "=w"(row[kVector + 1])
                   : "r"(starts), "i"(16 * kVector), "m"(all));
    }
  });
}

template <class Multiply, class Sum, int kRows, int kVectors>
class LaneTile {
 public:
  // Strides count bytes.
  SKIFF_INLINE LaneTile(Sum (&sums)[kRows][kVectors], const void* a, ptrdiff_t a_row, const void* b)
      : sums_(sums), b_(static_cast<const char*>(b)) {
    const char* row = static_cast<const char*>(a);
    unrolled<kRows>(SKIFF_AT(r) {
      rows_[r] = row;
      asm("" : "+r"(rows_[r]));  // one register a row, and one offset for all
      row += a_row;
    });
  }

  // Any number of steps that lie `a_step` apart.
  SKIFF_INLINE void single_steps(size_t count, ptrdiff_t a_step) {
    for (; count != 0; --count) {
      Sum a[kRows];
      unrolled<kRows>(SKIFF_AT(r) {
        asm volatile("ldr %s0, [%1, %2]" : "=w"(a[r]) : "r"(rows_[r]), "r"(offset_));
      });
      multiply_steps<1>(a);
      offset_ += a_step;
    }
  }

  // For a core that reorders: `count` times four adjacent steps.
  template <class Prefetch>
  SKIFF_INLINE void four_steps(size_t count, const Prefetch& prefetch) {
    for (const char* const end = b_ + count * 4 * kStepBytes; b_ != end; offset_ += 16) {
      Sum a[kRows];
      unrolled<kRows>(SKIFF_AT(r) {
        asm volatile("ldr %q0, [%1, %2]" : "=w"(a[r]) : "r"(rows_[r]), "r"(offset_));
      });
      prefetch();
      multiply_steps<4>(a);
    }
  }

  // For a core that reorders: steps that lie `a_step` apart, of rows that are adjacent.
  SKIFF_INLINE void transposed_steps(size_t count, ptrdiff_t a_step) {
    static_assert(kRows > 4);
    for (const char* const end = b_ + count * kStepBytes; b_ != end; offset_ += a_step) {
      Sum a[2];
      asm volatile("ldr %q0, [%1, %2]" : "=w"(a[0]) : "r"(rows_[0]), "r"(offset_));
      if constexpr (kRows == 6) load_low(a[1], rows_[4], offset_);
      if constexpr (kRows == 8)
        asm volatile("ldr %q0, [%1, %2]" : "=w"(a[1]) : "r"(rows_[4]), "r"(offset_));
      multiply_steps<1, true>(a);
    }
  }

  // For a core in order: `count` times two steps, at least once. They are adjacent, or with
  // kTransposed the rows are, and the steps lie `a_step` apart.
  template <Core kCore, bool kTransposed, class Prefetch>
  SKIFF_INLINE void two_steps(size_t count, ptrdiff_t a_step, const Prefetch& prefetch) {
    Pipeline p;
    p.stride = kTransposed ? 2 * a_step : 8;
    unrolled<kPairs>(SKIFF_AT(j) {
      const char* const second = kTransposed ? rows_[2 * j] + a_step : rows_[2 * j + 1];
      load_low(p.a[j], rows_[2 * j], offset_);
      load_high(p.a_high[j], second, offset_);
      p.next_high[j] = second + p.stride;
    });
    unrolled<kRing - 1>(SKIFF_AT(i) { load_b<i * 16>(p.b[i]); });
    unrolled<kPairs>(SKIFF_AT(j) { insert(p.a[j], p.a_high[j]); });
    unrolled<kRing>(SKIFF_AT(i) { asm volatile("" : "=r"(p.b_high[i])); });
    asm volatile("" : "=w"(p.b[kRing - 1]));
    for (p.left = count - 1; p.left != 0;) turn<kCore, kTransposed, false>(p, prefetch);
    turn<kCore, kTransposed, true>(p, prefetch);
    b_ += 2 * kStepBytes;
    offset_ += p.stride;
  }

 private:
  static constexpr int kStepBytes = 16 * kVectors;
  static constexpr int kPairs = kRows / 2;
  static constexpr int kGroups = 2 * kVectors;  // of one vector of B against all rows, in a turn
  static constexpr int kRing = kVectors > 2 ? kVectors : kGroups;

  // A register of A holds two steps of two rows. Those of B take the vectors in turn.
  struct Pipeline {
    Sum a[kPairs], b[kRing];
    uint64_t a_high[kPairs], b_high[kRing];
    const char* next_high[kPairs];
    ptrdiff_t stride;
    size_t left;
  };

  template <int kAt>
  SKIFF_INLINE void load_b(Sum& to) const {
    asm volatile("ldr %q0, [%1, %2]" : "=w"(to) : "r"(b_), "i"(kAt));
  }
  SKIFF_INLINE static void load_low(Sum& to, const char* from, ptrdiff_t offset) {
    asm volatile("ldr %d0, [%1, %2]" : "=w"(to) : "r"(from), "r"(offset));
  }
  SKIFF_INLINE static void load_high(uint64_t& to, const char* from, ptrdiff_t offset) {
    asm volatile("ldr %0, [%1, %2]" : "=r"(to) : "r"(from), "r"(offset));
  }
  SKIFF_INLINE static void insert(Sum& to, uint64_t high) {
    asm volatile("ins %0.d[1], %1" : "+w"(to) : "r"(high));
  }

  template <int kSteps, bool kTransposed = false>
  SKIFF_INLINE void multiply_steps(const Sum* a) {
    constexpr int kCount = kSteps * kVectors;
    Sum b[2];
    unrolled<kCount>(SKIFF_AT(i) {
      if constexpr (i % 2 == 0 && i + 1 == kCount) {
        load_b<i * 16>(b[0]);
      } else if constexpr (i % 2 == 0) {
        asm volatile("ldp %q0, %q1, [%2, %3]" : "=w"(b[0]), "=w"(b[1]) : "r"(b_), "i"(i * 16));
      }
      constexpr int kAt = i;
      unrolled<kRows>(SKIFF_AT(r) {
        Multiply::template by_lane<kTransposed ? r % 4 : kAt / kVectors>(
            sums_[r][kAt % kVectors], b[kAt % 2], a[kTransposed ? r / 4 : r]);
      });
    });
    b_ += kSteps * kStepBytes;
  }

  // A 128-bit load would stop the multiplications for two cycles. So each is three instructions:
  // the low half, the high half into a general register, and its insertion. The A55 can issue any
  // of them beside a multiplication. The A53 can only the second, but pairs the other two.
  //
  // The low half is loaded right after the last use of a register, and the insertion follows with
  // the next such load. The last turn fetches nothing for a later one.
  template <Core kCore, bool kTransposed, bool kLast, class Prefetch>
  SKIFF_INLINE void turn(Pipeline& p, const Prefetch& prefetch) {
    constexpr int kSlots = kGroups * kRows, kLastGroup = kSlots - kRows;
    // Small tiles leave no time for an insertion to wait.
    constexpr int kDelay = kCore == Core::cortex_a55 && kVectors > 1 && kRows > 4 ? 1 : 0;
    // The slots that have room for the scalar work.
    constexpr int kHighSlot = kVectors > 1 ? kRows + 1 : 2;
    constexpr int kScalarSlot = kVectors > 1 ? 2 * kRows + 1 : kHighSlot + kPairs - 1;
    constexpr int kPrefetchSlot = kVectors > 2 ? 3 * kRows + 1 : kScalarSlot;
    unrolled<kSlots>(SKIFF_AT(slot) {
      constexpr int kSlot = slot, kGroup = kSlot / kRows, kRow = kSlot % kRows;
      constexpr int kStep = kGroup / kVectors;
      Multiply::template by_lane<kTransposed ? 2 * kStep + kRow % 2 : kRow % 2 * 2 + kStep>(
          sums_[kRow][kGroup % kVectors], p.b[kGroup % kRing], p.a[kRow / 2]);

      // Vector number `index` of this turn, and from kGroups on of the next.
      const auto fetch_b = [&](auto index, auto is_low) __attribute__((always_inline)) {
        constexpr int kMoved = !kLast && kSlot > kScalarSlot ? 2 * kStepBytes : 0;
        if constexpr (kLast && index >= kGroups) {
        } else if constexpr (is_low) {
          asm volatile("ldr %d0, [%1, %2]"
                       : "+w"(p.b[index % kRing])
                       : "r"(b_), "i"(index * 16 - kMoved));
        } else {
          asm volatile("ldr %0, [%1, %2]"
                       : "+r"(p.b_high[index % kRing])
                       : "r"(b_), "i"(index * 16 + 8 - kMoved));
        }
      };
      using Late = std::integral_constant<int, kRing - 1>;
      using Ahead = std::integral_constant<int, kGroup + kRing>;
      constexpr bool kEndsB = kGroup + 1 < kGroups;
      if constexpr (kSlot == 1) fetch_b(Late(), std::true_type());
      if constexpr (kEndsB && kRow == kRows - 1) fetch_b(Ahead(), std::true_type());
      if constexpr (!kLast && !kEndsB && kRow % 2 == 1) {
        asm volatile("ldr %d0, [%1, %2]"
                     : "+w"(p.a[kRow / 2])
                     : "r"(rows_[kRow - 1]), "r"(offset_));
      }

      // What the load before the one at slot kDue has left to do.
      constexpr int kDue = (kSlot + kSlots - kDelay) % kSlots;
      if constexpr (kDue == 1) {
        insert(p.a[kPairs - 1], p.a_high[kPairs - 1]);
      } else if constexpr (kDue < kLastGroup ? kDue % kRows == kRows - 1 : kDue == kLastGroup + 1) {
        constexpr int kIndex = kDue / kRows + kRing - 1;
        if constexpr (!kLast || kIndex < kGroups)
          insert(p.b[kIndex % kRing], p.b_high[kIndex % kRing]);
      } else if constexpr (kDue > kLastGroup && kDue % 2 == 1 && (!kLast || kSlot == 0)) {
        insert(p.a[kDue % kRows / 2 - 1], p.a_high[kDue % kRows / 2 - 1]);
      }

      if constexpr (kSlot == 3 * kDelay) fetch_b(Late(), std::false_type());
      if constexpr (kEndsB && kRow == kRows - 2) fetch_b(Ahead(), std::false_type());
      if constexpr (kLast) return;
      if constexpr (kSlot >= kHighSlot && kSlot < kHighSlot + kPairs) {
        constexpr int kPair = kSlot - kHighSlot;
        asm volatile("ldr %0, [%1, %2]"
                     : "+r"(p.a_high[kPair])
                     : "r"(p.next_high[kPair]), "r"(offset_));
      }
      constexpr int kApart = kVectors > 1 ? 1 : 0;
      if constexpr (kSlot == kScalarSlot)
        asm volatile("add %0, %0, %1" : "+r"(b_) : "i"(2 * kStepBytes));
      if constexpr (kSlot == kScalarSlot + kApart)
        asm volatile("add %0, %0, %1" : "+r"(offset_) : "ri"(p.stride));
      if constexpr (kSlot == kScalarSlot + 2 * kApart) asm volatile("sub %0, %0, 1" : "+r"(p.left));
      if constexpr (kSlot >= kPrefetchSlot && (kSlot - kPrefetchSlot) % kRows < 2 &&
                    kSlot < kPrefetchSlot + 2 * kRows)
        prefetch(std::integral_constant<int, (kSlot - kPrefetchSlot) / kRows * 2 +
                                                 (kSlot - kPrefetchSlot) % kRows>());
    });
  }

  Sum (&sums_)[kRows][kVectors];
  const char* rows_[kRows];
  const char* b_;
  ptrdiff_t offset_ = 0;
};

// Brings memory nearer, a little in each turn of a loop. Each part is one instruction.
struct Prefetcher {
  template <int kLevel, int kPart>
  SKIFF_INLINE void part() {
    if constexpr (kPart == 0) asm volatile("prfm pldl%1keep, [%0]" : : "r"(next), "i"(kLevel));
    if constexpr (kPart == 1) asm volatile("add %0, %0, %1" : "+r"(next) : "ri"(step));
  }

  const char* next;
  size_t step;
};

}  // namespace skiff::SKIFF_ISA
