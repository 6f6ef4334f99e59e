#include "bindings/python/onnx_header.h"

#include <protozero/pbf_reader.hpp>

#include "converter/model_format.h"

namespace skiff {
namespace {

// Fields go by their numbers in onnx.proto. One with another wire type is skipped.
constexpr uint32_t bytes_field(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::length_delimited);
}

std::string graph_description(protozero::pbf_reader graph) {
  std::string description;
  while (graph.next(10, protozero::pbf_wire_type::length_delimited))
    description = graph.get_string();
  return description;
}

}  // namespace

OnnxHeader read_onnx_header(const Blob& model) {
  OnnxHeader header;
  if (recognise_format(model) != ModelFormat::onnx) return header;
  for (protozero::pbf_reader fields(model.as<char>(), model.size); fields.next();) {
    switch (fields.tag_and_type()) {
      case bytes_field(2): header.producer_name = fields.get_string(); break;
      case bytes_field(4): header.domain = fields.get_string(); break;
      case protozero::tag_and_type(5U, protozero::pbf_wire_type::varint):
        header.version = fields.get_int64();
        break;
      case bytes_field(6): header.description = fields.get_string(); break;
      case bytes_field(7):
        header.graph_description = graph_description(fields.get_message());
        break;
      default: fields.skip();
    }
  }
  return header;
}

}  // namespace skiff
