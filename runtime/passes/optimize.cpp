#include "runtime/passes/optimize.h"

#include <algorithm>

#include "kernels/selection.h"
#include "kernels/stored_types.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/block_products.h"
#include "runtime/passes/caches.h"
#include "runtime/passes/decoders.h"
#include "runtime/passes/integers.h"
#include "runtime/passes/node_order.h"
#include "runtime/passes/patterns.h"
#include "runtime/passes/precision.h"
#include "runtime/passes/rearrangements.h"

namespace skiff {
namespace {

// The operators that a pass may make.
struct Makes {
  consteval Makes(const char* first, const char* second = nullptr, const char* third = nullptr)
      : ops{first, second, third} {
    for (const char* op : ops) are_kept = are_kept && (op == nullptr || has_operator(op));
  }
  const char* ops[3];
  bool are_kept = true;
};

// A selective build has a pass only along with those operators. So a pass that changes a model
// keeps them, whether it has made them or not.
[[gnu::always_inline]] inline void apply(void (*pass)(Rewriter&), Rewriter& graph, Makes makes) {
  if (!makes.are_kept) return;
  const size_t before = graph.changes();
  pass(graph);
  if (kLeftOutComponents != 0 || graph.changes() == before) return;
  for (const char* op : makes.ops) {
    if (op != nullptr) op_def(op);
  }
}

bool holds_any(const Graph& graph, std::string_view ops) {
  return std::any_of(graph.nodes.begin(), graph.nodes.end(),
                     [ops](const Node& node) { return word_index(ops, node.op) >= 0; });
}

// So it is where each node reads the one before it.
bool has_only_one_order(const Graph& graph) {
  const auto are_independent = [](const Node& before, const Node& node) {
    return std::none_of(before.outputs.begin(), before.outputs.end(), [&](TensorId id) {
      return id != kAbsent && std::count(node.inputs.begin(), node.inputs.end(), id) != 0;
    });
  };
  return std::adjacent_find(graph.nodes.begin(), graph.nodes.end(), are_independent) ==
         graph.nodes.end();
}

bool reads_half_floats(const Graph& graph) {
  const auto is_half = [&](TensorId id) {
    return id != kAbsent && is_narrow_float(graph[id].type);
  };
  return std::any_of(graph.nodes.begin(), graph.nodes.end(), [&](const Node& node) {
    return std::any_of(node.inputs.begin(), node.inputs.end(), is_half);
  });
}

}  // namespace

void optimize(Graph& graph, const Options& options) {
  Rewriter rewriter(graph, options);
  if (!options.optimize) {
    // That rounding is part of what a model computes.
    apply(multiply_in_blocks, rewriter, {"BlockMatMul"});
    return;
  }
  const std::vector<Node> written =
      options.kept_in_float32.empty() ? std::vector<Node>() : graph.nodes;
  if (reads_half_floats(graph)) {
    use(Component::half_floats);
    widen_half_floats(rewriter);
  }
  simplify(rewriter);
  fuse_activations(rewriter);
  apply(fuse_normalizations, rewriter, {"Normalize"});
  apply(fuse_rotations, rewriter, {"Rotate"});
  apply(fuse_attention, rewriter, {"StridedAttention"});
  if (holds_any(graph, "Transpose")) {
    use(Component::transposes);
    cancel_transposes_across_reshapes(rewriter);
    recognize_channel_shuffles(rewriter);
    constexpr bool kHasReorder = has_operator("Reorder");
    sink_transposes(rewriter, kHasReorder ? sink_across_reshapes : nullptr);
    drop_trivial_transposes(rewriter);
  }
  simplify(rewriter);
  apply(fuse_normalization_parameters, rewriter, {"Normalize"});
  absorb_zero_padding(rewriter);
  apply(share_embedding_tables, rewriter, {"Embedding"});
  compute_in_integers(rewriter);
  if (holds_any(graph, "Unary Binary")) {
    use(Component::epilogues);
    move_epilogues_before_reshapes(rewriter);
    fuse_epilogues(rewriter);
  }
  apply(multiply_in_blocks, rewriter, {"BlockMatMul"});
  apply(fuse_normalization_residuals, rewriter, {"Normalize"});
  apply(merge_attention_projections, rewriter, {"StridedAttention"});
  apply(read_heads_in_place, rewriter, {"StridedAttention"});
  if (holds_any(graph, "Reduce")) {
    use(Component::epilogues);
    average_before_widening(rewriter);
  }
  apply(convolve_before_enlarging, rewriter, {"Resize", "Unary", "Expand"});
  if (holds_any(graph, "Transpose")) {
    use(Component::transposes);
    read_planes_directly(rewriter);
  }
  apply(merge_block_shuffles, rewriter, {"Reorder", "DepthToSpace"});
  apply(gather_reordered_rows, rewriter, {"Reorder"});
  apply(avoid_channel_copies, rewriter, {"Channels"});
  if (options.precision != Precision::float32) {
    use(Component::precision);
    if (SKIFF_WITH_16_BITS != 0) assign_precisions(rewriter, written);
  }
  apply(join_elementwise_nodes, rewriter, {"Formula"});
  if (!has_only_one_order(graph)) {
    use(Component::node_order);
    order_for_low_peak(graph);
  }
}

void optimize_with_caches(Graph& graph, std::span<Cache> caches, const Options& options) {
  constexpr bool kHasAppend = has_operator("CacheAppend");
  const bool has_caches = kHasAppend && !caches.empty();
  if (has_caches) op_def("CacheAppend");  // as apply() does
  if (has_caches) append_in_place(graph, caches, options);
  if (has_caches && options.optimize) {
    Rewriter rewriter(graph, options);
    share_equal_nodes(rewriter);
  }
  optimize(graph, options);
  if (!has_caches) return;
  append_in_place(graph, caches, options);
  read_in_place(graph, options);
  narrow_stores(graph, caches, options.cache_type);
}

}  // namespace skiff
