// The one graph type. Importers and the loader make a plain graph, in which only inputs and
// constants need a type and a shape. specialize() makes a copy in which every tensor has both.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/tensor_view.h"
#include "platform/error.h"
#include "runtime/graph/attributes.h"
#include "runtime/graph/constant.h"
#include "runtime/graph/limits.h"
#include "runtime/graph/op_name.h"
#include "runtime/graph/symbols.h"

namespace skiff {

// A position in Graph::tensors. No pass changes what an id stands for.
using TensorId = int32_t;
inline constexpr TensorId kAbsent = -1;

// In a plain graph, an extent that the caller chooses or that follows from such a one.
inline constexpr int64_t kUnknownExtent = -1;

// real = scale * (q - zero_point), with one pair for the tensor or one per position along `axis`.
struct Quantization {
  std::vector<float> scales;
  std::vector<int32_t> zero_points;  // as many as scales
  int axis = 0;

  explicit operator bool() const { return !scales.empty(); }
  bool operator==(const Quantization&) const = default;
};

// How a constant is stored, where that is smaller than its type. Kernels pack this form, and never
// see the expansion. All parts are constants of the same graph.
struct Encoding {
  // For floats: float16 or integers of the same shape, of which they are the exact expansion.
  TensorId values = kAbsent;
  // The parameters of such integers have their rank, and each covers an equal box of them.
  TensorId scales = kAbsent, zero_points = kAbsent;
  // For integers: bytes that hold two of them each, the first in the low half.
  TensorId nibbles = kAbsent;

  explicit operator bool() const { return values != kAbsent; }
};

struct Tensor {
  std::string name;
  DType type = DType::unknown;
  Shape shape;
  bool has_shape = false;
  std::vector<std::string> extent_names;  // empty, or one per axis
  Quantization quantization;
  Constant value;                // constants only
  int64_t recorded_offset = -1;  // in the converter's plan; shown, never trusted

  // The rest is set by specialize() and the passes.

  // It then has its shape, which may hold expressions over the graph's symbols.
  bool is_inferred = false;
  size_t example_bytes = 0;  // where it does
  // For a short tensor whose values follow from the symbols. No node produces it.
  std::vector<Extent> elements;
  Encoding encoding;
  TensorId transpose_of = kAbsent;  // for a constant matrix
  // Where a pass changed the layout: transposing this by `origin_order` gives tensor `origin`.
  TensorId origin = kAbsent;
  Shape origin_order;

  bool is_constant() const { return static_cast<bool>(value); }
  // Whether its elements are known before any step reads them.
  bool has_value() const { return is_constant() || !elements.empty(); }
  bool is_dynamic() const;
  size_t bytes() const { return is_dynamic() ? example_bytes : checked_bytes(type, shape); }
};

// For Node::begins_stage, until a Rewriter has given it a number.
inline constexpr int kNewStage = -1;

struct CustomBinding;

struct Node {
  std::string name;
  OpName op;
  std::vector<TensorId> inputs;  // kAbsent for an optional one that is left out
  std::vector<TensorId> outputs;
  Attributes attributes;
  std::optional<Policy> policy;
  int begins_stage = 0;  // where it computes symbols, or has its outputs' shapes checked
  std::shared_ptr<const CustomBinding> custom;  // of a Custom node; null in a plain graph

  TensorId input(size_t index) const { return index < inputs.size() ? inputs[index] : kAbsent; }
  TensorId output(size_t index = 0) const {
    return index < outputs.size() ? outputs[index] : kAbsent;
  }
};

// The body of a control-flow operator is a graph in an attribute. It sees only its own inputs.
struct Graph {
  std::string name;
  std::deque<Tensor> tensors;  // a deque, so that adding one leaves references valid
  std::vector<Node> nodes;     // producers first, once checked
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  uint64_t recorded_arena_bytes = 0;
  std::shared_ptr<Symbols> symbols;  // null in a plain graph

  Tensor& operator[](TensorId id) { return tensors[static_cast<size_t>(id)]; }
  const Tensor& operator[](TensorId id) const { return tensors[static_cast<size_t>(id)]; }
};

// The state and the bounds that a file declares, as the options of those names do.
struct Declarations {
  std::map<std::string, std::string> ties;  // output name -> the input that it feeds
  std::map<std::string, Shape> largest_shapes;
  std::map<std::string, int64_t> largest_extents;
};

// What a file holds.
struct Module {
  std::string name;
  std::vector<Graph> entries;  // the first is the default
  std::map<std::string, std::string> metadata;
  Policy policy;
  uint64_t memory_budget = 0;
  uint32_t shift_factor = 0;
  Declarations declared;                             // for all entries
  std::map<std::string, Declarations> declared_for;  // by an entry's name; these come first
};

// A constant's elements, kept alive as long as this is.
struct LoadedConstant : TensorView {
  explicit LoadedConstant(const Tensor& tensor) : LoadedConstant(tensor, tensor.value.load()) {}
  LoadedConstant(const Tensor& tensor, Blob value);
  Blob storage;
};

// A tensor's type and example shape, without data.
TensorView example_of(const Graph& graph, TensorId id);

// `node "name" (Op)`
std::string describe(std::string_view name, std::string_view op);

// Runs `action`, and names the node in any error.
template <class Action>
auto at_node(const Node& node, const Action& action) {
  try {
    return action();
  } catch (Error& error) {
    error.locate(describe(node.name, node.op));
    throw;
  }
}

}  // namespace skiff
