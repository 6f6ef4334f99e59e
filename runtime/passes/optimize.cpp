#include "runtime/passes/optimize.h"

#include <algorithm>

#include "kernels/selection.h"
#include "kernels/stored_types.h"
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

// A selective build leaves out families of operators, and with them the passes that make those.
consteval bool has_family(std::string_view name) {
  bool found = false;
#define SKIFF_OP_FAMILY(family) found = found || name == #family;
#include "runtime/ops/families.def"
#undef SKIFF_OP_FAMILY
  return found;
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
    if constexpr (has_family("block_matmul")) multiply_in_blocks(rewriter);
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
  if constexpr (has_family("normalization")) fuse_normalizations(rewriter);
  if constexpr (has_family("rotary")) fuse_rotations(rewriter);
  if constexpr (has_family("attention")) fuse_attention(rewriter);
  if (holds_any(graph, "Transpose")) {
    use(Component::transposes);
    cancel_transposes_across_reshapes(rewriter);
    recognize_channel_shuffles(rewriter);
    sink_transposes(rewriter, has_family("reordering") ? sink_across_reshapes : nullptr);
    drop_trivial_transposes(rewriter);
  }
  simplify(rewriter);
  if constexpr (has_family("normalization")) fuse_normalization_parameters(rewriter);
  absorb_zero_padding(rewriter);
  if constexpr (has_family("block_matmul")) share_embedding_tables(rewriter);
  compute_in_integers(rewriter);
  if (holds_any(graph, "Unary Binary")) {
    use(Component::epilogues);
    move_epilogues_before_reshapes(rewriter);
    fuse_epilogues(rewriter);
  }
  if constexpr (has_family("block_matmul")) multiply_in_blocks(rewriter);
  if constexpr (has_family("normalization")) fuse_normalization_residuals(rewriter);
  if constexpr (has_family("attention")) merge_attention_projections(rewriter);
  if constexpr (has_family("attention")) read_heads_in_place(rewriter);
  if (holds_any(graph, "Reduce")) {
    use(Component::epilogues);
    average_before_widening(rewriter);
  }
  if constexpr (has_family("resize") && has_family("elementwise") && has_family("movement"))
    convolve_before_enlarging(rewriter);
  if (holds_any(graph, "Transpose")) {
    use(Component::transposes);
    read_planes_directly(rewriter);
  }
  if constexpr (has_family("reordering") && has_family("rearrange")) merge_block_shuffles(rewriter);
  if constexpr (has_family("reordering")) gather_reordered_rows(rewriter);
  if constexpr (has_family("channels")) avoid_channel_copies(rewriter);
  if (options.precision != Precision::float32) {
    use(Component::precision);
    if (SKIFF_WITH_16_BITS != 0) assign_precisions(rewriter, written);
  }
  if constexpr (has_family("formula")) join_elementwise_nodes(rewriter);
  if (!has_only_one_order(graph)) {
    use(Component::node_order);
    order_for_low_peak(graph);
  }
}

void optimize_with_caches(Graph& graph, std::span<Cache> caches, const Options& options) {
  const bool has_caches = has_family("cache") && !caches.empty();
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
