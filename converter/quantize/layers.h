// A float graph in the form that quantization starts from.
//
// The quantizer edits the plain graph, so that open shapes stay open. What that does not say
// (types, ranks, which tensors are constant) it looks up in one specialization, whose tensor ids
// are the same.
#pragma once

#include <map>

#include "runtime/graph/graph.h"

namespace skiff {

// A node with constant float32 weights: a convolution, a matrix product or a table look-up.
struct Layer {
  size_t weights_input = 1;
  int channel_axis = -1;  // of the weights; -1 where the output channels lie along no single one
};

struct FloatGraph {
  Graph graph;
  Graph facts;
  std::map<size_t, Layer> layers;  // by position in graph.nodes

  // Constant for every input shape.
  bool is_constant(TensorId id) const;
  bool is_activation(TensorId id) const;
};

// Finds the layers, stores their weights and biases, and folds into each the batch norm, the scales
// and shifts and the clamp that follow it. A sum or product takes in its clamp as well.
FloatGraph fold_layers(Graph plain, Graph facts);

// Removes the nodes and constants that nothing reads, and sorts the nodes.
void drop_unused(Graph& graph, const Limits& limits);

}  // namespace skiff
