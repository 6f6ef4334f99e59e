#include "kernels/running_sum.h"

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {
namespace {

// Terms are summed in runs of this many, each from 0, which bounds the rounding error.
constexpr ptrdiff_t kRun = 64;
// Rows that are added at once, so that the sums go through memory less often.
constexpr ptrdiff_t kRowsAtOnce = 4;
static_assert(kRun % kRowsAtOnce == 0);

// Adds rows that lie `step` apart to the sums of their run.
template <ptrdiff_t kRows>
SKIFF_INLINE void add_rows(const float* x, float* y, ptrdiff_t step, size_t count,
                           const Vec* earlier, Vec* run) {
  const auto add = [&](size_t v, size_t width) __attribute__((always_inline)) {
    const Vec before = earlier[v];
    Vec sum = run[v], results[kRows];
    SKIFF_UNROLL
    for (ptrdiff_t row = 0; row < kRows; ++row) {
      sum += load_first(x + row * step + v * kLanes, width);
      results[row] = before + sum;
    }
    run[v] = sum;
    SKIFF_UNROLL
    for (ptrdiff_t row = 0; row < kRows; ++row)
      store_first(y + row * step + v * kLanes, results[row], width);
  };
  for (size_t v = 0; v < count / kLanes; ++v) add(v, kLanes);
  if (count % kLanes != 0) add(count / kLanes, count % kLanes);
}

void down_columns(const Lines& lines, ScanOrder order, const void* from, void* to) {
  const size_t length = lines.length, pitch = lines.pitch;
  const ptrdiff_t step = static_cast<ptrdiff_t>(pitch) * (order.reverse ? -1 : 1);
  const ptrdiff_t skipped = order.exclusive ? 1 : 0,
                  rows = static_cast<ptrdiff_t>(length) - skipped;
  for (size_t block = 0; block < lines.blocks; ++block) {
    for (size_t first = 0; first < lines.columns; first += kLineBand) {
      const size_t start = (block * length + (order.reverse ? length - 1 : 0)) * pitch + first;
      const size_t count = smaller(kLineBand, lines.columns - first);
      Vec earlier[kLineBand / kLanes], run[kLineBand / kLanes];
      for (size_t at = 0; at < count; at += kLanes) {
        earlier[at / kLanes] = run[at / kLanes] = Vec{};
        store_first(static_cast<float*>(to) + start + at, Vec{}, count - at);
      }
      for (ptrdiff_t row = 0; row < rows;) {
        const float* x = static_cast<const float*>(from) + start + row * step;
        float* y = static_cast<float*>(to) + start + (row + skipped) * step;
        if (row + kRowsAtOnce <= rows) {
          add_rows<kRowsAtOnce>(x, y, step, count, earlier, run);
          row += kRowsAtOnce;
        } else {
          add_rows<1>(x, y, step, count, earlier, run);
          ++row;
        }
        for (size_t v = 0; row % kRun == 0 && v * kLanes < count; ++v) {
          earlier[v] += run[v];
          run[v] = Vec{};
        }
      }
    }
  }
}

constexpr RunningSumKernels kKernels{down_columns};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(RunningSumKernels, kKernels)
