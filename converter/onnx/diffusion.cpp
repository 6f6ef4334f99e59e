// What ONNX Runtime's transformer optimizer writes for diffusion models.
#include "converter/onnx/linear.h"
#include "converter/onnx/shapes.h"

namespace skiff::onnx {
namespace {

void group_norm(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const bool channels_last = node.flag("channels_last", true);
  const int64_t groups = node.integer("groups");
  require(groups > 0, "groups must be positive");
  TensorId x = node.input(0);
  if (node.op_type() == "SkipGroupNorm") {
    require_supported(channels_last, "channels_last 0 is not supported");
    // The skip may be [N, C], so both become [N, pixels, C].
    const TensorId rows = graph.concat({graph.integers(Shape{0, -1}), extent_of(graph, x, -1)}, 0);
    TensorId sum = graph.binary("add", reshape_keeping(graph, x, rows),
                                reshape_keeping(graph, node.input(3), rows));
    if (node.has_input(4)) sum = graph.binary("add", sum, node.input(4));
    node.set_output(1, x = graph.op("Reshape", {sum, graph.op("Shape", {x})}));
  }
  if (channels_last) x = graph.transpose(x, {0, 3, 1, 2});
  const auto parameter = [&](size_t index) { return graph.op("CastLike", {node.input(index), x}); };
  TensorId y =
      graph.op("Normalize", {x, parameter(1), parameter(2)},
               {{"channel_axis", 1}, {"groups", groups}, {"epsilon", node.real("epsilon", 1e-5)}});
  if (channels_last) y = graph.transpose(y, {0, 2, 3, 1});
  node.set_output(node.flag("activation") ? graph.unary("silu", y) : y);
}

void bias_split_gelu(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const std::vector<TensorId> halves =
      graph.op_n("Split", {graph.binary("add", node.input(0), node.input(1))}, 2, {{"axis", -1}});
  node.set_output(graph.binary("mul", halves[0], graph.unary("gelu", halves[1])));
}

void bias_add(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  node.set_output(
      graph.binary("add", graph.binary("add", node.input(0), node.input(1)), node.input(2)));
}

// The weights have their input channels last too.
void nhwc_conv(OnnxNode& node) {
  node.ignore("kernel_shape");
  Attributes attributes = window_attributes(node);
  attributes.set({"groups", node.integer("group", 1)})
      .set({"data_layout", "N*C"})
      .set({"kernel_layout", "O*I"});
  node.emit("Conv", {node.input(0), node.input(1), node.optional_input(2)}, attributes);
}

constexpr Handler kHandlers[] = {
    {"BiasAdd", bias_add, {}, kMicrosoft},
    {"BiasSplitGelu", bias_split_gelu, {}, kMicrosoft},
    {"GroupNorm", group_norm, {}, kMicrosoft},
    {"NhwcConv", nhwc_conv, {}, kMicrosoft},
    {"SkipGroupNorm", group_norm, {}, kMicrosoft},
};

}  // namespace

std::span<const Handler> diffusion_handlers() { return kHandlers; }

}  // namespace skiff::onnx
