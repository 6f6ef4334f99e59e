#include "runtime/control/growth.h"

#include <algorithm>
#include <cstring>

#include "runtime/ops/registry.h"
#include "runtime/passes/rewriter.h"

namespace skiff {
namespace {

bool same_small_value(const Tensor& a, const Tensor& b) {
  constexpr int64_t kMostElements = 64;
  if (!a.is_constant() || !b.is_constant() || a.shape.elements() > kMostElements) return false;
  // A check would fail on what is not finite.
  const LoadedConstant value(a);
  for (int64_t index = 0; index < value.elements(); ++index) {
    if (!__builtin_isfinite(value.real(index))) return false;
  }
  return a.bytes() == 0 || std::memcmp(value.data, b.value.load().data, a.bytes()) == 0;
}

// `value` as plainly as the two ends allow.
TensorId settled(Rewriter& graph, TensorId value, const Tensor& low, const Tensor& high) {
  if (graph[value].is_constant() || low.dynamic || high.dynamic || low.shape != high.shape ||
      low.type != graph[value].type || low.shape != graph[value].shape) {
    return value;
  }
  if (same_small_value(low, high)) {
    const TensorId constant = graph.constant(low.type, low.shape, low.value);
    graph.op_n("AssertEqual", {constant, value}, 0, {{"maxerr", 0.0}});
    return constant;
  }
  if (!graph[value].dynamic) return value;
  const TensorId fixed = graph.op("Settle", {value});
  graph[fixed].dynamic = false;
  graph[fixed].value_at_capacity = graph[value].value_at_capacity;
  return fixed;
}

// A tensor that is a cache, seen as a batch of matrices where `matrices` is set.
struct CacheUse {
  TensorId store, ruler;
  int axis;  // of the length, in this tensor
  bool matrices;
  bool transposed = false;
  int64_t group = 1;  // how often each matrix is repeated
  double scale = 1;
};

class InPlace {
 public:
  InPlace(Graph& graph, const GrowingAxes& reshapes) : graph_(graph), reshapes_(reshapes) {}

  // Leaves reads of the whole cache, which the sweep then makes needless.
  void rewrite_append(Cache& cache) {
    const TensorId past = graph_.inputs[cache.input];
    const TensorId present = graph_.outputs[cache.output];
    const auto concat = std::find_if(graph_.nodes.begin(), graph_.nodes.end(),
                                     [&](const Node& node) { return node.output() == present; });
    if (concat == graph_.nodes.end() || concat->op != "Concat" || concat->inputs.size() != 2 ||
        concat->input(0) != past || !graph_[past].dynamic || graph_[present].bytes() == 0) {
      return;
    }
    const Shape full = graph_[present].shape;
    GraphBuilder builder(graph_);
    cache.store = builder.input(graph_[past].name, graph_[past].type, full);
    const auto ruler_for = [&](TensorId id) {
      const TensorId ruler =
          builder.constant(DType::u8, {graph_[id].shape[cache.axis]}, Constant());
      graph_[ruler].dynamic = true;
      uses_[id] = {cache.store, ruler, cache.axis,
                   cache.axis >= std::max(full.rank(), 2) - 2 && full.rank() >= 2};
      return ruler;
    };
    const TensorId before = graph_.inputs[cache.input] = ruler_for(past);
    const TensorId after = graph_.outputs[cache.output] = ruler_for(present);

    const Attributes axis = {{"axis", cache.axis}};
    const char* read = full.product(0, cache.axis) == 1 ? "CacheView" : "CacheRead";
    const std::string name = concat->name;
    *concat = {name, "CacheAppend", {cache.store, before, concat->input(1)}, {after}, axis, {}};
    graph_.nodes.insert(concat + 1, {name, read, {cache.store, after}, {present}, axis, {}});
    graph_.nodes.insert(graph_.nodes.begin(),
                        {name, read, {cache.store, before}, {past}, axis, {}});
  }

  bool rewrite_reader(Rewriter& graph, const Node& node) {
    if (node.op == "MatMul") return multiply(graph, node);
    if (node.op == "Attention") return attend(graph, node);
    const CacheUse* use = use_of(node.input(0));
    if (use == nullptr) return false;
    if (node.op == "Shape") return measure(graph, node, *use);
    if (use->matrices) follow(graph, node, *use);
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
          from.slice(0, rank - 3) != to.slice(0, rank - 3)) {
        return;
      }
      use.group *= to[rank - 3];
    } else if (op_def(node.op).view && !op_def(node.op).never_fold && same_matrices) {
      use.axis += rank - from.rank();
      if (node.op == "Reshape" && !grows_along(node.output(), use.axis)) return;
    } else {
      return;
    }
    uses_[node.output()] = use;
  }

  bool grows_along(TensorId reshaped, int axis) const {
    const auto found = reshapes_.find(reshaped);
    return found != reshapes_.end() && found->second == axis;
  }

  static bool measure(Rewriter& graph, const Node& node, const CacheUse& use) {
    const Shape& shape = graph[node.input(0)].shape;
    const TensorId extents =
        graph.concat({graph.integers(shape.slice(0, use.axis)), graph.op("Shape", {use.ruler}),
                      graph.integers(shape.slice(use.axis + 1, shape.rank()))},
                     0);
    graph.assign(node.output(), graph.slice(extents, 0, node.attributes.integer("start", 0),
                                            node.attributes.integer("end", kMaxRank)));
    return true;
  }

  bool multiply(Rewriter& graph, const Node& node) const {
    const CacheUse* use = use_of(node.input(1));
    if (use == nullptr || !use->matrices || node.inputs.size() != 2) return false;
    const Shape& a = graph[node.input(0)].shape;
    const Shape& b = graph[node.input(1)].shape;
    const int batch = b.rank() - 2;
    if (a.rank() != b.rank() || a.slice(0, batch) != b.slice(0, batch) ||
        graph[node.input(0)].type != DType::f32 || node.attributes.flag("transpose_a") ||
        node.attributes.has("activation")) {
      return false;
    }
    graph.op_into(node.outputs, "CacheMatMul", {node.input(0), use->store, use->ruler},
                  {{"transpose_b", use->transposed != node.attributes.flag("transpose_b")},
                   {"grows_in_rows", (use->axis == batch) != use->transposed},
                   {"group", use->group},
                   {"scale", use->scale}});
    return true;
  }

  // Attention reads the whole store, and is told how many of its keys count.
  bool attend(Rewriter& graph, const Node& node) const {
    const CacheUse* keys = use_of(node.input(1));
    const CacheUse* values = use_of(node.input(2));
    const std::string_view layout =
        node.attributes.word("kv_layout", node.attributes.word("layout", "BHSD"));
    if (keys == nullptr || values == nullptr || keys->group != values->group || layout != "BHSD" ||
        node.input(4) != kAbsent || node.output(3) != kAbsent) {
      return false;
    }
    const Shape& seen = graph[node.input(1)].shape;
    for (const CacheUse* use : {keys, values}) {
      const Shape& stored = graph[use->store].shape;
      if (use->transposed || use->scale != 1 || use->axis != 2 || seen.rank() != 4 ||
          stored.rank() != 4 || stored[0] != seen[0] || stored[2] != seen[2]) {
        return false;
      }
    }
    Node reader = node;
    if (const TensorId mask = node.input(3); mask != kAbsent) {
      if (graph[mask].shape.empty() || graph[mask].shape.back() != seen[2]) return false;
      reader.attributes.set({"short_mask", true});
    }
    reader.inputs = {
        node.input(0), keys->store, values->store, node.input(3),
        graph.binary("min", graph.op("Shape", {keys->ruler}), graph.op("Shape", {values->ruler}))};
    const bool dynamic = graph[node.output()].dynamic;
    graph.add(reader);
    graph[node.output()].dynamic = dynamic;
    return true;
  }

  Graph& graph_;
  const GrowingAxes& reshapes_;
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

Graph specialize_growing(const Graph& plain, const Graph& shortest, std::vector<InputFacts> inputs,
                         const Options& options, GrowingAxes& reshapes) {
  std::vector<InputFacts> fixed = inputs;
  for (InputFacts& input : fixed) input.dynamic = false;
  const Graph longest = specialize(plain, fixed, options);

  Graph graph = ready_to_specialize(plain, inputs, options);
  Rewriter rewriter(graph, options);
  rewriter.sweep(
      [&](const Node& node) {
        Node copy = node;
        for (TensorId& id : copy.outputs) {
          if (id != kAbsent) id = rewriter.tensor(graph[id].name);
        }
        rewriter.add(copy);
        for (size_t index = 0; index < node.outputs.size(); ++index) {
          const TensorId id = node.outputs[index];
          if (id == kAbsent) continue;
          if (node.op == "Reshape" && !shortest[id].dynamic && !longest[id].dynamic)
            reshapes[copy.outputs[index]] = growing_axis(shortest[id].shape, longest[id].shape);
          rewriter.assign(id, settled(rewriter, copy.outputs[index], shortest[id], longest[id]));
        }
        return true;
      },
      Rewriter::Scope::all_nodes);
  return graph;
}

void append_in_place(Graph& graph, std::span<Cache> caches, const GrowingAxes& reshapes,
                     const Options& options) {
  // Exporters start a cache by joining its past to nothing.
  Rewriter first(graph, options);
  first.sweep(
      [&](const Node& node) {
        const bool copies = node.op == "Concat" && node.inputs.size() == 1;
        if (copies) first.assign(node.output(), node.input(0));
        return copies;
      },
      Rewriter::Scope::all_nodes);
  InPlace in_place(graph, reshapes);
  for (Cache& cache : caches) in_place.rewrite_append(cache);
  Rewriter rewriter(graph, options);
  rewriter.sweep([&](const Node& node) { return in_place.rewrite_reader(rewriter, node); },
                 Rewriter::Scope::all_nodes);
}

}  // namespace skiff
