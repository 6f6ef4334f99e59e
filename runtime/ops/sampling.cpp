// Operators that read an image at positions that arrive as data.
#include "runtime/ops/sampling.h"

#include "runtime/ops/operands.h"

namespace skiff {
namespace {

void check_grid(const Shape& x, const Shape& grid) {
  const int rank = x.rank();
  require_supported(rank >= 3 && rank <= 5, "its input is ", x,
                    ", but must have 1 to 3 spatial axes");
  require(grid.rank() == rank && grid[0] == x[0] && grid.back() == rank - 2, "its grid ", grid,
          " does not fit its input ", x);
}

// The checks come first, so that an error shows the shapes that the model has.
bool lower_layout(GraphBuilder& graph, const Node& node) {
  if (is_channels_last(node)) return false;
  const auto example = [&](size_t input) {
    return graph.symbols().example(graph[node.input(input)].shape);
  };
  if (node.op == "GridSample") {
    check_grid(example(0), example(1));
  } else {
    require_rank({nullptr, DType::unknown, example(0)}, "input", 4);
  }
  std::vector<TensorId> inputs = node.inputs;
  inputs[0] = to_channels_last(graph, node, inputs[0]);
  Attributes attributes = node.attributes;
  attributes.set({"data_layout", kChannelsLast});
  graph.assign(node.output(),
               from_channels_last(graph, node, graph.op(node.op, inputs, attributes)));
  return true;
}

// Inputs are the matrices and the shape of the image that the grid is to make.
class AffineGrid final : public Operator {
 public:
  explicit AffineGrid(const Node& node) : align_corners_(node.attributes.flag("align_corners")) {}

  void infer(const Call& call) override {
    const Shape image = call.in(1).integers();
    const int axes = image.rank() - 2;
    require(axes == 2 || axes == 3, "its size ", image, " has neither 2 nor 3 spatial axes");
    require_float(call.in());
    require_shape(call.in(), "matrices", {image[0], axes, axes + 1});
    Shape shape{image[0]};
    shape.append(image.slice(2, image.rank()));
    shape.push_back(axes);
    call.set_output(0, call.in().type, shape);
  }
  void run(const Call& call) override {
    reference::affine_grid(align_corners_, call.in(), call.out());
  }

 private:
  bool align_corners_;
};

// Inputs are x, weights [O, C / groups, height, width], offsets, and optionally bias and mask.
bool lower_deform_conv(GraphBuilder& graph, const Node& node) {
  Symbols& symbols = graph.symbols();
  Shape x = graph[node.input(0)].shape, weights = graph[node.input(1)].shape;
  require_supported(x.rank() == 4 && weights.rank() == 4, "it takes only 2 spatial axes");
  x[1] = symbols.fix(x[1]);
  for (Extent& extent : weights) extent = symbols.fix(extent);
  const int64_t groups = positive_extent(node.attributes.integer("groups", 1), "groups");
  require(x[1] == groups * weights[1] && weights[0] % groups == 0, "its weights ", weights, " in ",
          groups, " groups do not fit its input ", symbols.example(x));
  Attributes attributes = node.attributes;
  attributes.erase("groups").set({"kernel", weights.slice(2, 4)});
  const TensorId columns =
      graph.op("DeformedColumns", {node.input(0), node.input(2), node.input(4)}, attributes);
  const Shape image = graph[columns].shape.slice(3, 5);
  const int64_t depth = weights.product(1, 4);
  const TensorId product =
      graph.op("MatMul", {graph.reshape(node.input(1), {groups, weights[0] / groups, depth}),
                          graph.reshape(columns, {x[0], groups, depth, symbols.elements(image)})});
  TensorId result = graph.reshape(product, {x[0], weights[0], image[0], image[1]});
  if (node.input(3) != kAbsent) {
    result = graph.binary("add", result, graph.reshape(node.input(3), {weights[0], 1, 1}));
  }
  graph.assign(node.output(), result);
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "GridSample",
     .inputs = {2, 2},
     .attributes = "mode padding_mode align_corners data_layout",
     .lower = lower_layout,
     .lowers_dynamic = true,
     .create = make<GridSample>},
    {.name = "AffineGrid",
     .inputs = {2, 2},
     .attributes = "align_corners",
     .shape_values = input_set(1),
     .create = make<AffineGrid>},
    {.name = "RoiAlign",
     .inputs = {3, 3},
     .attributes = "mode half_pixel spatial_scale sampling_ratio output_extents data_layout",
     .lower = lower_layout,
     .lowers_dynamic = true,
     .create = make<RoiAlign>},
    {.name = "DeformConv",
     .inputs = {3, 5},
     .attributes = "strides dilations pads groups offset_groups",
     .lower = lower_deform_conv,
     .lowers_dynamic = true},
    {.name = "DeformedColumns",
     .inputs = {2, 3},
     .attributes = "kernel strides dilations pads offset_groups",
     .internal = true,
     .create = make<DeformedColumns>},
};

}  // namespace

std::span<const OpDef> sampling_ops() { return kOps; }

DeformedColumns::DeformedColumns(const Node& node)
    : attributes_(node.attributes),
      kernel_(node.attributes.shape("kernel")),
      groups_(positive_extent(node.attributes.integer("offset_groups", 1), "offset_groups")) {}

void DeformedColumns::infer(const Call& call) {
  const Shape& x = call.in().shape;
  require(x[1] % groups_ == 0, groups_, " offset groups do not divide ", x[1], " channels");
  window_ = attributes_.forward({x[0], x[2], x[3], x[1]}, kernel_);
  const int64_t rows = checked_multiply(groups_, window_.taps());
  const int64_t height = window_.height.output, width = window_.width.output;
  require_shape(call.in(1), "offsets", {x[0], checked_multiply(2, rows), height, width});
  if (call.has_input(2)) require_shape(call.in(2), "mask", {x[0], rows, height, width});
  call.set_output(0, call.in().type, {x[0], x[1], window_.taps(), height, width});
}

void DeformedColumns::run(const Call& call) {
  reference::deformed_columns(window_, groups_, call.in(0), call.in(1), call.optional_in(2),
                              call.out());
}

GridSample::GridSample(const Node& node)
    : sampling_{node.attributes.choice<Interpolation>("mode", "linear nearest cubic"),
                node.attributes.choice<Outside>("padding_mode", "zeros border reflection"),
                node.attributes.flag("align_corners")} {}

void GridSample::infer(const Call& call) {
  const TensorView& x = call.in(0);
  require_float(call.in(1));
  check_grid(x.shape, call.in(1).shape);
  Shape shape = call.in(1).shape;
  shape.back() = x.shape.back();
  call.set_output(0, x.type, shape);
}

void GridSample::run(const Call& call) {
  reference::grid_sample(sampling_, call.in(0), call.in(1), call.out());
}

RoiAlign::RoiAlign(const Node& node)
    : sampling_{node.attributes.choice<int>("mode", "avg max") == 1,
                node.attributes.flag("half_pixel", true), node.attributes.real("spatial_scale", 1),
                node.attributes.integer("sampling_ratio", 0)},
      cells_(node.attributes.shape("output_extents")) {
  constexpr int64_t kMostSamples = 256;
  require(sampling_.samples >= 0 && sampling_.samples <= kMostSamples, "sampling_ratio ",
          sampling_.samples, " is out of range");
  require(cells_.rank() == 2, "output_extents ", cells_, " is not a height and a width");
}

void RoiAlign::infer(const Call& call) {
  const TensorView& x = call.in();
  require_float(x);
  require_rank(x, "input", 4);
  require_integers(call.in(2), "image indices");
  const int64_t boxes = call.in(2).elements();
  require_shape(call.in(1), "boxes", {boxes, 4});
  call.set_output(0, x.type, {boxes, cells_[0], cells_[1], x.shape[3]});
}

void RoiAlign::run(const Call& call) {
  reference::roi_align(sampling_, call.in(0), call.in(1), call.in(2), call.out());
}

double RoiAlign::multiply_adds(const Call& call) const {
  const int64_t samples = std::max<int64_t>(sampling_.samples, 2);
  const Shape& y = call.out().shape;
  // Without a number of samples, a box may take one for each pixel of the image.
  const int64_t pixels = sampling_.samples == 0 ? call.in().shape.product(1, 3) : 0;
  const double each = static_cast<double>(y.product(1, 3)) * static_cast<double>(samples * samples);
  return 4 * static_cast<double>(y[0] * y[3]) * std::max(each, static_cast<double>(pixels));
}

}  // namespace skiff
