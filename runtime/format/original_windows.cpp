// The original operators that slide over an image: the four convolutions, pooling and resizing.
#include <algorithm>

#include "runtime/format/translation.h"

namespace skiff {
namespace {

int64_t or_one(int64_t value) { return value == 0 ? 1 : value; }

// Input 0, which has a height and a width.
struct Image {
  Image(Translation& graph, fb::DataFormatType format) : id(graph.input()) {
    const Shape shape = graph.shape(id);
    require(shape.rank() == 4, "its input is ", shape, ", but must have rank 4");
    channels_last = graph.is_channels_last(id, format);
    channels = shape[channels_last ? 3 : 1];
    extents = shape.slice(first_axis(), first_axis() + 2);
  }
  int first_axis() const { return channels_last ? 1 : 2; }
  const char* layout() const { return channels_last ? "NHWC" : "NCHW"; }

  TensorId id;
  bool channels_last;
  int64_t channels;
  Shape extents;
};

template <class Table>
Shape pads_of(const Table& table) {
  const fb::PadMode mode = table.padMode();
  require_supported(mode == fb::PadMode::NOTSET || mode == fb::PadMode::SAME ||
                        mode == fb::PadMode::VALID || mode == fb::PadMode::CAFFE_CEIL_NEW,
                    "pad mode ", static_cast<int>(mode), " is unknown");
  return {table.padUp(), table.padLeft(), table.padDown(), table.padRight()};
}

bool is_zero(const Shape& pads) { return pads == Shape::filled(pads.rank(), 0); }

// What the four tables have in common. The weights' dims overrule the kernel and channel fields.
struct ConvFields {
  template <class Table>
  explicit ConvFields(const Table& table)
      : format(table.format()),
        pad_mode(table.padMode()),
        activation(table.activationType()),
        has_bias(table.hasBias()),
        strides{or_one(table.strideH()), or_one(table.strideW())},
        dilations{or_one(table.dilateH()), or_one(table.dilateW())},
        pads(pads_of(table)) {
    if constexpr (requires { table.group(); }) groups = or_one(table.group());
  }

  fb::DataFormatType format;
  fb::PadMode pad_mode;
  fb::ActivationType activation;
  bool has_bias;
  Shape strides, dilations, pads;
  std::optional<int64_t> groups;  // none: depthwise
};

ConvFields conv_fields(const Translation& graph) {
  switch (graph.tag()) {
    case fb::OpT::Conv2D: return ConvFields(graph.table<fb::Conv2D>());
    case fb::OpT::DeConv2D: return ConvFields(graph.table<fb::DeConv2D>());
    case fb::OpT::DepthwiseConv2D: return ConvFields(graph.table<fb::DepthwiseConv2D>());
    default: return ConvFields(graph.table<fb::DeDepthwiseConv2D>());
  }
}

bool is_global(Translation& graph, const Image& x, const Shape& window, bool is_padded) {
  if (window != x.extents) return false;
  // Upstream made such a window global whatever its padding. The stored dims tell.
  return !is_padded || graph.second_reading();
}

}  // namespace

void translate_convolution(Translation& graph) {
  const ConvFields fields = conv_fields(graph);
  const bool transposed =
      graph.tag() == fb::OpT::DeConv2D || graph.tag() == fb::OpT::DeDepthwiseConv2D;
  const Image x(graph, fields.format);
  require(graph.input_shape(1).rank() == 4, "its weights are ", graph.input_shape(1),
          ", but must have rank 4");
  // Weights are labelled like images: in NHWC, their second axis comes last.
  const bool second_last = graph.is_channels_last(graph.input(1));
  const char* layout = transposed ? (second_last ? "I*O" : "IO*") : (second_last ? "O*I" : "OI*");
  TensorId weights = weights_for(graph, 1, x.id);
  if (!fields.groups && !transposed) {
    // [channels, multiplier, ...] has the bytes of [channels * multiplier, 1, ...].
    const Shape stored = graph.shape(weights);
    require(stored[0] == x.channels || stored[0] == 1, "its input has ", x.channels,
            " channels, but its weights take ", stored[0]);
    if (stored[second_last ? 3 : 1] != 1) {
      if (second_last) weights = graph.transpose(weights, {0, 3, 1, 2});
      const Shape kernel = graph.shape(weights);
      weights = graph.reshape(weights, {kernel[0] * kernel[1], 1, kernel[2], kernel[3]});
      layout = "OI*";
    }
  }
  const int64_t groups = fields.groups.value_or(x.channels);
  require(groups > 0, "it has ", groups, " groups");
  Attributes attributes{{"strides", fields.strides},
                        {"dilations", fields.dilations},
                        {"groups", groups},
                        {"data_layout", x.layout()},
                        {"kernel_layout", layout}};
  if (fields.pad_mode == fb::PadMode::SAME) {
    attributes.set({"pad_mode", "same_upper"});
  } else if (!transposed || fields.pad_mode != fb::PadMode::VALID || graph.second_reading()) {
    attributes.set({"pads", fields.pads});
  }
  std::vector<TensorId> inputs{x.id, weights};
  if (fields.has_bias) inputs.push_back(bias_for(graph, 2, x.id, graph.input(1)));
  const TensorId sums = graph.op(transposed ? "ConvTranspose" : "Conv", inputs, attributes);
  graph.give_in(x.channels_last, activate(graph, sums, fields.activation), x.id, true);
}

void translate_pooling(Translation& graph) {
  const auto& table = graph.table<fb::Pooling>();
  const fb::PoolMode mode = table.poolingMode();
  require_supported(mode >= fb::PoolMode::MIN && mode <= fb::PoolMode::MAX, "pooling mode ",
                    static_cast<int>(mode), " is unknown");
  const Image x(graph, table.format());
  graph.pass_on_quantization();
  Shape window{table.windowH(), table.windowW()};
  Shape strides{or_one(table.strideH()), or_one(table.strideW())};
  // The exporter of 2019 swapped these.
  if ((window[0] != window[1] || strides[0] != strides[1]) && graph.stored_shape() &&
      graph.second_reading()) {
    std::swap(window[0], window[1]);
    std::swap(strides[0], strides[1]);
  }
  const Shape pads = pads_of(table);
  const bool is_same = table.padMode() == fb::PadMode::SAME;
  const bool is_caffe = table.padMode() == fb::PadMode::CAFFE_CEIL_NEW || table.caffeMode();
  Attributes attributes{{"kind", mode == fb::PoolMode::MAX_POOLING ? "max" : "average"},
                        {"data_layout", x.layout()}};
  if (mode == fb::PoolMode::GLOBAL_POOING ||
      is_global(graph, x, window, is_same || !is_zero(pads))) {
    attributes.set({"output_extents", Shape{1, 1}});
  } else {
    attributes.set({"kernel", window}).set({"strides", strides});
    // Only SAME and VALID say how many windows there are. Otherwise the stored dims choose
    // between rounding down, rounding up and, without pads, padding as SAME does.
    const bool is_open = !is_same && table.padMode() != fb::PadMode::VALID;
    const bool may_round = is_open || (!is_same && is_caffe);
    const bool round_up = may_round && (is_open && is_caffe) != graph.second_reading();
    const bool may_pad = is_open && is_zero(pads) && graph.stored_shape();
    if (is_same || (may_pad && (round_up && !is_caffe) != graph.second_reading())) {
      attributes.set({"pad_mode", "same_upper"});
    } else {
      attributes.set({"pads", pads}).set({"ceil_mode", round_up});
    }
  }
  graph.give_in(x.channels_last, graph.op("Pool", {x.id}, attributes), x.id, true);
}

void translate_resize(Translation& graph) {
  const auto& table = graph.table<fb::Resize>();
  const bool is_linear = table.method() == fb::ResizeMethod::BILINEAR;
  require_supported(is_linear || table.method() == fb::ResizeMethod::NEAREST_NEIGHBOR,
                    "resize method ", static_cast<int>(table.method()), " is unknown");
  const Image x(graph, table.format());
  graph.pass_on_quantization();
  const int first = x.first_axis();
  Shape sizes{table.newHeight(), table.newWidth()};
  if (const auto stored = graph.stored_shape(); stored && stored->rank() == 4 && is_zero(sizes)) {
    sizes = stored->slice(first, first + 2);
  }
  require(sizes[0] > 0 && sizes[1] > 0, "it cannot resize to ", sizes);
  const bool align = is_linear && table.alignCorners();
  Attributes attributes{{"mode", is_linear ? "linear" : "nearest"},
                        {"coordinate_transformation_mode", align ? "align_corners" : "asymmetric"}};
  if (!is_linear) attributes.set({"nearest_mode", "floor"});
  const std::vector<TensorId> inputs{x.id, kAbsent, graph.integers(sizes),
                                     graph.integers(Shape{first, first + 1})};
  graph.give_in(x.channels_last, graph.op("Resize", inputs, attributes), x.id);
}

}  // namespace skiff
