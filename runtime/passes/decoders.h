// The passes for what stands around attention in a decoder. caches.h has those for the cache
// itself.
#pragma once

#include "runtime/passes/rewriter.h"

namespace skiff {

// Makes one step of a rotary embedding that is spelled out.
void fuse_rotations(Rewriter& graph);
// Lets rotations and caches read their rows where the projections have left them.
void read_heads_in_place(Rewriter& graph);
// Keeps one of the nodes that compute the same thing. Exporters give each layer its own copy of the
// arithmetic on masks and positions.
void share_equal_nodes(Rewriter& graph);

}  // namespace skiff
