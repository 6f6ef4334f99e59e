// A product of 16-bit matrices on a micro-kernel that sums in float32. A block of C stays on the
// stack in float32 until all of K has passed. A and B are widened there piece by piece, unless the
// micro-kernel takes pairs of bfloat16 as they are. That one also rounds its last sums into C.
#include <algorithm>

#include "kernels/blocking.h"
#include "kernels/gemm.h"
#include "kernels/tiling.h"

namespace skiff {

class GemmDriver::Staged {
 public:
  Staged(const GemmDriver& driver, const Gemm& g)
      : driver_(driver),
        kernel_(for_this_core(driver.kernel_)),
        convert_(*driver.conversions_),
        element_(driver.element),
        g_(g),
        takes_pairs_(kernel_.group == 2) {}

  void multiply() {
    const size_t last_panel = std::min(g_.last_panel, ceil_div(g_.n, driver_.panel_columns));
    const size_t row_step = even_block(g_.m, kStagedRows, kStagedRows / 5);
    const size_t panel_step = kStagedColumns / driver_.panel_columns,
                 k_step = driver_.block_k(g_.k);
    for (row_ = 0; row_ < g_.m; row_ += row_step) {
      rows_ = std::min(row_step, g_.m - row_);
      for (size_t first = g_.first_panel; first < last_panel; first += panel_step) {
        const size_t last = std::min(first + panel_step, last_panel);
        begin_sums(first, last);
        size_t done = 0;
        do {
          const size_t k = std::min(k_step, g_.k - done);
          if (first == g_.first_panel || k != g_.k) stage_a(done, k);
          for (size_t panel = first; panel < last; ++panel) multiply_panel(panel, done, k);
          done += k_step;
        } while (done < g_.k);
        end_sums();
      }
    }
  }

 private:
  void begin_sums(size_t first_panel, size_t last_panel) {
    column_ = driver_.panel_start(g_.n, first_panel);
    columns_ = driver_.panel_start(g_.n, last_panel) - column_;
    width_ = static_cast<ptrdiff_t>(driver_.whole_vectors(columns_));
    // Where K is short, a pass over the sums would take about half as long as the product.
    kernel_rounds_ = takes_pairs_ && static_cast<ptrdiff_t>(columns_) == width_ &&
                     g_.activation.kind <= UnaryKind::clamp;
    std::fill_n(bias_, width_, 0.0F);
    if (g_.bias != nullptr) convert_.widen(1, columns_, element_.at(g_.bias, column_), 0, bias_, 0);
    const size_t given = g_.residual_columns != 0 ? g_.residual_columns : g_.n;
    has_residual_ = g_.residual != nullptr && column_ < given;
    if (!has_residual_) return;
    const size_t count = std::min(columns_, given - column_);
    const ptrdiff_t row = g_.residual_columns != 0 ? static_cast<ptrdiff_t>(given) : g_.c_row;
    if (static_cast<ptrdiff_t>(count) != width_) std::fill_n(sums_, times(rows_, width_), 0.0F);
    convert_.widen(rows_, count, element_.at(element_.at(g_.residual, column_), times(row_, row)),
                   row, sums_, width_);
  }

  void stage_a(size_t done, size_t k) {
    const void* const a = element_.at(g_.a, times(row_, g_.a_row) + times(done, g_.a_column));
    const size_t steps = ceil_div(k, kernel_.group);
    strip_a_ = a_;
    a_row_ = static_cast<ptrdiff_t>(steps);
    a_column_ = 1;
    if (!takes_pairs_ && g_.a_column == 1) return convert_.widen(rows_, k, a, g_.a_row, a_, a_row_);
    if (!takes_pairs_) {
      a_row_ = 1;
      a_column_ = static_cast<ptrdiff_t>(rows_);
      return convert_.widen(k, rows_, a, g_.a_column, a_, a_column_);
    }
    if (k % 2 == 0 && g_.a_row % 2 == 0 && reinterpret_cast<uintptr_t>(a) % sizeof(float) == 0) {
      strip_a_ = a;
      a_row_ = g_.a_row / 2;
      return;
    }
    for (size_t row = 1; k != 0 && row <= rows_; ++row) a_[row * steps - 1] = 0;
    driver_.copy(rows_, k, a, g_.a_row, a_, 2 * a_row_);
  }

  void multiply_panel(size_t panel, size_t done, size_t k) {
    const size_t column = driver_.panel_start(g_.n, panel);
    const size_t width = driver_.whole_vectors(driver_.panel_start(g_.n, panel + 1) - column);
    const size_t count = driver_.packed_floats(width, k);
    const void* const b =
        element_.at(g_.b, driver_.packed_floats(g_.n, done) + driver_.packed_floats(column, k));
    if (!takes_pairs_) convert_.widen(1, count, b, 0, b_, 0);
    float* const sums = sums_ + (column - column_);
    const bool is_last = done + k == g_.k, rounds = is_last && kernel_rounds_;
    FloatStrip strip{.rows = rows_,
                     .vectors = width / driver_.lanes,
                     .k = ceil_div(k, kernel_.group),
                     .a = strip_a_,
                     .a_row = a_row_,
                     .a_column = a_column_,
                     .b = takes_pairs_ ? b : b_,
                     .bias = done == 0 ? bias_ + (column - column_) : kNoBias,
                     .start = done != 0 || has_residual_ ? sums : nullptr,
                     .start_row = width_,
                     .c = rounds ? c_at(column) : sums,
                     .c_row = rounds ? g_.c_row : width_,
                     .clamps = is_last && g_.activation.kind == UnaryKind::clamp,
                     .rounds = rounds,
                     .low = g_.activation.alpha,
                     .high = g_.activation.beta,
                     .prefetch = static_cast<const char*>(element_.at(b, count)),
                     .prefetch_step = driver_.prefetch_step(rows_) * kernel_.group};
    kernel_.multiply_floats(strip);
  }

  void end_sums() {
    if (kernel_rounds_) return;
    if (g_.activation.kind > UnaryKind::clamp)
      driver_.elementwise_.unary(g_.activation, sums_, sums_, rows_ * static_cast<size_t>(width_));
    convert_.narrow(rows_, columns_, sums_, width_, c_at(column_), g_.c_row);
  }

  void* c_at(size_t column) const {
    return element_.at(element_.at(g_.c, column), times(row_, g_.c_row));
  }

  alignas(64) float a_[kStagedRows * kStagedSteps], b_[kStagedSteps * kMostPanelColumns];
  alignas(64) float sums_[kStagedRows * kStagedColumns], bias_[kStagedColumns];

  const GemmDriver& driver_;
  const MicroKernel& kernel_;
  const ConversionKernels& convert_;
  ElementSize element_;
  const Gemm& g_;
  bool takes_pairs_;
  // The current block of C, and its A as the micro-kernel reads it.
  size_t row_ = 0, rows_ = 0, column_ = 0, columns_ = 0;
  ptrdiff_t width_ = 0, a_row_ = 0, a_column_ = 1;
  const void* strip_a_ = nullptr;
  bool has_residual_ = false, kernel_rounds_ = false;
};

void GemmDriver::multiply_staged(const Gemm& product) const { Staged(*this, product).multiply(); }

}  // namespace skiff
