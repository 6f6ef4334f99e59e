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

template <class Finish>
[[gnu::noinline]] void finish_apart(const Finish& finish, size_t row, size_t block,
                                    const Vec* sums) {
  finish(row, block, sums);
}

// The general cells keep one copy of their last part, instead of one for each row of a tile.
template <class F, size_t kGates, size_t kFirst = 0, size_t kCount = kGates, class Finish>
SKIFF_INLINE void run_cell(const RecurrentStep& p, const Finish& finish) {
  if constexpr (F::kIsGeneral) {
    multiply<kGates, kFirst, kCount>(
        p, [&](size_t row, size_t block, const Vec* sums) __attribute__((always_inline)) {
          Vec copies[kCount];  // so that the sums themselves stay in registers
          SKIFF_UNROLL
          for (size_t g = 0; g < kCount; ++g) copies[g] = sums[g];
          finish_apart(finish, row, block, copies);
        });
  } else {
    multiply<kGates, kFirst, kCount>(p, finish);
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

// A call for each vector costs little beside the products that make it.
[[gnu::noinline]] Vec activate(const GateFunction& function, Vec x) {
  const Vec alpha = splat(static_cast<float>(function.alpha));
  const Vec beta = splat(static_cast<float>(function.beta));
  const Vec zero{};
  switch (function.kind) {
    case GateKind::sigmoid: return sigmoid(x);
    case GateKind::tanh: return tanh(x);
    case GateKind::relu: return at_least(x, zero);
    case GateKind::affine: return fma(x, alpha, beta);
    case GateKind::leaky_relu: return x < 0 ? x * alpha : x;
    case GateKind::thresholded_relu: return x > alpha ? x : zero;
    case GateKind::scaled_tanh: return alpha * tanh(beta * x);
    case GateKind::hard_sigmoid: return clamp(fma(x, alpha, beta), zero, splat(1));
    case GateKind::elu: return x < 0 ? alpha * expm1_negative(at_most(x, zero)) : x;
    case GateKind::softsign: return x / (1 + abs(x));
    case GateKind::softplus: return softplus(x);
    case GateKind::clamp: break;
  }
  return clamp(x, alpha, beta);
}

// The cells below are written once over one of these two.
struct Standard {
  static constexpr bool kIsGeneral = false;
  SKIFF_INLINE static Vec plain(const RecurrentStep&, Vec x) { return tanh(x); }
  SKIFF_INLINE static Vec gate(const RecurrentStep&, Vec x) { return sigmoid(x); }
  SKIFF_INLINE static Vec candidate(const RecurrentStep&, Vec x) { return tanh(x); }
  SKIFF_INLINE static Vec output(const RecurrentStep&, Vec x) { return tanh(x); }
};

struct General {
  static constexpr bool kIsGeneral = true;
  SKIFF_INLINE static Vec plain(const RecurrentStep& s, Vec x) { return gate(s, x); }
  SKIFF_INLINE static Vec gate(const RecurrentStep& s, Vec x) {
    return activate(s.functions[0], clamp(x, splat(-s.clip), splat(s.clip)));
  }
  SKIFF_INLINE static Vec candidate(const RecurrentStep& s, Vec x) {
    return activate(s.functions[1], clamp(x, splat(-s.clip), splat(s.clip)));
  }
  SKIFF_INLINE static Vec output(const RecurrentStep& s, Vec x) {
    return activate(s.functions[2], x);
  }
};

template <class F>
void rnn_step(const RecurrentStep& s) {
  run_cell<F, 1>(
      s, SKIFF_FINISH {
        emit(s, row, block, F::plain(s, sums[0] + load(input_sums(s, row, block, 1))));
      });
}

template <class F>
void gru_step(const RecurrentStep& s) {
  run_cell<F, 3>(
      s, SKIFF_FINISH {
        const float* input = input_sums(s, row, block, 3);
        const Vec reset = F::gate(s, sums[1] + load(input + kLanes));
        const Vec update = F::gate(s, sums[0] + load(input));
        const Vec candidate = F::candidate(s, fma(reset, sums[2], load(input + 2 * kLanes)));
        emit(s, row, block,
             fma(update, load(s.x + state_at(s, row, block)) - candidate, candidate));
      });
}

template <class F>
void gru_reset(const RecurrentStep& s) {
  run_cell<F, 3, 0, 2>(
      s, SKIFF_FINISH {
        float* input = input_sums(s, row, block, 3);
        const size_t at = state_at(s, row, block);
        store(input, F::gate(s, sums[0] + load(input)));
        store(s.next_h + at, F::gate(s, sums[1] + load(input + kLanes)) * load(s.x + at));
      });
}

template <class F>
void gru_update(const RecurrentStep& s) {
  run_cell<F, 3, 2, 1>(
      s, SKIFF_FINISH {
        const float* input = input_sums(s, row, block, 3);
        const Vec candidate = F::candidate(s, sums[0] + load(input + 2 * kLanes));
        emit(s, row, block,
             fma(load(input), load(s.c + state_at(s, row, block)) - candidate, candidate));
      });
}

SKIFF_INLINE Vec peephole(const RecurrentStep& s, size_t gate, size_t block) {
  return load_first(s.peepholes + gate * s.depth + block * kLanes, s.depth - block * kLanes);
}

// The gates are input, output, forget and candidate.
template <class F>
void lstm_step(const RecurrentStep& s) {
  run_cell<F, 4>(
      s, SKIFF_FINISH {
        const float* input = input_sums(s, row, block, 4);
        float* cell = s.c + state_at(s, row, block);
        const auto gate = [&](size_t index) __attribute__((always_inline)) {
          Vec sum = sums[index] + load(input + index * kLanes);
          if (F::kIsGeneral && s.peepholes != nullptr)
            sum = fma(peephole(s, index, block), load(cell), sum);
          return F::gate(s, sum);
        };
        const Vec admitted = gate(0);
        const Vec fresh = admitted * F::candidate(s, sums[3] + load(input + 3 * kLanes));
        const Vec kept = F::kIsGeneral && s.couples_gates ? 1 - admitted : gate(2);
        const Vec c = clamp(fma(kept, load(cell), fresh), splat(-s.cell_clip), splat(s.cell_clip));
        store(cell, c);
        emit(s, row, block, gate(1) * F::output(s, c));
      });
}

template <class F>
constexpr CellKernels kCells = {
    {rnn_step<F>, gru_step<F>, lstm_step<F>}, gru_reset<F>, gru_update<F>};

constexpr RecurrentKernels kRecurrent = {kLanes, kCells<Standard>, kCells<General>};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(RecurrentKernels, kRecurrent)
