// Common subexpression elimination.
#include <map>

#include "runtime/ops/registry.h"
#include "runtime/passes/decoders.h"

namespace skiff {

void share_equal_nodes(Rewriter& graph) {
  // Larger constants go by their identity, so that no weights are hashed.
  constexpr size_t kSmallBytes = 256;
  std::map<Key, int64_t> known;  // tensors
  graph.sweep([&](const Node& node) {
    const OpDef& def = op_def(node.op);
    if (node.outputs.size() != 1 || node.output() == kAbsent || def.never_fold || def.has_effect ||
        node.begins_stage != 0 || node.policy || has_trait(node, kConditional)) {
      return false;
    }
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph != nullptr) return false;
    }
    Key key = node.attributes.key().with(node.op, graph[node.output()].type);
    for (const TensorId id : node.inputs) {
      if (id == kAbsent || !graph[id].has_value() || graph[id].bytes() > kSmallBytes) {
        key = key.with(id);
        continue;
      }
      const Tensor& small = graph[id];
      const Blob bytes = small.is_constant() ? small.value.load() : Blob();
      key =
          key.with(small.type, small.shape, small.elements, Key::of_bytes(bytes.data, bytes.size));
    }
    const auto [first, is_new] = known.try_emplace(key, node.output());
    if (!is_new) graph.assign(node.output(), static_cast<TensorId>(first->second));
    return !is_new;
  });
}

}  // namespace skiff
