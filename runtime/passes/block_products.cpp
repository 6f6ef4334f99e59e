#include "runtime/passes/block_products.h"

#include <algorithm>
#include <map>
#include <set>

#include "kernels/micro_kernel.h"
#include "kernels/selection.h"
#include "platform/cpu.h"
#include "runtime/ops/block_matmul.h"
#include "runtime/ops/integer.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

// The [N, K] matrix that a MatMul reads, as it is or through a Transpose; else kAbsent.
TensorId given_by_columns(const Graph& graph, const Node& product) {
  const Tensor& weights = graph[product.input(1)];
  if (!weights.is_constant() || weights.shape.rank() != 2 || weights.type != DType::f32 ||
      product.attributes.flag("transpose_a")) {
    return kAbsent;
  }
  return product.attributes.flag("transpose_b") ? product.input(1) : weights.transpose_of;
}

bool suits_blocks(Rewriter& graph, const Node& node, DType type) {
  const bool is_wanted =
      graph.options().quantize_activations.value_or(node.attributes.flag("quantize_activations"));
  const Tensor& weights = graph[node.input(1)];
  const int depth_axis = node.attributes.flag("transpose_b") ? 1 : 0;
  if (!is_wanted || weights.encoding.scales == kAbsent || node.attributes.flag("transpose_a") ||
      !is_encoded_matrix(graph.graph(), weights, depth_axis)) {
    return false;
  }
  const int64_t block =
      weights.shape[depth_axis] / graph[weights.encoding.scales].shape[depth_axis];
  const auto has_type = [&](TensorId id) { return id == kAbsent || graph[id].type == type; };
  return block % ActivationBlock::kValues == 0 &&
         std::all_of(node.inputs.begin(), node.inputs.end(), has_type) &&
         graph.symbols().assume_equal(graph[node.input(0)].shape.back(), weights.shape[depth_axis]);
}

bool make_block_product(Rewriter& graph, const Node& node) {
  if (!suits_blocks(graph, node, DType::f32)) return false;
  TensorId weights = given_by_columns(graph.graph(), node);
  if (weights == kAbsent) weights = graph.transpose(node.input(1), {1, 0});
  if (!is_encoded_matrix(graph.graph(), graph[weights], 1)) return false;
  Attributes attributes = node.attributes;
  attributes.erase("transpose_a").erase("transpose_b").erase("quantize_activations");
  graph.op_into(node.outputs, "BlockMatMul",
                {node.input(0), node.input(kResidualInput), weights, node.input(kBiasInput)},
                attributes);
  return true;
}

// Without `optimize` no pass has widened a float16 product, and blocks multiply only in float32.
bool make_float16_block_product(Rewriter& graph, const Node& node) {
  if (!suits_blocks(graph, node, DType::f16)) return false;
  Node wide = node;
  for (TensorId& id : wide.inputs) {
    if (id != kAbsent) id = graph.cast(id, DType::f32);
  }
  wide.outputs = {graph.tensor()};
  if (!make_block_product(graph, wide)) return false;
  graph.op_into(node.outputs, "Cast", {wide.output()}, {{"to", DType::f16}});
  return true;
}

bool is_single(const Node& node) {
  return node.op == "BlockMatMul" && node.inputs.size() == BlockMatMul::weights_input(1) &&
         node.input(BlockMatMul::kResidual) == kAbsent;
}

void append_product(Node& joint, const Node& single) {
  joint.inputs.push_back(single.input(BlockMatMul::weights_input(0)));
  joint.inputs.push_back(single.input(BlockMatMul::bias_input(0)));
}

bool fuse_gate(Rewriter& graph, const Node& node) {
  if (binary_kind(node) != BinaryKind::mul || node.attributes.has("activation")) return false;
  const Node* gate = graph.private_producer(node.input(0));
  const Node* factor = graph.private_producer(node.input(1));
  if (gate == nullptr || factor == nullptr) return false;
  if (factor->attributes.has("activation")) std::swap(gate, factor);
  if (!is_single(*gate) || !is_single(*factor) || gate->input(0) != factor->input(0) ||
      factor->attributes.has("activation") ||
      graph[gate->output()].shape != graph[factor->output()].shape) {
    return false;
  }
  Node gated = *gate;
  append_product(gated, *factor);
  gated.attributes.set({"gated", true});
  gated.outputs = node.outputs;
  graph.add(gated);
  return true;
}

// The first of a group computes for the others, so all that they read besides must be constant.
void join_siblings(Rewriter& graph) {
  using Group = std::vector<const Node*>;
  std::map<TensorId, const Node*> latest_first;  // by the input
  std::map<const Node*, Group> groups;           // by their first
  for (const Node& node : graph.graph().nodes) {
    const TensorId bias = node.input(BlockMatMul::bias_input(0));
    if (!is_single(node) || node.attributes.has("activation") || node.policy ||
        (bias != kAbsent && !graph[bias].is_constant())) {
      continue;
    }
    const Node*& first = latest_first[node.input(0)];
    if (first == nullptr || groups[first].size() == BlockMatMul::kMostProducts) first = &node;
    groups[first].push_back(&node);
  }
  std::map<const Node*, TensorId> results;
  graph.sweep([&](const Node& node) {
    if (const auto group = groups.find(&node); group != groups.end() && group->second.size() > 1) {
      Node joint = node;
      joint.outputs.clear();
      for (const Node* member : group->second) {
        if (member != &node) append_product(joint, *member);
        joint.outputs.push_back(results[member] = graph.tensor());
      }
      graph.add(joint);
    }
    const auto result = results.find(&node);
    if (result == results.end()) return false;
    graph.assign(node.output(), result->second);
    return true;
  });
}

}  // namespace

void multiply_in_blocks(Rewriter& graph) {
  const std::deque<Tensor>& tensors = graph.graph().tensors;
  const auto has_scales = [](const Tensor& each) { return each.encoding.scales != kAbsent; };
  if (std::none_of(tensors.begin(), tensors.end(), has_scales) ||
      find_block_kernel(active_isa()) == nullptr) {
    return;
  }
  const bool joins = graph.options().optimize;
  const bool made = graph.sweep([&](const Node& node) {
    if (node.op == "Binary") return joins && fuse_gate(graph, node);
    return node.op == "MatMul" &&
           (make_block_product(graph, node) || make_float16_block_product(graph, node));
  });
  if (made && joins) join_siblings(graph);
}

void share_embedding_tables(Rewriter& graph) {
  // 16-bit products and XNNPACK's, which 32-bit ARM takes by default, pack floats in their own
  // ways.
  const bool shares_floats = graph.options().precision == Precision::float32 &&
                             graph.options().kernels != "xnnpack" &&
                             (sizeof(void*) == 8 || SKIFF_WITH_XNNPACK == 0);
  // By key, since each reader of a float16 table has widened it for itself.
  const auto key_of = [&](TensorId id) { return graph[id].value.key().with(graph[id].shape); };
  const auto is_table = [&](const Node& node) {
    const Tensor* table = node.op == "Gather" ? &graph[node.input(0)] : nullptr;
    return table != nullptr && table->is_constant() && table->shape.rank() == 2 &&
           table->shape.elements() != 0 &&
           (table->type == DType::f32 || table->type == DType::f16) &&
           node.attributes.integer("axis", 0) == 0;
  };
  const std::vector<Node>& nodes = graph.graph().nodes;
  if (std::none_of(nodes.begin(), nodes.end(), is_table)) return;
  std::set<TensorId> dequantized;
  std::set<Key> weights, shared;
  for (const Node& node : nodes) {
    if (node.op == "Dequantize") dequantized.insert(node.output());
    // A product of two quantized operands packs for the 8-bit kernels.
    if (node.op != "MatMul" || dequantized.contains(node.input(0))) continue;
    if (const TensorId id = given_by_columns(graph.graph(), node); id != kAbsent)
      weights.insert(key_of(id));
  }
  graph.sweep([&](const Node& node) {
    if (!is_table(node)) return false;
    const DType type = graph[node.input(0)].type;
    const TensorId id = type == DType::f32 ? node.input(0) : graph.cast(node.input(0), DType::f32);
    const Tensor& table = graph[id];
    if (!table.is_constant()) return false;
    const bool is_tied = weights.contains(key_of(id));
    const bool is_packed =
        table.encoding ? is_encoded_matrix(graph.graph(), table, 1) &&
                             (is_tied || graph[table.encoding.values].encoding.nibbles != kAbsent)
                       : is_tied && shares_floats;
    if (!is_packed) return false;
    shared.insert(key_of(id));
    const TensorId rows = graph.op("Embedding", {node.input(1), id});
    graph.assign(node.output(), type == DType::f32 ? rows : graph.cast(rows, type));
    return true;
  });
  if (shared.empty()) return;
  graph.sweep([&](const Node& node) {
    const TensorId table = node.op == "MatMul" ? given_by_columns(graph.graph(), node) : kAbsent;
    if (table == kAbsent || table == node.input(1) || !shared.contains(key_of(table))) return false;
    Node product = node;
    product.inputs[1] = table;
    product.attributes.set({"transpose_b", true});
    graph.add(product);
    return true;
  });
}

bool is_encoded_matrix(const Graph& graph, const Tensor& weights, int depth_axis) {
  const Encoding& encoding = weights.encoding;
  if (!encoding || weights.shape.rank() != 2) return false;
  if (encoding.scales == kAbsent) return true;
  const Shape& scales = graph[encoding.scales].shape;
  const int64_t blocks = scales[depth_axis], columns = scales[1 - depth_axis];
  return is_byte(graph[encoding.values].type) &&
         (columns == 1 || columns == weights.shape[1 - depth_axis]) &&
         (blocks == 1 || weights.shape[depth_axis] / blocks % 8 == 0);
}

}  // namespace skiff
