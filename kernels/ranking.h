// Finding the best of float32 values. Each value becomes an integer key, and the lowest key is the
// best, so one comparison settles NaN, signed zeros and the direction. Among equals the lower
// position comes first.
#pragma once

#include <cstddef>
#include <cstdint>

namespace skiff {

// What a NaN counts as, which is above infinity.
inline constexpr int32_t kNanMagnitude = 0x7fc00000;
inline constexpr int32_t kAboveAllKeys = INT32_MAX;

struct Keyed {
  int32_t key;
  uint32_t position;
};

// As the kernels below make it.
int32_t rank_key(float value, bool largest);

// Boxes with one array for each side. Each array can be read kBoxSlack values past its end.
struct BoxColumns {
  float *top, *left, *bottom, *right, *area;
};
inline constexpr size_t kBoxSlack = 16;

struct ArgSearch {
  bool largest;
  bool last;  // among equals
};

struct RankingKernels {
  // A key that is above those of at least k values, and for a small k not of many more.
  int32_t (*first_bound)(const float* x, size_t length, size_t k, bool largest);
  // Writes those of x[first..end) whose keys are below `bound`, in order, and returns how many.
  size_t (*collect)(const float* x, size_t first, size_t end, bool largest, int32_t bound,
                    Keyed* items);
  // The position of the best in each row. A NaN wins, for the minimum too.
  void (*arg_rows)(ArgSearch, const float* x, size_t rows, size_t length, int64_t* y);
  // The same down each of `columns`, where rows are `pitch` apart.
  void (*arg_columns)(ArgSearch, const float* x, size_t length, size_t columns, size_t pitch,
                      int64_t* y);
  // Whether box `end` has an intersection over union above `threshold` with any of [first, end).
  bool (*overlaps)(const BoxColumns& boxes, size_t first, size_t end, float threshold);
};

// Stable, and linear in time. `spare` has room for `count` items too.
void sort_by_key(Keyed* items, size_t count, Keyed* spare);

// Leaves the best k of x at the front of `items`, best first. It passes over x once, and looks
// closer only at values that beat the k-th best so far.
size_t top_k_items(size_t length, size_t k);  // the room that it needs
void top_k(const RankingKernels& kernels, const float* x, size_t length, size_t k, bool largest,
           Keyed* items);

}  // namespace skiff
