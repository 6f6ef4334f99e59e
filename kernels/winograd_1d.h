// 1-D convolution of any kernel, stride and dilation by Winograd's F(11 - taps, taps). The kernel
// is cut into segments of `taps` taps that lie a stride apart, and a tile is 11 - taps outputs that
// lie a dilation apart. A tile then takes 10 multiplications for each segment and pair of channels:
// one matrix product for each of 10 points, which also sums the segments.
#pragma once

#include "kernels/convolution.h"
#include "kernels/gemm.h"

namespace skiff {

struct Winograd1d {
  static constexpr size_t kPoints = 10;

  // With the segments that take the fewest products for each output. A transposed convolution must
  // have one group and no dilation.
  static Winograd1d of(const ConvGeometry& g, bool transposed);

  WindowAxis axis;
  int64_t groups = 1, inputs = 1, outputs = 1;  // channels of each group
  // A line of the output is `line_floats` long, and lacks the first `cropped_floats` of the result.
  int64_t line_floats = 0, cropped_floats = 0;
  int64_t taps = 0, segments = 0, tile = 0, line_tiles = 0;
};

// Where one tile's channels of one group go.
struct TileTarget {
  float* line;
  const float* residual;  // these two may be null
  const float* bias;
  int64_t first;  // floats from the line's start
  Activation activation;
};

// The values at the points lie `plane` floats apart, and are read and written in whole vectors.
struct Winograd1dKernels {
  // From one group's [outputs][kernel][inputs], writes one point's [outputs][segments][inputs].
  void (*transform_weights)(const Winograd1d&, size_t point, const float* weights, float* to);
  // One segment of one tile, whose first input is pixel `x`. `zeros` stands for the padding.
  void (*transform_input)(const Winograd1d&, const float* line, int64_t x, const float* zeros,
                          float* to, size_t plane);
  void (*transform_output)(const Winograd1d&, const float* from, size_t plane, const TileTarget&);
};

size_t winograd_1d_scratch_bytes(const GemmDriver& gemm, const Winograd1d& w, int64_t tiles);
// The band's rows are the lines of a batch, and [first, last) counts the tiles of all of them. Its
// weights are a packed matrix for each group and point.
void run_winograd_1d(const GemmDriver& gemm, const Winograd1dKernels& kernels, const Winograd1d& w,
                     const Band& band);

}  // namespace skiff
