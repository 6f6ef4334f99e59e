// Lets matrix products and views read a cache where it lies.
#include "runtime/ops/elementwise.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/caches.h"
#include "runtime/passes/rewriter.h"

namespace skiff {
namespace {

// With more rows than this, a copy of the cache costs less than a product for each row.
constexpr int64_t kMostVectorProducts = 8;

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

}  // namespace skiff
