// What an ONNX file says about its origin. Only get_modelmeta() wants it, so no Module carries it.
#pragma once

#include <cstdint>
#include <string>

#include "platform/memory.h"

namespace skiff {

struct OnnxHeader {
  std::string producer_name;
  std::string domain;
  std::string description;
  std::string graph_description;
  int64_t version = INT64_MAX;  // ONNX Runtime's value for none
};

// Empty for a model in another format.
OnnxHeader read_onnx_header(const Blob& model);

}  // namespace skiff
