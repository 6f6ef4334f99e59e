#include "runtime/passes/optimize.h"

namespace skiff {

void optimize(Graph& graph, const Options& options) {
  Rewriter rewriter(graph, options);
  simplify(rewriter);
  sink_transposes(rewriter);
  drop_trivial_transposes(rewriter);
  simplify(rewriter);
  fuse_epilogues(rewriter);
}

}  // namespace skiff
