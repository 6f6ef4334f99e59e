#include "runtime/ops/window.h"

#include <algorithm>

namespace skiff {
namespace {

Shape bounded(const Attributes& attributes, const char* name, int64_t lowest) {
  const Shape values = attributes.shape(name);
  for (const int64_t value : values) {
    require(value >= lowest && value <= kMaxExtent, name, " ", values, " are out of range");
  }
  return values;
}

std::string_view data_layout(const Node& node) {
  return node.attributes.word("data_layout", "NC*");
}

std::string_view out_layout(const Node& node) {
  return node.attributes.word("out_layout", data_layout(node));
}

}  // namespace

WindowAttributes::WindowAttributes(const Attributes& attributes)
    : strides_(bounded(attributes, "strides", 1)),
      dilations_(bounded(attributes, "dilations", 1)),
      pads_(bounded(attributes, "pads", 0)),
      pad_mode_(attributes.choice<PadMode>("pad_mode", "explicit same_upper same_lower")) {}

Window WindowAttributes::without_outputs(const Shape& input, const Shape& kernel) const {
  const int count = input.rank() - 2;
  require_supported(count >= 1 && count <= 3, "its input is ", input,
                    ", but must have 1 to 3 spatial axes");
  Window window;
  window.batch = input[0];
  for (int index = 0; index < count; ++index) {
    WindowAxis& axis = window_axis(window, count, index);
    axis.input = input[index + 1];
    axis.kernel = per_axis(kernel, count, index, 1);
    require(axis.kernel >= 1 && axis.kernel <= kMaxExtent, "kernel ", kernel, " is out of range");
    axis.stride = per_axis(strides_, count, index, 1);
    axis.dilation = per_axis(dilations_, count, index, 1);
    require(axis.span() <= kMaxExtent, "its dilated kernel is too large");
    const bool both_ends = pads_.rank() == 2 * count;
    axis.pad_begin = both_ends ? pads_[index] : per_axis(pads_, count, index, 0);
    axis.pad_end = both_ends ? pads_[count + index] : axis.pad_begin;
  }
  checked_bytes(DType::u8, {window.depth.kernel, window.height.kernel, window.width.kernel});
  return window;
}

void WindowAttributes::split_padding(WindowAxis& axis, int64_t total) const {
  const int64_t half = total >> 1;
  axis.pad_begin = pad_mode_ == PadMode::same_upper ? half : total - half;
  // A transposed output that is larger than its taps reach grows at the end.
  if (total < 0) axis.pad_begin = 0;
  axis.pad_end = total - axis.pad_begin;
}

Window WindowAttributes::forward(const Shape& input, const Shape& kernel, bool round_up) const {
  Window window = without_outputs(input, kernel);
  for (WindowAxis* axis : {&window.depth, &window.height, &window.width}) {
    if (pad_mode_ != PadMode::given) {
      axis->output = (axis->input + axis->stride - 1) / axis->stride;
      const int64_t reach = (axis->output - 1) * axis->stride + axis->span();
      split_padding(*axis, std::max<int64_t>(reach - axis->input, 0));
      continue;
    }
    const int64_t room = axis->input + axis->pad_begin + axis->pad_end - axis->span() +
                         (round_up ? axis->stride - 1 : 0);
    // Rounding down gives 0, which suits a layer after a selection that has kept nothing.
    if (axis->input == 0 && room < 0 && room >= -axis->stride) {
      axis->output = 0;
      continue;
    }
    require(room >= 0, "its window of ", axis->span(), " does not fit the input ", input,
            " (channels last)");
    axis->output = room / axis->stride + 1;
    if (round_up && axis->source(axis->output - 1, 0) >= axis->input) --axis->output;
  }
  return window;
}

Window WindowAttributes::transposed(const Shape& input, const Shape& kernel,
                                    const Shape& output_padding,
                                    const Shape& output_extents) const {
  Window window = without_outputs(input, kernel);
  const int count = input.rank() - 2;
  for (int index = 0; index < count; ++index) {
    WindowAxis& axis = window_axis(window, count, index);
    const int64_t extra = per_axis(output_padding, count, index, 0);
    require(extra >= 0 && extra < std::max(axis.stride, axis.dilation), "output_padding ",
            output_padding, " must be below the stride or the dilation");
    const int64_t reach = (axis.input - 1) * axis.stride + axis.span() + extra;
    axis.output = reach - axis.pad_begin - axis.pad_end;
    if (pad_mode_ != PadMode::given || !output_extents.empty()) {
      axis.output = per_axis(output_extents, count, index, axis.input * axis.stride);
      require(axis.output >= 0 && axis.output <= kMaxExtent, "its output extent ", axis.output,
              " is out of range");
      split_padding(axis, reach - axis.output);
    }
    // Kernels see only the pads, and a negative one lengthens the output.
    axis.pad_end -= extra;
  }
  return window;
}

WindowAxis& window_axis(Window& window, int spatial_rank, int index) {
  const int from_end = spatial_rank - 1 - index;
  if (from_end == 0) return window.width;
  return from_end == 1 ? window.height : window.depth;
}

int64_t per_axis(const Shape& values, int count, int index, int64_t fallback) {
  if (values.empty()) return fallback;
  require(values.rank() == 1 || values.rank() == count, values, " does not fit ", count,
          " spatial axes");
  return values[values.rank() == 1 ? 0 : index];
}

Shape output_shape(Window window, int spatial_rank, int64_t channels) {
  Shape shape{window.batch};
  for (int index = 0; index < spatial_rank; ++index) {
    shape.push_back(window_axis(window, spatial_rank, index).output);
  }
  shape.push_back(channels);
  return shape;
}

Shape order_to_canonical(std::string_view layout, int rank, char first, char last) {
  require_supported(rank >= 3 && rank <= 5, "an operand has rank ", rank,
                    ", but must have 1 to 3 spatial axes");
  const std::string spatial = std::string("DHW").substr(static_cast<size_t>(5 - rank));
  std::string letters(layout);
  if (const size_t star = letters.find('*'); star != std::string::npos) {
    letters.replace(star, 1, spatial);
  }
  Shape order;
  for (const char letter : first + spatial + last) {
    const size_t position = letters.find(letter);
    require(position != std::string::npos && letters.size() == static_cast<size_t>(rank), "layout ",
            Quoted{layout}, " does not fit rank ", rank);
    order.push_back(static_cast<int64_t>(position));
  }
  return order;
}

bool is_channels_last(const Node& node) {
  return data_layout(node) == kChannelsLast && out_layout(node) == kChannelsLast;
}

TensorId to_channels_last(GraphBuilder& graph, const Node& node, TensorId data) {
  const Shape order = order_to_canonical(data_layout(node), graph[data].shape.rank(), 'N', 'C');
  return std::is_sorted(order.begin(), order.end()) ? data : graph.transpose(data, order);
}

TensorId from_channels_last(GraphBuilder& graph, const Node& node, TensorId result) {
  const Shape order = order_to_canonical(out_layout(node), graph[result].shape.rank(), 'N', 'C');
  if (std::is_sorted(order.begin(), order.end())) return result;
  return graph.transpose(result, inverse_order(order));
}

}  // namespace skiff
