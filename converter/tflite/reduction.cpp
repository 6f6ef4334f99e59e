// Operators that combine the elements along an axis.
#include <algorithm>

#include "converter/tflite/node.h"
#include "runtime/ops/window.h"

namespace skiff::tflite {
namespace {

// TFLite lets a list name an axis twice.
TensorId distinct_axes(TfliteNode& node) {
  if (!node.graph()[node.input(1)].is_constant()) return node.input(1);
  const int rank = node.input_rank();
  Shape axes;
  for (int64_t axis : node.constant_input(1).integers()) {
    if (axis < 0 && axis >= -rank) axis += rank;
    if (std::count(axes.begin(), axes.end(), axis) == 0) axes.push_back(axis);
  }
  return node.list(axes);
}

void reduce(TfliteNode& node) {
  node.emit("Reduce", {node.input(), distinct_axes(node)},
            {{"kind", node.variant()},
             {"keep_dims", node.options<fb::ReducerOptions>().keep_dims()},
             {"empty_axes_keep", true}});
}

void arg_reduce(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  TensorId x = node.input();
  // One scale keeps the order, so the integers will do.
  if (graph[x].quantization.scales.size() == 1) x = graph.cast(x, graph[x].type);
  node.emit_cast(
      graph.op("ArgReduce", {x}, {{"kind", node.variant()}, {"axis", node.integer_input(1)}}));
}

void top_k(TfliteNode& node) {
  const TensorId positions = node.graph().tensor();
  node.graph().op_into({node.output(0), positions}, "TopK", {node.input(0), node.input(1)});
  node.emit_cast(positions, 1);
}

void cumsum(TfliteNode& node) {
  const auto& options = node.options<fb::CumsumOptions>();
  node.emit("CumSum", {node.input(0), node.input(1)},
            {{"exclusive", options.exclusive()}, {"reverse", options.reverse()}});
}

void softmax(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const float beta = node.options<fb::SoftmaxOptions>().beta();
  const TensorId x = node.input();
  node.emit("Softmax", {beta == 1 ? x : graph.binary("mul", x, graph.scalar_like(beta, x))});
}

void log_softmax(TfliteNode& node) { node.emit("Softmax", {node.input()}, {{"log", true}}); }

void l2_normalization(TfliteNode& node) {
  constexpr double kLeastNorm = 1e-6;
  GraphBuilder& graph = node.graph();
  const TensorId x = node.input();
  const TensorId norm =
      graph.binary("max", graph.reduce("l2", x, {-1}, true), graph.scalar_like(kLeastNorm, x));
  node.emit("Binary", {x, norm},
            with_activation({{"kind", "div"}},
                            node.options<fb::L2NormOptions>().fused_activation_function()));
}

// x / (bias + alpha * the sum of squares over neighbouring channels) ^ beta
void local_response_normalization(TfliteNode& node) {
  const auto& options = node.options<fb::LocalResponseOptions>();
  GraphBuilder& graph = node.graph();
  const TensorId x = node.input();
  const int64_t size = 2 * int64_t{options.radius()} + 1;
  const TensorId lines = graph.concat({node.list({-1}), node.extents(x, -1), node.list({1})}, 0);
  TensorId y = graph.op("Pool", {graph.op("Reshape", {graph.unary("square", x), lines})},
                        {{"kind", "average"},
                         {"kernel", size},
                         {"pads", options.radius()},
                         {"count_include_pad", true},
                         {"data_layout", kChannelsLast}});
  y = graph.binary("mul", graph.op("Reshape", {y, node.extents(x)}),
                   graph.scalar(options.alpha() * static_cast<double>(size)));
  y = graph.binary("pow", graph.binary("add", y, graph.scalar(options.bias())),
                   graph.scalar(-options.beta()));
  node.emit("Binary", {x, y}, {{"kind", "mul"}});
}

constexpr Handler kHandlers[] = {
    {"MEAN", reduce, "mean"},
    {"SUM", reduce, "sum"},
    {"REDUCE_PROD", reduce, "prod"},
    {"REDUCE_MAX", reduce, "max", 0, kFirstInput},
    {"REDUCE_MIN", reduce, "min", 0, kFirstInput},
    {"REDUCE_ANY", reduce, "max"},
    {"REDUCE_ALL", reduce, "min"},
    {"ARG_MAX", arg_reduce, "max"},
    {"ARG_MIN", arg_reduce, "min"},
    {"TOPK_V2", top_k, "", Handler::raw, kFirstInput},
    {"CUMSUM", cumsum},
    {"SOFTMAX", softmax},
    {"LOG_SOFTMAX", log_softmax},
    {"L2_NORMALIZATION", l2_normalization},
    {"LOCAL_RESPONSE_NORMALIZATION", local_response_normalization},
};

}  // namespace

std::span<const Handler> reduction_handlers() { return kHandlers; }

}  // namespace skiff::tflite
