// The passes for the weights of language models.
#pragma once

#include "runtime/passes/rewriter.h"

namespace skiff {

// Makes a BlockMatMul of each product with block-quantized weights that may round its activations,
// where the CPU has a micro-kernel for that. Products of one input become one step, which rounds it
// and wakes the threads once, unless `optimize` is off: those for Q, K and V, and the two of a
// gated linear unit.
void multiply_in_blocks(Rewriter& graph);

// Makes an Embedding of a Gather whose table is also a product's weights or has 4 bits, so that the
// table is held once, and small.
void share_embedding_tables(Rewriter& graph);

// Whether kernels/encoded_matrix.h can hold a matrix whose K runs along `depth_axis`.
bool is_encoded_matrix(const Graph& graph, const Tensor& weights, int depth_axis);

}  // namespace skiff
