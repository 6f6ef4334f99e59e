// What a handler sees of one TFLite operator, and how it writes Skiff's nodes.
//
// A node with quantized operands means: dequantize, compute, quantize. A tensor that a handler puts
// between two nodes is float, unless moved() makes it.
#pragma once

#include <span>

#include "converter/tflite/scope.h"
#include "runtime/ops/operator.h"
#include "runtime/passes/options.h"

namespace skiff::tflite {

class TfliteNode;

// A row in a family's table. families.def lists the families.
struct Handler {
  enum Flag {
    custom = 1,     // `op` is the name of a custom operator
    each_part = 2,  // on complex tensors it runs twice, for the real and the imaginary parts
    complex = 4,    // it asks for the parts of complex tensors itself
    raw = 8,        // it computes with the integers of its `kept` inputs, as if they had no scale
  };

  std::string_view op;
  void (*import)(TfliteNode&);
  std::string_view variant = {};  // for a function that serves several operators
  int flags = 0;
  InputSet kept = 0;  // see TfliteNode::keep_integers()
};

inline constexpr InputSet kFirstInput = input_set(0), kAllInputs = ~InputSet{0};

class TfliteNode {
 public:
  TfliteNode(Scope& scope, const fb::Operator& source, const Handler& handler,
             std::string_view name)
      : scope_(scope), source_(source), handler_(handler), name_(name) {}
  void import();

  Scope& scope() const { return scope_; }
  GraphBuilder& graph() const { return scope_.builder(); }
  const fb::Operator& source() const { return source_; }
  std::string_view variant() const { return handler_.variant; }
  std::string_view name() const { return name_; }

  // All defaults where the operator has none, or has those of another operator.
  template <class Options>
  const Options& options() const {
    const Options* given = source_.options_type() == fb::OptionsTraits<Options>::enum_value
                               ? static_cast<const Options*>(source_.options())
                               : nullptr;
    return given != nullptr ? *given : *static_cast<const Options*>(empty_table());
  }

  size_t input_count() const { return size_of(source_.inputs()); }
  size_t output_count() const { return size_of(source_.outputs()); }
  bool has_input(size_t index) const;
  // Positions in the subgraph's tensors. These and the following fail on a missing operand.
  int32_t input_index(size_t index) const;
  int32_t output_index(size_t index = 0) const;
  const fb::Tensor& stored_input(size_t index = 0) const {
    return scope_.stored(input_index(index));
  }
  const fb::Tensor& stored_output(size_t index = 0) const {
    return scope_.stored(output_index(index));
  }
  int input_rank(size_t index = 0) const { return shape_of(stored_input(index).shape()).rank(); }
  DType output_type(size_t index = 0) const { return element_type(stored_output(index).type()); }

  TensorId input(size_t index = 0) const;
  TensorId output(size_t index = 0) const;
  TensorId optional_input(size_t index) const { return has_input(index) ? input(index) : kAbsent; }
  std::vector<TensorId> inputs() const;
  std::vector<TensorId> outputs() const;
  TensorId int64_input(size_t index) const { return graph().cast(input(index), DType::i64); }
  // Refuses an input that is not constant.
  LoadedConstant constant_input(size_t index) const;
  int64_t integer_input(size_t index) const;
  // With their quantization even if they are wider than 16 bits.
  TensorId wide_input(size_t index) const;
  TensorId wide_output() const;
  // A wide input that an operator multiplies by its activations, or looks up.
  TensorId weights(size_t index) const;

  // LiteRT copies or compares the integers of these inputs without rescaling them, whatever their
  // parameters and those of the outputs are. From here on, input() and output() show all of them
  // with the parameters of output 0.
  void keep_integers(InputSet inputs) { kept_ = inputs; }

  // Gives output 0 its value.
  void emit(std::string_view op, std::vector<TensorId> inputs, Attributes attributes = {}) const;
  void emit_cast(TensorId value, size_t output_position = 0) const;
  // The same for an operator without the attribute "activation".
  void emit_activated(fb::Activation activation, std::string_view op, std::vector<TensorId> inputs,
                      Attributes attributes) const;

  // A new tensor of the same type and quantization.
  TensorId like(TensorId model) const;
  // A step that moves the elements of its first input, which stay quantized if they are.
  TensorId moved(std::string_view op, std::vector<TensorId> inputs,
                 Attributes attributes = {}) const;
  // The extents of axes [first, last) as int64, and a list of such parts.
  TensorId extents(TensorId x, int first = 0, int last = kMaxRank) const;
  TensorId list(const Shape& values) const { return graph().integers(values); }

 private:
  static const void* empty_table();
  TensorId operand(int32_t index) const;
  TensorId with_quantization(int32_t index) const;
  TensorId stand_in(TensorId id) const;

  Scope& scope_;
  const fb::Operator& source_;
  const Handler& handler_;
  std::string_view name_;
  Part part_ = Part::real;
  InputSet kept_ = 0;
  mutable std::map<TensorId, TensorId> written_for_;  // output -> what the handler writes instead
};

// Adds a fused activation under the attribute `key`.
Attributes with_activation(Attributes attributes, fb::Activation activation,
                           std::string_view key = "activation");

}  // namespace skiff::tflite
