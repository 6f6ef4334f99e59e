// A resize mixes pixels and a pointwise convolution mixes channels, both linearly, so they commute.
// Decoders and feature pyramids enlarge first; the other order multiplies far fewer pixels.
#include <algorithm>

#include "runtime/ops/elementwise.h"
#include "runtime/passes/optimize.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

enum ResizeInput : size_t { kData, kScales, kSizes, kAxes };

// What a resize or an add costs for each element that it writes, in multiply-adds.
constexpr double kWorkOfPass = 12;
// The most pixels that the small image may have, as a share of the large one's.
constexpr double kLargestShare = 0.5;

bool has_scales(Rewriter& graph, const Node& resize) {
  return resize.input(kScales) != kAbsent && !graph.is_empty(resize.input(kScales));
}

bool keeps_batch_and_channels(Rewriter& graph, const Node& resize) {
  const Attributes& attributes = resize.attributes;
  if (attributes.word("coordinate_transformation_mode", "") == "tf_crop_and_resize") return false;
  if (has_scales(graph, resize)) {
    if (!graph[resize.input(kScales)].is_constant()) return false;
    const LoadedConstant scales(graph[resize.input(kScales)]);
    const Shape axes = integers_of(graph.graph(), resize.input(kAxes));
    for (int index = 0; index < scales.elements(); ++index) {
      const int axis = resolve_axis(axes.empty() ? index : axes[index], 4);
      if ((axis == 0 || axis == 3) && scales.real(index) != 1) return false;
    }
  } else if (attributes.word("keep_aspect_ratio_policy", "stretch") != "stretch") {
    return false;
  }
  const Shape from = graph[resize.input(kData)].shape, to = graph[resize.output()].shape;
  return graph.symbols().assume_equal(Shape{from[0], from[3]}, Shape{to[0], to[3]});
}

// The Resize that makes `part`, if it is better applied to the `outputs` channels of the result.
const Node* late_resize(Rewriter& graph, TensorId part, int64_t outputs) {
  const Node* resize = graph.private_producer(part, "Resize");
  if (resize == nullptr || graph.is_empty(part)) return nullptr;
  const Shape from = graph.example(resize->input(kData)), to = graph.example(part);
  const auto in = static_cast<double>(to[3]), out = static_cast<double>(outputs);
  const double share =
      static_cast<double>(from.product(1, 3)) / static_cast<double>(to.product(1, 3));
  // For each large pixel, `out` channels are then resized and added, where `in` were resized.
  const bool gains =
      share <= kLargestShare && (1 - share) * in * out > kWorkOfPass * (2 * out - in);
  return gains && keeps_batch_and_channels(graph, *resize) ? resize : nullptr;
}

TensorId resized(Rewriter& graph, const Node& resize, TensorId x, const Shape& shape) {
  std::vector<TensorId> inputs = resize.inputs;
  if (!has_scales(graph, resize))
    inputs = {x, kAbsent, graph.integers(shape.slice(1, 3)), graph.integers(Shape{1, 2})};
  inputs[kData] = x;
  const TensorId result = graph.op("Resize", inputs, resize.attributes);
  graph.symbols().assume_equal(graph[result].shape, shape);
  return result;
}

bool convolve_first(Rewriter& graph, const Node& conv) {
  const TensorId x = conv.input(0), weights = conv.input(1);
  const Node* before = graph.private_producer(x);
  const Shape shape = graph[conv.output()].shape;
  TensorId sum = conv.input(kResidualInput), bias = conv.input(kBiasInput);
  if (before == nullptr || (before->op != "Resize" && before->op != "Concat") ||
      shape.rank() != 4 || graph[x].type != DType::f32 || !graph[weights].is_constant() ||
      conv.attributes.integer("groups", 1) != 1 || !is_pointwise(graph, conv) ||
      (sum != kAbsent && graph[sum].shape != shape)) {
    return false;
  }
  const bool joins = before->op == "Concat";
  if (joins && resolve_axis(before->attributes.integer("axis", 0), 4) != 3) return false;
  std::vector<TensorId> parts = joins ? before->inputs : std::vector{x};
  // A part without channels adds nothing, and a Conv would refuse it.
  std::erase_if(parts,
                [&](TensorId id) { return graph.symbols().simplest(graph[id].shape[3]) == 0; });
  std::vector<const Node*> resizes;
  for (const TensorId part : parts) {
    resizes.push_back(late_resize(graph, part, shape[3]));
    if (is_symbolic(graph.symbols().simplest(graph[part].shape[3]))) return false;
  }
  const auto others = static_cast<size_t>(std::count(resizes.begin(), resizes.end(), nullptr));
  if (others == parts.size()) return false;

  Attributes linear = conv.attributes;
  linear.erase("activation").erase("alpha").erase("beta");
  std::vector<TensorId> other_parts, other_weights;
  int64_t first = 0;
  for (size_t index = 0; index < parts.size(); ++index) {
    const int64_t last = first + graph.example(parts[index])[3];
    const TensorId own = graph.slice(weights, 3, std::exchange(first, last), last);
    if (resizes[index] == nullptr) {
      other_parts.push_back(parts[index]);
      other_weights.push_back(own);
      continue;
    }
    // The weights of a resize add up to 1, so it keeps a bias.
    const TensorId small =
        graph.op("Conv", {resizes[index]->input(kData), own, std::exchange(bias, kAbsent)}, linear);
    const TensorId large = resized(graph, *resizes[index], small, shape);
    sum = sum == kAbsent ? large : graph.binary("add", sum, large);
  }
  if (others != 0) {
    const auto joined = [&](const std::vector<TensorId>& ids) {
      return others == 1 ? ids[0] : graph.concat(ids, 3);
    };
    graph.op_into(conv.outputs, "Conv", {joined(other_parts), joined(other_weights), kAbsent, sum},
                  conv.attributes);
  } else if (conv.attributes.has("activation")) {
    Attributes function;
    write_function(function, "kind", read_activation(conv.attributes));
    graph.op_into(conv.outputs, "Unary", {sum}, function);
  } else {
    graph.assign(conv.output(), sum);
  }
  return true;
}

}  // namespace

void convolve_before_enlarging(Rewriter& graph) {
  graph.sweep([&](const Node& node) { return node.op == "Conv" && convolve_first(graph, node); });
}

}  // namespace skiff
