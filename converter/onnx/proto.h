// The parts of onnx.proto that Skiff reads. Every string and tensor is a view of the file, and a
// nested message stays unparsed until someone asks for it, so parsing never recurses.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace skiff::onnx {

// The bytes of a message.
using Message = std::string_view;
using Pairs = std::vector<std::pair<std::string_view, std::string_view>>;

struct TensorProto {
  std::string_view name;
  int64_t data_type = 0;
  std::vector<int64_t> dims;
  // raw_data, or the runs of float_data or double_data, which hold the same bytes.
  std::vector<std::string_view> bytes;
  // The runs of int32_data, int64_data or uint64_data.
  std::vector<std::string_view> varints;
  bool external = false;
  Pairs external_data;
};

struct SparseTensorProto {
  TensorProto values, indices;
  std::vector<int64_t> dims;
};

struct AttributeProto {
  std::string_view name;
  std::string_view reference;  // to an attribute of the enclosing function
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string_view> words;
  std::optional<Message> tensor, sparse_tensor, graph;
  // Only custom operators have these.
  std::vector<Message> tensors, sparse_tensors, types;
  int64_t type = 0;  // an AttributeProto.AttributeType, or 0 where the file gives none
  size_t bytes = 0;
};

struct NodeProto {
  std::string_view name, op_type, domain, overload;
  std::vector<std::string_view> inputs, outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  struct Extent {
    int64_t value = -1;
    std::string_view name;
  };
  std::string_view name;
  std::string_view other_kind;  // "a sequence", "a map" and so on; empty for a tensor
  int64_t data_type = 0;
  std::optional<std::vector<Extent>> shape;
};

struct GraphProto {
  std::string_view name;
  std::vector<Message> nodes, initializers, sparse_initializers, inputs, outputs, value_infos;
};

// By domain. The default domain is "".
using Opsets = std::vector<std::pair<std::string_view, int64_t>>;

struct FunctionProto {
  std::string_view name, domain, overload;
  std::vector<std::string_view> inputs, outputs;
  std::vector<AttributeProto> defaults;
  std::vector<Message> nodes;
  Opsets opsets;
  size_t bytes = 0;
};

struct ModelProto {
  std::optional<Message> graph;
  Opsets opsets;
  Pairs metadata;
  std::vector<Message> functions;
};

// All fail with invalid_model on damaged bytes.
ModelProto parse_model(Message message);
GraphProto parse_graph(Message message);
NodeProto parse_node(Message message);
FunctionProto parse_function(Message message);
ValueInfoProto parse_value_info(Message message);
TensorProto parse_tensor(Message message);
SparseTensorProto parse_sparse_tensor(Message message);
// Takes one number off the front of a run.
int64_t take_varint(std::string_view& run);

}  // namespace skiff::onnx
