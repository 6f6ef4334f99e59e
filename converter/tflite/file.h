// A verified TFLite file, and what all of its subgraphs share while they are imported.
#pragma once

#include <string_view>

#include "converter/ledger.h"
#include "converter/tflite/tflite_generated.h"
#include "runtime/passes/options.h"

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

// A flatbuffer can name one part any number of times, so whoever reads a list or a name pays for
// it.
class File : public Ledger {
 public:
  File(Blob bytes, const Limits& limits);

  const Blob& bytes() const { return bytes_; }
  const fb::Model& model() const { return *model_; }
  // Empty where the buffer has no data.
  Blob buffer(uint32_t index) const;

  Registrations kept;  // the operators whose nodes become Custom ones

 private:
  Blob bytes_;
  const fb::Model* model_ = nullptr;
};

}  // namespace skiff::tflite
