#include "converter/quantize/saturation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/ops/elementwise.h"

namespace skiff {
namespace {

constexpr int64_t kPoints = 4096;
using Curve = std::vector<float>;

TensorView view_of(Curve& curve) { return {curve.data(), DType::f32, {kPoints}}; }

// The points from either end over which the curve stays within a quarter of an 8-bit step.
std::pair<int64_t, int64_t> flat_ends(const Curve& curve) {
  if (!std::all_of(curve.begin(), curve.end(), [](float y) { return std::isfinite(y); }))
    return {0, 0};
  const auto [lowest, highest] = std::minmax_element(curve.begin(), curve.end());
  const float tolerance = (*highest - *lowest) / 1024;
  const auto flat_from = [&](auto first, auto last) {
    return std::find_if(first, last, [&](float y) { return std::abs(y - *first) > tolerance; }) -
           first - 1;
  };
  return {flat_from(curve.begin(), curve.end()), flat_from(curve.rbegin(), curve.rend())};
}

}  // namespace

Saturation::Saturation(const FloatGraph& model) : model_(model) {
  std::vector<TensorId> roots(model.graph.tensors.size());
  std::iota(roots.begin(), roots.end(), 0);
  const auto is_scalar = [&](TensorId id) {
    return model.is_constant(id) && model.facts[id].shape.elements() == 1;
  };
  for (const Node& node : model.graph.nodes) {
    if (node.outputs.empty()) continue;
    std::vector<TensorId> inputs = node.inputs;
    std::erase_if(inputs, [&](TensorId id) { return id == kAbsent || is_scalar(id); });
    const bool is_function = (node.op == "Unary" || node.op == "Binary") && !inputs.empty() &&
                             model.is_activation(node.output()) && model.is_activation(inputs[0]) &&
                             roots[inputs.front()] == roots[inputs.back()];
    if (is_function) {
      roots[node.output()] = roots[inputs[0]];
      nodes_[roots[inputs[0]]].push_back(&node);
    } else {
      for (const TensorId id : inputs) results_[roots[id]].push_back(id);
    }
  }
  for (const TensorId id : model.graph.outputs) results_[roots[id]].push_back(id);
}

Range Saturation::useful_part(TensorId id, Range range) const {
  if (!nodes_.contains(id) || !results_.contains(id)) return range;
  const double step = (range.high - range.low) / (kPoints - 1);
  std::map<TensorId, Curve> curves;
  for (int64_t i = 0; i < kPoints; ++i) {
    curves[id].push_back(static_cast<float>(range.low + static_cast<double>(i) * step));
  }
  const auto curve_of = [&](TensorId tensor) {
    const bool is_constant = model_.is_constant(tensor);
    const double value = is_constant ? LoadedConstant(model_.facts[tensor]).real(0) : 0;
    return view_of(curves.try_emplace(tensor, kPoints, static_cast<float>(value)).first->second);
  };
  for (const Node* node : nodes_.at(id)) {
    const TensorView y = curve_of(node->output());
    if (node->op == "Unary") {
      reference::unary(read_function(node->attributes, "kind"), curve_of(node->input(0)), y);
    } else {
      reference::binary(binary_kind(*node), curve_of(node->input(0)), curve_of(node->input(1)), y);
      reference::unary(read_activation(node->attributes), y, y);
    }
  }
  int64_t below = kPoints, above = kPoints;
  for (const TensorId result : results_.at(id)) {
    const auto [first, last] = flat_ends(curves.at(result));
    below = std::min(below, first);
    above = std::min(above, last);
  }
  if (below + above >= kPoints - 1) return range;
  return {std::min(range.low + static_cast<double>(below) * step, 0.0),
          std::max(range.high - static_cast<double>(above) * step, 0.0)};
}

}  // namespace skiff
