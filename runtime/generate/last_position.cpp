#include "runtime/generate/last_position.h"

#include <algorithm>

#include "runtime/graph/builder.h"

namespace skiff {
namespace {

// For each tensor, whether it follows from an input.
using Varying = std::vector<bool>;

bool is_last_axis(const Graph& graph, TensorId axes) {
  if (axes == kAbsent || !graph[axes].is_constant()) return false;
  const LoadedConstant values(graph[axes]);
  return values.elements() == 1 && values.integer(0) == -1;
}

bool is_product(const Node& node) { return node.op == "MatMul" || node.op == "MatMulInteger"; }

// Whether a row of its result needs only that row of its varying operands. DynamicQuantize counts:
// its scale then comes from the last row alone, as it does when tokens are fed one by one.
bool works_by_row(const Graph& graph, const Node& node, const Varying& varies) {
  const Attributes& attributes = node.attributes;
  if (is_product(node)) return !varies[node.input(1)] && !attributes.flag("transpose_a");
  if (node.op == "Reduce")
    return attributes.flag("keep_dims") && is_last_axis(graph, node.input(1));
  if (node.op == "Normalize") {
    return !attributes.has("axes") && !attributes.has("channel_axis") &&
           attributes.integer("from_axis", -1) == -1;
  }
  if (node.op == "Quantize" || node.op == "Dequantize") {
    const Tensor& scale = graph[node.input(1)];
    return attributes.integer("axis", 1) == -1 || (scale.is_constant() && scale.shape.empty());
  }
  return word_index("Unary Binary Select Cast CastLike Identity DynamicQuantize", node.op) >= 0;
}

void cut(Graph& graph, size_t output, Varying varies);

// Each branch of a merged decoder has a final product of its own.
void cut_branches(Node& node, TensorId result, const Varying& varies) {
  const auto output = static_cast<size_t>(
      std::find(node.outputs.begin(), node.outputs.end(), result) - node.outputs.begin());
  for (const char* name : {"then_branch", "else_branch"}) {
    const auto body = std::make_shared<Graph>(node.attributes.graph(name));
    if (body->inputs.size() + 1 != node.inputs.size() || output >= body->outputs.size()) return;
    Varying inner(body->tensors.size());
    for (size_t index = 0; index < body->inputs.size(); ++index)
      inner[body->inputs[index]] = varies[node.inputs[index + 1]];
    cut(*body, output, std::move(inner));
    node.attributes.set({name, body});
  }
}

void cut(Graph& graph, size_t output, Varying varies) {
  std::vector<int> readers(graph.tensors.size());
  for (const TensorId id : graph.outputs) ++readers[id];
  for (const Node& node : graph.nodes) {
    bool any = false;
    for (const TensorId id : node.inputs) {
      if (id == kAbsent) continue;
      ++readers[id];
      any = any || varies[id];
    }
    for (const TensorId id : node.outputs) {
      if (id != kAbsent) varies[id] = any;
    }
  }

  // Walks back from the output. Wherever the nodes so far read one varying tensor, it could be cut.
  std::vector<TensorId> wanted{graph.outputs[output]};
  --readers[wanted[0]];
  std::vector<Node*> tail;
  size_t cut_nodes = 0;
  TensorId rows = kAbsent;
  bool has_product = false;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    Node& node = graph.nodes[index];
    const TensorId only = wanted.size() == 1 ? wanted[0] : kAbsent;
    bool is_wanted = false, is_read_elsewhere = false;
    for (const TensorId id : node.outputs) {
      is_wanted = std::erase(wanted, id) != 0 || is_wanted;
      is_read_elsewhere = is_read_elsewhere || (id != kAbsent && readers[id] != 0);
    }
    if (!is_wanted) continue;
    if (node.op == "If" && !has_product && only != kAbsent && readers[only] == 0)
      return cut_branches(node, only, varies);
    if (is_read_elsewhere || !works_by_row(graph, node, varies)) break;
    tail.push_back(&node);
    has_product = has_product || is_product(node);
    for (const TensorId id : node.inputs) {
      if (id == kAbsent || !varies[id]) continue;
      --readers[id];
      if (std::count(wanted.begin(), wanted.end(), id) == 0) wanted.push_back(id);
    }
    if (has_product && wanted.size() == 1) {
      rows = wanted[0];
      cut_nodes = tail.size();
    }
  }
  if (rows == kAbsent || graph[rows].quantization) return;

  GraphBuilder builder(graph);
  const TensorId last = builder.tensor("last position");
  for (Node* node : std::span(tail).first(cut_nodes)) {
    std::replace(node->inputs.begin(), node->inputs.end(), rows, last);
    for (const TensorId id : node->outputs) {
      if (id != kAbsent && graph[id].shape.rank() >= 2)
        graph[id].shape[graph[id].shape.rank() - 2] = kUnknownExtent;
    }
  }
  builder.begin_node("last position");
  // A run past the end of a table of positions may have no rows. The squeeze makes that an error.
  const TensorId row = builder.squeeze(builder.slice(rows, -2, -1, kMaxExtent), {-2});
  builder.assign(last, builder.unsqueeze(row, {-2}));
}

}  // namespace

void keep_last_position(Graph& graph, size_t output) {
  Varying varies(graph.tensors.size());
  for (const TensorId id : graph.inputs) varies[id] = true;
  cut(graph, output, std::move(varies));
}

}  // namespace skiff
