// Rewrites the operators of 2019 as those of the core set, one node at a time.
//
// Those files store every tensor's dims, and leave much to them: a layout, a rounding, a target
// shape. So this builder infers each node as it is added. Where a file can be read in two ways, a
// rule asks second_reading(): the answer is false at first, and true only once that has
// contradicted the operands or the stored dims.
#pragma once

#include <optional>

#include "runtime/format/container.h"
#include "runtime/graph/builder.h"
#include "runtime/passes/options.h"

namespace skiff {

constexpr bool is_original_op(fb::OpT tag) { return tag > fb::OpT::NONE && tag <= fb::OpT::Cast; }

// `graph` has the tensors of `stored`, and a node for each of its nodes in the same order. Those
// for original operators, which need only a name and operands, are replaced.
void translate_original_ops(Container& file, const fb::SubGraphDef& stored, Graph& graph);

class Translation final : public GraphBuilder {
 public:
  Translation(Container& file, const fb::SubGraphDef& stored, Graph& graph);

  void translate(const Node& node, const fb::OpDef& op);
  void keep(Node node);
  void add(Node node) override;

  // The rest is for the rules, and speaks of the node at hand.

  Container& file() { return file_; }
  fb::OpT tag() const { return op_->attr_type(); }
  // A table that is left out has all defaults.
  template <class Table>
  const Table& table() const {
    return *static_cast<const Table*>(op_->attr() != nullptr ? op_->attr() : empty_table());
  }
  bool second_reading();

  size_t input_count() const { return node_->inputs.size(); }
  size_t output_count() const { return node_->outputs.size(); }
  // False also for the exporter's literal constants, which have no bytes.
  bool has_input(size_t index) const { return node_->input(index) != kAbsent; }
  TensorId input(size_t index = 0) const;
  // Needs no value.
  Shape input_shape(size_t index) const;
  std::optional<Shape> stored_shape(size_t output = 0) const;
  // The type in which the output is computed: float32 for a quantized one.
  DType stored_type(DType if_undefined = DType::f32) const;
  // An output of the first input's type that has no parameters of its own takes the input's.
  void pass_on_quantization();

  Shape shape(TensorId id) const;
  DType type(TensorId id) const;

  // Whether the channels of an input are its last axis. The tensor says; the operator's `format`
  // counts only in a second reading.
  bool is_channels_last(TensorId id, fb::DataFormatType format = fb::DataFormatType::NCHW);
  // An input, transposed where its layout is not that of `like`.
  TensorId in_layout_of(TensorId id, TensorId like);

  // Gives an output its value, and checks that against the stored type and dims.
  void give(TensorId result, size_t output = 0);
  // The same for a result that has the layout of the input `like`, or the one given. It is
  // transposed where the output is stored in the other.
  void give_like(TensorId result, TensorId like) { give_in(channels_last_[like], result, like); }
  void give_in(bool channels_last, TensorId result, TensorId like, bool honour_last_conv = false);

 private:
  struct Facts {
    DType type = DType::unknown;  // and then the shape is unknown too
    Shape shape;
  };

  static const void* empty_table();
  static DType real_type(const Tensor& tensor) {
    return tensor.quantization ? DType::f32 : tensor.type;
  }
  static Facts stored_facts(const Tensor& tensor);
  Facts facts(TensorId id) const;
  void infer(const Node& node);
  void try_reading();
  TensorId stored_input(size_t index) const;
  bool is_labelled_nhwc(TensorId id) const;
  TensorId to_layout(bool channels_last, TensorId id);

  Container& file_;
  const fb::SubGraphDef& stored_;
  Options options_;
  std::vector<Facts> inferred_;      // by tensor
  std::vector<bool> channels_last_;  // by stored tensor

  const Node* node_ = nullptr;
  const fb::OpDef* op_ = nullptr;
  std::vector<bool> answers_;  // of second_reading(), in the order asked
  size_t asked_ = 0;
  size_t first_node_ = 0;
};

// The rules, in original_*.cpp.
void translate_node(Translation& graph);
void translate_movement(Translation& graph);
void translate_convolution(Translation& graph);
void translate_pooling(Translation& graph);
void translate_resize(Translation& graph);
TensorId activate(Translation& graph, TensorId x, fb::ActivationType type);
// Casts a float operand to the float type of `x`.
TensorId in_type_of(Translation& graph, TensorId id, TensorId x);
TensorId weights_for(Translation& graph, size_t index, TensorId x);
// A bias, which takes the scale of the products where it is a bare int32.
TensorId bias_for(Translation& graph, size_t index, TensorId x, TensorId weights);

}  // namespace skiff
