#include "converter/tflite/node.h"

#include <limits>

#include "runtime/ops/elementwise.h"

namespace skiff::tflite {

void TfliteNode::import() {
  keep_integers(handler_.kept);
  handler_.import(*this);
  for (const auto& [id, written] : written_for_) {
    graph().op_into({id}, "Cast", {written}, {{"to", graph()[id].type}});
  }
  if ((handler_.flags & Handler::each_part) != 0 && is_complex(stored_output())) {
    part_ = Part::imaginary;
    handler_.import(*this);
  }
}

const void* TfliteNode::empty_table() {
  // A list of fields of 4 bytes, which names none, and a table that points back to it.
  alignas(4) static constexpr uint8_t kBytes[] = {4, 0, 4, 0, 4, 0, 0, 0};
  return kBytes + 4;
}

bool TfliteNode::has_input(size_t index) const {
  return index < input_count() && source_.inputs()->Get(static_cast<uint32_t>(index)) != -1;
}

int32_t TfliteNode::input_index(size_t index) const {
  require(has_input(index), "input ", index, " is missing");
  return source_.inputs()->Get(static_cast<uint32_t>(index));
}

int32_t TfliteNode::output_index(size_t index) const {
  require(index < output_count(), "output ", index, " is missing");
  return source_.outputs()->Get(static_cast<uint32_t>(index));
}

TensorId TfliteNode::operand(int32_t index) const {
  if (!is_complex(scope_.stored(index))) return scope_.tensor(index);
  require_supported((handler_.flags & (Handler::each_part | Handler::complex)) != 0,
                    "it cannot take complex tensors");
  return scope_.tensor(index, part_);
}

// A new tensor with the parameters under which the node keeps integers, or `id` if it has them.
TensorId TfliteNode::stand_in(TensorId id) const {
  const Tensor& tensor = graph()[id];
  Quantization wanted;
  if ((handler_.flags & Handler::raw) == 0) {
    const Tensor& result = graph()[operand(output_index())];
    if (tensor.type != result.type) return id;
    wanted = result.quantization;
    // Parameters by channel need not fit the input's axes, so the integers stand for themselves.
    if (wanted.scales.size() > 1) wanted = {{1}, {0}};
  }
  if (tensor.quantization == wanted) return id;
  scope_.file().spend(sizeof(Tensor));
  const TensorId made = graph().tensor();
  graph()[made].type = tensor.type;
  graph()[made].quantization = wanted;
  return made;
}

TensorId TfliteNode::input(size_t index) const {
  const TensorId id = operand(input_index(index));
  const TensorId shown = contains(kept_, index) ? stand_in(id) : id;
  // A Cast sees the integers, and one to their own type costs nothing.
  if (shown != id) graph().op_into({shown}, "Cast", {id}, {{"to", graph()[id].type}});
  return shown;
}

TensorId TfliteNode::output(size_t index) const {
  const TensorId id = operand(output_index(index));
  if (const auto found = written_for_.find(id); found != written_for_.end()) return found->second;
  const TensorId shown = kept_ != 0 ? stand_in(id) : id;
  if (shown != id) written_for_[id] = shown;
  return shown;
}

std::vector<TensorId> TfliteNode::inputs() const {
  std::vector<TensorId> ids;
  for (size_t index = 0; index < input_count(); ++index) ids.push_back(input(index));
  return ids;
}

std::vector<TensorId> TfliteNode::outputs() const {
  std::vector<TensorId> ids;
  for (size_t index = 0; index < output_count(); ++index) ids.push_back(output(index));
  return ids;
}

LoadedConstant TfliteNode::constant_input(size_t index) const {
  const Tensor& tensor = graph()[input(index)];
  require_supported(tensor.is_constant(), "its input ", Quoted{tensor.name}, " must be a constant");
  scope_.file().spend(tensor.bytes());
  return LoadedConstant(tensor);
}

int64_t TfliteNode::integer_input(size_t index) const {
  const LoadedConstant value = constant_input(index);
  require(value.elements() == 1, "input ", index, " is ", value.shape, ", not one value");
  return value.integer(0);
}

TensorId TfliteNode::with_quantization(int32_t index) const {
  const TensorId id = operand(index);
  Tensor& tensor = graph()[id];
  if (is_integer(tensor.type) && !tensor.quantization) {
    tensor.quantization = quantization_of(scope_.file(), scope_.stored(index));
  }
  return id;
}

TensorId TfliteNode::wide_input(size_t index) const {
  return with_quantization(input_index(index));
}

TensorId TfliteNode::wide_output() const { return with_quantization(output_index()); }

// Under float activations, early converters stored int8 weights as "uint8".
TensorId TfliteNode::weights(size_t index) const {
  const fb::Tensor& stored = stored_input(index);
  if (stored.type() != fb::TensorType::UINT8 || stored_output().type() != fb::TensorType::FLOAT32) {
    return wide_input(index);
  }
  const TensorId id = scope_.unshared(input_index(index));
  Tensor& tensor = graph()[id];
  if (tensor.is_constant() && tensor.type == DType::u8 && tensor.quantization &&
      tensor.quantization.zero_points[0] == 0) {
    tensor.type = DType::i8;
  }
  return id;
}

void TfliteNode::emit(std::string_view op, std::vector<TensorId> inputs,
                      Attributes attributes) const {
  graph().op_into({output()}, op, std::move(inputs), std::move(attributes));
}

void TfliteNode::emit_cast(TensorId value, size_t output_position) const {
  graph().op_into({output(output_position)}, "Cast", {value},
                  {{"to", output_type(output_position)}});
}

void TfliteNode::emit_activated(fb::Activation activation, std::string_view op,
                                std::vector<TensorId> inputs, Attributes attributes) const {
  if (activation == fb::Activation::NONE) return emit(op, std::move(inputs), std::move(attributes));
  const TensorId before = like(output());
  graph().op_into({before}, op, std::move(inputs), std::move(attributes));
  emit("Unary", {before}, with_activation({}, activation, "kind"));
}

TensorId TfliteNode::like(TensorId model) const {
  const TensorId id = graph().tensor();
  const Tensor& from = graph()[model];
  if (from.quantization.scales.size() <= 1) {
    graph()[id].type = from.type;
    graph()[id].quantization = from.quantization;
  }
  return id;
}

TensorId TfliteNode::moved(std::string_view op, std::vector<TensorId> inputs,
                           Attributes attributes) const {
  const TensorId result = like(inputs[0]);
  graph().op_into({result}, op, std::move(inputs), std::move(attributes));
  return result;
}

TensorId TfliteNode::extents(TensorId x, int first, int last) const {
  return graph().op("Shape", {x}, {{"start", first}, {"end", last}});
}

Attributes with_activation(Attributes attributes, fb::Activation activation, std::string_view key) {
  constexpr UnaryFunction kFunctions[] = {
      {UnaryKind::clamp, 0, std::numeric_limits<double>::infinity()},
      {UnaryKind::clamp, -1, 1},
      {UnaryKind::clamp, 0, 6},
      {UnaryKind::tanh}};
  if (activation == fb::Activation::NONE) return attributes;
  require_supported(activation >= fb::Activation::RELU && activation <= fb::Activation::TANH,
                    "fused activation ", static_cast<int>(activation), " is not supported");
  write_function(attributes, key, kFunctions[static_cast<int>(activation) - 1]);
  return attributes;
}

}  // namespace skiff::tflite
