#include "converter/onnx/custom.h"

#include "converter/custom_nodes.h"
#include "converter/onnx/node.h"

namespace skiff::onnx {
namespace {

// AttributeProto.AttributeType
enum Type : int64_t {
  kFloat = 1,
  kInt,
  kString,
  kTensor,
  kGraph,
  kFloats,
  kInts,
  kStrings,
  kTensors,
  kGraphs,
  kSparseTensor,
  kSparseTensors,
  kTypeProto,
  kTypeProtos
};

// The first version of the format has no types.
int64_t type_of(const AttributeProto& attribute) {
  if (attribute.type != 0) return attribute.type;
  if (attribute.graph) return kGraph;
  if (attribute.tensor) return kTensor;
  if (!attribute.tensors.empty()) return kTensors;
  if (!attribute.words.empty()) return attribute.words.size() == 1 ? kString : kStrings;
  if (!attribute.reals.empty()) return attribute.reals.size() == 1 ? kFloat : kFloats;
  return attribute.integers.size() == 1 ? kInt : kInts;
}

// Sparse ones become dense.
std::vector<TensorId> tensors_of(Scope& scope, const AttributeProto& attribute) {
  TensorReader& reader = scope.import().tensors;
  std::vector<Message> dense = attribute.tensors, sparse = attribute.sparse_tensors;
  if (attribute.tensor) dense.push_back(*attribute.tensor);
  if (attribute.sparse_tensor) sparse.push_back(*attribute.sparse_tensor);
  scope.ledger().spend(dense.size() + sparse.size(), sizeof(Tensor));
  std::vector<TensorId> ids;
  for (const Message each : dense) ids.push_back(scope.add(reader.read(parse_tensor(each))));
  for (const Message each : sparse)
    ids.push_back(scope.add(reader.read(parse_sparse_tensor(each))));
  return ids;
}

void keep_attribute(Scope& scope, const AttributeProto& attribute, CustomNodeWriter& writer) {
  const std::string_view key = attribute.name;
  scope.ledger().spend(attribute.words.size() + attribute.types.size(), sizeof(Tensor));
  switch (const int64_t type = type_of(attribute)) {
    case kInt:
    case kInts: return writer.integers(key, attribute.integers, type == kInts);
    case kFloat:
    case kFloats: return writer.reals(key, attribute.reals, type == kFloats);
    case kString:
    case kStrings: return writer.strings(key, attribute.words, type == kStrings);
    case kTypeProto:
    case kTypeProtos: return writer.strings(key, attribute.types, type == kTypeProtos);
    case kTensor:
    case kSparseTensor: return writer.tensors(key, tensors_of(scope, attribute), false);
    case kTensors:
    case kSparseTensors: return writer.tensors(key, tensors_of(scope, attribute), true);
    default:
      fail(Status::unsupported, "attribute ", Quoted{key}, " is ",
           type == kGraph || type == kGraphs ? "a graph" : "of an unknown kind",
           ", which a custom operator cannot have");
  }
}

}  // namespace

void import_custom(Scope& scope, const NodeProto& proto, std::string_view name, int64_t opset) {
  OnnxNode node(scope, proto, {}, opset);
  CustomNodeWriter writer(node.graph);
  for (const AttributeProto& attribute : proto.attributes) keep_attribute(scope, attribute, writer);
  // One that is left out gets a tensor too, so that a callback can write all.
  std::vector<TensorId> outputs;
  for (const std::string_view output : proto.outputs) {
    outputs.push_back(node.graph.tensor());
    const auto declared = scope.value_infos.find(output);
    if (declared == scope.value_infos.end()) continue;
    scope.ledger().spend(declared->second.size(), kCostOfParsing);
    apply_declaration(parse_value_info(declared->second), false, node.graph[outputs.back()]);
  }
  writer.write(name, opset, node.inputs(), outputs);
  for (size_t index = 0; index < outputs.size(); ++index) node.set_output(index, outputs[index]);
}

}  // namespace skiff::onnx
