// Operators that read an image [N, C, spatial...] at positions that arrive as data.
#include "kernels/reference/sampling.h"

#include "runtime/ops/operands.h"
#include "runtime/ops/window.h"

namespace skiff {
namespace {

class GridSample final : public Operator {
 public:
  explicit GridSample(const Node& node)
      : sampling_{
            node.attributes.choice<reference::Interpolation>("mode", "linear nearest cubic"),
            node.attributes.choice<reference::Outside>("padding_mode", "zeros border reflection"),
            node.attributes.flag("align_corners")} {}

  void infer(const Call& call) override {
    const TensorView& x = call.in(0);
    const TensorView& grid = call.in(1);
    require_float(grid);
    const int rank = x.rank();
    require_supported(rank >= 3 && rank <= 5, "its input is ", x.shape,
                      ", but must have 1 to 3 spatial axes");
    require(grid.rank() == rank && grid.shape[0] == x.shape[0] && grid.shape.back() == rank - 2,
            "its grid ", grid.shape, " does not fit its input ", x.shape);
    Shape shape = x.shape.slice(0, 2);
    shape.append(grid.shape.slice(1, rank - 1));
    call.set_output(0, x.type, shape);
  }
  void run(const Call& call) override {
    reference::grid_sample(sampling_, call.in(0), call.in(1), call.out());
  }

 private:
  reference::GridSampling sampling_;
};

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

class RoiAlign final : public Operator {
 public:
  explicit RoiAlign(const Node& node)
      : sampling_{node.attributes.choice<int>("mode", "avg max") == 1,
                  node.attributes.flag("half_pixel", true),
                  node.attributes.real("spatial_scale", 1),
                  node.attributes.integer("sampling_ratio", 0)},
        cells_(node.attributes.shape("output_extents")) {
    constexpr int64_t kMostSamples = 256;
    require(sampling_.samples >= 0 && sampling_.samples <= kMostSamples, "sampling_ratio ",
            sampling_.samples, " is out of range");
    require(cells_.rank() == 2, "output_extents ", cells_, " is not a height and a width");
  }

  void infer(const Call& call) override {
    const TensorView& x = call.in();
    require_float(x);
    require_rank(x, "input", 4);
    require_integers(call.in(2), "image indices");
    const int64_t boxes = call.in(2).elements();
    require_shape(call.in(1), "boxes", {boxes, 4});
    call.set_output(0, x.type, {boxes, x.shape[1], cells_[0], cells_[1]});
  }
  void run(const Call& call) override {
    reference::roi_align(sampling_, call.in(0), call.in(1), call.in(2), call.out());
  }
  double multiply_adds(const Call& call) const override {
    const int64_t samples = std::max<int64_t>(sampling_.samples, 2);
    const Shape& y = call.out().shape;
    // Without a number of samples, a box may take one for each pixel of the image.
    const int64_t pixels = sampling_.samples == 0 ? call.in().shape.product(2, 4) : 0;
    const double each =
        static_cast<double>(y.product(2, 4)) * static_cast<double>(samples * samples);
    return 4 * static_cast<double>(y.product(0, 2)) * std::max(each, static_cast<double>(pixels));
  }

 private:
  reference::RoiSampling sampling_;
  Shape cells_;
};

// Inputs are x, offsets and optionally a mask. The output is [N, C, taps, height, width].
class DeformedColumns final : public Operator {
 public:
  explicit DeformedColumns(const Node& node)
      : attributes_(node.attributes),
        kernel_(node.attributes.shape("kernel")),
        groups_(positive_extent(node.attributes.integer("offset_groups", 1), "offset_groups")) {}

  void infer(const Call& call) override {
    const Shape& x = call.in().shape;
    require(x[1] % groups_ == 0, groups_, " offset groups do not divide ", x[1], " channels");
    window_ = attributes_.forward({x[0], x[2], x[3], x[1]}, kernel_);
    const int64_t rows = checked_multiply(groups_, window_.taps());
    const int64_t height = window_.height.output, width = window_.width.output;
    require_shape(call.in(1), "offsets", {x[0], checked_multiply(2, rows), height, width});
    if (call.has_input(2)) require_shape(call.in(2), "mask", {x[0], rows, height, width});
    call.set_output(0, call.in().type, {x[0], x[1], window_.taps(), height, width});
  }
  void run(const Call& call) override {
    reference::deformed_columns(window_, groups_, call.in(0), call.in(1), call.optional_in(2),
                                call.out());
  }

 private:
  WindowAttributes attributes_;
  Shape kernel_;
  int64_t groups_;
  Window window_;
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
     .attributes = "mode padding_mode align_corners",
     .create = make<GridSample>},
    {.name = "AffineGrid",
     .inputs = {2, 2},
     .attributes = "align_corners",
     .shape_values = input_set(1),
     .create = make<AffineGrid>},
    {.name = "RoiAlign",
     .inputs = {3, 3},
     .attributes = "mode half_pixel spatial_scale sampling_ratio output_extents",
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

}  // namespace skiff
