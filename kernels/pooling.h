// Pooling in one to three dimensions, on a part of one image and on one thread. Lp pooling and
// indices need float32, and the rest also takes the types of stored_types.h.
#pragma once

#include "kernels/rows.h"
#include "kernels/window.h"

namespace skiff {

// Output rows [first, last), and of each the columns [first_column, last_column). In 3-D, an image
// has the rows of all planes in turn.
struct PoolBand {
  Rows input;
  int64_t first = 0, last = 0;
  int64_t first_column = 0, last_column = 0;
  void* output = nullptr;      // at the start of row `first`
  int64_t* indices = nullptr;  // of the maxima, likewise; or null
  int64_t image = 0;           // in the batch, since indices count from the start of that
  void* scratch = nullptr;
};

struct PoolKernels {
  // For Lp pooling, p is 1 or 2. An image has fewer than 2^31 pixels.
  void (*pool)(const PoolGeometry&, const PoolBand&);
  size_t (*scratch_bytes)(const PoolGeometry&);
};

// The most taps of one window that lie in the input.
[[gnu::always_inline]] inline int64_t most_taps(const WindowAxis& axis, bool adaptive) {
  const int64_t taps = adaptive && axis.output != 0 ? axis.input / axis.output + 2 : axis.kernel;
  return taps < axis.input ? taps : axis.input;
}

}  // namespace skiff
