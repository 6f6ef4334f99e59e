// Layers that are a short formula over other operators.
#include "converter/onnx/node.h"

namespace skiff::onnx {
namespace {

// With a mean and a variance for each element of a sample, all of those count as channels.
void normalize_each_position(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  std::vector<TensorId> inputs{graph.op("Flatten", {node.input()})};
  for (size_t index = 1; index < 5; ++index)
    inputs.push_back(graph.reshape(node.input(index), {-1}));
  node.ignore("momentum");
  const TensorId y = graph.op("BatchNorm", inputs, {{"epsilon", node.real("epsilon", 1e-5F)}});
  node.set_output(graph.op("Reshape", {y, graph.op("Shape", {node.input()})}));
}

void batch_normalization(OnnxNode& node) {
  const bool training = node.opset() < 7 ? !node.flag("is_test") : node.flag("training_mode");
  require_supported(node.opset() >= 14 || (!training && !node.has_output(1)),
                    "training mode is not supported before opset 14");
  if (!node.flag("spatial", true)) return normalize_each_position(node);
  node.emit("BatchNorm", node.inputs(),
            {{"epsilon", node.real("epsilon", 1e-5F)},
             {"momentum", node.real("momentum", 0.9F)},
             {"training_mode", training}});
}

void dropout(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  require_supported(node.opset() >= 7 || node.flag("is_test"),
                    "training mode is not supported before opset 12");
  const TensorId x = node.input();
  const Tensor* mode = node.constant_input(2);
  const bool inference = !node.has_input(2) || (mode != nullptr && mode->shape.elements() == 1 &&
                                                LoadedConstant(*mode).real(0) == 0);
  if (!inference) return node.emit("Dropout", node.inputs(), node.copy("seed"));
  node.ignore("ratio seed");
  node.ignore_input(1);
  node.set_output(x);
  if (!node.has_output(1)) return;
  const TensorId kept =
      node.opset() < 10 ? graph.scalar_like(1, x) : graph.scalar(1, DType::boolean);
  node.set_output(1, graph.op("Expand", {kept, graph.op("Shape", {x})}));
}

void lrn(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const TensorId x = node.input();
  const int64_t size = node.integer("size");
  require(size >= 1, "size ", size, " is out of range");
  // Seen as [N, C, pixels] and channels-last, the channels are the axis that is pooled.
  const TensorId squares =
      graph.op("Reshape", {graph.unary("square", x), graph.integers(Shape{0, 0, -1})},
               {{"zero_copies", true}});
  const TensorId means = graph.op("Pool", {squares},
                                  {{"kind", "average"},
                                   {"kernel", size},
                                   {"pads", Shape{(size - 1) / 2, size / 2}},
                                   {"count_include_pad", true},
                                   {"data_layout", "N*C"}});
  TensorId factor = graph.op("Reshape", {means, graph.op("Shape", {x})});
  factor = graph.binary("mul", factor, graph.scalar_like(node.real("alpha", 1e-4F), x));
  factor = graph.binary("add", factor, graph.scalar_like(node.real("bias", 1), x));
  factor = graph.binary("pow", factor, graph.scalar(-node.real("beta", 0.75)));
  node.set_output(graph.binary("mul", x, factor));
}

void lp_normalization(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const TensorId x = node.input();
  const int64_t p = node.integer("p", 2);
  require(p == 1 || p == 2, "p is ", p, ", not 1 or 2");
  const TensorId norm = graph.reduce(p == 1 ? "l1" : "l2", x, {node.integer("axis", -1)}, true);
  const TensorId is_zero = graph.binary("equal", norm, graph.scalar_like(0, x));
  const TensorId divisor = graph.op("Select", {is_zero, graph.scalar_like(1, x), norm});
  node.set_output(graph.binary("div", x, divisor));
}

void mean_variance_normalization(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const TensorId x = node.input();
  const Shape axes = node.has("axes") ? Shape(node.integers("axes")) : Shape{0, 2, 3};
  const TensorId centred = graph.binary("sub", x, graph.reduce("mean", x, axes, true));
  const TensorId variance = graph.reduce("mean", graph.unary("square", centred), axes, true);
  const TensorId deviation =
      graph.binary("add", graph.unary("sqrt", variance), graph.scalar_like(1e-9, x));
  node.set_output(graph.binary("div", centred, deviation));
}

constexpr Handler kHandlers[] = {
    {"BatchNormalization", batch_normalization},
    {"Dropout", dropout},
    {"LRN", lrn},
    {"LpNormalization", lp_normalization},
    {"MeanVarianceNormalization", mean_variance_normalization},
};

}  // namespace

std::span<const Handler> layers_handlers() { return kHandlers; }

}  // namespace skiff::onnx
