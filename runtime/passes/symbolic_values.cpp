// Arithmetic on shapes, as exporters write it: short integer tensors that are taken apart, added,
// compared and put together again.
#include <algorithm>

#include "runtime/ops/elementwise.h"
#include "runtime/ops/extents.h"
#include "runtime/passes/quantized_tensors.h"
#include "runtime/passes/symbolic_shapes.h"

namespace skiff {
namespace {

using Elements = std::vector<Extent>;

// The reference kernel moves handles as well as any int64.
Elements moved_elements(Rewriter& graph, const Node& node, const OpDef& def, size_t moved) {
  std::vector<TensorView> inputs = example_inputs(graph.graph(), node);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const TensorId id = node.inputs[index];
    if (index < moved) inputs[index].type = DType::i64;
    if (index >= moved && id != kAbsent && !graph[id].is_constant()) return {};
  }
  Evaluation evaluation(node, def, inputs);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const TensorId id = node.inputs[index];
    if (id == kAbsent) continue;
    const Elements elements = index < moved ? elements_of(graph.graph(), id) : Elements();
    evaluation.give(index, index < moved
                               ? Blob::copy_of(elements.data(), elements.size() * sizeof(Extent))
                               : graph[id].value.load());
  }
  evaluation.infer();
  const Blob result = evaluation.run()[0];
  return {result.as<Extent>(), result.as<Extent>() + result.size / sizeof(Extent)};
}

Extent differs(Symbols& symbols, Extent a, Extent b) {
  return symbols.maximum(symbols.less(a, b), symbols.less(b, a));
}

std::optional<Extent> combine(Symbols& symbols, BinaryKind kind, bool on_bools, Extent a,
                              Extent b) {
  if (on_bools && kind == BinaryKind::bit_and) return symbols.minimum(a, b);
  if (on_bools && kind == BinaryKind::bit_or) return symbols.maximum(a, b);
  if (on_bools && kind < BinaryKind::equal) return {};
  switch (kind) {
    case BinaryKind::add: return symbols.add(a, b);
    case BinaryKind::sub: return symbols.subtract(a, b);
    case BinaryKind::mul: return symbols.multiply(a, b);
    case BinaryKind::div:
      return is_symbolic(b) || b <= 0 ? std::nullopt : std::optional(symbols.divide(a, b));
    case BinaryKind::max: return symbols.maximum(a, b);
    case BinaryKind::min: return symbols.minimum(a, b);
    case BinaryKind::equal: return symbols.subtract(1, differs(symbols, a, b));
    case BinaryKind::not_equal: return differs(symbols, a, b);
    case BinaryKind::less: return symbols.less(a, b);
    case BinaryKind::less_equal: return symbols.subtract(1, symbols.less(b, a));
    case BinaryKind::greater: return symbols.less(b, a);
    case BinaryKind::greater_equal: return symbols.subtract(1, symbols.less(a, b));
    default: return {};
  }
}

std::optional<Extent> one_element(Rewriter& graph, const Node& node, std::span<const Extent> x) {
  Symbols& symbols = graph.symbols();
  if (node.op == "Cast")
    return graph[node.output()].type == DType::boolean ? differs(symbols, x[0], 0) : x[0];
  if (node.op == "Select") {
    // A number that stands for "to the end" would hide the other from all that follows.
    const auto is_huge = [](Extent e) { return !is_symbolic(e) && e / kMaxExtent != 0; };
    if (is_huge(x[1]) || is_huge(x[2])) return symbols.fix(x[0]) != 0 ? x[1] : x[2];
    return symbols.add(symbols.multiply(x[0], x[1]),
                       symbols.multiply(symbols.subtract(1, x[0]), x[2]));
  }
  const bool on_bools = graph[node.input(0)].type == DType::boolean;
  if (node.op == "Binary" && !node.attributes.has("activation"))
    return combine(symbols, binary_kind(node), on_bools, x[0], x[1]);
  if (node.op != "Unary") return {};
  const UnaryKind kind = read_function(node.attributes, "kind").kind;
  if (kind == UnaryKind::neg && !on_bools) return symbols.multiply(x[0], -1);
  if (kind == UnaryKind::logical_not) return symbols.subtract(1, differs(symbols, x[0], 0));
  return {};
}

Elements computed_elements(Rewriter& graph, const Node& node) {
  const auto is_whole = [&](TensorId id) {
    const DType type = id == kAbsent ? DType::unknown : graph[id].type;
    return type == DType::i64 || type == DType::i32 || type == DType::boolean;
  };
  const Tensor& output = graph[node.output()];
  const auto count = static_cast<size_t>(output.shape.elements());
  if (node.inputs.size() > 3 || !is_whole(node.output())) return {};
  std::vector<Elements> inputs;
  for (const TensorId id : node.inputs) {
    if (!is_whole(id)) return {};
    const size_t given = inputs.emplace_back(elements_of(graph.graph(), id)).size();
    if (given != 1 && given != count) return {};
  }
  Elements results;
  for (size_t index = 0; index < count; ++index) {
    Extent operands[3] = {};
    for (size_t at = 0; at < inputs.size(); ++at)
      operands[at] = inputs[at][index % inputs[at].size()];
    const std::optional<Extent> result = one_element(graph, node, operands);
    // A number that has wrapped around in 32 bits is left to the kernel.
    if (!result ||
        (output.type == DType::i32 && !(graph.symbols().assume_at_most(INT32_MIN, *result) &&
                                        graph.symbols().assume_at_most(*result, INT32_MAX)))) {
      return {};
    }
    results.push_back(*result);
  }
  return results;
}

}  // namespace

std::vector<Extent> fold_expressions(Rewriter& graph, const Node& node, const OpDef& def) {
  if (node.op == "Shape") {
    const Shape extents = measured_extents(node.attributes, graph[node.input(0)].shape);
    return {extents.begin(), extents.end()};
  }
  for (const TensorId id : node.inputs) {
    if (id != kAbsent && (!graph[id].has_value() || graph[id].shape.elements() > kMostExpressions))
      return {};
  }
  const size_t moved = moved_inputs(node).size();
  return moved != 0 ? moved_elements(graph, node, def, moved) : computed_elements(graph, node);
}

}  // namespace skiff
