// B is packed as blocks along K, each a series of panels, in the order of use. A panel stays in the
// first-level cache while the rows of A pass by from the second, and the next panel is prefetched
// meanwhile.
#include "kernels/gemm.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/blocking.h"
#include "kernels/dispatch.h"
#include "kernels/tiling.h"

namespace skiff {
namespace {

constexpr size_t kMostColumns = std::size(kNoBias);
// With bf16, A is rounded in blocks of this size, and B is packed in blocks of the same K.
constexpr size_t kPairRows = 48, kPairK = 512;
static_assert(kPairK / 2 <= kBlocking.most_k);

constexpr ptrdiff_t times(size_t count, ptrdiff_t stride) {
  return static_cast<ptrdiff_t>(count) * stride;
}

// Blocks of about equal size, in multiples of `granule`.
size_t even_block(size_t total, size_t most, size_t granule) {
  return total <= most ? total
                       : ceil_div(ceil_div(total, ceil_div(total, most)), granule) * granule;
}

size_t block_k(size_t k) { return even_block(k, kBlocking.most_k, 16); }

size_t block_rows(const Gemm& g, size_t k) {
  if (g.m <= kBlocking.rows_beside_small_b) return g.m;
  const size_t most = g.n * g.k <= kBlocking.small_b_floats
                          ? kBlocking.rows_beside_small_b
                          : std::min(kBlocking.most_block_rows, kBlocking.block_floats / k);
  return even_block(g.m, most, kRowGranule);
}

}  // namespace

// One call of multiply(), with operands that the micro-kernel takes as they are.
class GemmDriver::Run {
 public:
  Run(const GemmDriver& driver, const Gemm& g)
      : driver_(driver),
        kernel_(for_this_core(driver.kernel_)),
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
    const size_t k_step = block_k(g.k), row_step = block_rows(g, k_step);
    // Where rows of C are adjacent, a panel that ends within a vector can go first and spill into
    // the rows after it, which are written later. Only the last few rows then need the stack.
    const size_t excess = driver_.whole_vectors(g.n) - g.n;
    const bool spills =
        excess != 0 && is_dense && columns == g.n && g.k == k_step && g.residual != g.c;
    const size_t spill_rows = spills ? ceil_div(excess, g.n) : 0;
    for (row_ = 0; row_ < g.m; row_ += row_step) {
      rows_ = std::min(row_step, g.m - row_);
      // The tiles of a strip fetch the next panel between them.
      strip_.prefetch_step = ceil_div(driver_.panel_columns * sizeof(float) * kernel_.rows,
                                      std::max<size_t>(rows_, kernel_.rows));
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
        float* const c = g.c + times(row_ + row, g.c_row) + first_column;
        driver_.elementwise_.unary(g.activation, c, c, is_dense ? rows_ * columns : columns);
      }
    }
  }

 private:
  void begin_block(size_t done, size_t k) {
    const Gemm& g = g_;
    a_ = g.a + times(row_, g.a_row) + times(done, g.a_column);
    b_ = g.b + driver_.whole_vectors(g.n) * done;
    bias_ = done == 0 ? g.bias : nullptr;
    narrow_ = done == 0 ? g.residual_columns : 0;
    strip_.start_row = narrow_ != 0 ? static_cast<ptrdiff_t>(narrow_) : g.c_row;
    start_ = done == 0 ? g.residual : g.c;
    if (start_ != nullptr) start_ += times(row_, strip_.start_row);
    strip_.k = k;
    strip_.clamps = done + k == g.k && g.activation.kind == UnaryKind::clamp;
  }

  void aim_at(size_t column) {
    strip_.a = a_;
    strip_.b = b_ + column * strip_.k;
    strip_.start_columns = narrow_ != 0 ? narrow_ - std::min(narrow_, column) : SIZE_MAX;
    strip_.start = start_ != nullptr && strip_.start_columns != 0 ? start_ + column : nullptr;
    strip_.c = g_.c + times(row_, g_.c_row) + column;
  }

  // Returns how many panels it has done.
  size_t multiply_one_row(size_t last_panel) {
    const size_t width = driver_.panel_columns, first = g_.first_panel;
    size_t whole = std::min(last_panel, g_.n / width);
    if (driver_.panel_start(g_.n, whole) != whole * width) --whole;
    const size_t count = (std::max(whole, first) - first) / kPanelsForOneRow;
    if (count == 0) return 0;
    aim_at(first * width);
    strip_.bias = bias_ != nullptr ? bias_ + first * width : nullptr;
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
    strip_.prefetch = reinterpret_cast<const char*>(strip_.b + strip_.k * width);
    strip_.bias = bias_ != nullptr ? bias_ + column : kNoBias;
    if (width != columns || strip_.start_columns < width)
      return multiply_ragged(columns, spilling_rows);
    strip_.rows = rows_;
    kernel_.multiply_floats(strip_);
  }

  // Rows that end within a vector, in C or in the start, go by way of the stack.
  [[gnu::noinline]] void multiply_ragged(size_t columns, size_t spilling_rows) {
    const auto copy = driver_.copies.copy;
    const size_t width = strip_.vectors * lanes_;
    alignas(64) float bias[kMostColumns], spare[kRowGranule * kMostColumns];
    if (bias_ != nullptr && width != columns) {
      std::memset(bias + columns, 0, (width - columns) * sizeof(float));
      copy(1, columns, strip_.bias, 0, bias, 0);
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
        std::memset(spare, 0, rows * width * sizeof(float));
        copy(rows, std::min(columns, strip_.start_columns),
             strip_.start + times(done, strip_.start_row), strip_.start_row, spare, pitch);
        rest.start = spare;
      }
      kernel_.multiply_floats(rest);
      copy(rows, columns, spare, pitch, strip_.c + times(done, g_.c_row), g_.c_row);
    }
    strip_.bias = nullptr;
  }

  const GemmDriver& driver_;
  const MicroKernel& kernel_;
  const Gemm& g_;
  size_t lanes_;
  int lane_bits_;
  // The current block.
  size_t row_ = 0, rows_ = 0, narrow_ = 0;
  const float *a_ = nullptr, *b_ = nullptr, *bias_ = nullptr, *start_ = nullptr;
  FloatStrip strip_;
};

GemmDriver::GemmDriver(Isa isa, Operands operands)
    : copies(vector_kernels<MatrixCopyKernels>(isa)),
      kernel_(*find_float_kernel(operands, isa)),
      elementwise_(vector_kernels<ElementwiseKernels>(isa)) {
  lanes = kernel_.lanes;
  panel_columns = kernel_.vectors * lanes;
}

size_t GemmDriver::whole_vectors(size_t count) const { return (count + lanes - 1) & (0 - lanes); }

// Two panels of two vectors are faster than those of three and of one.
size_t GemmDriver::panel_start(size_t n, size_t panel) const {
  const size_t start = panel * panel_columns;
  if (start >= n) return n;
  return kernel_.vectors == 3 && panel != 0 && n - start <= lanes ? start - lanes : start;
}

size_t GemmDriver::packed_floats(size_t n, size_t k) const {
  return whole_vectors(n) * (kernel_.pack_pairs != nullptr ? ceil_div(k, 2) : k);
}

void GemmDriver::pack_floats(size_t n, size_t k, const float* b, ptrdiff_t b_row,
                             ptrdiff_t b_column, float* packed, size_t first_panel,
                             size_t last_panel) const {
  const size_t step = block_k(k);
  for (size_t first = 0; first < k; first += step) {
    const size_t rows = std::min(step, k - first);
    for (size_t panel = first_panel; panel < last_panel && panel_start(n, panel) < n; ++panel) {
      const size_t column = panel_start(n, panel), columns = panel_start(n, panel + 1) - column;
      const size_t width = whole_vectors(columns);
      float* const to = packed + whole_vectors(n) * first + column * rows;
      const float* from = b + times(first, b_row) + times(column, b_column);
      if (columns != width) std::memset(to, 0, rows * width * sizeof(float));
      if (b_column == 1) {
        copies.copy(rows, columns, from, b_row, to, static_cast<ptrdiff_t>(width));
      } else if (b_row == 1) {
        copies.transpose(columns, rows, from, b_column, to, static_cast<ptrdiff_t>(width));
      } else {
        for (size_t i = 0; i < rows; ++i, from += b_row) {
          for (size_t j = 0; j < columns; ++j) to[i * width + j] = from[times(j, b_column)];
        }
      }
    }
  }
}

void GemmDriver::read_column(size_t n, size_t k, const float* packed, size_t column,
                             float* to) const {
  size_t panel = column / panel_columns;
  if (panel_start(n, panel + 1) <= column) ++panel;
  const size_t start = panel_start(n, panel), step = block_k(k);
  const size_t width = whole_vectors(panel_start(n, panel + 1) - start);
  for (size_t first = 0; first < k; first += step) {
    const size_t rows = std::min(step, k - first);
    const float* from = packed + whole_vectors(n) * first + start * rows + (column - start);
    for (size_t row = 0; row < rows; ++row) *to++ = from[row * width];
  }
}

void GemmDriver::pack(size_t n, size_t k, const float* b, ptrdiff_t b_row, ptrdiff_t b_column,
                      float* packed, size_t first_panel, size_t last_panel) const {
  if (kernel_.pack_pairs == nullptr)
    return pack_floats(n, k, b, b_row, b_column, packed, first_panel, last_panel);
  [&]() __attribute__((noinline)) {
    float pairs[kMostColumns * kPairK / 2];
    for (size_t first = 0; first < k; first += kPairK) {
      const size_t rows = std::min(kPairK, k - first);
      for (size_t panel = first_panel; panel < last_panel && panel_start(n, panel) < n; ++panel) {
        const size_t column = panel_start(n, panel), columns = panel_start(n, panel + 1) - column;
        for (size_t j = 0; j < columns; ++j) {
          kernel_.pack_pairs(b + times(first, b_row) + times(column + j, b_column), b_row, rows,
                             pairs + j * kPairK / 2);
        }
        pack_floats(columns, ceil_div(rows, 2), pairs, 1, kPairK / 2,
                    packed + packed_floats(n, first) + packed_floats(column, rows), 0, 1);
      }
    }
  }
  ();
}

[[gnu::noinline]] void GemmDriver::multiply_pairs(const Gemm& product) const {
  const Gemm& g = product;
  alignas(64) float pairs[kPairRows * kPairK / 2];
  for (size_t row = 0; row < g.m; row += kPairRows) {
    Gemm block = g;
    block.m = std::min(kPairRows, g.m - row);
    block.a = pairs;
    block.a_column = 1;
    block.c += times(row, g.c_row);
    if (g.residual != nullptr) block.residual += times(row, g.c_row);
    size_t first = 0;
    do {
      const size_t k = std::min(kPairK, g.k - first);
      block.k = ceil_div(k, 2);
      block.a_row = static_cast<ptrdiff_t>(block.k);
      for (size_t r = 0; r < block.m; ++r) {
        kernel_.pack_pairs(g.a + times(row + r, g.a_row) + times(first, g.a_column), g.a_column, k,
                           pairs + r * block.k);
      }
      first += k;
      block.activation = first == g.k ? g.activation : Activation{};
      Run(*this, block).multiply();
      block.b += packed_floats(g.n, k);
      block.bias = nullptr;
      block.residual = block.c;
    } while (first < g.k);
  }
}

void GemmDriver::multiply(const Gemm& product) const {
  if (kernel_.pack_pairs != nullptr) return multiply_pairs(product);
  Run(*this, product).multiply();
}

}  // namespace skiff
