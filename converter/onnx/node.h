// What a handler sees of one ONNX node. It reads inputs and attributes, writes Skiff's nodes with
// `graph`, and gives each output a value. An input or attribute that it leaves unread makes the
// node unsupported, as does an output without a value once something reads it.
//
// Only constants and graph inputs have a type and a shape here. Whatever depends on those belongs
// in an operator's `lower` hook.
#pragma once

#include <span>

#include "converter/onnx/proto.h"
#include "runtime/graph/builder.h"

namespace skiff::onnx {

class OnnxNode;
class Scope;
struct Value;

// A row in a family's table; see families.def.
struct Handler {
  std::string_view op_type;
  void (*import)(OnnxNode&);
  std::string_view variant = {};  // lets one function serve several operators
  std::string_view domain = {};
};

// The domain of ONNX Runtime's own operators.
inline constexpr std::string_view kMicrosoft = "com.microsoft";

// Nested graphs that take their own inputs and then one for each capture: the tensors of the
// enclosing graph that any of them reads. Small constants are copied in, not captured.
struct Bodies {
  std::vector<std::shared_ptr<Graph>> graphs;
  std::vector<TensorId> captures;
};

class OnnxNode {
 public:
  OnnxNode(Scope& scope, const NodeProto& proto, std::string_view variant, int64_t opset);

  GraphBuilder& graph;

  std::string_view op_type() const { return proto_.op_type; }
  std::string_view variant() const { return variant_; }
  int64_t opset() const { return opset_; }  // of the node's domain

  size_t input_count() const { return proto_.inputs.size(); }
  bool has_input(size_t index) const;
  TensorId input(size_t index = 0);
  TensorId optional_input(size_t index);  // kAbsent where it is left out
  // All from `first` on, with kAbsent for those left out, and none of those at the end.
  std::vector<TensorId> inputs(size_t first = 0);
  // Null unless the input is an initializer or comes from a Constant node.
  const Tensor* constant_input(size_t index);
  // Like input(), but a constant of 2 or 4 bits comes as 8-bit integers. `bits`
  // receives that width, or 0.
  TensorId widened_input(size_t index, int* bits = nullptr);
  TensorId optional_widened_input(size_t index, int* bits = nullptr);
  // A list of integers that older opsets gave as an attribute. kAbsent where there is neither.
  TensorId list_operand(size_t index, std::string_view attribute);
  void ignore_input(size_t index);

  size_t output_count() const { return proto_.outputs.size(); }
  bool has_output(size_t index) const;
  void set_output(size_t index, TensorId value);  // does nothing where it is left out
  void set_output(TensorId value) { set_output(0, value); }
  // Writes one node that has this node's outputs.
  void emit(std::string_view op, std::vector<TensorId> inputs, Attributes attributes = {});
  // The same for an operator that needs all its `outputs`, read or not.
  void emit_n(std::string_view op, std::vector<TensorId> inputs, size_t outputs,
              Attributes attributes = {});

  // A getter without a fallback fails where the attribute is absent; lists are empty there.
  bool has(std::string_view name) const;
  int64_t integer(std::string_view name);
  int64_t integer(std::string_view name, int64_t fallback);
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback) != 0; }
  double real(std::string_view name, double fallback);
  std::string_view word(std::string_view name);
  std::string_view word(std::string_view name, std::string_view fallback);
  // One of the space-separated `words`; the first where the attribute is absent.
  std::string_view choice(std::string_view name, std::string_view words);
  DType type(std::string_view name, DType fallback = DType::unknown);
  std::vector<int64_t> integers(std::string_view name);
  std::vector<double> reals(std::string_view name);
  std::vector<std::string_view> words(std::string_view name);
  TensorId tensor(std::string_view name);  // dense or sparse
  TensorId floats(std::string_view name);  // a list of numbers, as float32
  Bodies bodies(std::initializer_list<std::string_view> names);
  // Those of the space-separated attributes that are present, unchanged.
  Attributes copy(std::string_view names);
  // For an attribute of which only the default is supported.
  void require_default(std::string_view name, int64_t value);
  // For attributes that cannot change the result. Space-separated.
  void ignore(std::string_view names);

  // Operands that may be sequences or optional values; see scope.h.
  Value value(size_t index);
  void set_value(size_t index, const Value& value);
  // Gives up without a word, since an input comes from a node that is refused already.
  void skip();
  // To be called before making more tensors than the node's size in the file accounts for.
  void spend_on_tensors(size_t count);

  Scope& scope() { return scope_; }

  void check_all_read() const;

 private:
  const AttributeProto* read(std::string_view name);
  const AttributeProto& read_required(std::string_view name);
  std::string_view input_name(size_t index);

  Scope& scope_;
  const NodeProto& proto_;
  std::string_view variant_;
  int64_t opset_;
  std::vector<bool> inputs_read_, attributes_read_;
};

// The handler of an operator that Skiff spells as ONNX does. The variant lists its attributes.
void same_in_skiff(OnnxNode& node);

}  // namespace skiff::onnx
