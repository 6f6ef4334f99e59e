#include "converter/onnx/liveness.h"

#include "converter/liveness.h"
#include "converter/onnx/scope.h"

namespace skiff::onnx {
namespace {

// Adds every name that the node or a graph within it reads. Those that an inner graph defines for
// itself do no harm.
void add_reads(Message node, std::vector<std::string_view>& names, Ledger& ledger) {
  for (std::vector<Message> waiting{node}; !waiting.empty();) {
    const NodeProto proto = parse_node(waiting.back());
    waiting.pop_back();
    names.insert(names.end(), proto.inputs.begin(), proto.inputs.end());
    for (const AttributeProto& attribute : proto.attributes) {
      if (!attribute.graph) continue;
      const GraphProto graph = parse_graph(*attribute.graph);
      ledger.spend(graph.nodes.size() + graph.outputs.size() + 1, sizeof(NodeProto));
      waiting.insert(waiting.end(), graph.nodes.begin(), graph.nodes.end());
      for (const Message output : graph.outputs) names.push_back(parse_value_info(output).name);
    }
  }
}

}  // namespace

std::vector<Message> live_nodes(const std::vector<Message>& nodes,
                                std::vector<std::string_view> outputs, Ledger& ledger) {
  Writers<std::string_view> writers;
  for (size_t index = 0; index < nodes.size(); ++index) {
    ledger.count_source_node();
    for (const std::string_view name : parse_node(nodes[index]).outputs) {
      ledger.spend(sizeof(Value));
      if (name.empty()) continue;
      require(!writers.contains(name), "tensor ", Quoted{name}, " is defined twice");
      writers.emplace(name, index);
    }
  }
  const std::vector<bool> is_live =
      needed_nodes(nodes.size(), std::move(writers), std::move(outputs),
                   [&](size_t index, std::vector<std::string_view>& names) {
                     add_reads(nodes[index], names, ledger);
                   });
  std::vector<Message> live;
  for (size_t index = 0; index < nodes.size(); ++index) {
    if (is_live[index]) live.push_back(nodes[index]);
  }
  return live;
}

std::set<std::string_view> names_read(const std::vector<Message>& nodes, Ledger& ledger) {
  std::vector<std::string_view> names;
  for (const Message node : nodes) add_reads(node, names, ledger);
  return {names.begin(), names.end()};
}

}  // namespace skiff::onnx
