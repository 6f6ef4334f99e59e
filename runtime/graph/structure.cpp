#include "runtime/graph/structure.h"

#include <cmath>
#include <queue>

#include "platform/limit.h"

namespace skiff {
namespace {

constexpr int kNoSource = -1;
constexpr int kGiven = -2;  // an input or a constant

void check_index(const Graph& graph, TensorId id, const char* role) {
  require(id >= 0 && static_cast<size_t>(id) < graph.tensors.size(), role, " index ",
          static_cast<uint32_t>(id), " is out of range: the graph has ", graph.tensors.size(),
          " tensors");
}

void check_quantization(const Tensor& tensor) {
  const Quantization& quantization = tensor.quantization;
  const size_t count = quantization.scales.size();
  require(is_integer(tensor.type), "it is ", tensor.type, ", which cannot be quantized");
  require(quantization.zero_points.size() == count, "it has ", count, " scales but ",
          quantization.zero_points.size(), " zero points");
  const int bits = 8 * static_cast<int>(std::min<size_t>(element_size(tensor.type), 4));
  const int64_t lowest = is_unsigned(tensor.type) ? 0 : -(int64_t{1} << (bits - 1));
  for (size_t i = 0; i < count; ++i) {
    const float scale = quantization.scales[i];
    const int64_t zero_point = quantization.zero_points[i];
    // A channel or a constant whose values are all zero may have a scale of 0.
    require((count > 1 || tensor.is_constant() ? scale >= 0 : scale > 0) && std::isfinite(scale),
            "its scale ", scale, " is not a positive number");
    require(zero_point >= lowest && zero_point < lowest + (int64_t{1} << bits), "its zero point ",
            zero_point, " is out of range for ", tensor.type);
  }
  if (count == 1) return;
  const int axis = quantization.axis;
  require(tensor.has_shape && axis >= 0 && axis < tensor.shape.rank() &&
              tensor.shape[axis] == static_cast<int64_t>(count),
          "its ", count, " scales do not fit axis ", axis, " of shape ", tensor.shape);
}

void check_tensor(const Tensor& tensor, const Limits& limits) {
  if (tensor.shape.rank() > limits.rank) {
    fail_at_limit("max_rank", "its rank is above the limit of ", limits.rank);
  }
  for (const int64_t extent : tensor.shape) {
    require(extent >= kUnknownExtent, "shape ", tensor.shape, " has a negative extent");
  }
  require(tensor.extent_names.empty() ||
              tensor.extent_names.size() == static_cast<size_t>(tensor.shape.rank()),
          "it names ", tensor.extent_names.size(), " extents of shape ", tensor.shape);
  if (tensor.quantization) check_quantization(tensor);
  if (!tensor.is_constant() || !tensor.value.is_stored()) return;
  require(element_size(tensor.type) != 0, "a constant needs an element type");
  require(tensor.value.load().size == tensor.bytes(), "it holds ", tensor.value.load().size,
          " bytes, but ", tensor.type, " ", tensor.shape, " takes ", tensor.bytes());
}

// For each tensor, the node that produces it, kGiven or kNoSource.
std::vector<int> find_sources(const Graph& graph) {
  std::vector<int> sources(graph.tensors.size(), kNoSource);
  for (size_t id = 0; id < sources.size(); ++id) {
    if (graph.tensors[id].is_constant()) sources[id] = kGiven;
  }
  for (const TensorId id : graph.inputs) {
    check_index(graph, id, "graph input");
    require(sources[id] == kNoSource, describe_tensor(graph, id),
            " is an input twice, or an input and a constant");
    sources[id] = kGiven;
  }
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    at_node(graph.nodes[index], [&] {
      for (const TensorId id : graph.nodes[index].outputs) {
        if (id == kAbsent) continue;
        check_index(graph, id, "output");
        if (sources[id] != kNoSource) {
          fail(Status::invalid_model, "it writes ", describe_tensor(graph, id),
               ", which already has a value");
        }
        sources[id] = static_cast<int>(index);
      }
    });
  }
  return sources;
}

// Every unplaced node waits for another, so following those must come round to one of a cycle.
[[noreturn]] void fail_on_cycle(const Graph& graph, const std::vector<int>& sources,
                                const std::vector<int>& waiting) {
  size_t index = 0;
  while (waiting[index] == 0) ++index;
  for (std::vector<bool> seen(waiting.size()); !seen[index];) {
    seen[index] = true;
    for (const TensorId id : graph.nodes[index].inputs) {
      if (id != kAbsent && sources[id] >= 0 && waiting[sources[id]] != 0) {
        index = static_cast<size_t>(sources[id]);
        break;
      }
    }
  }
  fail(Status::invalid_model, "the graph has a cycle through ",
       describe(graph.nodes[index].name, graph.nodes[index].op));
}

// Keeps the given order wherever it is valid.
void sort_nodes(Graph& graph, const std::vector<int>& sources) {
  const size_t count = graph.nodes.size();
  std::vector<int> waiting(count);
  std::vector<std::vector<size_t>> readers(count);
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t index = 0; index < count; ++index) {
    at_node(graph.nodes[index], [&] {
      for (const TensorId id : graph.nodes[index].inputs) {
        if (id == kAbsent) continue;
        check_index(graph, id, "input");
        if (sources[id] == kNoSource) {
          fail(Status::invalid_model, "it reads ", describe_tensor(graph, id),
               ", which has no data and no producer");
        }
        if (sources[id] == kGiven) continue;
        ++waiting[index];
        readers[sources[id]].push_back(index);
      }
    });
    if (waiting[index] == 0) ready.push(index);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const size_t reader : readers[order.back()]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  if (order.size() != count) fail_on_cycle(graph, sources, waiting);
  std::vector<Node> sorted;
  sorted.reserve(count);
  for (const size_t index : order) sorted.push_back(std::move(graph.nodes[index]));
  graph.nodes = std::move(sorted);
}

}  // namespace

const Node* writer_of(const Graph& graph, TensorId id) {
  for (const Node& node : graph.nodes) {
    for (const TensorId output : node.outputs) {
      if (output == id) return &node;
    }
  }
  return nullptr;
}

std::string describe_tensor(const Graph& graph, TensorId id) {
  return graph[id].name.empty() ? text("tensor ", id) : text("tensor ", Quoted{graph[id].name});
}

void check_and_sort(Graph& graph, const Limits& limits) {
  if (static_cast<int64_t>(graph.nodes.size()) > limits.nodes) {
    fail_at_limit("max_nodes", "the graph has ", graph.nodes.size(), " nodes; the limit is ",
                  limits.nodes);
  }
  for (TensorId id = 0; static_cast<size_t>(id) < graph.tensors.size(); ++id) {
    try {
      check_tensor(graph[id], limits);
    } catch (Error& error) {
      error.locate(describe_tensor(graph, id));
      throw;
    }
  }
  for (Node& node : graph.nodes) node.name.resize(std::min(node.name.size(), kLongestNodeName));
  const std::vector<int> sources = find_sources(graph);
  sort_nodes(graph, sources);
  for (const TensorId id : graph.outputs) {
    check_index(graph, id, "graph output");
    require(sources[id] != kNoSource, "nothing produces the output ", describe_tensor(graph, id));
  }
}

}  // namespace skiff
