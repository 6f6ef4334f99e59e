// Fourier transforms of many float32 signals at once. Each lane of a vector holds another signal,
// so no pass needs a shuffle, any length of small factors runs at full width, and a signal's result
// does not depend on its neighbours.
#pragma once

#include <cstddef>
#include <cstdint>

namespace skiff {

// The work of a pass grows with its radix, and beyond this the reference kernel's chirp is better.
inline constexpr size_t kLargestFourierRadix = 61;

// The transforms that a node asks for. Offsets and steps count real or complex values.
struct Spectra {
  int64_t length = 1;                // of each transform
  int64_t given = 0;                 // values that a signal has; zeros follow them
  int64_t written = 0;               // values that a result has
  int64_t x_parts = 1, y_parts = 2;  // 1 for real values, 2 for complex ones
  bool inverse = false;
  bool mirrored = false;  // only the first half of the spectrum is given

  // Signal (i, j) of [outer, inner] begins at i * outer_step + j * inner_step.
  struct Layout {
    int64_t outer_step = 0, inner_step = 0, step = 0;
  };
  int64_t outer = 0, inner = 0;
  Layout x, y;

  [[gnu::always_inline]] int64_t start(const Layout& layout, int64_t signal) const {
    return signal / inner * layout.outer_step + signal % inner * layout.inner_step;
  }
};

struct FourierOperands {
  const float* x;
  const float* window;  // may be null
  const float* roots;   // e^(-2 pi i k / length) for each k below the length, as pairs
  float* y;
};

struct FourierKernels {
  size_t lanes;
  size_t scratch_per_value;  // in bytes; it must be aligned
  // The `count` signals from `first` on, at most `lanes` of them.
  void (*transform)(const Spectra&, const FourierOperands&, int64_t first, size_t count,
                    std::byte* scratch);
};

}  // namespace skiff
