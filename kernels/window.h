// The geometry of convolution and pooling. Data is channels-last, and always has three spatial
// axes here: the leading ones of a 1-D or 2-D operator have extent 1.
#pragma once

#include <cstdint>

namespace skiff {

struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;

  // The input position that a tap reads; it may lie in the padding. Transposed convolution has it
  // the other way round: this is the output position to which a tap of an input adds.
  [[gnu::always_inline]] int64_t source(int64_t position, int64_t tap) const {
    return position * stride - pad_begin + tap * dilation;
  }
  [[gnu::always_inline]] int64_t span() const { return dilation * (kernel - 1) + 1; }
  // Output i reads input i alone.
  [[gnu::always_inline]] bool is_pointwise() const {
    return kernel == 1 && stride == 1 && pad_begin == 0 && input == output;
  }
};

// A transposed convolution is an ordinary one of stride 1 along this axis, whose position q gives
// the uncropped outputs [q stride, (q + 1) stride).
[[gnu::always_inline]] inline WindowAxis phase_axis(const WindowAxis& axis) {
  const int64_t taps = (axis.kernel + axis.stride - 1) / axis.stride;
  return {axis.input, (axis.output + axis.pad_begin + axis.stride - 1) / axis.stride, taps, 1, 1,
          taps - 1};
}

struct Window {
  int64_t batch = 1;
  WindowAxis depth, height, width;

  [[gnu::always_inline]] int64_t taps() const {
    return depth.kernel * height.kernel * width.kernel;
  }
  [[gnu::always_inline]] int64_t input_pixels() const {
    return batch * depth.input * height.input * width.input;
  }
  [[gnu::always_inline]] int64_t output_pixels() const {
    return batch * depth.output * height.output * width.output;
  }
  [[gnu::always_inline]] bool is_planar() const { return depth.input == 1 && depth.is_pointwise(); }
  [[gnu::always_inline]] bool is_pointwise() const {
    return depth.is_pointwise() && height.is_pointwise() && width.is_pointwise();
  }
};

// Weights are [output_channels, taps, group_inputs()]; for transposed convolution,
// [input_channels, taps, group_outputs()].
struct ConvGeometry : Window {
  int64_t groups = 1;
  int64_t input_channels = 1;
  int64_t output_channels = 1;

  [[gnu::always_inline]] int64_t group_inputs() const { return input_channels / groups; }
  [[gnu::always_inline]] int64_t group_outputs() const { return output_channels / groups; }
};

enum class PoolKind { max, average, lp };

struct PoolGeometry : Window {
  int64_t channels = 1;
  PoolKind kind = PoolKind::max;
  bool count_padding = false;  // average: padding counts, what `ceil` adds beyond it never does
  bool adaptive = false;       // window i is [floor(i in / out), ceil((i + 1) in / out))
  double p = 2;                // lp
};

}  // namespace skiff
