// One TFLite subgraph on its way into a graph: which tensor each of its indices stands for.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "converter/tflite/file.h"
#include "converter/tflite/selection.h"
#include "runtime/graph/builder.h"

namespace skiff::tflite {

// A complex tensor becomes two real ones.
enum class Part { real, imaginary };

struct Variables;

class Scope {
 public:
  // `outer` is the scope whose operator names this subgraph, if there is one.
  Scope(File& file, GraphBuilder& builder, int64_t subgraph, const Scope* outer);

  File& file() const { return file_; }
  GraphBuilder& builder() const { return builder_; }
  const fb::SubGraph& source() const { return source_; }
  const Scope* outer() const { return outer_; }

  const fb::Tensor& stored(int64_t index) const;
  // Made when it is first asked for, so that what nothing uses can be of any kind.
  TensorId tensor(int64_t index, Part part = Part::real);
  // The same, but a constant is made anew, so that one reader can see it in its own way.
  TensorId unshared(int64_t index);
  void bind(int64_t index, TensorId id);

  // Shared by the scopes that write into one graph; see variables.h.
  Variables& variables() const { return *variables_; }
  // The variable that each resource tensor stands for.
  std::map<int32_t, int64_t>& handles() { return handles_; }

  // Those that an output or a variable depends on, or the chosen ones.
  void import_operators();
  void import_operators(const std::vector<bool>& is_chosen);

 private:
  TensorId make_tensor(const fb::Tensor& stored, bool is_written);
  TensorId make_packed(const fb::Tensor& stored, const Blob& data);
  TensorId block_parameter(int32_t index, const Shape& weights);
  void import_operator(const fb::Operator& op, size_t position);

  File& file_;
  GraphBuilder& builder_;
  const fb::SubGraph& source_;
  const Scope* outer_;
  int64_t depth_;
  std::vector<std::array<TensorId, 2>> tensors_;
  std::vector<bool> is_written_;  // by an operator, or as an input
  bool computes_in_integers_ = false;
  std::shared_ptr<Variables> variables_;
  std::map<int32_t, int64_t> handles_;
};

Graph import_entry(File& file, const Selection& selection);

// Writes a subgraph's operators into the graph of `outer`, and returns its outputs.
std::vector<TensorId> inline_subgraph(Scope& outer, int64_t index,
                                      const std::vector<TensorId>& inputs);

// Fails on what Skiff has no type for. A complex type gives that of its parts.
DType element_type(fb::TensorType type);
bool is_complex(const fb::Tensor& stored);
// With kUnknownExtent where the model leaves an extent open.
Shape declared_shape(const fb::Tensor& stored);
Quantization quantization_of(File& file, const fb::Tensor& stored);

}  // namespace skiff::tflite
