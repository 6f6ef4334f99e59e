// The files beside an ONNX model that hold its tensors.
#pragma once

#include <map>
#include <string>

#include "converter/onnx/proto.h"
#include "platform/memory.h"

namespace skiff::onnx {

class ExternalData {
 public:
  explicit ExternalData(std::string folder) : folder_(std::move(folder)) {}

  // The `bytes` bytes that a tensor's external_data entries name. They stay in their mapped file.
  Blob read(const Pairs& entries, size_t bytes);

 private:
  const Blob& open(std::string_view location);

  std::string folder_;
  std::map<std::string, Blob> files_;  // by real path
};

}  // namespace skiff::onnx
