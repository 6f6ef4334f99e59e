// The files beside an ONNX model that hold its tensors.
//
// A model must not read just any file, so the data has to lie in or below the model's folder. A
// cache that is made of links, as Hugging Face's is, keeps both files elsewhere. So data may also
// lie directly in a folder to which the model's own link leads.
#pragma once

#include <map>
#include <string>

#include "converter/onnx/proto.h"
#include "platform/memory.h"

namespace skiff::onnx {

class ExternalData {
 public:
  // The path is empty for a model that was not read from a file.
  explicit ExternalData(std::string model_path) : model_path_(std::move(model_path)) {}

  // The `bytes` bytes that a tensor's external_data entries name. They stay in their mapped file.
  Blob read(const Pairs& entries, size_t bytes);

 private:
  const Blob& open(std::string_view location);

  std::string model_path_;
  std::map<std::string, Blob> files_;  // by real path
};

}  // namespace skiff::onnx
