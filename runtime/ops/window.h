// The attributes that convolution and pooling share.
#pragma once

#include "kernels/window.h"
#include "runtime/ops/operator.h"

namespace skiff {

// "strides" and "dilations" hold one value, or one for each spatial axis. "pads" holds one, one for
// each axis, or all begins and then all ends. The "same" values of "pad_mode" compute the pads
// instead, with the odd one at the end (upper) or the beginning (lower).
class WindowAttributes {
 public:
  enum class PadMode { given, same_upper, same_lower };

  explicit WindowAttributes(const Attributes& attributes);

  // `input` is [batch, spatial..., channels].
  Window forward(const Shape& input, const Shape& kernel, bool round_up = false) const;
  // `output_extents`, where given, decides the pads.
  Window transposed(const Shape& input, const Shape& kernel, const Shape& output_padding,
                    const Shape& output_extents) const;

 private:
  Window without_outputs(const Shape& input, const Shape& kernel) const;
  void split_padding(WindowAxis& axis, int64_t total) const;

  Shape strides_, dilations_, pads_;
  PadMode pad_mode_;
};

// One of the `spatial_rank` axes that a window really has.
WindowAxis& window_axis(Window& window, int spatial_rank, int index);
// A list of one value or `count`, at `index`; `fallback` where it is empty.
int64_t per_axis(const Shape& values, int count, int index, int64_t fallback);
Shape output_shape(Window window, int spatial_rank, int64_t channels);

// A layout names the axes in order, as "NCHW" or "HWIO" do. "*" stands for all spatial axes.
// Returns the order that transposes it to [first, spatial..., last].
Shape order_to_canonical(std::string_view layout, int rank, char first, char last);

// Kernels see only "N*C". These transpose a node's data from its "data_layout" (default "NC*"), and
// its result to its "out_layout" (default: the data's).
inline constexpr char kChannelsLast[] = "N*C";
bool is_channels_last(const Node& node);
TensorId to_channels_last(GraphBuilder& graph, const Node& node, TensorId data);
TensorId from_channels_last(GraphBuilder& graph, const Node& node, TensorId result);

}  // namespace skiff
