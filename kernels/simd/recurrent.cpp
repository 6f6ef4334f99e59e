#include "kernels/recurrent.h"

#include "kernels/simd/math.h"

namespace skiff::SKIFF_ISA {
namespace {

// Calls finish(row, block, sums) with the gates [kFirst, kFirst + kCount) of a tile of rows. A
// single row alternates between two sets of sums, to hide the latency of the additions.
template <size_t kGates, size_t kFirst, size_t kCount, size_t kRows, class Finish>
SKIFF_INLINE void multiply_tile(const RecurrentStep& p, size_t row, size_t block,
                                const Finish& finish) {
  constexpr size_t kStride = kGates * kLanes;
  constexpr size_t kSets = kRows == 1 ? 2 : 1;
  const float* weights = p.weights + block * (p.depth + 1) * kStride + kFirst * kLanes;
  const float* x = p.x + row * p.x_row;
  Vec sums[kSets * kRows][kCount] = {};
  SKIFF_UNROLL
  for (size_t r = 0; r < kRows; ++r) {
    SKIFF_UNROLL
    for (size_t g = 0; g < kCount; ++g) sums[r][g] = load(weights + g * kLanes);
  }
  const auto accumulate = [&](size_t k, size_t set) __attribute__((always_inline)) {
    SKIFF_UNROLL
    for (size_t r = 0; r < kRows; ++r) {
      const Vec value = splat(x[r * p.x_row + k]);
      SKIFF_UNROLL
      for (size_t g = 0; g < kCount; ++g) {
        sums[set + r][g] =
            fma(value, load(weights + (k + 1) * kStride + g * kLanes), sums[set + r][g]);
      }
    }
  };
  size_t k = 0;
  if constexpr (kSets == 2) {
    for (; k + 1 < p.depth; k += 2) {
      accumulate(k, 0);
      accumulate(k + 1, 1);
    }
    SKIFF_UNROLL
    for (size_t g = 0; g < kCount; ++g) sums[0][g] += sums[1][g];
  }
  for (; k < p.depth; ++k) accumulate(k, 0);
  SKIFF_UNROLL
  for (size_t r = 0; r < kRows; ++r) finish(row + r, block, sums[r]);
}

template <size_t kGates, size_t kFirst = 0, size_t kCount = kGates, class Finish>
SKIFF_INLINE void multiply(const RecurrentStep& p, const Finish& finish) {
  constexpr size_t kRows = kCount == 4 && kRegisters < 32 ? 2 : 3;
  for (size_t block = p.first_block; block < p.last_block; ++block) {
    size_t row = 0;
    for (; row + kRows <= p.rows; row += kRows) {
      multiply_tile<kGates, kFirst, kCount, kRows>(p, row, block, finish);
    }
    for (; row < p.rows; ++row) multiply_tile<kGates, kFirst, kCount, 1>(p, row, block, finish);
  }
}

#define SKIFF_FINISH [&](size_t row, size_t block, const Vec* sums) __attribute__((always_inline))

SKIFF_INLINE float* input_sums(const RecurrentStep& s, size_t row, size_t block, size_t gates) {
  return s.sums + row * s.sums_row + block * gates * kLanes;
}

SKIFF_INLINE size_t state_at(const RecurrentStep& s, size_t row, size_t block) {
  return row * s.x_row + block * kLanes;
}

SKIFF_INLINE void emit(const RecurrentStep& s, size_t row, size_t block, Vec h) {
  store(s.next_h + state_at(s, row, block), h);
  if (s.y != nullptr)
    store_first(s.y + row * s.y_row + block * kLanes, h, s.depth - block * kLanes);
}

template <bool kRelu>
void rnn_step(const RecurrentStep& s) {
  multiply<1>(
      s, SKIFF_FINISH {
        const Vec sum = sums[0] + load(input_sums(s, row, block, 1));
        emit(s, row, block, kRelu ? at_least(sum, Vec{}) : tanh(sum));
      });
}

void gru_step(const RecurrentStep& s) {
  multiply<3>(
      s, SKIFF_FINISH {
        const float* input = input_sums(s, row, block, 3);
        const Vec reset = sigmoid(sums[1] + load(input + kLanes));
        const Vec update = sigmoid(sums[0] + load(input));
        const Vec candidate = tanh(fma(reset, sums[2], load(input + 2 * kLanes)));
        emit(s, row, block,
             fma(update, load(s.x + state_at(s, row, block)) - candidate, candidate));
      });
}

void gru_reset(const RecurrentStep& s) {
  multiply<3, 0, 2>(
      s, SKIFF_FINISH {
        float* input = input_sums(s, row, block, 3);
        const size_t at = state_at(s, row, block);
        store(input, sigmoid(sums[0] + load(input)));
        store(s.next_h + at, sigmoid(sums[1] + load(input + kLanes)) * load(s.x + at));
      });
}

void gru_update(const RecurrentStep& s) {
  multiply<3, 2, 1>(
      s, SKIFF_FINISH {
        const float* input = input_sums(s, row, block, 3);
        const Vec candidate = tanh(sums[0] + load(input + 2 * kLanes));
        emit(s, row, block,
             fma(load(input), load(s.c + state_at(s, row, block)) - candidate, candidate));
      });
}

void lstm_step(const RecurrentStep& s) {
  multiply<4>(
      s, SKIFF_FINISH {
        const float* input = input_sums(s, row, block, 4);
        float* cell = s.c + state_at(s, row, block);
        const Vec fresh = sigmoid(sums[0] + load(input)) * tanh(sums[3] + load(input + 3 * kLanes));
        const Vec c = clamp(fma(sigmoid(sums[2] + load(input + 2 * kLanes)), load(cell), fresh),
                            splat(-s.cell_clip), splat(s.cell_clip));
        store(cell, c);
        emit(s, row, block, sigmoid(sums[1] + load(input + kLanes)) * tanh(c));
      });
}

constexpr RecurrentKernels kRecurrent = {
    kLanes, {rnn_step<false>, gru_step, lstm_step}, rnn_step<true>, gru_reset, gru_update};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(RecurrentKernels, kRecurrent)
