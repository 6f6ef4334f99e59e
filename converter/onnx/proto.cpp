#include "converter/onnx/proto.h"

#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "platform/error.h"
#include "platform/function_ref.h"

namespace skiff::onnx {
namespace {

using protozero::pbf_wire_type;

[[noreturn]] void fail_damaged(const char* cause) {
  fail(Status::invalid_model, "the file is damaged or is no ONNX model (", cause, ")");
}

// One field of a message. Protozero only asserts on a wrong wire type, so this checks it.
struct Field {
  uint32_t number;
  pbf_wire_type wire;
  std::string_view payload;

  // The field as a run of values, packed or not.
  std::string_view run(pbf_wire_type element) const {
    if (wire != element && wire != pbf_wire_type::length_delimited) {
      fail_damaged("a field has the wrong type");
    }
    return payload;
  }
  std::string_view bytes() const { return run(pbf_wire_type::length_delimited); }
  int64_t integer() const {
    std::string_view rest = run(pbf_wire_type::varint);
    return take_varint(rest);
  }
  void append_to(std::vector<int64_t>& values) const {
    for (std::string_view rest = run(pbf_wire_type::varint); !rest.empty();) {
      values.push_back(take_varint(rest));
    }
  }
  void append_to(std::vector<double>& values) const {
    const std::string_view floats = run(pbf_wire_type::fixed32);
    if (floats.size() % sizeof(float) != 0) fail_damaged("a float is cut off");
    for (size_t offset = 0; offset < floats.size(); offset += sizeof(float)) {
      float value = 0;
      std::memcpy(&value, floats.data() + offset, sizeof value);
      values.push_back(value);
    }
  }
};

void for_each_field(Message message, FunctionRef<void(const Field&)> visit) {
  try {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
      Field field{reader.tag(), reader.wire_type(), {}};
      const size_t before = reader.length();
      if (field.wire == pbf_wire_type::length_delimited) {
        const protozero::data_view view = reader.get_view();
        // Where pointers have 32 bits, Protozero takes a length of 2 GiB or more for a negative
        // one.
        if (view.size() > before) fail_damaged("a field is cut off");
        field.payload = {view.data(), view.size()};
      } else {
        reader.skip();
        field.payload = message.substr(message.size() - before, before - reader.length());
      }
      visit(field);
    }
  } catch (const protozero::exception& error) {
    fail_damaged(error.what());
  }
}

std::string_view domain_of(const Field& field) {
  return field.bytes() == "ai.onnx" ? "" : field.bytes();
}

Pairs::value_type parse_pair(Message message) {
  Pairs::value_type pair;
  for_each_field(message, [&](const Field& field) {
    if (field.number == 1) pair.first = field.bytes();
    if (field.number == 2) pair.second = field.bytes();
  });
  return pair;
}

void add_opset(Message message, Opsets& opsets) {
  // Each node looks its domain up in this list.
  constexpr size_t kMostDomains = 1024;
  require(opsets.size() < kMostDomains, "it imports more than ", kMostDomains, " operator sets");
  Opsets::value_type& opset = opsets.emplace_back();
  for_each_field(message, [&](const Field& field) {
    if (field.number == 1) opset.first = domain_of(field);
    if (field.number == 2) opset.second = field.integer();
  });
}

AttributeProto parse_attribute(Message message) {
  constexpr int64_t kFloat = 1, kInt = 2, kString = 3;
  AttributeProto attribute;
  attribute.bytes = message.size();
  int64_t& type = attribute.type;
  for_each_field(message, [&](const Field& field) {
    switch (field.number) {
      case 1: attribute.name = field.bytes(); break;
      case 2:
      case 7: field.append_to(attribute.reals); break;
      case 3:
      case 8: field.append_to(attribute.integers); break;
      case 4:
      case 9: attribute.words.push_back(field.bytes()); break;
      case 5: attribute.tensor = field.bytes(); break;
      case 6: attribute.graph = field.bytes(); break;
      case 10: attribute.tensors.push_back(field.bytes()); break;
      case 14:
      case 15: attribute.types.push_back(field.bytes()); break;
      case 20: type = field.integer(); break;
      case 21: attribute.reference = field.bytes(); break;
      case 22: attribute.sparse_tensor = field.bytes(); break;
      case 23: attribute.sparse_tensors.push_back(field.bytes()); break;
      default: break;
    }
  });
  // Writers that use proto3 leave a zero out.
  if (type == kFloat) attribute.reals.resize(1);
  if (type == kInt) attribute.integers.resize(1);
  if (type == kString) attribute.words.resize(1);
  return attribute;
}

void add_attribute(Message message, std::vector<AttributeProto>& attributes) {
  // Attributes are looked up one by one.
  constexpr size_t kMostAttributes = 256;
  require(attributes.size() < kMostAttributes, "a node has more than ", kMostAttributes,
          " attributes");
  attributes.push_back(parse_attribute(message));
}

ValueInfoProto::Extent parse_extent(Message message) {
  ValueInfoProto::Extent extent;
  for_each_field(message, [&](const Field& field) {
    if (field.number == 1) extent.value = field.integer();
    if (field.number == 2) extent.name = field.bytes();
  });
  return extent;
}

void parse_tensor_type(Message message, ValueInfoProto& info) {
  for_each_field(message, [&](const Field& field) {
    if (field.number == 1) info.data_type = field.integer();
    if (field.number != 2) return;
    auto& shape = info.shape.emplace();
    for_each_field(field.bytes(), [&](const Field& extent) {
      if (extent.number == 1) shape.push_back(parse_extent(extent.bytes()));
    });
  });
}

}  // namespace

int64_t take_varint(std::string_view& run) {
  const char* next = run.data();
  try {
    const uint64_t value = protozero::decode_varint(&next, run.data() + run.size());
    run.remove_prefix(static_cast<size_t>(next - run.data()));
    return static_cast<int64_t>(value);
  } catch (const protozero::exception& error) {
    fail_damaged(error.what());
  }
}

ModelProto parse_model(Message message) {
  ModelProto model;
  for_each_field(message, [&](const Field& field) {
    switch (field.number) {
      case 7: model.graph = field.bytes(); break;
      case 8: add_opset(field.bytes(), model.opsets); break;
      case 14: model.metadata.push_back(parse_pair(field.bytes())); break;
      case 25: model.functions.push_back(field.bytes()); break;
      default: break;
    }
  });
  return model;
}

GraphProto parse_graph(Message message) {
  GraphProto graph;
  for_each_field(message, [&](const Field& field) {
    switch (field.number) {
      case 1: graph.nodes.push_back(field.bytes()); break;
      case 2: graph.name = field.bytes(); break;
      case 5: graph.initializers.push_back(field.bytes()); break;
      case 11: graph.inputs.push_back(field.bytes()); break;
      case 12: graph.outputs.push_back(field.bytes()); break;
      case 13: graph.value_infos.push_back(field.bytes()); break;
      case 15: graph.sparse_initializers.push_back(field.bytes()); break;
      default: break;
    }
  });
  return graph;
}

NodeProto parse_node(Message message) {
  NodeProto node;
  for_each_field(message, [&](const Field& field) {
    switch (field.number) {
      case 1: node.inputs.push_back(field.bytes()); break;
      case 2: node.outputs.push_back(field.bytes()); break;
      case 3: node.name = field.bytes(); break;
      case 4: node.op_type = field.bytes(); break;
      case 5: add_attribute(field.bytes(), node.attributes); break;
      case 7: node.domain = domain_of(field); break;
      case 8: node.overload = field.bytes(); break;
      default: break;
    }
  });
  require(!node.op_type.empty(), "node ", Quoted{node.name}, " has no operator");
  return node;
}

FunctionProto parse_function(Message message) {
  FunctionProto function;
  function.bytes = message.size();
  for_each_field(message, [&](const Field& field) {
    switch (field.number) {
      case 1: function.name = field.bytes(); break;
      case 4: function.inputs.push_back(field.bytes()); break;
      case 5: function.outputs.push_back(field.bytes()); break;
      case 7: function.nodes.push_back(field.bytes()); break;
      case 9: add_opset(field.bytes(), function.opsets); break;
      case 10: function.domain = domain_of(field); break;
      case 11: add_attribute(field.bytes(), function.defaults); break;
      case 13: function.overload = field.bytes(); break;
      default: break;
    }
  });
  return function;
}

ValueInfoProto parse_value_info(Message message) {
  ValueInfoProto info;
  for_each_field(message, [&](const Field& field) {
    if (field.number == 1) info.name = field.bytes();
    if (field.number != 2) return;
    for_each_field(field.bytes(), [&](const Field& type) {
      switch (type.number) {
        case 1: parse_tensor_type(type.bytes(), info); break;
        case 4: info.other_kind = "a sequence"; break;
        case 5: info.other_kind = "a map"; break;
        case 8: info.other_kind = "a sparse tensor"; break;
        case 9: info.other_kind = "an optional value"; break;
        default: break;
      }
    });
  });
  return info;
}

TensorProto parse_tensor(Message message) {
  TensorProto tensor;
  for_each_field(message, [&](const Field& field) {
    switch (field.number) {
      case 1: field.append_to(tensor.dims); break;
      case 2: tensor.data_type = field.integer(); break;
      case 4: tensor.bytes.push_back(field.run(pbf_wire_type::fixed32)); break;
      case 5:
      case 7:
      case 11: tensor.varints.push_back(field.run(pbf_wire_type::varint)); break;
      case 8: tensor.name = field.bytes(); break;
      case 9: tensor.bytes.push_back(field.bytes()); break;
      case 10: tensor.bytes.push_back(field.run(pbf_wire_type::fixed64)); break;
      case 13: tensor.external_data.push_back(parse_pair(field.bytes())); break;
      case 14: tensor.external = field.integer() == 1; break;
      default: break;
    }
  });
  return tensor;
}

SparseTensorProto parse_sparse_tensor(Message message) {
  SparseTensorProto tensor;
  for_each_field(message, [&](const Field& field) {
    if (field.number == 1) tensor.values = parse_tensor(field.bytes());
    if (field.number == 2) tensor.indices = parse_tensor(field.bytes());
    if (field.number == 3) field.append_to(tensor.dims);
  });
  return tensor;
}

}  // namespace skiff::onnx
