// b is packed as blocks of depth, each a series of panels of [depth][a few vectors], in the order
// of use. A panel stays in the first-level cache while the rows of a pass by from the second, and
// the next panel is prefetched meanwhile. a is read where it lies.
#include "kernels/simd/gemm.h"

#include "kernels/simd/activation.h"

namespace skiff::SKIFF_ISA {
namespace {

constexpr size_t kMostRows = 8;
constexpr size_t kDeepestBlock = 384;
// Steps of depth in a turn of the innermost loop, which then has 48 products in the main tile.
constexpr size_t kSteps = 48 / kTileSums;

constexpr size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }

constexpr size_t rows_for(size_t vectors) { return smaller(kMostRows, kTileSums / vectors); }

// Two panels of two vectors are faster than those of three and of one.
size_t panel_start(size_t n, size_t panel) {
  const size_t start = panel * kPanelVectors * kLanes;
  if (start >= n) return n;
  return kPanelVectors == 3 && panel != 0 && n - start <= kLanes ? start - kLanes : start;
}

size_t block_depth(size_t k) {
  return k <= kDeepestBlock ? k : ceil_div(ceil_div(k, ceil_div(k, kDeepestBlock)), 16) * 16;
}

// A run of register tiles down one panel.
struct Strip {
  size_t tiles, depth;
  const float* a;
  ptrdiff_t a_row, a_column;
  const float* b;
  const float* bias;   // whole vectors
  const float* start;  // added to the bias, and read in whole vectors; or null
  ptrdiff_t start_row;
  size_t start_columns;  // any further ones count as zeros
  float* c;
  ptrdiff_t c_row;
  bool clamps;
  float low, high;
  const char* prefetch;
  size_t prefetch_step;  // for every kSteps of depth
};

template <size_t kRows, size_t kVectors>
SKIFF_INLINE void start_sums(Strip& strip, Vec (&sums)[kRows][kVectors]) {
  SKIFF_UNROLL
  for (size_t v = 0; v < kVectors; ++v) {
    const Vec bias = load(strip.bias + v * kLanes);
    SKIFF_UNROLL
    for (size_t r = 0; r < kRows; ++r) sums[r][v] = bias;
  }
  const float* start = strip.start;
  if (start == nullptr) return;
  const ptrdiff_t start_row = strip.start_row;
  strip.start += static_cast<ptrdiff_t>(kRows) * start_row;
  if (strip.start_columns >= kVectors * kLanes) {
    SKIFF_UNROLL
    for (size_t r = 0; r < kRows; ++r, start += start_row) {
      SKIFF_UNROLL
      for (size_t v = 0; v < kVectors; ++v) sums[r][v] += load(start + v * kLanes);
    }
    return;
  }
  SKIFF_UNROLL
  for (size_t v = 0; v < kVectors; ++v, start += kLanes) {
    if (v * kLanes >= strip.start_columns) return;
    const IntVec kept = lane_numbers() < static_cast<int32_t>(strip.start_columns - v * kLanes);
    const float* from = start;
    SKIFF_UNROLL
    for (size_t r = 0; r < kRows; ++r, from += start_row)
      sums[r][v] += from_bits(bits_of(load(from)) & kept);
  }
}

// With kDense, a_column is 1, which saves an addition in each step.
template <size_t kRows, size_t kVectors, bool kDense>
void multiply_strip(Strip& strip) {
  const ptrdiff_t a_column = strip.a_column;
  const ptrdiff_t c_row = strip.c_row;
  const size_t prefetch_step = strip.prefetch_step;
  for (size_t tile = 0; tile < strip.tiles; ++tile) {
    Vec sums[kRows][kVectors];
    start_sums(strip, sums);
    const float* rows[kRows];
    SKIFF_UNROLL
    for (size_t r = 0; r < kRows; ++r, strip.a += strip.a_row) {
      rows[r] = strip.a;
      asm("" : "+r"(rows[r]));  // one register a row, and one offset for all
    }
    const float* b = strip.b;
    ptrdiff_t offset = 0;
    const auto step = [&]() __attribute__((always_inline)) {
      Vec weights[kVectors];
      SKIFF_UNROLL
      for (size_t v = 0; v < kVectors; ++v, b += kLanes) weights[v] = load(b);
      SKIFF_UNROLL
      for (size_t r = 0; r < kRows; ++r) {
        if constexpr (kVectors == 1) {
          accumulate_once(sums[r][0], rows[r][offset], weights[0]);
        } else {
          const Vec x = splat(rows[r][offset]);
          SKIFF_UNROLL
          for (size_t v = 0; v < kVectors; ++v) accumulate(sums[r][v], x, weights[v]);
        }
      }
      offset += kDense ? 1 : a_column;
      if (!kDense) asm("" : "+r"(offset));
    };
    const char* prefetch = strip.prefetch;
    const float* const end = b + strip.depth / kSteps * kSteps * kVectors * kLanes;
    while (b != end) {
      SKIFF_UNROLL
      for (size_t i = 0; i < kSteps / 2; ++i) step();
      __builtin_prefetch(prefetch, 0, 2);
      if (kVectors * kLanes > 16) __builtin_prefetch(prefetch + 64, 0, 2);
      prefetch += prefetch_step;
      SKIFF_UNROLL
      for (size_t i = 0; i < kSteps / 2; ++i) step();
      asm("" : "+r"(offset));
    }
    strip.prefetch = prefetch;
#pragma GCC unroll 1
    for (size_t rest = strip.depth % kSteps; rest != 0; --rest) step();

    if (strip.clamps) {
      const Vec low = splat(strip.low);
      const Vec high = splat(strip.high);
      SKIFF_UNROLL
      for (size_t r = 0; r < kRows; ++r) {
        SKIFF_UNROLL
        for (size_t v = 0; v < kVectors; ++v) sums[r][v] = clamp(sums[r][v], low, high);
      }
    }
    float* c = strip.c;
    SKIFF_UNROLL
    for (size_t r = 0; r < kRows; ++r, c += c_row) {
      SKIFF_UNROLL
      for (size_t v = 0; v < kVectors; ++v) store(c + v * kLanes, sums[r][v]);
    }
    strip.c = c;
  }
}

template <size_t kVectors, size_t kRows = rows_for(kVectors)>
SKIFF_INLINE void multiply_tiles(size_t rows, Strip& strip) {
  if constexpr (kRows * kVectors == kTileSums) {
    if (rows == kRows && strip.a_column == 1) return multiply_strip<kRows, kVectors, true>(strip);
  }
  if (rows == kRows) return multiply_strip<kRows, kVectors, false>(strip);
  if constexpr (kRows > 1) multiply_tiles<kVectors, kRows - 1>(rows, strip);
}

// Rows are spread evenly, since a tile of one or two rows would wait for its own sums.
template <size_t kVectors = kPanelVectors>
void multiply_rows(size_t vectors, size_t m, Strip& strip) {
  if constexpr (kVectors > 1) {
    if (vectors != kVectors) return multiply_rows<kVectors - 1>(vectors, m, strip);
  }
  constexpr size_t kRows = rows_for(kVectors);
  const size_t tiles = ceil_div(m, kRows);
  size_t rows = kRows;
  while (tiles * (rows - 1) >= m) --rows;
  const size_t short_tiles = tiles * rows - m;
  const size_t counts[] = {tiles - short_tiles, short_tiles};
  for (const size_t count : counts) {
    strip.tiles = count;
    if (count != 0) multiply_tiles<kVectors>(rows, strip);
    --rows;
  }
}

void copy_rows(size_t rows, size_t columns, const float* from, ptrdiff_t from_row, float* to,
               ptrdiff_t to_row) {
  for (size_t row = 0; row < rows; ++row, from += from_row, to += to_row) {
    for (size_t i = 0; i < columns; i += kLanes) {
      store_first(to + i, load_first(from + i, columns - i), columns - i);
    }
  }
}

// Rows that end within a vector, in c or in the start, go by way of the stack.
void multiply_ragged(size_t columns, size_t m, Strip strip) {
  constexpr size_t kRows = 24;
  alignas(64) float spare[kRows * kPanelVectors * kLanes];
  const size_t vectors = ceil_div(columns, kLanes);
  const auto width = static_cast<ptrdiff_t>(vectors * kLanes);
  const Strip whole = strip;
  strip.c_row = strip.start_row = width;
  strip.start_columns = vectors * kLanes;
  for (size_t row = 0; row < m; row += kRows) {
    const size_t rows = smaller(kRows, m - row);
    const ptrdiff_t offset = static_cast<ptrdiff_t>(row) * whole.c_row;
    strip.c = spare;
    if (whole.start != nullptr) {
      __builtin_memset(spare, 0, rows * width * sizeof(float));
      copy_rows(rows, smaller(columns, whole.start_columns),
                whole.start + static_cast<ptrdiff_t>(row) * whole.start_row, whole.start_row, spare,
                width);
      strip.start = spare;
    }
    multiply_rows(vectors, rows, strip);
    copy_rows(rows, columns, spare, width, whole.c + offset, whole.c_row);
  }
}

// One row waits for memory, which delivers more from several places at once. Takes kStreams times
// `count` whole panels from `first` on, and sums in the same order as multiply_strip.
constexpr size_t kStreams = 4;

void multiply_one_row(const Gemm& g, size_t done, size_t depth, size_t first, size_t count) {
  constexpr size_t kColumns = kPanelVectors * kLanes;
  const float* start = done == 0 ? g.residual : g.c;
  const float* bias = done == 0 ? g.bias : nullptr;
  const StoreActivation activation(done + depth == g.k ? g.activation : Activation{});
  const size_t apart = count * kColumns;
  for (size_t column = first * kColumns; column < first * kColumns + apart; column += kColumns) {
    Vec sums[kStreams * kPanelVectors];
    const auto column_of = [&](size_t i) {
      return column + i / kPanelVectors * apart + i % kPanelVectors * kLanes;
    };
    SKIFF_UNROLL
    for (size_t i = 0; i < kStreams * kPanelVectors; ++i) {
      sums[i] = bias != nullptr ? load(bias + column_of(i)) : Vec{};
      if (start != nullptr) sums[i] += load(start + column_of(i));
    }
    const float* a = g.a + static_cast<ptrdiff_t>(done) * g.a_column;
    const float* b = g.b + gemm_packed_floats(g.n, done) + column * depth;
    for (size_t rest = depth; rest != 0; --rest, a += g.a_column, b += kColumns) {
      const Vec x = splat(*a);
      SKIFF_UNROLL
      for (size_t i = 0; i < kStreams * kPanelVectors; ++i) {
        accumulate(sums[i], x,
                   load(b + i / kPanelVectors * apart * depth + i % kPanelVectors * kLanes));
      }
    }
    SKIFF_UNROLL
    for (size_t i = 0; i < kStreams * kPanelVectors; ++i)
      store(g.c + column_of(i), activation.in_register(sums[i]));
  }
}

// As many rows as keep a's block in the second-level cache, or with a small b in the first.
size_t block_rows(const Gemm& g, size_t depth) {
  const size_t most =
      g.n * g.k <= 4096 ? 48 : smaller<size_t>(264, 55296 / larger<size_t>(depth, 1));
  return g.m <= most ? g.m : ceil_div(ceil_div(g.m, ceil_div(g.m, most)), 24) * 24;
}

void transpose(size_t rows, size_t columns, const float* from, ptrdiff_t from_row, float* to,
               ptrdiff_t to_row) {
  constexpr size_t kBand = 16;  // whole cache lines of the result
  const auto at = [](size_t index, ptrdiff_t stride) {
    return static_cast<ptrdiff_t>(index) * stride;
  };
  for (size_t band = 0; band < rows; band += kBand) {
    const size_t band_end = smaller(band + kBand, rows);
    for (size_t j = 0; j < columns; j += 4) {
      for (size_t i = band; i < band_end; i += 4) {
        const auto block = [&](size_t height, size_t width) __attribute__((always_inline)) {
          Quad q[4] = {};
          SKIFF_UNROLL
          for (size_t r = 0; r < 4; ++r) {
            if (r < height) q[r] = load_quad(from + at(i + r, from_row) + j, width);
          }
          const Quad t[4] = {__builtin_shufflevector(q[0], q[1], 0, 4, 1, 5),
                             __builtin_shufflevector(q[2], q[3], 0, 4, 1, 5),
                             __builtin_shufflevector(q[0], q[1], 2, 6, 3, 7),
                             __builtin_shufflevector(q[2], q[3], 2, 6, 3, 7)};
          const Quad u[4] = {__builtin_shufflevector(t[0], t[1], 0, 1, 4, 5),
                             __builtin_shufflevector(t[0], t[1], 2, 3, 6, 7),
                             __builtin_shufflevector(t[2], t[3], 0, 1, 4, 5),
                             __builtin_shufflevector(t[2], t[3], 2, 3, 6, 7)};
          SKIFF_UNROLL
          for (size_t r = 0; r < 4; ++r) {
            if (r < width) store_quad(to + at(j + r, to_row) + i, u[r], height);
          }
        };
        if (i + 4 <= rows && j + 4 <= columns) {
          block(4, 4);
        } else {
          block(rows - i, columns - j);
        }
      }
    }
  }
}

[[maybe_unused]] constexpr GemmKernels kKernels{
    kLanes, kPanelVectors* kLanes, gemm_packed_floats, gemm_pack, gemm, transpose};

}  // namespace

size_t gemm_packed_floats(size_t n, size_t k) { return ceil_div(n, kLanes) * kLanes * k; }

void gemm_pack(size_t n, size_t k, const float* b, ptrdiff_t b_row, ptrdiff_t b_column,
               float* packed, size_t first_panel, size_t last_panel) {
  const size_t step = block_depth(k);
  for (size_t first = 0; first < k; first += step) {
    const size_t depth = smaller(step, k - first);
    for (size_t panel = first_panel; panel < last_panel && panel_start(n, panel) < n; ++panel) {
      const size_t column = panel_start(n, panel);
      float* const to = packed + gemm_packed_floats(n, first) + column * depth;
      const size_t columns = panel_start(n, panel + 1) - column;
      const size_t width = ceil_div(columns, kLanes) * kLanes;
      const float* from =
          b + static_cast<ptrdiff_t>(first) * b_row + static_cast<ptrdiff_t>(column) * b_column;
      if (columns != width) __builtin_memset(to, 0, depth * width * sizeof(float));
      if (b_column == 1) {
        copy_rows(depth, columns, from, b_row, to, static_cast<ptrdiff_t>(width));
      } else if (b_row == 1) {
        transpose(columns, depth, from, b_column, to, static_cast<ptrdiff_t>(width));
      } else {
        for (size_t i = 0; i < depth; ++i, from += b_row) {
          for (size_t j = 0; j < columns; ++j) {
            to[i * width + j] = from[static_cast<ptrdiff_t>(j) * b_column];
          }
        }
      }
    }
  }
}

void gemm(const Gemm& product) {
  const Gemm& g = product;
  const StoreActivation activation(g.activation);
  const size_t last_panel = smaller(g.last_panel, ceil_div(g.n, kPanelVectors * kLanes));
  if (g.first_panel >= last_panel) return;
  const size_t first_column = panel_start(g.n, g.first_panel);
  const size_t all_columns = panel_start(g.n, last_panel) - first_column;
  const size_t depth_step = block_depth(g.k);
  const size_t row_step = block_rows(g, depth_step);
  // Where rows of c are adjacent, a panel that ends within a vector can go first and spill into the
  // rows after it, which are written later. Only the last few rows then need the stack.
  const bool spills = g.n % kLanes != 0 && static_cast<ptrdiff_t>(all_columns) == g.c_row &&
                      all_columns == g.n && g.k == depth_step && g.residual != g.c;
  const size_t spill_rows = spills ? ceil_div(kLanes - g.n % kLanes, g.n) : 0;
  for (size_t row = 0; row < g.m; row += row_step) {
    const size_t rows = smaller(row_step, g.m - row);
    const ptrdiff_t c_offset = static_cast<ptrdiff_t>(row) * g.c_row;
    const auto tiles = static_cast<unsigned>(ceil_div(rows, rows_for(kPanelVectors)));
    const size_t prefetch_step = unsigned{kSteps * kPanelVectors * sizeof(Vec)} / tiles + 1;
    size_t done = 0;
    do {
      const size_t depth = smaller(depth_step, g.k - done);
      const float* start = done == 0 ? g.residual : g.c;
      const size_t narrow = done == 0 ? g.residual_columns : 0;
      const ptrdiff_t start_row = narrow != 0 ? static_cast<ptrdiff_t>(narrow) : g.c_row;
      size_t panel = g.first_panel;
      if (g.m == 1 && narrow == 0) {
        size_t whole = smaller(last_panel, g.n / (kPanelVectors * kLanes));
        if (panel_start(g.n, whole) != whole * kPanelVectors * kLanes) --whole;
        const size_t count = (larger(whole, panel) - panel) / kStreams;
        multiply_one_row(g, done, depth, panel, count);
        panel += count * kStreams;
      }
      const auto multiply_panel = [&](size_t index, size_t spilling_rows) {
        const size_t column = panel_start(g.n, index);
        const size_t columns = panel_start(g.n, index + 1) - column;
        const size_t start_columns = narrow != 0 ? narrow - smaller(narrow, column) : SIZE_MAX;
        const size_t vectors = ceil_div(columns, kLanes);
        alignas(64) float bias[kPanelVectors * kLanes];
        for (size_t i = 0; i < columns; i += kLanes) {
          const bool adds = done == 0 && g.bias != nullptr;
          store(bias + i, adds ? load_first(g.bias + column + i, columns - i) : Vec{});
        }
        const float* b = g.b + gemm_packed_floats(g.n, done) + column * depth;
        Strip strip{.depth = depth,
                    .a = g.a + static_cast<ptrdiff_t>(row) * g.a_row +
                         static_cast<ptrdiff_t>(done) * g.a_column,
                    .a_row = g.a_row,
                    .a_column = g.a_column,
                    .b = b,
                    .bias = bias,
                    .start = start != nullptr && start_columns != 0
                                 ? start + static_cast<ptrdiff_t>(row) * start_row + column
                                 : nullptr,
                    .start_row = start_row,
                    .start_columns = start_columns,
                    .c = g.c + c_offset + column,
                    .c_row = g.c_row,
                    .clamps = done + depth == g.k && g.activation.kind == UnaryKind::clamp,
                    .low = activation.low,
                    .high = activation.high,
                    .prefetch = reinterpret_cast<const char*>(b + depth * vectors * kLanes),
                    .prefetch_step = prefetch_step};
        size_t direct = columns % kLanes == 0 ? rows : spilling_rows;
        if (start_columns < vectors * kLanes && start_columns % kLanes != 0) {
          // The last vector of a narrow residual reads on into the next rows.
          direct = smaller(direct, g.m - row - smaller(g.m - row, ceil_div(kLanes, narrow)));
        }
        if (direct != 0) multiply_rows(vectors, direct, strip);
        if (direct != rows) multiply_ragged(columns, rows - direct, strip);
      };
      size_t end = last_panel;
      if (spills && g.m - row > spill_rows)
        multiply_panel(--end, smaller(rows, g.m - row - spill_rows));
      for (; panel < end; ++panel) multiply_panel(panel, 0);
      done += depth;
    } while (done < g.k);

    if (!activation.follows) continue;
    const bool dense = static_cast<ptrdiff_t>(all_columns) == g.c_row;
    for (size_t r = 0; r < (dense ? 1 : rows); ++r) {
      activation.after_store(g.c + c_offset + static_cast<ptrdiff_t>(r) * g.c_row + first_column,
                             dense ? rows * all_columns : all_columns);
    }
  }
}

}  // namespace skiff::SKIFF_ISA

#ifdef SKIFF_ISA_AVX512BF16
void skiff::avx512bf16::apply_unary(const Activation& function, const float* x, float* y,
                                    size_t count) {
  kernel_table<ElementwiseKernels, Isa::avx512>().unary(function, x, y, count);
}
#else
SKIFF_KERNEL_TABLE(GemmKernels, kKernels)
#endif
