#include "runtime/passes/caches.h"

#include <algorithm>

#include "runtime/ops/elementwise.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/rewriter.h"

namespace skiff {
namespace {

const char* rewrite_append(Graph& graph, Cache& cache) {
  const TensorId past = graph.inputs[cache.input];
  const TensorId present = graph.outputs[cache.output];
  const auto concat = std::find_if(graph.nodes.begin(), graph.nodes.end(),
                                   [&](const Node& node) { return node.output() == present; });
  if (concat == graph.nodes.end() || concat->op != "Concat")
    return "its output is not the result of a Concat";
  if (concat->inputs.size() != 2 || concat->input(0) != past)
    return "its Concat does not join the state itself and one new part";
  Symbols& symbols = *graph.symbols;
  if (stage_of(graph, *concat) > 0) return "the length of its new part depends on data";

  cache.length = graph[present].shape[cache.axis];
  Shape full = graph[present].shape;
  const Extent doubled = symbols.maximum(symbols.multiply(cache.length, 2), kLeastCacheRoom);
  const Extent more = symbols.multiply(symbols.less(cache.room, cache.length),
                                       symbols.subtract(doubled, cache.room));
  full[cache.axis] =
      cache.is_bounded ? symbols.maximum(cache.room, cache.length) : symbols.add(cache.room, more);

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
  const TensorId done = graph.outputs[cache.output] = shaped({0});
  const TensorId filled = shaped(full);
  const TensorId before = builder.integer(graph[past].shape[cache.axis]);
  const Attributes axis = {{"axis", cache.axis}};
  const std::string name = concat->name;
  *concat = {name, "CacheAppend", {cache.store, before, concat->input(1)}, {filled, done}, axis};
  graph.nodes.insert(concat + 1,
                     {name, "CacheRead", {filled, builder.integer(cache.length)}, {present}, axis});
  graph.nodes.insert(graph.nodes.begin(), {name, "CacheRead", {cache.store, before}, {past}, axis});
  return "";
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

int growing_axis(const Shape& before, const Shape& after) {
  int found = -1;
  for (int axis = 0; before.rank() == after.rank() && axis < before.rank(); ++axis) {
    if (after[axis] == before[axis]) continue;
    if (after[axis] < before[axis] || found >= 0) return -1;
    found = axis;
  }
  return found;
}

void append_in_place(Graph& graph, std::span<Cache> caches, const Options& options) {
  // Exporters start a cache by joining its past to nothing.
  Rewriter rewriter(graph, options);
  rewriter.sweep([&](const Node& node) {
    const bool copies = node.op == "Concat" && node.inputs.size() == 1;
    if (copies) rewriter.assign(node.output(), node.input(0));
    return copies;
  });
  for (Cache& cache : caches) {
    if (cache.store == kAbsent) cache.obstacle = rewrite_append(graph, cache);
  }
}

void read_in_place(Graph& graph, const Options& options) {
  Readers readers;
  Rewriter rewriter(graph, options);
  rewriter.sweep([&](const Node& node) { return readers.rewrite(rewriter, node); });
  for (Node& node : graph.nodes) {
    if (node.op != "CacheRead") continue;
    const auto axis = static_cast<int>(node.attributes.integer("axis"));
    if (graph[node.output()].shape.product(0, axis) == 1) node.op = "CacheView";
  }
}

}  // namespace skiff
