// Reading images between their pixels. Positions arrive as data, so any value, NaN included, must
// stay inside the image.
#pragma once

#include <algorithm>

#include "kernels/sampling.h"
#include "kernels/tensor_view.h"
#include "kernels/window.h"

namespace skiff::reference {

// x and y are [N, spatial..., C]. `grid` is [N, spatial..., axes], last axis first, with the image
// between -1 and 1.
void grid_sample(const GridSampling& sampling, const TensorView& x, const TensorView& grid,
                 const TensorView& y);
// Makes such a grid from the matrices `theta` [N, axes, axes + 1].
void affine_grid(bool align_corners, const TensorView& theta, const TensorView& grid);

struct RoiSampling {
  bool maximum = false;
  bool half_pixel = true;
  double scale = 1;
  int64_t samples = 0;  // along each axis of a cell; 0 gives about one a pixel
};

// The samples of one cell of a box along one axis. Only those from `first` to `end` can lie in the
// image, which keeps a huge box from taking for ever.
struct CellAxis {
  double start, step, count;
  int64_t first, end;

  CellAxis(const RoiSampling& sampling, double low, double high, int64_t cell, int64_t cells,
           int64_t extent);
  double position(int64_t index) const { return start + static_cast<double>(index) * step; }

  // A bound on end - first.
  static int64_t most_samples(const RoiSampling& sampling, int64_t extent) {
    return sampling.samples > 0 ? sampling.samples : 2 * extent + 8;
  }
  // A sample up to a pixel outside moves to the border. Any other counts as 0, and gives false.
  static bool move_inside(double& position, int64_t extent) {
    const auto size = static_cast<double>(extent);
    if (!(position >= -1 && position <= size)) return false;
    position = std::max(std::min(position, size - 1), 0.0);
    return true;
  }
};

// x and y are channels-last. `boxes` is [R, 4] as left, top, right, bottom, and `images` says which
// image each lies in.
void roi_align(const RoiSampling& sampling, const TensorView& x, const TensorView& boxes,
               const TensorView& images, const TensorView& y);

// What each tap of a deformable convolution reads of x [N, C, H, W], as [N, C, taps, output
// pixels]. `offsets` is [N, groups, taps, 2, output pixels] and `mask`, which may be null, the same
// without the 2.
void deformed_columns(const Window& window, int64_t groups, const TensorView& x,
                      const TensorView& offsets, const TensorView* mask, const TensorView& columns);

}  // namespace skiff::reference
