// A verified TFLite file, and what all of its subgraphs share while they are imported.
#pragma once

#include <string>
#include <vector>

#include "converter/tflite/tflite_generated.h"
#include "platform/function_ref.h"
#include "runtime/graph/graph.h"

namespace skiff::tflite {

// In a flatbuffer, an empty vector or string may be absent.
template <class T>
size_t size_of(const flatbuffers::Vector<T>* vector) {
  return vector != nullptr ? vector->size() : 0;
}
std::string_view view_of(const flatbuffers::String* text);
Shape shape_of(const flatbuffers::Vector<int32_t>* values);

template <class T>
const T& entry_of(const flatbuffers::Vector<flatbuffers::Offset<T>>* vector, int64_t index,
                  const char* role) {
  require(index >= 0 && static_cast<uint64_t>(index) < size_of(vector), role, " index ", index,
          " is out of range: there are ", size_of(vector));
  return *vector->Get(static_cast<flatbuffers::uoffset_t>(index));
}

class File {
 public:
  File(Blob bytes, const Limits& limits);

  const fb::Model& model() const { return *model_; }
  const Limits& limits() const { return limits_; }
  // Empty where the buffer has no data.
  Blob buffer(uint32_t index) const;

  // A flatbuffer can name one part any number of times, and subgraphs can call each other. So all
  // work is counted, in bytes, against a budget that grows with the size of the file.
  void spend(size_t bytes);
  void count_node();

  // Runs `action`. What is unsupported goes on a list; any other error ends the import.
  void attempt(FunctionRef<std::string()> place, FunctionRef<void()> action);
  void fail_on_problems() const;

 private:
  Blob bytes_;
  const Limits& limits_;
  const fb::Model* model_ = nullptr;
  uint64_t budget_;
  int64_t nodes_ = 0;
  std::vector<std::string> problems_;
};

}  // namespace skiff::tflite
