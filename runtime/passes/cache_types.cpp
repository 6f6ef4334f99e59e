// Stores a key-value cache as float16 or int8, where only attention reads it.
#include <algorithm>

#include "kernels/cache_rows.h"
#include "runtime/ops/attention.h"
#include "runtime/passes/caches.h"

namespace skiff {
namespace {

// Whether attention takes whole rows of its operand, which an int8 row needs for its scale.
bool reads_whole_rows(Graph& graph, const Node& node, size_t role) {
  if (node.op != "StridedAttention" || (role != AttentionLayout::k && role != AttentionLayout::v))
    return false;
  const Extent depth = graph[node.input(role)].shape.back();
  const Shape numbers = node.attributes.shape(AttentionLayout::kNames[role]);
  return node.attributes.shape("sizes")[role == AttentionLayout::k ? 2 : 3] == depth &&
         std::all_of(numbers.begin(), numbers.end(), [&](Extent number) {
           return graph.symbols->common_factor(number, depth) == depth;
         });
}

void narrow_store(Graph& graph, const Cache& cache, DType type) {
  const TensorId store = cache.store;
  Symbols& symbols = *graph.symbols;
  const Extent depth = graph[store].shape.back();
  TensorId filled = store;
  std::vector<std::pair<Node*, size_t>> readers;
  for (Node& node : graph.nodes) {
    for (size_t role = 0; role < node.inputs.size(); ++role) {
      if (node.inputs[role] != store && node.inputs[role] != filled) continue;
      if (node.op == "CacheAppend" && role == 0) {
        filled = node.output();
        continue;
      }
      if (!reads_whole_rows(graph, node, role)) return;
      readers.emplace_back(&node, role);
    }
  }
  // The first step of a merged decoder writes a whole cache for later plans to read.
  if (readers.empty() && cache.fresh != cache.length) return;
  const int64_t row = stored_row_length(type, depth);
  for (const TensorId id : {store, filled}) {
    graph[id].type = type;
    graph[id].shape.back() = row;
    graph[id].example_bytes = checked_bytes(type, symbols.example(graph[id].shape));
  }
  for (const auto& [node, role] : readers) {
    Shape numbers = node->attributes.shape(AttentionLayout::kNames[role]);
    for (Extent& number : numbers) number = symbols.multiply(symbols.divide(number, depth), row);
    node->attributes.set({AttentionLayout::kNames[role], numbers});
  }
}

}  // namespace

void narrow_stores(Graph& graph, std::span<const Cache> caches, DType type) {
  for (const Cache& cache : caches) {
    if (cache.store == kAbsent || cache.axis != kCacheLengthAxis || type == DType::f32) continue;
    Tensor& store = graph[cache.store];
    if (store.type != DType::f32 || store.shape.rank() != kCacheRank) continue;
    store.shape.back() = graph.symbols->fix(store.shape.back());
    if (store.shape.back() != 0) narrow_store(graph, cache, type);
  }
}

}  // namespace skiff
