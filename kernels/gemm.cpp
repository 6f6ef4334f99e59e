// A panel of B stays in the first-level cache while the rows of A pass by from the second, and the
// next panel is prefetched meanwhile.
#include "kernels/gemm.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/blocking.h"
#include "kernels/dispatch.h"
#include "kernels/tiling.h"

namespace skiff {

// One call of multiply(), with operands that the micro-kernel takes as they are.
class GemmDriver::Run {
 public:
  Run(const GemmDriver& driver, const Gemm& g)
      : driver_(driver),
        kernel_(for_this_core(driver.kernel_)),
        element_(driver.element),
        g_(g),
        lanes_(driver.lanes),
        lane_bits_(std::countr_zero(lanes_)) {
    strip_.a_row = g.a_row;
    strip_.a_column = g.a_column;
    strip_.c_row = g.c_row;
    strip_.low = g.activation.alpha;
    strip_.high = g.activation.beta;
  }

  void multiply() {
    const Gemm& g = g_;
    const size_t last_panel = std::min(g.last_panel, ceil_div(g.n, driver_.panel_columns));
    if (g.first_panel >= last_panel) return;
    const size_t first_column = driver_.panel_start(g.n, g.first_panel);
    const size_t columns = driver_.panel_start(g.n, last_panel) - first_column;
    const bool is_dense = static_cast<ptrdiff_t>(columns) == g.c_row;
    const size_t k_step = driver_.block_k(g.k), row_step = block_rows(k_step);
    // Where rows of C are adjacent, a panel that ends within a vector can go first and spill into
    // the rows after it, which are written later. Only the last few rows then need the stack.
    const size_t excess = driver_.whole_vectors(g.n) - g.n;
    const bool spills =
        excess != 0 && is_dense && columns == g.n && g.k == k_step && g.residual != g.c;
    const size_t spill_rows = spills ? ceil_div(excess, g.n) : 0;
    for (row_ = 0; row_ < g.m; row_ += row_step) {
      rows_ = std::min(row_step, g.m - row_);
      strip_.prefetch_step = driver_.prefetch_step(rows_);
      size_t done = 0;
      do {
        begin_block(done, std::min(k_step, g.k - done));
        size_t panel = g.first_panel, end = last_panel;
        if (g.m == 1 && narrow_ == 0) panel += multiply_one_row(last_panel);
        if (spills && g.m - row_ > spill_rows)
          multiply_panel(--end, std::min(rows_, g.m - row_ - spill_rows));
        for (; panel < end; ++panel) multiply_panel(panel, 0);
        done += k_step;
      } while (done < g.k);

      // A clamp is applied in registers. Any other activation follows while C is still in cache.
      for (size_t row = 0; g.activation.kind > UnaryKind::clamp && row < (is_dense ? 1 : rows_);
           ++row) {
        void* const c = element_.at(g.c, times(row_ + row, g.c_row) + times(first_column, 1));
        driver_.elementwise_.unary(g.activation, c, c, is_dense ? rows_ * columns : columns);
      }
    }
  }

 private:
  size_t block_rows(size_t k) const {
    if (g_.m <= kBlocking.rows_beside_small_b) return g_.m;
    const size_t per_float = sizeof(float) / element_.bytes();
    const size_t most =
        g_.n * g_.k <= kBlocking.small_b_floats
            ? kBlocking.rows_beside_small_b * per_float
            : std::min(kBlocking.most_block_rows, kBlocking.block_floats * per_float / k);
    return even_block(g_.m, most, kRowGranule);
  }

  void begin_block(size_t done, size_t k) {
    const Gemm& g = g_;
    a_ = element_.at(g.a, times(row_, g.a_row) + times(done, g.a_column));
    c_ = element_.at(g.c, times(row_, g.c_row));
    b_ = element_.at(g.b, driver_.whole_vectors(g.n) * done);
    bias_ = done == 0 ? g.bias : nullptr;
    narrow_ = done == 0 ? g.residual_columns : 0;
    strip_.start_row = narrow_ != 0 ? static_cast<ptrdiff_t>(narrow_) : g.c_row;
    start_ = element_.at(done == 0 ? g.residual : g.c, times(row_, strip_.start_row));
    strip_.k = k;
    strip_.clamps = done + k == g.k && g.activation.kind == UnaryKind::clamp;
  }

  void aim_at(size_t column) {
    strip_.a = a_;
    strip_.b = element_.at(b_, column * strip_.k);
    strip_.start_columns = narrow_ != 0 ? narrow_ - std::min(narrow_, column) : SIZE_MAX;
    strip_.start = strip_.start_columns != 0 ? element_.at(start_, column) : nullptr;
    strip_.c = element_.at(c_, column);
  }

  // Returns how many panels it has done.
  size_t multiply_one_row(size_t last_panel) {
    const size_t width = driver_.panel_columns, first = g_.first_panel;
    size_t whole = std::min(last_panel, g_.n / width);
    if (driver_.panel_start(g_.n, whole) != whole * width) --whole;
    const size_t count = (std::max(whole, first) - first) / kPanelsForOneRow;
    if (count == 0 || kernel_.multiply_one_row == nullptr) return 0;
    aim_at(first * width);
    strip_.bias = element_.at(bias_, first * width);
    kernel_.multiply_one_row(strip_, count);
    return count * kPanelsForOneRow;
  }

  // The first `spilling_rows` may be written past the last column.
  [[gnu::always_inline]] void multiply_panel(size_t panel, size_t spilling_rows) {
    const size_t column = driver_.panel_start(g_.n, panel);
    const size_t columns = driver_.panel_start(g_.n, panel + 1) - column;
    const size_t width = driver_.whole_vectors(columns);
    aim_at(column);
    strip_.vectors = width >> lane_bits_;
    strip_.prefetch = static_cast<const char*>(element_.at(strip_.b, strip_.k * width));
    strip_.bias = bias_ != nullptr ? element_.at(bias_, column) : kNoBias;
    if (width != columns || strip_.start_columns < width)
      return multiply_ragged(columns, spilling_rows);
    strip_.rows = rows_;
    kernel_.multiply_floats(strip_);
  }

  // Rows that end within a vector, in C or in the start, go by way of the stack.
  [[gnu::noinline]] void multiply_ragged(size_t columns, size_t spilling_rows) {
    const size_t width = strip_.vectors * lanes_;
    alignas(64) float bias[kMostPanelColumns], spare[kRowGranule * kMostPanelColumns];
    if (bias_ != nullptr && width != columns) {
      std::memset(bias, 0, width * element_.bytes());
      driver_.copy(1, columns, strip_.bias, 0, bias, 0);
      strip_.bias = bias;
    }
    size_t row = width == columns ? rows_ : spilling_rows;
    if (strip_.start_columns < width && (strip_.start_columns & (lanes_ - 1)) != 0) {
      // The last vector of a narrow residual reads on into the next rows.
      const size_t left = g_.m - row_;
      row = std::min(row, left - std::min(left, ceil_div(lanes_, narrow_)));
    }
    strip_.rows = row;
    if (row != 0) kernel_.multiply_floats(strip_);

    const auto pitch = static_cast<ptrdiff_t>(width);
    FloatStrip rest = strip_;
    rest.c_row = rest.start_row = pitch;
    rest.start_columns = SIZE_MAX;
    for (size_t done = 0; row + done < rows_; done += kRowGranule) {
      const size_t rows = rest.rows = std::min(kRowGranule, rows_ - row - done);
      rest.c = spare;
      if (strip_.start != nullptr) {
        std::memset(spare, 0, rows * width * element_.bytes());
        driver_.copy(rows, std::min(columns, strip_.start_columns),
                     element_.at(strip_.start, times(done, strip_.start_row)), strip_.start_row,
                     spare, pitch);
        rest.start = spare;
      }
      kernel_.multiply_floats(rest);
      driver_.copy(rows, columns, spare, pitch, element_.at(strip_.c, times(done, g_.c_row)),
                   g_.c_row);
    }
    strip_.bias = nullptr;
  }

  const GemmDriver& driver_;
  const MicroKernel& kernel_;
  ElementSize element_;
  const Gemm& g_;
  size_t lanes_;
  int lane_bits_;
  // The current block.
  size_t row_ = 0, rows_ = 0, narrow_ = 0;
  const void *a_ = nullptr, *b_ = nullptr, *bias_ = nullptr, *start_ = nullptr;
  void* c_ = nullptr;
  FloatStrip strip_;
};

Operands native_operands(Isa isa, DType type) {
  if (type == DType::f16 && includes(isa, Isa::neonfp16)) return Operands::f16;
  return type == DType::bf16 && includes(isa, Isa::avx512bf16) ? Operands::bf16 : Operands::f32;
}

GemmDriver::GemmDriver(Isa isa, DType stored_type, Operands operands)
    : type(stored_type),
      element(type),
      copies(vector_kernels<MatrixCopyKernels>(isa)),
      kernel_(*find_float_kernel(operands, isa)),
      is_staged_(type != DType::f32 && operands != Operands::f16),
      conversions_(type != DType::f32 ? &narrow_kernels<ConversionKernels>(isa, type) : nullptr),
      elementwise_(fastest_kernels<UnaryKernels>(isa, is_staged_ ? DType::f32 : type)) {
  lanes = kernel_.lanes;
  panel_columns = kernel_.vectors * lanes;
}

size_t GemmDriver::even_block(size_t total, size_t most, size_t granule) {
  return total <= most ? total
                       : ceil_div(ceil_div(total, ceil_div(total, most)), granule) * granule;
}

size_t GemmDriver::block_k(size_t k) const {
  if (is_staged_) return even_block(k, kStagedSteps * kernel_.group, 16);
  // In float16 the length of a sum decides its error, so it is the same on every CPU.
  constexpr size_t kLongestHalfSum = 256;
  return even_block(k, type == DType::f16 ? kLongestHalfSum : kBlocking.most_k, 16);
}

// The tiles of a strip fetch the next panel between them.
size_t GemmDriver::prefetch_step(size_t rows) const {
  return ceil_div(panel_columns * element.bytes() * kernel_.rows,
                  std::max<size_t>(rows, kernel_.rows));
}

void GemmDriver::copy(size_t rows, size_t columns, const void* from, ptrdiff_t from_row, void* to,
                      ptrdiff_t to_row) const {
  const size_t size = element.bytes();
  copies.copy_bytes(static_cast<const uint8_t*>(from), static_cast<size_t>(from_row) * size,
                    static_cast<uint8_t*>(to), static_cast<size_t>(to_row) * size, columns * size,
                    rows);
}

// Two panels of two vectors are faster than those of three and of one.
size_t GemmDriver::panel_start(size_t n, size_t panel) const {
  const size_t start = panel * panel_columns;
  if (start >= n) return n;
  return kernel_.vectors == 3 && panel != 0 && n - start <= lanes ? start - lanes : start;
}

void GemmDriver::multiply(const Gemm& product) const {
  if (is_staged_) return multiply_staged(product);
  Run(*this, product).multiply();
}

}  // namespace skiff
