// A TFLite file as skiff.lite needs it. LiteRT's interface goes by the file's own subgraphs and
// tensor indices, which no Module keeps.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "converter/tflite/file.h"
#include "runtime/session/model.h"

namespace skiff {

class TfliteFile {
 public:
  // The name of an entry, and shapes that replace those which its inputs declare.
  using InputShapes = std::pair<std::string, std::vector<std::vector<int64_t>>>;

  // Verifies the flatbuffer, and imports nothing.
  explicit TfliteFile(const Blob& bytes);
  TfliteFile(const TfliteFile&) = delete;
  TfliteFile& operator=(const TfliteFile&) = delete;

  const tflite::fb::Model& root() const;
  const tflite::fb::SubGraph& subgraph(int64_t index) const;
  const tflite::fb::Tensor& tensor(int64_t subgraph_index, int64_t index) const;
  // Empty unless the tensor is a dense constant.
  Blob constant(int64_t subgraph_index, int64_t index) const;
  // Whether it has variables that VAR_HANDLE names, which its signatures share.
  bool has_resource_variables() const;

  std::shared_ptr<const Model> import(const Options& options,
                                      const std::vector<InputShapes>& resized) const;

 private:
  bool has_operator(std::string_view name) const;

  Blob bytes_;
  Limits limits_;  // file_ refers to them
  tflite::File file_;
};

}  // namespace skiff
