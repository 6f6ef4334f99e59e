// Recurrent cells. The fast kernels cut the hidden units into blocks of one vector, and keep all
// gates of a block side by side: a step is then one pass over the weights that ends in the new
// state, and no gate goes through memory.
#pragma once

#include <cstddef>
#include <cstdint>

namespace skiff {

enum class Cell { rnn, gru, lstm };

[[gnu::always_inline]] constexpr int64_t gate_count(Cell cell) {
  return cell == Cell::rnn ? 1 : (cell == Cell::gru ? 3 : 4);
}

enum class GateKind {
  sigmoid,
  tanh,
  relu,
  affine,
  leaky_relu,
  thresholded_relu,
  scaled_tanh,
  hard_sigmoid,
  elu,
  softsign,
  softplus,
  clamp,  // to [alpha, beta]
};

inline constexpr char kGateWords[] =
    "sigmoid tanh relu affine leaky_relu thresholded_relu scaled_tanh hard_sigmoid elu softsign "
    "softplus clamp";

struct GateFunction {
  GateKind kind = GateKind::sigmoid;
  double alpha = 0, beta = 0;
};

struct RecurrentGeometry {
  Cell cell = Cell::lstm;
  int64_t steps = 0, batch = 0, input = 0, hidden = 0;
  int64_t output = 0;  // the hidden size, unless an LSTM projects it
  int64_t directions = 1;
  bool reversed = false;  // the only direction runs backwards
  bool batch_first = false;
  bool resets_last = false;  // a GRU's linear_before_reset
  double cell_clip = 0;      // 0 means none

  bool runs_backwards(int64_t direction) const { return reversed || direction == 1; }
  int64_t x_row(int64_t time, int64_t sequence) const {
    return batch_first ? sequence * steps + time : time * batch + sequence;
  }
  int64_t y_row(int64_t time, int64_t direction, int64_t sequence) const {
    return batch_first ? (sequence * steps + time) * directions + direction
                       : (time * directions + direction) * batch + sequence;
  }
  int64_t state_row(int64_t direction, int64_t sequence) const {
    return batch_first ? sequence * directions + direction : direction * batch + sequence;
  }
};

// Strides count floats. Packed weights are [block][1 + depth][gate][lane], with a bias first.
// Sums are [row][block][gate][lane], and states are [row][block][lane].

// One time step of `rows` sequences, for the blocks [first_block, last_block): `x` is the hidden
// state, and `sums` the input's share of each gate, which is a plain matrix product.
struct RecurrentStep {
  size_t rows = 0, depth = 0;
  size_t first_block = 0, last_block = 0;
  const float* x = nullptr;
  size_t x_row = 0;
  const float* weights = nullptr;
  float* sums = nullptr;
  size_t sums_row = 0;
  float* next_h = nullptr;  // apart from x
  float* c = nullptr;       // the cell; for a GRU that resets first, the hidden state
  float* y = nullptr;       // also gets the new state, unpadded; may be null
  size_t y_row = 0;
  float cell_clip = 0;  // infinity for none

  // Only the general cells read these.
  const GateFunction* functions = nullptr;  // of the gates, the candidate and an LSTM's output
  float clip = 0;                           // of what the first two get; infinity for none
  const float* peepholes = nullptr;         // [3][depth]; may be null
  bool couples_gates = false;
};

struct CellKernels {
  void (*step[3])(const RecurrentStep&);  // by Cell; the GRU's resets last
  // A GRU that resets first takes two passes. The first leaves the update gate in the sums and the
  // reset state in next_h; the second takes that as x.
  void (*gru_reset)(const RecurrentStep&);
  void (*gru_update)(const RecurrentStep&);
};

struct RecurrentKernels {
  size_t lanes;
  CellKernels standard;  // the gates are sigmoids, and all else is tanh
  CellKernels general;
};

}  // namespace skiff
