// CollectiveComm over ranks that all live in one graph: input r and output r belong to rank r.
// Broadcast and scatter have one input, the root's.
#include "runtime/ops/collective.h"

#include "runtime/ops/operator.h"

namespace skiff {
namespace {

enum class Mode {
  reduce_sum,
  broadcast,
  all_gather,
  reduce_scatter_sum,
  all_reduce_sum,
  all_reduce_max,
  all_reduce_min,
  all_reduce_prod,
  gather,
  scatter,
  all_to_all,
};

TensorId reduce_in_rank_order(GraphBuilder& graph, const Node& node, std::string_view kind) {
  TensorId total = node.input(0);
  for (const TensorId id : std::span(node.inputs).subspan(1)) total = graph.binary(kind, total, id);
  return total;
}

// Rank r gets chunk r of every rank, so the result is the parts of this.
TensorId exchanged(GraphBuilder& graph, const Node& node) {
  const auto ranks = static_cast<int64_t>(node.inputs.size());
  const int64_t elements = graph[node.input(0)].shape.elements();
  require(elements % ranks == 0, "it cannot divide ", elements, " elements among ", ranks,
          " ranks");
  const TensorId all = graph.concat(node.inputs, 0);
  const TensorId chunks = graph.reshape(all, {ranks, ranks, elements / ranks});
  return graph.reshape(graph.transpose(chunks, {1, 0, 2}), graph[all].shape);
}

TensorId combined(GraphBuilder& graph, const Node& node, Mode mode) {
  switch (mode) {
    case Mode::broadcast:
    case Mode::scatter: return node.input(0);
    case Mode::all_gather:
    case Mode::gather: return graph.concat(node.inputs, 0);
    case Mode::all_to_all: return exchanged(graph, node);
    case Mode::all_reduce_max: return reduce_in_rank_order(graph, node, "max");
    case Mode::all_reduce_min: return reduce_in_rank_order(graph, node, "min");
    case Mode::all_reduce_prod: return reduce_in_rank_order(graph, node, "mul");
    default: return reduce_in_rank_order(graph, node, "add");
  }
}

bool lower_collective(GraphBuilder& graph, const Node& node) {
  const auto mode = node.attributes.choice<Mode>("mode", kCollectiveWords);
  const auto ranks = static_cast<int64_t>(node.outputs.size());
  const int64_t root = node.attributes.integer("root", 0);
  require(root >= 0 && root < ranks, "root ", root, " is not one of its ", ranks, " ranks");
  const size_t inputs = mode == Mode::broadcast || mode == Mode::scatter ? 1 : node.outputs.size();
  require(node.inputs.size() == inputs, "it has ", node.inputs.size(), " inputs, but needs ",
          inputs);
  const Tensor& first = graph[node.input(0)];
  for (const TensorId id : node.inputs) {
    require(graph[id].type == first.type && graph[id].shape == first.shape, "its ranks give ",
            first.type, " ", first.shape, " and ", graph[id].type, " ", graph[id].shape);
  }

  const TensorId whole = combined(graph, node, mode);
  const bool divides =
      mode == Mode::reduce_scatter_sum || mode == Mode::scatter || mode == Mode::all_to_all;
  const bool root_only = mode == Mode::reduce_sum || mode == Mode::gather;
  const Shape& shape = graph[whole].shape;
  require(!divides || (!shape.empty() && shape[0] % ranks == 0), "it cannot divide shape ", shape,
          " among ", ranks, " ranks");
  for (int64_t rank = 0; rank < ranks; ++rank) {
    TensorId result = whole;
    if (divides)
      result = graph.slice(whole, 0, shape[0] / ranks * rank, shape[0] / ranks * (rank + 1));
    if (root_only && rank != root) result = graph.reshape(graph.scalar(0, first.type), {1});
    graph.assign(node.output(static_cast<size_t>(rank)), result);
  }
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "CollectiveComm",
     .inputs = {1, kAnyNumber},
     .outputs = {1, kAnyNumber},
     .attributes = "mode root",
     .lower = lower_collective},
};

}  // namespace

std::span<const OpDef> collective_ops() { return kOps; }

}  // namespace skiff
