// The float32 matrices that a graph multiplies by or looks rows up in, wherever it keeps them.
#pragma once

#include <span>

#include "converter/quantize/linear_algebra.h"
#include "runtime/graph/builder.h"

namespace skiff {

// Smaller weights cost more in scales and accuracy than they save.
inline constexpr int64_t kLeastWeights = 1024;

struct Matrix {
  TensorId id = kAbsent;  // a constant of the outermost graph
  int channel_axis = 0;   // of that constant
  size_t channels = 0, depth = 0;
  bool is_multiplied = false, is_table = false;  // both, where an embedding is tied
  size_t readers_in_branches = 0;
  std::vector<std::string> readers;  // the nodes' names

  size_t elements() const { return channels * depth; }
};

// Its elements, with a row for each channel.
struct LoadedMatrix : MatrixView {
  LoadedMatrix(const Tensor& constant, int channel_axis);
  Blob storage;
};

// Makes each matrix one constant, which its MatMul and Gather nodes read directly. Exporters write
// it as several that are equal or each other's transpose, behind a Transpose, or in both branches
// of an If. A branch then takes it as an argument. The graph must have been checked.
std::vector<Matrix> share_matrices(Graph& graph, const Limits& limits);

// Which input of the node could be such a matrix, if any.
std::optional<size_t> matrix_input(const Node& node);

// Calls `edit` for each node that reads one of the tensors as its matrix, in branches too, with
// that tensor's position. It may add nodes.
using ReaderEdit = FunctionRef<void(GraphBuilder& graph, Node& reader, size_t position)>;
void edit_readers(Graph& graph, std::span<const TensorId> ids, ReaderEdit edit);

// For an If. Other graphs that share its branches do not see the change.
void edit_branches(Node& node, FunctionRef<void(Graph&)> edit);

// Has the nodes of this graph read `to` in place of `from`.
void redirect(Graph& graph, TensorId from, TensorId to);

// Whether a name fits any of the patterns, in which * stands for any text.
bool matches_any(std::span<const std::string> patterns, std::span<const std::string> names);
// Fails on a pattern that fits no node.
void require_nodes(const Graph& graph, std::span<const std::string> patterns);

}  // namespace skiff
