#include "runtime/passes/caches.h"

#include <algorithm>

#include "kernels/cache_rows.h"
#include "runtime/ops/attention.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/rewriter.h"

namespace skiff {
namespace {

// With more rows than this, a copy of the cache costs less than a product for each row.
constexpr int64_t kMostVectorProducts = 8;

int64_t reads_of(const Graph& graph, TensorId id) {
  int64_t reads = std::count(graph.outputs.begin(), graph.outputs.end(), id);
  for (const Node& node : graph.nodes)
    reads += std::count(node.inputs.begin(), node.inputs.end(), id);
  return reads;
}

// Whether a TensorScatter is the only reader of the state, but for a Pad that adds zeros to its
// end.
bool scatters_into(Graph& graph, const Node& scatter, TensorId past, int axis) {
  const TensorId target = scatter.input(0);
  Shape shape = graph[target].shape;
  if (scatter.attributes.word("mode", "linear") != "linear" ||
      resolve_axis(scatter.attributes.integer("axis", -2), shape.rank()) != axis ||
      reads_of(graph, target) != 1 || reads_of(graph, past) != 1) {
    return false;
  }
  if (target == past) return true;
  const Node* pad = writer_of(graph, target);
  if (pad == nullptr || pad->op != "Pad" || pad->input(0) != past || pad->input(2) != kAbsent ||
      pad->attributes.word("mode", "constant") != "constant") {
    return false;
  }
  const std::vector<Extent> pads = elements_of(graph, pad->input(1));
  const Extent length = std::exchange(shape[axis], graph[past].shape[axis]);
  return std::all_of(pads.begin(), pads.begin() + std::ssize(pads) / 2,
                     [](Extent count) { return count == 0; }) &&
         graph.symbols->assume_equal(shape, graph[past].shape) &&
         graph.symbols->assume_at_most(shape[axis], length);
}

// How a run gets from the state to its output.
enum class Update { keeps, appends, scatters, fills };

void give_store(Graph& graph, Cache& cache, Update update, const Options& options) {
  Symbols& symbols = *graph.symbols;
  const TensorId past = graph.inputs[cache.input];
  const TensorId present = graph.outputs[cache.output];
  Shape full = graph[update == Update::keeps ? past : present].shape;
  cache.length = full[cache.axis];
  cache.grows = cache.grows && !(update == Update::fills && cache.fills_once);
  if (cache.grows) {
    const Extent doubled = symbols.maximum(symbols.multiply(cache.length, 2), kLeastCacheRoom);
    const Extent more = symbols.multiply(symbols.less(cache.room, cache.length),
                                         symbols.subtract(doubled, cache.room));
    full[cache.axis] = cache.is_bounded ? symbols.maximum(cache.room, cache.length)
                                        : symbols.add(cache.room, more);
  }

  GraphBuilder builder(graph);
  const auto shaped = [&](const Shape& shape) {
    const TensorId id = builder.constant(graph[past].type, shape, Constant());
    graph[id].name = graph[past].name;
    graph[id].is_inferred = true;
    graph[id].example_bytes = checked_bytes(graph[id].type, symbols.example(shape));
    return id;
  };
  graph.inputs.push_back(cache.store = shaped(full));
  graph.inputs[cache.input] = shaped(graph[past].shape);
  const TensorId before = builder.integer(graph[past].shape[cache.axis]);
  const Attributes axis = {{"axis", cache.axis}};
  graph.nodes.insert(graph.nodes.begin(),
                     {graph[past].name, "CacheRead", {cache.store, before}, {past}, axis});
  if (update == Update::keeps) {
    graph.outputs[cache.output] = builder.expressions(graph[past].type, {0}, {});
    return;
  }

  const auto writer = graph.nodes.begin() + (writer_of(graph, present) - graph.nodes.data());
  const TensorId rows = update == Update::fills ? present : writer->input(1);
  const TensorId filled = shaped(full), after = builder.integer(cache.length);
  const TensorId done = graph.outputs[cache.output] = shaped({0});
  Node next{writer->name, "CacheAppend", {cache.store, before, rows}, {filled, done}, axis};
  cache.fresh = graph[rows].shape[cache.axis];
  cache.overwrites = update == Update::scatters;
  if (cache.overwrites) next.inputs.insert(next.inputs.end(), {writer->input(2), after});
  if (update != Update::fills) {
    *writer = std::move(next);
    next = {writer->name, "CacheRead", {filled, after}, {present}, axis};
    // A plan for prompts leaves single tokens to a simpler one.
    if (full.rank() == kCacheRank && !options.prepared_only) symbols.assume_at_most(2, cache.fresh);
  }
  graph.nodes.insert(writer + 1, std::move(next));
}

// Returns the obstacle, if there is one.
const char* rewrite_update(Graph& graph, Cache& cache, const Options& options) {
  const TensorId past = graph.inputs[cache.input];
  const TensorId present = graph.outputs[cache.output];
  const Node* writer = writer_of(graph, present);
  Update update = Update::fills;
  if (cache.is_kept) {
    update = Update::keeps;
  } else if (writer == nullptr) {
    return "no step computes its output";
  } else if (stage_of(graph, *writer) > 0) {
    return "the length of its new part depends on data";
  } else if (writer->op == "Concat" && reads_of(graph, past) != 0) {
    if (writer->inputs.size() != 2 || writer->input(0) != past)
      return "its Concat does not join the state itself and one new part";
    update = Update::appends;
  } else if (writer->op == "TensorScatter") {
    if (!scatters_into(graph, *writer, past, cache.axis))
      return "its TensorScatter is circular, or not the only reader of the state";
    update = Update::scatters;
  } else {
    // The first step of a merged decoder ignores the past.
    Shape empty = graph[present].shape;
    empty[cache.axis] = 0;
    if (empty.rank() != kCacheRank || reads_of(graph, past) != 0 ||
        !graph.symbols->assume_equal(graph[past].shape, empty)) {
      return "its output is not the result of a Concat or a TensorScatter";
    }
  }
  give_store(graph, cache, update, options);
  return "";
}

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

// A tensor that is a cache, seen as a batch of matrices.
struct CacheUse {
  TensorId store, length;
  int axis;  // of the length, in this tensor
  bool transposed = false;
  int64_t group = 1;  // how often each matrix is repeated
  double scale = 1;
};

class Readers {
 public:
  bool rewrite(Rewriter& graph, const Node& node) {
    if (node.op == "MatMul") return multiply(graph, node);
    if (node.op == "CacheRead") {
      const auto axis = static_cast<int>(node.attributes.integer("axis"));
      const int rank = graph[node.output()].shape.rank();
      if (rank >= 2 && axis >= rank - 2)
        uses_[node.output()] = {node.input(0), node.input(1), axis};
    } else if (const CacheUse* use = use_of(node.input(0))) {
      follow(graph, node, *use);
    }
    return false;
  }

 private:
  const CacheUse* use_of(TensorId id) const {
    const auto found = uses_.find(id);
    return found == uses_.end() ? nullptr : &found->second;
  }

  // Notes an output that is still the cache: transposed, scaled, regrouped or repeated.
  void follow(Rewriter& graph, const Node& node, CacheUse use) {
    if (node.output() == kAbsent) return;
    const Shape& from = graph[node.input(0)].shape;
    const Shape& to = graph[node.output()].shape;
    const int rank = to.rank();
    if (rank < 2) return;
    const bool same_matrices = from.slice(from.rank() - 2, from.rank()) == to.slice(rank - 2, rank);
    if (node.op == "Transpose") {
      Shape swap = identity_order(rank);
      std::swap(swap[rank - 2], swap[rank - 1]);
      if (node.attributes.shape("order") != swap) return;
      use.transposed = !use.transposed;
      use.axis = static_cast<int>(swap[use.axis]);
    } else if (node.op == "Binary") {
      const std::optional<double> factor = graph.scalar_value(node.input(1));
      if (node.attributes.word("kind", "") != "mul" || node.attributes.has("activation") ||
          !factor || from != to) {
        return;
      }
      use.scale *= *factor;
    } else if (node.op == "Expand") {
      if (!same_matrices || rank < 3 || from.rank() != rank || from[rank - 3] != 1 ||
          is_symbolic(to[rank - 3]) || from.slice(0, rank - 3) != to.slice(0, rank - 3)) {
        return;
      }
      use.group *= to[rank - 3];
    } else if (op_def(node.op).view && !op_def(node.op).never_fold && same_matrices) {
      use.axis += rank - from.rank();
    } else {
      return;
    }
    uses_[node.output()] = use;
  }

  bool multiply(Rewriter& graph, const Node& node) const {
    const CacheUse* use = use_of(node.input(1));
    if (use == nullptr || node.input(kBiasInput) != kAbsent) return false;
    const Shape& a = graph[node.input(0)].shape;
    const Shape& b = graph[node.input(1)].shape;
    const int batch = b.rank() - 2;
    if (a.rank() != b.rank() || a.slice(0, batch) != b.slice(0, batch) ||
        graph[node.input(0)].type != DType::f32 || node.attributes.flag("transpose_a")) {
      return false;
    }
    if (graph.symbols().example(a[batch]) > kMostVectorProducts) return false;
    const Shape shape = graph[node.output()].shape;
    TensorId result =
        graph.op("CacheMatMul", {node.input(0), use->store, use->length},
                 {{"transpose_b", use->transposed != node.attributes.flag("transpose_b")},
                  {"grows_in_rows", (use->axis == batch) != use->transposed},
                  {"group", use->group},
                  {"scale", use->scale}});
    graph.symbols().assume_equal(graph[result].shape, shape);
    if (const TensorId residual = node.input(kResidualInput); residual != kAbsent)
      result = graph.binary("add", result, graph.reshape(residual, shape));
    if (node.attributes.has("activation")) {
      Attributes function;
      write_function(function, "kind", read_activation(node.attributes));
      result = graph.op("Unary", {result}, function);
    }
    graph.assign(node.output(), result);
    return true;
  }

  std::map<TensorId, CacheUse> uses_;
};

}  // namespace

void append_in_place(Graph& graph, std::span<Cache> caches, const Options& options) {
  // Exporters start a cache by joining its past to nothing.
  Rewriter rewriter(graph, options);
  rewriter.sweep([&](const Node& node) {
    const bool copies = node.op == "Concat" && node.inputs.size() == 1;
    if (copies) rewriter.assign(node.output(), node.input(0));
    return copies;
  });
  for (Cache& cache : caches) {
    if (cache.store == kAbsent) cache.obstacle = rewrite_update(graph, cache, options);
  }
}

void read_in_place(Graph& graph, const Options& options) {
  Readers readers;
  Rewriter rewriter(graph, options);
  rewriter.sweep([&](const Node& node) { return readers.rewrite(rewriter, node); });
  for (Node& node : graph.nodes) {
    if (node.op != "CacheRead") continue;
    const auto axis = static_cast<int>(node.attributes.integer("axis"));
    const Shape& shape = graph[node.output()].shape;
    if (shape.product(0, axis) == 1 || shape == graph[node.input(0)].shape) node.op = "CacheView";
  }
}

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
