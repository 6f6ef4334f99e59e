#include "runtime/ops/convolution.h"

#include "kernels/reference/linear.h"
#include "kernels/selection.h"
#include "kernels/strided_copy.h"

namespace skiff {
namespace {

Shape planes_to_pixels() { return {0, 2, 3, 1}; }

bool lower_layouts(GraphBuilder& graph, const Node& node) {
  const bool transposed = node.op == "ConvTranspose";
  const std::string_view canonical = transposed ? "I*O" : "O*I";
  const std::string_view layout = node.attributes.word("kernel_layout", transposed ? "IO*" : "OI*");
  if (is_channels_last(node) && layout == canonical && !node.attributes.has("out_type")) {
    return false;
  }
  require_supported(node.input(kResidualInput) == kAbsent, "a residual needs channels-last data");
  std::vector<TensorId> inputs = node.inputs;
  inputs[0] = to_channels_last(graph, node, inputs[0]);
  inputs[1] = graph.transpose(inputs[1], order_to_canonical(layout, graph[inputs[1]].shape.rank(),
                                                            canonical.front(), canonical.back()));
  // Integers of up to 16 bits multiply and add exactly in float64.
  const DType operand_type = graph[inputs[0]].type;
  const DType out_type = node.attributes.type("out_type", operand_type);
  DType sum_type = element_size(out_type) > element_size(operand_type) ? out_type : operand_type;
  if (!is_float(operand_type)) {
    require_supported(element_size(operand_type) <= 2, "it cannot convolve ", operand_type);
    sum_type = DType::f64;
  }
  for (TensorId& input : inputs) {
    if (input != kAbsent && graph[input].type != sum_type) input = graph.cast(input, sum_type);
  }
  Attributes attributes = node.attributes;
  attributes.set({"data_layout", kChannelsLast}).set({"kernel_layout", canonical});
  attributes.erase("out_layout").erase("out_type");
  const TensorId result = graph.cast(graph.op(node.op, inputs, attributes), out_type);
  graph.assign(node.output(), from_channels_last(graph, node, result));
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "Conv",
     .inputs = {2, 4},
     .attributes = "strides dilations pads pad_mode groups data_layout kernel_layout out_layout "
                   "out_type activation alpha beta",
     .lower = lower_layouts,
     .lowers_dynamic = true,
     .create = make<Convolution>},
    {.name = "ConvTranspose",
     .inputs = {2, 4},
     .attributes = "strides dilations pads pad_mode groups output_padding output_extents "
                   "data_layout kernel_layout out_layout out_type activation alpha beta",
     .lower = lower_layouts,
     .lowers_dynamic = true,
     .create = make<Convolution>},
    {.name = "ConvFromPlanes",
     .inputs = {2, 4},
     .attributes = "strides dilations pads pad_mode groups out_type activation alpha beta",
     .internal = true,
     .create = make<Convolution>},
};

}  // namespace

std::span<const OpDef> convolution_ops() { return kept_rows<kOps>(); }

Convolution::Convolution(const Node& node)
    : transposed_(node.op == "ConvTranspose"),
      from_planes_(node.op == "ConvFromPlanes"),
      out_type_(node.attributes.has("out_type") ? node.attributes.type("out_type")
                                                : DType::unknown),
      window_(node.attributes),
      groups_(node.attributes.integer("groups", 1)),
      output_padding_(node.attributes.shape("output_padding")),
      output_extents_(node.attributes.shape("output_extents")),
      activation_(read_activation(node.attributes)) {
  require(groups_ >= 0 && groups_ <= kMaxExtent, "groups ", groups_, " is out of range");
}

void Convolution::infer(const Call& call) {
  TensorView x = call.in(0);
  if (from_planes_) x.shape = permuted(x.shape, planes_to_pixels());
  const TensorView& weights = call.in(1);
  require_float(x);
  check_weight_type(x, weights);
  require(weights.rank() == x.rank(), "its input has rank ", x.rank(), " but its weights ",
          weights.rank());
  const Shape kernel = weights.shape.slice(1, x.rank() - 1);
  Window& window = geometry_;
  window = transposed_ ? window_.transposed(x.shape, kernel, output_padding_, output_extents_)
                       : window_.forward(x.shape, kernel);
  const int64_t channels = x.shape.back();
  const int64_t groups = groups_ == 0 ? channels : groups_;
  const int64_t per_group = weights.shape.back() * groups;
  const int64_t expected = transposed_ ? weights.shape[0] : per_group;
  require(channels == expected && channels > 0, "its input has ", channels,
          " channels, but its weights take ", expected);
  require(weights.shape[0] % groups == 0, groups, " groups do not divide ", weights.shape[0],
          " channels");
  geometry_.groups = groups;
  geometry_.input_channels = channels;
  geometry_.output_channels = transposed_ ? per_group : weights.shape[0];
  call.set_output(0, out_type_ != DType::unknown ? out_type_ : x.type,
                  output_shape(window, x.rank() - 2, geometry_.output_channels));
  checked_bytes(x.type, call.out().shape);
  check_epilogue(call, geometry_.output_channels);
}

void Convolution::run(const Call& call) {
  use_reference<has_steps_of("Conv") || has_steps_of("ConvTranspose") ||
                has_steps_of("ConvFromPlanes")>();
  const auto kernel = transposed_ ? reference::transposed_convolution : reference::convolution;
  TensorView x = call.in(0);
  if (from_planes_) {
    const Shape strides = permuted(x.shape.strides(), planes_to_pixels());
    x = {call.scratch, x.type, permuted(x.shape, planes_to_pixels())};
    StridedCopy(x.shape, strides, x.shape.strides(), x.type).run(call.in(0).data, x.data);
  }
  kernel(geometry_, x, call.in(1), epilogue_of(call, activation_), call.out());
}

size_t Convolution::scratch_bytes(const Call& call) const {
  return from_planes_ ? call.in(0).bytes() : 0;
}

double Convolution::multiply_adds(const Call& call) const {
  const ConvGeometry& g = geometry_;
  // With a dilation, the reference kernel of a transposed convolution tries every tap on each
  // output.
  const bool dilated = g.depth.dilation != 1 || g.height.dilation != 1 || g.width.dilation != 1;
  const int64_t pixels = transposed_ && !dilated ? g.input_pixels() : g.output_pixels();
  return static_cast<double>(pixels) * static_cast<double>(call.in(1).elements());
}

}  // namespace skiff
