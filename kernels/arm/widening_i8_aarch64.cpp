// The int8 micro-kernel for cores without the dot product. Two widening multiplications sum a step
// of four columns in int16, and a pairwise addition takes that to int32: sixteen products in three
// instructions, where int16 operands need four.
//
// The products go in batches of four, which is their latency on the Cortex-A53.
#include "kernels/arm/aarch64_instructions.h"
#include "kernels/simd/tiles/integer_strip.h"

namespace skiff::SKIFF_ISA {
namespace {

// A row's elements 0 and 1 in every 16 bits of one register, and 2 and 3 in another.
struct Step {
  Words first, second;
};

// ld2r needs neighbouring registers, and compilers copy those of its intrinsic.
template <int kWhich>
SKIFF_INLINE void load_step(const uint8_t*& from, Step& step) {
  if constexpr (kWhich == 0) {
    register Words first asm("v30") = step.first;
    register Words second asm("v31") = step.second;
    asm volatile("ld2r {v30.8h, v31.8h}, [%2], 4" : "+w"(first), "+w"(second), "+r"(from));
    step = {first, second};
  } else {
    register Words first asm("v28") = step.first;
    register Words second asm("v29") = step.second;
    asm volatile("ld2r {v28.8h, v29.8h}, [%2], 4" : "+w"(first), "+w"(second), "+r"(from));
    step = {first, second};
  }
}

template <size_t kRows, size_t kVectors>
class Loop {
 public:
  SKIFF_INLINE Loop(const IntegerStrip& strip, Words (&sums)[kRows][kVectors])
      : sums_(sums), b_(strip.b) {
    unrolled<kRows>(SKIFF_AT(r) { rows_[r] = strip.a + r * strip.a_row; });
    unrolled<kVectors>(SKIFF_AT(v) { columns_[v] = load_as<Words>(b_ + 16 * v); });
    load_rows<0>();
  }

  // A whole load would take two cycles. So the next step's B comes in halves, as in lane_tile.h.
  template <bool kLast>
  SKIFF_INLINE void step() {
    unrolled<kRows / kAtOnce>(SKIFF_AT(batch) {
      constexpr int kFirst = batch * kAtOnce;
      constexpr bool kFetches = !kLast && kFirst + kAtOnce == kRows;
      unrolled<kBatch>(
          SKIFF_AT(i) { multiply(products_[i], columns_[i % kVectors], a_[i / kVectors].first); });
      unrolled<kBatch>(SKIFF_AT(i) {
        multiply_add(products_[i], columns_[i % kVectors], a_[i / kVectors].second);
        if constexpr (kFetches && i < kVectors)
          in_order::load_high<16 * (kVectors + i) + 8>(high_[i], b_);
      });
      if constexpr (!kLast || kFirst + kAtOnce < kRows) load_rows<(kFirst + kAtOnce) % kRows>();
      unrolled<kBatch>(SKIFF_AT(i) {
        if constexpr (kFetches && i < kVectors)
          in_order::load_low<16 * (kVectors + i)>(columns_[i], b_);
        if constexpr (kFetches && i > 0 && i < kVectors)
          in_order::insert_high(columns_[i - 1], high_[i - 1]);
        add_pairs(sums_[kFirst + i / kVectors][i % kVectors], products_[i]);
      });
      if constexpr (kFetches) in_order::insert_high(columns_[kVectors - 1], high_[kVectors - 1]);
    });
    b_ += 16 * kVectors;
  }

 private:
  static constexpr int kAtOnce = kVectors > 2 || kRows == 1 ? 1 : 2, kBatch = kAtOnce * kVectors;

  template <int kFirst>
  SKIFF_INLINE void load_rows() {
    unrolled<kAtOnce>(SKIFF_AT(r) { load_step<r>(rows_[kFirst + r], a_[r]); });
  }
  // It pretends to read its result, which then keeps one register for good.
  SKIFF_INLINE static void multiply(Words& to, Words b, Words a) {
    asm volatile("smull %0.8h, %1.8b, %2.8b" : "+w"(to) : "w"(b), "w"(a));
  }
  SKIFF_INLINE static void multiply_add(Words& to, Words b, Words a) {
    asm volatile("smlal2 %0.8h, %1.16b, %2.16b" : "+w"(to) : "w"(b), "w"(a));
  }
  SKIFF_INLINE static void add_pairs(Words& sum, Words products) {
    asm volatile("sadalp %0.4s, %1.8h" : "+w"(sum) : "w"(products));
  }

  Words (&sums_)[kRows][kVectors];
  const int8_t* b_;
  const uint8_t* rows_[kRows];
  Step a_[kAtOnce] = {};
  Words products_[kBatch] = {};
  Words columns_[kVectors];
  uint64_t high_[kVectors];
};

struct WideningTile {
  using Short = WideningTile;
  static constexpr bool kRequantizes = true;
  static constexpr size_t tallest(size_t vectors) { return vectors > 2 ? 4 : 8; }
  static constexpr size_t after(size_t rows) { return rows > 4 ? 4 : 1; }

  template <size_t kRows, size_t kVectors>
  SKIFF_INLINE static void sum(const IntegerStrip& strip, const Words* starts,
                               Words (&sums)[kRows][kVectors]) {
    start_columns(starts, sums);
    Loop<kRows, kVectors> loop(strip, sums);
    for (size_t left = strip.steps - 1; left != 0; --left) loop.template step<false>();
    loop.template step<true>();
  }
};

}  // namespace

extern const MicroKernel kWideningI8{.name = "widening",
                                     .operands = Operands::i8_i8,
                                     .needs = Isa::neon,
                                     .rows = 4,
                                     .vectors = 4,
                                     .lanes = kLanes,
                                     .group = 4,
                                     .run = 2,
                                     .limit = WeightLimit::no_two_lowest,
                                     .multiply_integers = multiply_integers<WideningTile>};

}  // namespace skiff::SKIFF_ISA
