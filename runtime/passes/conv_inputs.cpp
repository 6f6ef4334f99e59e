// What a convolution can do to its input as it reads it.
#include <algorithm>

#include "kernels/selection.h"
#include "runtime/ops/integer.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/window.h"
#include "runtime/passes/optimize.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

bool absorb_padding(Rewriter& graph, const Node& node) {
  const Node* pad = graph.producer(node.input(0), "Pad");
  if (pad == nullptr || graph[node.input(1)].is_dynamic()) return false;
  const std::optional<double> zero =
      node.op == "Conv" ? 0.0 : graph.scalar_value(node.input(IntegerLinear::kZeroPoint));
  if (!zero) return false;
  const std::vector<int64_t> pads = constant_pads(graph, *pad, *zero);
  const Shape input = graph.example(node.input(0));
  const int rank = input.rank();
  if (pads.empty() || *std::min_element(pads.begin(), pads.end()) < 0 ||
      pads[0] + pads[rank] + pads[rank - 1] + pads.back() != 0) {
    return false;
  }
  // Such pads follow from the input's extents.
  if (graph[node.input(0)].is_dynamic() &&
      node.attributes.word("pad_mode", "explicit") != "explicit")
    return false;
  Window window = WindowAttributes(node.attributes)
                      .forward(input, graph[node.input(1)].shape.slice(1, rank - 1));
  Shape begins;
  Shape ends;
  for (int axis = 1; axis < rank - 1; ++axis) {
    begins.push_back(pads[axis] + window_axis(window, rank - 2, axis - 1).pad_begin);
    ends.push_back(pads[rank + axis] + window_axis(window, rank - 2, axis - 1).pad_end);
  }
  begins.append(ends);
  Node merged = node;
  merged.inputs[0] = pad->input(0);
  merged.attributes.erase("pad_mode").set({"pads", begins});
  graph.add(merged);
  return true;
}

// A first layer has few channels, which make short runs in channels-last order.
bool absorb_transpose(Rewriter& graph, const Node& node) {
  const Node* transpose = graph.private_producer(node.input(0), "Transpose");
  const Tensor& input = graph[node.input(0)];
  if (transpose == nullptr || input.type != DType::f32 || input.shape.rank() != 4 ||
      graph.example(node.input(0)).back() > 4 || node.attributes.integer("groups", 1) != 1 ||
      transpose_order(transpose->attributes, 4) != Shape{0, 2, 3, 1}) {
    return false;
  }
  // Rows of planes are copied by vectors only up to a stride of 2.
  const Shape strides = node.attributes.shape("strides");
  if (!strides.empty() && strides.back() > 2) return false;
  const auto is_packable = [&](TensorId id) { return id == kAbsent || graph[id].is_constant(); };
  if (!is_packable(node.input(1)) || !is_packable(node.input(2)) || node.input(3) != kAbsent)
    return false;
  Node merged = node;
  merged.op = "ConvFromPlanes";
  merged.inputs[0] = transpose->input(0);
  merged.attributes.erase("data_layout").erase("kernel_layout").erase("out_layout");
  graph.add(merged);
  return true;
}

}  // namespace

void absorb_zero_padding(Rewriter& graph) {
  if constexpr (!has_operator("Pad")) return;
  graph.sweep([&](const Node& node) {
    return (node.op == "Conv" || node.op == "IntegerConv") && absorb_padding(graph, node);
  });
}

void read_planes_directly(Rewriter& graph) {
  if (graph.options().kernels == "xnnpack") return;
  graph.sweep([&](const Node& node) { return node.op == "Conv" && absorb_transpose(graph, node); });
}

}  // namespace skiff
