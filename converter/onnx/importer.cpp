#include "converter/onnx/importer.h"

#include <algorithm>
#include <utility>

#include "converter/onnx/custom.h"
#include "converter/onnx/handlers.h"
#include "converter/onnx/liveness.h"
#include "converter/onnx/scope.h"
#include "converter/onnx/sequences.h"
#include "runtime/custom/registration.h"
#include "runtime/ops/registry.h"

namespace skiff::onnx {
namespace {

int64_t opset_of(Scope& scope, std::string_view domain) {
  const Opsets& own =
      scope.call() != nullptr ? scope.call()->function.opsets : scope.import().opsets;
  for (const Opsets* opsets : {&own, &std::as_const(scope.import().opsets)}) {
    for (const auto& [name, version] : *opsets) {
      if (name != domain) continue;
      require(version >= 1, "opset ", version, " does not exist");
      require_supported(!domain.empty() || version <= kNewestOpset, "opset ", version,
                        " is newer than ", kNewestOpset, ", the newest that Skiff knows");
      return version;
    }
  }
  require(!domain.empty(), "the model names no opset");
  return 1;
}

const AttributeProto* find_attribute(const std::vector<AttributeProto>& attributes,
                                     std::string_view name) {
  const auto found = std::find_if(attributes.begin(), attributes.end(),
                                  [&](const AttributeProto& each) { return each.name == name; });
  return found != attributes.end() ? &*found : nullptr;
}

// Within a function, puts the caller's attributes in place and leaves out what it left out.
void apply_call(Scope& scope, NodeProto& node) {
  const FunctionCall* call = scope.call();
  std::vector<AttributeProto> attributes;
  for (AttributeProto& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      attributes.push_back(std::move(attribute));
      continue;
    }
    if (call == nullptr) fail(Status::invalid_model, "it refers to an attribute of no function");
    const AttributeProto* given = find_attribute(call->caller.attributes, attribute.reference);
    if (given == nullptr) given = find_attribute(call->function.defaults, attribute.reference);
    if (given == nullptr) continue;
    require_supported(!given->graph, "a graph cannot be passed to a function");
    scope.ledger().spend(given->bytes, kCostOfParsing);
    attributes.emplace_back(*given).name = attribute.name;
  }
  node.attributes = std::move(attributes);
  for (std::string_view& input : node.inputs) {
    if (call != nullptr && call->left_out.contains(input)) input = "";
  }
}

void import_nodes(Scope& scope, const std::vector<Message>& messages);

void inline_function(Scope& scope, const NodeProto& node, const FunctionProto& function,
                     const std::string& name) {
  require(node.inputs.size() <= function.inputs.size() &&
              node.outputs.size() <= function.outputs.size(),
          "it has more operands than its function");
  scope.ledger().spend(function.bytes, kCostOfParsing);
  FunctionCall call{function, node, name, {}};
  Scope inner(scope, call);
  for (size_t index = 0; index < function.inputs.size(); ++index) {
    inner.declare(function.inputs[index]);
    if (index < node.inputs.size() && !node.inputs[index].empty()) {
      inner.define(function.inputs[index], scope.value(node.inputs[index]));
    } else {
      call.left_out.insert(function.inputs[index]);
    }
  }
  import_nodes(inner, live_nodes(function.nodes, function.outputs, scope.ledger()));
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    if (node.outputs[index].empty()) continue;
    scope.define(node.outputs[index], inner.value(function.outputs[index]));
  }
}

void translate(Scope& scope, NodeProto& node, const std::string& name) {
  apply_call(scope, node);
  const std::string operator_id = operator_name(node.domain, node.op_type);
  if (find_registration(scope.import().kept, operator_id))
    return import_custom(scope, node, operator_id, opset_of(scope, node.domain));
  const Handler* handler = find_handler(node.domain, node.op_type);
  const auto& functions = scope.import().functions;
  const auto function = functions.find({node.domain, node.op_type, node.overload});
  if (function != functions.end() && (handler == nullptr || !node.domain.empty())) {
    return inline_function(scope, node, function->second, name);
  }
  if (handler == nullptr) {
    require_supported(!node.domain.starts_with("com.microsoft.nchwc") &&
                          !node.domain.starts_with("com.ms.internal"),
                      "ONNX Runtime has laid this out for one machine; use the original model, or "
                      "save it with the optimization level ORT_ENABLE_EXTENDED or lower");
    if (is_operator_name(operator_id)) scope.ledger().note_unknown(operator_id);
    require_supported(node.domain.empty(), "this operator of domain ", Quoted{node.domain},
                      " is not supported");
    fail(Status::unsupported, "this operator is not supported");
  }
  OnnxNode context(scope, node, handler->variant, opset_of(scope, node.domain));
  handler->import(context);
  context.check_all_read();
}

void import_node(Scope& scope, NodeProto node) {
  Ledger& ledger = scope.ledger();
  // A node without a name goes by its first output's.
  const std::string_view own =
      node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name;
  const std::string name = scope.qualified(own);
  ledger.spend(1 + node.inputs.size() + node.outputs.size() + node.attributes.size(),
               sizeof(Tensor));
  scope.builder().begin_node(name);
  const auto place = [&] { return describe(name, node.op_type); };
  const bool done = ledger.attempt(place, [&] {
    translate(scope, node, name);
    for (const std::string_view output : node.outputs) scope.abandon(output, Value::Kind::unset);
  });
  if (done) return;
  for (const std::string_view output : node.outputs) scope.abandon(output, Value::Kind::refused);
}

// The tensor of a Constant node whose elements have fewer than 8 bits.
std::optional<Message> packed_constant(const NodeProto& node) {
  const AttributeProto* value = find_attribute(node.attributes, "value");
  const bool is_packed = node.op_type == "Constant" && node.outputs.size() == 1 &&
                         value != nullptr && value->tensor &&
                         packed_bits(parse_tensor(*value->tensor).data_type) != 0;
  return is_packed ? value->tensor : std::nullopt;
}

void import_nodes(Scope& scope, const std::vector<Message>& messages) {
  // Constants go first, since handlers read their values and the nodes may be out of order.
  std::vector<Message> others;
  for (const Message message : messages) {
    NodeProto node = parse_node(message);
    // A Constant of 2 or 4 bits is treated as an initializer, so that it is widened to 8 bits.
    if (const std::optional<Message> tensor = packed_constant(node)) {
      scope.declare_initializer(node.outputs[0], *tensor, false);
      continue;
    }
    for (const std::string_view output : node.outputs) {
      if (!output.empty()) scope.declare(output);
    }
    if (node.op_type == "Constant" && node.inputs.empty()) {
      import_node(scope, std::move(node));
    } else {
      others.push_back(message);
    }
  }
  for (const Message message : others) import_node(scope, parse_node(message));
}

void import_inputs(Scope& scope, const GraphProto& proto, bool is_main) {
  for (const Message message : proto.initializers) {
    scope.declare_initializer(parse_tensor(message).name, message, false);
  }
  for (const Message message : proto.sparse_initializers) {
    scope.declare_initializer(parse_sparse_tensor(message).values.name, message, true);
  }
  GraphBuilder& builder = scope.builder();
  for (const Message message : proto.inputs) {
    const ValueInfoProto info = parse_value_info(message);
    // Older exporters list every weight as an input.
    if (scope.has_initializer(info.name)) continue;
    scope.ledger().spend(sizeof(Tensor));
    const TensorId id = builder.tensor(info.name);
    builder.graph().inputs.push_back(id);
    scope.declare(info.name);
    if (!is_main && info.other_kind == "a sequence") {
      mark_as_sequence(builder[id]);
      scope.define(info.name, {.kind = Value::Kind::carried, .tensor = id});
      continue;
    }
    const bool done =
        scope.ledger().attempt([&] { return text("input ", Quoted{info.name}); },
                               [&] { apply_declaration(info, is_main, builder[id]); });
    scope.define(info.name, done ? Value{.tensor = id} : Value{.kind = Value::Kind::refused});
  }
}

void import_output(Scope& scope, const ValueInfoProto& info) {
  GraphBuilder& builder = scope.builder();
  std::vector<TensorId>& outputs = builder.graph().outputs;
  // The place is taken even if the output is refused, since the enclosing node counts them.
  outputs.push_back(builder.tensor(info.name));
  const Value value = scope.value(info.name);
  if (value.kind == Value::Kind::refused) return;
  if (value.kind == Value::Kind::carried) {
    // The loop makes a stacked output of what each iteration appends.
    const std::vector<TensorId>& inputs = builder.graph().inputs;
    require_supported(outputs.size() < inputs.size() && inputs[outputs.size()] == value.tensor &&
                          !value.items.empty(),
                      "a loop can carry a sequence only to append to it in every iteration");
    builder.begin_node(info.name);
    builder.assign(outputs.back(), stack(builder, value.items));
    return;
  }
  const TensorId source = scope.tensor(info.name);
  apply_declaration(info, false, builder[outputs.back()]);
  builder.begin_node(info.name);
  builder.assign(outputs.back(), source);
}

// An output of the whole graph keeps its declaration.
ValueInfoProto find_tensor(const GraphProto& proto, std::string_view name, Ledger& ledger) {
  for (const Message output : proto.outputs) {
    if (ValueInfoProto info = parse_value_info(output); info.name == name) return info;
  }
  std::vector<std::string_view> known;
  std::string_view of_node;
  for (const Message message : proto.nodes) {
    const NodeProto node = parse_node(message);
    known.insert(known.end(), node.outputs.begin(), node.outputs.end());
    if (node.name == name && !node.outputs.empty()) of_node = node.outputs[0];
  }
  for (const Message input : proto.inputs) known.push_back(parse_value_info(input).name);
  for (const Message message : proto.initializers) known.push_back(parse_tensor(message).name);
  for (const Message message : proto.sparse_initializers)
    known.push_back(parse_sparse_tensor(message).values.name);
  if (std::find(known.begin(), known.end(), name) != known.end()) return {.name = name};
  if (!of_node.empty()) fail_on_node_name(name, of_node);
  // What is read but not defined out here is defined within.
  if (names_read(proto.nodes, ledger).contains(name)) fail_on_inner_tensor(name);
  fail_on_unknown_tensor(name, known);
}

// The names of a `cut` take the place of the graph's outputs.
Captures import_up_to(std::span<const std::string> cut, Message message, Graph& graph,
                      Import& import, Scope* outer) {
  GraphProto proto = parse_graph(message);
  graph.name = proto.name;
  Ledger& ledger = import.ledger;
  std::vector<ValueInfoProto> outputs;
  for (const std::string& name : cut) outputs.push_back(find_tensor(proto, name, ledger));
  if (cut.empty()) {
    ledger.spend(proto.outputs.size(), sizeof(ValueInfoProto));
    for (const Message output : proto.outputs) outputs.push_back(parse_value_info(output));
  }
  std::vector<std::string_view> names;
  for (const ValueInfoProto& info : outputs) names.push_back(info.name);
  const std::vector<Message> nodes = live_nodes(proto.nodes, names, ledger);
  if (!cut.empty()) {
    std::set<std::string_view> needed = names_read(nodes, ledger);
    needed.insert(names.begin(), names.end());
    std::erase_if(proto.inputs,
                  [&](Message input) { return !needed.contains(parse_value_info(input).name); });
  }

  CheckingBuilder builder(graph, ledger);
  Scope scope(import, builder, outer);
  if (!import.kept.empty()) {
    for (const auto* infos : {&proto.value_infos, &proto.outputs}) {
      ledger.spend(infos->size(), sizeof(ValueInfoProto));
      for (const Message info : *infos) scope.value_infos[parse_value_info(info).name] = info;
    }
  }
  import_inputs(scope, proto, outer == nullptr);
  import_nodes(scope, nodes);
  for (const ValueInfoProto& info : outputs) {
    const auto place = [&] { return text("output ", Quoted{info.name}); };
    ledger.attempt(place, [&] { import_output(scope, info); });
  }
  return scope.captures();
}

}  // namespace

void apply_declaration(const ValueInfoProto& info, bool type_needed, Tensor& tensor) {
  require_supported(info.other_kind.empty(), "it is ", info.other_kind,
                    ", but only tensors can enter or leave a graph");
  if (type_needed || info.data_type != 0) tensor.type = element_type(info.data_type);
  if (!info.shape) return;
  tensor.has_shape = true;
  tensor.shape = {};
  std::vector<std::string> names;
  for (const ValueInfoProto::Extent& extent : *info.shape) {
    tensor.shape.push_back(std::max(extent.value, kUnknownExtent));
    names.emplace_back(extent.value < 0 ? extent.name : "");
  }
  const bool named = std::any_of(names.begin(), names.end(), [](auto& n) { return !n.empty(); });
  if (named) tensor.extent_names = std::move(names);
}

Captures import_graph(Message message, Graph& graph, Import& import, Scope* outer) {
  return import_up_to({}, message, graph, import, outer);
}

}  // namespace skiff::onnx

namespace skiff {

Module import_onnx(Blob file, const std::string& path, const Limits& limits, const OutputCut& cut,
                   const Registrations& kept) {
  using namespace onnx;
  Ledger ledger(file.size, limits);
  const ModelProto proto = parse_model({file.as<char>(), file.size});
  if (!proto.graph) fail(Status::invalid_model, "the file is no ONNX model: it has no graph");
  Import import{ledger, {std::move(file), path, ledger}, proto.opsets, {}, kept};
  for (const Message message : proto.functions) {
    const FunctionProto function = parse_function(message);
    import.functions[{function.domain, function.name, function.overload}] = function;
  }
  for (const auto& [domain, version] : proto.opsets) {
    require_supported(!domain.empty() || version <= kNewestOpset, "the model has opset ", version,
                      ", but the newest that Skiff knows is ", kNewestOpset);
  }

  Module module;
  Graph& graph = module.entries.emplace_back();
  import_up_to(cut.outputs, *proto.graph, graph, import, nullptr);
  ledger.fail_on_problems();
  require(!graph.outputs.empty(), "the model has no outputs");
  check_graph(graph, limits);
  module.name = graph.name;
  for (const auto& [key, value] : proto.metadata) module.metadata[std::string(key)] = value;
  return module;
}

}  // namespace skiff
