// Convolution and transposed convolution as a sum of matrix products, one for each tap (kn2row). A
// product has only those pixels whose tap meets the input, so padding costs nothing, and neither
// do the gaps between the strides of a transposed convolution.
//
// An ordinary convolution adds each product to the outputs that it belongs to. A transposed one
// multiplies input pixels by a whole row of taps at once, and adds the results where they overlap
// (col2im). Pixels that are evenly spaced are used where they lie, and others are gathered. If it
// is depthwise, a tap's matrix is diagonal, and its product is element-wise.
#pragma once

#include "kernels/convolution.h"
#include "kernels/gemm.h"
#include "kernels/interval.h"
#include "platform/thread_pool.h"

namespace skiff {

// Steps between rows count floats.
struct TapConvKernels {
  // to = bias + residual, of which either may be null. The residual is laid out as `to`.
  void (*start)(size_t rows, size_t columns, const float* bias, const float* residual, float* to,
                size_t to_row);
  // to += from, one row after another. The rows of `to` may overlap.
  void (*add)(size_t rows, size_t columns, const float* from, size_t from_row, float* to,
              size_t to_row);
  // to += from * factors, with a factor for each column. The rows of `from` are adjacent.
  void (*add_scaled)(size_t rows, size_t columns, const float* from, const float* factors,
                     float* to, size_t to_row);
};

// The share of an ordinary convolution's taps that meet the input, over all its outputs.
double share_outside_padding(const WindowAxis& axis);

class TapConv {
 public:
  TapConv(const ConvGeometry& g, bool transposed, Isa isa);

  // Whether a few outputs take little enough memory, and need no interruption. All that follows
  // requires it.
  bool is_feasible() const;
  // An estimate, for a core with two vector multiply-adds a cycle.
  double cycles() const;

  size_t packed_bytes() const;
  void pack(const float* weights, float* packed, const ThreadPool& pool) const;
  // For so many output pixels at a time.
  size_t scratch_bytes(int64_t pixels) const;

  // The output channels that threads can share out in panels, or 1 where they cannot.
  size_t divisible_columns() const;
  size_t panel_columns() const { return gemm_.panel_columns; }
  // Output pixels for each row of a product.
  int64_t spread() const { return transposed_ ? g_.height.stride * g_.width.stride : 1; }

  // The pixels count from the start of the image, and lie within the band.
  void run(const Band& band, Interval pixels, size_t first_panel, size_t last_panel) const;

 private:
  class Block;

  size_t matrices() const;
  int64_t product_rows(int64_t pixels) const;

  ConvGeometry g_;
  bool transposed_, is_diagonal_;
  GemmDriver gemm_;
  const TapConvKernels* kernels_;
  const UnaryKernels* elementwise_;
  size_t n_, k_;       // of one group's product
  int64_t most_rows_;  // of a product
};

}  // namespace skiff
