// Reading images between their pixels. Images are [N, C, spatial...], and positions arrive as data,
// so any value, NaN included, must stay inside the image.
#pragma once

#include "kernels/tensor_view.h"
#include "kernels/window.h"

namespace skiff::reference {

enum class Interpolation { linear, nearest, cubic };
enum class Outside { zeros, border, reflection };

struct GridSampling {
  Interpolation interpolation = Interpolation::linear;
  Outside outside = Outside::zeros;
  bool align_corners = false;
};

// `grid` is [N, spatial..., axes], last axis first, with the image between -1 and 1.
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

// `boxes` is [R, 4] as left, top, right, bottom, and `images` says which image each lies in.
void roi_align(const RoiSampling& sampling, const TensorView& x, const TensorView& boxes,
               const TensorView& images, const TensorView& y);

// What each tap of a deformable 2-D convolution reads, as [N, C, taps, output pixels]. `offsets` is
// [N, groups, taps, 2, output pixels] and `mask`, which may be null, the same without the 2.
void deformed_columns(const Window& window, int64_t groups, const TensorView& x,
                      const TensorView& offsets, const TensorView* mask, const TensorView& columns);

}  // namespace skiff::reference
