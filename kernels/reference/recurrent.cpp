#include "kernels/reference/recurrent.h"

#include <algorithm>
#include <cmath>

#include "platform/interruption.h"

namespace skiff::reference {
namespace {

double apply(const GateFunction& f, double x) {
  switch (f.kind) {
    case GateKind::sigmoid: return 1 / (1 + std::exp(-x));
    case GateKind::tanh: return std::tanh(x);
    case GateKind::relu: return x < 0 ? 0 : x;
    case GateKind::affine: return f.alpha * x + f.beta;
    case GateKind::leaky_relu: return x < 0 ? f.alpha * x : x;
    case GateKind::thresholded_relu: return x > f.alpha ? x : 0;
    case GateKind::scaled_tanh: return f.alpha * std::tanh(f.beta * x);
    case GateKind::hard_sigmoid: return std::clamp(f.alpha * x + f.beta, 0.0, 1.0);
    case GateKind::elu: return x < 0 ? f.alpha * std::expm1(x) : x;
    case GateKind::softsign: return x / (1 + std::abs(x));
    case GateKind::softplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
    case GateKind::clamp: return std::min(std::max(x, f.alpha), f.beta);
  }
  return x;
}

double clipped(double x, double limit) { return limit > 0 ? std::clamp(x, -limit, limit) : x; }

double element(const TensorView* view, int64_t index) {
  return view != nullptr ? view->real(index) : 0;
}

// One sequence in one direction.
class Walk {
 public:
  Walk(const Recurrence& recurrence, const RecurrentOperands& operands, double* scratch,
       int64_t direction, int64_t sequence)
      : g_(recurrence),
        in_(operands),
        direction_(direction),
        sequence_(sequence),
        rows_(gate_count(g_.cell) * g_.hidden),
        sums_(scratch),
        c_(sums_ + rows_),
        work_(c_ + g_.hidden),
        h_(work_ + g_.hidden),
        x_(h_ + g_.output),
        row_(x_ + g_.input) {}

  void run() {
    const int64_t state = g_.state_row(direction_, sequence_);
    const int64_t length = in_.lengths != nullptr ? in_.lengths->integer(sequence_) : g_.steps;
    const bool is_empty = in_.lengths != nullptr && length == 0;
    const TensorView* initial_h = is_empty ? nullptr : in_.initial_h;
    const TensorView* initial_c = is_empty ? nullptr : in_.initial_c;
    for (int64_t i = 0; i < g_.output; ++i) h_[i] = element(initial_h, state * g_.output + i);
    for (int64_t i = 0; i < g_.hidden; ++i) c_[i] = element(initial_c, state * g_.hidden + i);
    for (int64_t step = 0; step < g_.steps; ++step) {
      check_interruption();
      const bool counts = step < length;
      const int64_t time = counts && g_.runs_backwards(direction_) ? length - 1 - step : step;
      if (counts) advance(time);
      for (int64_t i = 0; in_.y != nullptr && i < g_.output; ++i) {
        in_.y->set_real(g_.y_row(time, direction_, sequence_) * g_.output + i, counts ? h_[i] : 0);
      }
    }
    if (in_.last_h != nullptr) store(h_, g_.output, *in_.last_h, state);
    if (in_.last_c != nullptr) store(c_, g_.hidden, *in_.last_c, state);
  }

 private:
  static void store(const double* values, int64_t count, const TensorView& to, int64_t row) {
    store_elements(to.type, values, static_cast<size_t>(count), to.address(row * count));
  }

  double dot(const TensorView& matrix, int64_t row, const double* vector, int64_t length) const {
    load_elements(matrix.type, matrix.address(row * length), static_cast<size_t>(length), row_);
    double sum = 0;
    for (int64_t i = 0; i < length; ++i) sum += row_[i] * vector[i];
    return sum;
  }
  double recurrent(int64_t row, const double* h) const {
    return dot(*in_.r, direction_ * rows_ + row, h, g_.output);
  }
  double input_bias(int64_t row) const { return element(in_.bias, 2 * direction_ * rows_ + row); }
  double recurrent_bias(int64_t row) const { return input_bias(rows_ + row); }
  double activate(size_t function, double x) const {
    return apply(g_.functions[static_cast<size_t>(direction_)][function], clipped(x, g_.clip));
  }

  void advance(int64_t time) {
    load_elements(in_.x->type, in_.x->address(g_.x_row(time, sequence_) * g_.input),
                  static_cast<size_t>(g_.input), x_);
    const int64_t plain_rows = g_.cell == Cell::gru ? 2 * g_.hidden : rows_;
    for (int64_t row = 0; row < rows_; ++row) {
      sums_[row] = dot(*in_.w, direction_ * rows_ + row, x_, g_.input);
      if (row < plain_rows) sums_[row] += recurrent(row, h_);
    }
    if (g_.cell == Cell::lstm) return advance_lstm();
    for (int64_t row = 0; row < plain_rows; ++row) {
      sums_[row] = activate(0, sums_[row] + input_bias(row) + recurrent_bias(row));
    }
    if (g_.cell == Cell::gru) return advance_gru();
    std::copy_n(sums_, g_.hidden, h_);
  }

  // The gates are update, reset and candidate.
  void advance_gru() {
    const double* reset = sums_ + g_.hidden;
    for (int64_t i = 0; i < g_.hidden; ++i) work_[i] = g_.resets_last ? h_[i] : reset[i] * h_[i];
    for (int64_t i = 0; i < g_.hidden; ++i) {
      const int64_t row = 2 * g_.hidden + i;
      const double past =
          (recurrent(row, work_) + recurrent_bias(row)) * (g_.resets_last ? reset[i] : 1);
      h_[i] = (1 - sums_[i]) * activate(1, sums_[row] + input_bias(row) + past) + sums_[i] * h_[i];
    }
  }

  // The gates are input, output, forget and candidate; the first three may have peepholes.
  const double* lstm_gate(int64_t gate, size_t function) {
    double* sums = sums_ + gate * g_.hidden;
    const auto count = static_cast<double>(g_.hidden);
    for (int64_t i = 0; gate < 3 && in_.peepholes != nullptr && i < g_.hidden; ++i) {
      sums[i] += in_.peepholes->real((direction_ * 3 + gate) * g_.hidden + i) * c_[i];
    }
    if (in_.norm_scales != nullptr) {
      double mean = 0;
      double variance = 0;
      for (int64_t i = 0; i < g_.hidden; ++i) mean += sums[i] / count;
      for (int64_t i = 0; i < g_.hidden; ++i)
        variance += (sums[i] - mean) * (sums[i] - mean) / count;
      for (int64_t i = 0; i < g_.hidden; ++i) {
        sums[i] = (sums[i] - mean) / std::sqrt(variance + 1e-8) *
                  in_.norm_scales->real(direction_ * rows_ + gate * g_.hidden + i);
      }
    }
    for (int64_t i = 0; i < g_.hidden; ++i) {
      const int64_t row = gate * g_.hidden + i;
      sums[i] = activate(function, sums[i] + input_bias(row) + recurrent_bias(row));
    }
    return sums;
  }

  void advance_lstm() {
    const double* input = lstm_gate(0, 0);
    const double* forget = lstm_gate(2, 0);
    const double* candidate = lstm_gate(3, 1);
    for (int64_t i = 0; i < g_.hidden; ++i) {
      const double kept = g_.couples_gates ? 1 - input[i] : forget[i];
      c_[i] = clipped(kept * c_[i] + input[i] * candidate[i], g_.cell_clip);
    }
    const double* output = lstm_gate(1, 0);
    double* result = in_.projection != nullptr ? work_ : h_;
    for (int64_t i = 0; i < g_.hidden; ++i) {
      result[i] = output[i] * apply(g_.functions[static_cast<size_t>(direction_)][2], c_[i]);
    }
    for (int64_t i = 0; in_.projection != nullptr && i < g_.output; ++i) {
      const int64_t row = direction_ * g_.output + i;
      h_[i] =
          clipped(dot(*in_.projection, row, work_, g_.hidden) + element(in_.projection_bias, row),
                  g_.projection_clip);
    }
  }

  const Recurrence& g_;
  const RecurrentOperands& in_;
  int64_t direction_, sequence_, rows_;
  double *sums_, *c_, *work_, *h_, *x_, *row_;
};

}  // namespace

size_t recurrent_scratch(const RecurrentGeometry& g) {
  return static_cast<size_t>((gate_count(g.cell) + 3) * g.hidden + 2 * (g.output + g.input));
}

void recur(const Recurrence& recurrence, const RecurrentOperands& operands, double* scratch) {
  for (int64_t direction = 0; direction < recurrence.directions; ++direction) {
    for (int64_t sequence = 0; sequence < recurrence.batch; ++sequence) {
      Walk(recurrence, operands, scratch, direction, sequence).run();
    }
  }
}

}  // namespace skiff::reference
