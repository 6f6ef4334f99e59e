// How quantized tensors enter a specialized graph, in which no tensor has parameters of its own.
#pragma once

#include "runtime/graph/builder.h"

namespace skiff {

// Spells out Tensor::quantization: a node reads such a tensor through Dequantize and writes it
// through Quantize. Cast, control flow and data movement between equal parameters see the integers.
void spell_out_quantization(Graph& plain);

// Sets Tensor::encoding on the output of a node that has just been folded, where it has one.
void record_encoding(GraphBuilder& graph, const Node& folded);

// The positions in Node::inputs of the tensors whose elements `node` only moves; else none.
std::vector<size_t> moved_inputs(const Node& node);

}  // namespace skiff
