#include "runtime/passes/optimize.h"

#include "runtime/passes/block_products.h"
#include "runtime/passes/integers.h"
#include "runtime/passes/node_order.h"
#include "runtime/passes/patterns.h"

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

}  // namespace

void optimize(Graph& graph, const Options& options) {
  Rewriter rewriter(graph, options);
  widen_half_floats(rewriter);
  simplify(rewriter);
  fuse_activations(rewriter);
  if constexpr (has_family("normalization")) fuse_normalizations(rewriter);
  if constexpr (has_family("attention")) fuse_attention(rewriter);
  cancel_transposes_across_reshapes(rewriter);
  recognize_channel_shuffles(rewriter);
  sink_transposes(rewriter);
  drop_trivial_transposes(rewriter);
  simplify(rewriter);
  if constexpr (has_family("normalization")) fuse_normalization_parameters(rewriter);
  absorb_zero_padding(rewriter);
  if constexpr (has_family("block_matmul")) share_embedding_tables(rewriter);
  compute_in_integers(rewriter);
  move_epilogues_before_reshapes(rewriter);
  fuse_epilogues(rewriter);
  if constexpr (has_family("block_matmul")) multiply_in_blocks(rewriter);
  if constexpr (has_family("normalization")) fuse_normalization_residuals(rewriter);
  if constexpr (has_family("attention")) merge_attention_projections(rewriter);
  average_before_widening(rewriter);
  read_planes_directly(rewriter);
  if constexpr (has_family("channels")) avoid_channel_copies(rewriter);
  if constexpr (has_family("formula")) join_elementwise_nodes(rewriter);
  order_for_low_peak(graph);
}

}  // namespace skiff
