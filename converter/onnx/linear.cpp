// Convolution, pooling and matrix products.
#include "converter/onnx/linear.h"

#include <cmath>

namespace skiff::onnx {
namespace {

void copy_list(OnnxNode& node, std::string_view from, std::string_view to, Attributes& attributes) {
  std::vector<int64_t> values = node.integers(from);
  if (!values.empty()) attributes.set({to, std::move(values)});
}

std::vector<TensorId> convolution_inputs(OnnxNode& node) {
  return {node.input(0), node.input(1), node.optional_input(2)};
}

void conv(OnnxNode& node) { node.set_output(convolution(node)); }

void conv_transpose(OnnxNode& node) {
  Attributes attributes = convolution_attributes(node);
  copy_list(node, "output_padding", "output_padding", attributes);
  std::vector<int64_t> extents = node.integers("output_shape");
  // Some exporters put the batch and the channels first.
  const Tensor* weights = node.constant_input(1);
  if (weights != nullptr && extents.size() > 2 && std::ssize(extents) == weights->shape.rank()) {
    extents.erase(extents.begin(), extents.begin() + 2);
  }
  if (!extents.empty()) attributes.set({"output_extents", std::move(extents)});
  node.emit("ConvTranspose", convolution_inputs(node), attributes);
}

// Max pooling counts positions row by row. This counts them with the first spatial axis fastest.
TensorId column_major(GraphBuilder& graph, TensorId indices, TensorId x, size_t spatial_rank) {
  const TensorId shape = graph.op("Shape", {x});
  TensorId rest = indices;
  TensorId within = graph.integer(0);
  TensorId image = graph.integer(1);
  for (auto axis = static_cast<int64_t>(spatial_rank) + 1; axis >= 2; --axis) {
    const TensorId extent = graph.op("Gather", {shape, graph.integer(axis)});
    within = graph.binary("add", graph.binary("mul", within, extent),
                          graph.binary("trunc_mod", rest, extent));
    rest = graph.binary("div", rest, extent);
    image = graph.binary("mul", image, extent);
  }
  return graph.binary("add", graph.binary("mul", rest, image), within);
}

void pool(OnnxNode& node) {
  const Shape kernel(node.integers("kernel_shape"));
  require(!kernel.empty(), "attribute \"kernel_shape\" is missing");
  require_supported(kernel.rank() <= 3, "pooling over more than 3 axes is not supported");
  Attributes attributes = window_attributes(node);
  attributes.set({"kind", node.variant()}).set({"kernel", kernel});
  if (node.flag("ceil_mode")) attributes.set({"ceil_mode", true});
  if (node.op_type() == "NhwcMaxPool") attributes.set({"data_layout", "N*C"});
  if (node.variant() == "lp") attributes.set({"p", node.real("p", 2)});
  if (node.variant() == "average") {
    attributes.set({"count_include_pad", node.flag("count_include_pad")});
  }
  const TensorId x = node.input();
  if (node.variant() != "max" || !node.flag("storage_order") || !node.has_output(1)) {
    return node.emit("Pool", {x}, attributes);
  }
  const std::vector<TensorId> results = node.graph.op_n("Pool", {x}, 2, attributes);
  node.set_output(0, results[0]);
  node.set_output(1, column_major(node.graph, results[1], x, static_cast<size_t>(kernel.rank())));
}

TensorId reduce_spatial(OnnxNode& node, std::string_view kind, TensorId x) {
  return node.graph.op("Reduce", {x}, {{"kind", kind}, {"from_axis", 2}, {"keep_dims", true}});
}

void global_pool(OnnxNode& node) {
  node.set_output(reduce_spatial(node, node.variant(), node.input()));
}

void global_lp_pool(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const double p = node.real("p", 2);
  const TensorId powers = graph.binary("pow", graph.unary("abs", node.input()), graph.scalar(p));
  node.set_output(graph.binary("pow", reduce_spatial(node, "sum", powers), graph.scalar(1 / p)));
}

void matmul(OnnxNode& node) { node.emit("MatMul", {node.input(0), node.input(1)}); }

void gemm(OnnxNode& node) { node.set_output(general_product(node)); }

constexpr Handler kHandlers[] = {
    {"AveragePool", pool, "average"},
    {"Conv", conv},
    {"ConvTranspose", conv_transpose},
    {"Det", same_in_skiff},
    {"Gemm", gemm},
    {"GlobalAveragePool", global_pool, "mean"},
    {"GlobalLpPool", global_lp_pool},
    {"GlobalMaxPool", global_pool, "max"},
    {"LpPool", pool, "lp"},
    {"MatMul", matmul},
    {"MaxPool", pool, "max"},
    {"NhwcMaxPool", pool, "max", kMicrosoft},
};

}  // namespace

std::span<const Handler> linear_handlers() { return kHandlers; }

Attributes convolution_attributes(OnnxNode& node, size_t weights_input) {
  const int64_t groups = node.integer("group", 1);
  require(groups >= 1, "group ", groups, " is out of range");
  const Shape kernel(node.integers("kernel_shape"));
  if (const Tensor* weights = node.constant_input(weights_input);
      weights != nullptr && !kernel.empty()) {
    const Shape& shape = weights->shape;
    require(shape.rank() > 2 && shape.slice(2, shape.rank()) == kernel, "kernel_shape ", kernel,
            " does not fit the weights ", shape);
  }
  return window_attributes(node).set({"groups", groups});
}

TensorId convolution(OnnxNode& node) {
  return node.graph.op("Conv", convolution_inputs(node), convolution_attributes(node));
}

TensorId general_product(OnnxNode& node) {
  GraphBuilder& graph = node.graph;
  const auto scaled = [&](TensorId x, double factor) {
    if (factor == 1) return x;
    // The type is known only once the model is prepared.
    return graph.binary("mul", x,
                        graph.op("CastLike", {graph.scalar(factor, DType::f64), x},
                                 {{"fraction", factor != std::trunc(factor)}}));
  };
  if (node.opset() < 7) node.ignore("broadcast");
  const TensorId product =
      graph.op("MatMul", {node.input(0), node.input(1)},
               {{"transpose_a", node.flag("transA")}, {"transpose_b", node.flag("transB")}});
  const TensorId result = scaled(product, node.real("alpha", 1));
  const TensorId addend = node.optional_input(2);
  const double beta = node.real("beta", 1);
  if (addend == kAbsent || beta == 0) return result;
  return graph.binary("add", result, scaled(addend, beta));
}

Attributes window_attributes(OnnxNode& node) {
  Attributes attributes;
  copy_list(node, "strides", "strides", attributes);
  copy_list(node, "dilations", "dilations", attributes);
  copy_list(node, "pads", "pads", attributes);
  if (node.word("auto_pad", "").empty()) return attributes;
  const std::string_view mode = node.choice("auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
  if (mode != "NOTSET") attributes.erase("pads");
  if (mode == "SAME_UPPER") attributes.set({"pad_mode", "same_upper"});
  if (mode == "SAME_LOWER") attributes.set({"pad_mode", "same_lower"});
  return attributes;
}

}  // namespace skiff::onnx
