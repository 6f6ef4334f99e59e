#include "runtime/passes/kept_nodes.h"

#include <algorithm>

namespace skiff {
namespace {

bool has_node(const Graph& graph, std::string_view name) {
  for (const Node& node : graph.nodes) {
    if (names_node(name, node.name)) return true;
    for (const Attribute& each : node.attributes) {
      if (each.graph && has_node(*each.graph, name)) return true;
    }
  }
  return false;
}

void keep_bodies(const Graph& graph, bool is_within_kept, Options& options) {
  for (const Node& node : graph.nodes) {
    const bool is_named = is_kept(node, options);
    if (is_within_kept && !is_named) options.kept_in_float32.push_back(node.name);
    for (const Attribute& each : node.attributes) {
      if (each.graph) keep_bodies(*each.graph, is_within_kept || is_named, options);
    }
  }
}

}  // namespace

bool is_kept(const Node& node, const Options& options) {
  return std::any_of(options.kept_in_float32.begin(), options.kept_in_float32.end(),
                     [&](const std::string& name) { return names_node(name, node.name); });
}

bool has_node(const Module& module, std::string_view name) {
  return std::any_of(module.entries.begin(), module.entries.end(),
                     [&](const Graph& entry) { return has_node(entry, name); });
}

void resolve_kept_names(const Module& module, Options& options) {
  if (options.kept_in_float32.empty()) return;
  for (const std::string& name : options.kept_in_float32) {
    require_argument(has_node(module, name), "keep_float32 names ", Quoted{name},
                     ", but the model has no such node; `skiff inspect` names its steps");
  }
  for (const Graph& entry : module.entries) keep_bodies(entry, false, options);
}

}  // namespace skiff
