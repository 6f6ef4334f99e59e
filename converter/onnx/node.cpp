#include "converter/onnx/node.h"

#include <algorithm>

#include "converter/onnx/scope.h"

namespace skiff::onnx {

OnnxNode::OnnxNode(Scope& scope, const NodeProto& proto, std::string_view variant, int64_t opset)
    : graph(scope.builder()),
      scope_(scope),
      proto_(proto),
      variant_(variant),
      opset_(opset),
      inputs_read_(proto.inputs.size()),
      attributes_read_(proto.attributes.size()) {}

bool OnnxNode::has_input(size_t index) const {
  return index < input_count() && !proto_.inputs[index].empty();
}

std::string_view OnnxNode::input_name(size_t index) {
  require(has_input(index), "input ", index, " is missing");
  inputs_read_[index] = true;
  return proto_.inputs[index];
}

TensorId OnnxNode::input(size_t index) { return scope_.tensor(input_name(index)); }

TensorId OnnxNode::optional_input(size_t index) {
  return has_input(index) ? input(index) : kAbsent;
}

std::vector<TensorId> OnnxNode::inputs(size_t first) {
  std::vector<TensorId> ids;
  for (size_t index = first; index < input_count(); ++index) ids.push_back(optional_input(index));
  while (!ids.empty() && ids.back() == kAbsent) ids.pop_back();
  return ids;
}

const Tensor* OnnxNode::constant_input(size_t index) {
  const TensorId id = optional_input(index);
  return id != kAbsent && graph[id].is_constant() ? &graph[id] : nullptr;
}

TensorId OnnxNode::widened_input(size_t index, int* bits) {
  const Value widened = scope_.widened(input_name(index));
  if (bits != nullptr) *bits = widened.packed_bits;
  return widened.tensor;
}

TensorId OnnxNode::optional_widened_input(size_t index, int* bits) {
  return has_input(index) ? widened_input(index, bits) : kAbsent;
}

TensorId OnnxNode::list_operand(size_t index, std::string_view attribute) {
  return has(attribute) ? graph.integers(integers(attribute)) : optional_input(index);
}

void OnnxNode::ignore_input(size_t index) {
  if (has_input(index)) inputs_read_[index] = true;
}

Value OnnxNode::value(size_t index) { return scope_.value(input_name(index)); }

bool OnnxNode::has_output(size_t index) const {
  return index < output_count() && !proto_.outputs[index].empty();
}

void OnnxNode::set_output(size_t index, TensorId value) { set_value(index, {.tensor = value}); }

void OnnxNode::set_value(size_t index, const Value& value) {
  if (has_output(index)) scope_.define(proto_.outputs[index], value);
}

void OnnxNode::emit(std::string_view op, std::vector<TensorId> inputs, Attributes attributes) {
  std::vector<TensorId> outputs;
  for (size_t index = 0; index < output_count(); ++index) {
    outputs.push_back(has_output(index) || index == 0 ? graph.tensor() : kAbsent);
  }
  while (!outputs.empty() && outputs.back() == kAbsent) outputs.pop_back();
  while (!inputs.empty() && inputs.back() == kAbsent) inputs.pop_back();
  graph.op_into(outputs, op, std::move(inputs), std::move(attributes));
  for (size_t index = 0; index < outputs.size(); ++index) set_output(index, outputs[index]);
}

void OnnxNode::emit_n(std::string_view op, std::vector<TensorId> inputs, size_t outputs,
                      Attributes attributes) {
  const std::vector<TensorId> made =
      graph.op_n(op, std::move(inputs), outputs, std::move(attributes));
  for (size_t index = 0; index < outputs; ++index) set_output(index, made[index]);
}

void OnnxNode::skip() {
  inputs_read_.assign(inputs_read_.size(), true);
  attributes_read_.assign(attributes_read_.size(), true);
  for (const std::string_view output : proto_.outputs) scope_.abandon(output, Value::Kind::refused);
}

void OnnxNode::spend_on_tensors(size_t count) { scope_.ledger().spend(count, sizeof(Tensor)); }

bool OnnxNode::has(std::string_view name) const {
  return std::any_of(proto_.attributes.begin(), proto_.attributes.end(),
                     [&](const AttributeProto& attribute) { return attribute.name == name; });
}

const AttributeProto* OnnxNode::read(std::string_view name) {
  for (size_t index = 0; index < proto_.attributes.size(); ++index) {
    if (proto_.attributes[index].name != name) continue;
    attributes_read_[index] = true;
    return &proto_.attributes[index];
  }
  return nullptr;
}

const AttributeProto& OnnxNode::read_required(std::string_view name) {
  const AttributeProto* attribute = read(name);
  if (attribute == nullptr) fail(Status::invalid_model, "attribute ", Quoted{name}, " is missing");
  return *attribute;
}

int64_t OnnxNode::integer(std::string_view name) {
  const std::vector<int64_t>& values = read_required(name).integers;
  require(values.size() == 1, "attribute ", Quoted{name}, " is not one integer");
  return values[0];
}

int64_t OnnxNode::integer(std::string_view name, int64_t fallback) {
  return has(name) ? integer(name) : fallback;
}

double OnnxNode::real(std::string_view name, double fallback) {
  if (!has(name)) return fallback;
  const std::vector<double> values = reals(name);
  require(values.size() == 1, "attribute ", Quoted{name}, " is not one number");
  return values[0];
}

std::string_view OnnxNode::word(std::string_view name) {
  const std::vector<std::string_view>& values = read_required(name).words;
  require(values.size() == 1, "attribute ", Quoted{name}, " is not one string");
  return values[0];
}

std::string_view OnnxNode::word(std::string_view name, std::string_view fallback) {
  return has(name) ? word(name) : fallback;
}

std::string_view OnnxNode::choice(std::string_view name, std::string_view words) {
  const std::string_view chosen = word(name, word_at(words, 0));
  require_supported(word_index(words, chosen) >= 0, name, " ", Quoted{chosen}, " is not supported");
  return chosen;
}

DType OnnxNode::type(std::string_view name, DType fallback) {
  return has(name) || fallback == DType::unknown ? element_type(integer(name)) : fallback;
}

std::vector<int64_t> OnnxNode::integers(std::string_view name) {
  const AttributeProto* attribute = read(name);
  if (attribute == nullptr) return {};
  require(attribute->reals.empty() && attribute->words.empty() && !attribute->tensor, "attribute ",
          Quoted{name}, " is not a list of integers");
  return attribute->integers;
}

std::vector<double> OnnxNode::reals(std::string_view name) {
  const AttributeProto* attribute = read(name);
  if (attribute == nullptr) return {};
  require(attribute->words.empty() && !attribute->tensor, "attribute ", Quoted{name},
          " is not a list of numbers");
  if (attribute->integers.empty()) return attribute->reals;
  return {attribute->integers.begin(), attribute->integers.end()};
}

std::vector<std::string_view> OnnxNode::words(std::string_view name) {
  const AttributeProto* attribute = read(name);
  if (attribute == nullptr) return {};
  require(attribute->integers.empty() && attribute->reals.empty() && !attribute->tensor,
          "attribute ", Quoted{name}, " is not a list of strings");
  return attribute->words;
}

TensorId OnnxNode::tensor(std::string_view name) {
  const AttributeProto& attribute = read_required(name);
  TensorReader& reader = scope_.import().tensors;
  if (attribute.tensor) return scope_.add(reader.read(parse_tensor(*attribute.tensor)));
  if (attribute.sparse_tensor) {
    return scope_.add(reader.read(parse_sparse_tensor(*attribute.sparse_tensor)));
  }
  fail(Status::invalid_model, "attribute ", Quoted{name}, " is not a tensor");
}

TensorId OnnxNode::floats(std::string_view name) {
  const std::vector<double> values = reals(name);
  const std::vector<float> narrow(values.begin(), values.end());
  return graph.constant(DType::f32, {std::ssize(narrow)}, narrow.data());
}

Bodies OnnxNode::bodies(std::initializer_list<std::string_view> names) {
  Bodies result;
  std::vector<Captures> captured;
  for (const std::string_view name : names) {
    const std::optional<Message>& message = read_required(name).graph;
    if (!message) fail(Status::invalid_model, "attribute ", Quoted{name}, " is not a graph");
    result.graphs.push_back(std::make_shared<Graph>());
    captured.push_back(import_graph(*message, *result.graphs.back(), scope_.import(), &scope_));
    for (const auto& [outer, inner] : captured.back()) result.captures.push_back(outer);
  }
  std::sort(result.captures.begin(), result.captures.end());
  result.captures.erase(std::unique(result.captures.begin(), result.captures.end()),
                        result.captures.end());
  for (size_t index = 0; index < captured.size(); ++index) {
    Graph& body = *result.graphs[index];
    for (const TensorId outer : result.captures) {
      const auto found = captured[index].find(outer);
      body.inputs.push_back(found != captured[index].end() ? found->second
                                                           : GraphBuilder(body).tensor());
    }
  }
  return result;
}

Attributes OnnxNode::copy(std::string_view names) {
  Attributes attributes;
  for (int index = 0; !word_at(names, index).empty(); ++index) {
    const std::string_view name = word_at(names, index);
    const AttributeProto* attribute = read(name);
    if (attribute == nullptr) continue;
    if (!attribute->words.empty()) {
      attributes.set({name, word(name)});
    } else if (!attribute->reals.empty()) {
      attributes.set({name, reals(name)});
    } else {
      attributes.set({name, integers(name)});
    }
  }
  return attributes;
}

void OnnxNode::require_default(std::string_view name, int64_t value) {
  const int64_t given = integer(name, value);
  require_supported(given == value, name, " ", given, " is not supported");
}

void OnnxNode::ignore(std::string_view names) {
  for (int index = 0; !word_at(names, index).empty(); ++index) read(word_at(names, index));
}

void OnnxNode::check_all_read() const {
  for (size_t index = 0; index < attributes_read_.size(); ++index) {
    require_supported(attributes_read_[index], "attribute ", Quoted{proto_.attributes[index].name},
                      " is not supported");
  }
  for (size_t index = 0; index < inputs_read_.size(); ++index) {
    require_supported(inputs_read_[index] || !has_input(index), "input ", index, " (",
                      Quoted{proto_.inputs[index]}, ") is not supported");
  }
}

void same_in_skiff(OnnxNode& node) {
  node.emit(node.op_type(), node.inputs(), node.copy(node.variant()));
}

}  // namespace skiff::onnx
