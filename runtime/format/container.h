// A .ms file as FlatBuffers: what kind of file it is, and safe ways to copy out of it.
#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "runtime/graph/graph.h"
#include "schema/ms_generated.h"

namespace skiff {

namespace fb = mindspore::predict;

// The newest that the reader takes. Raise it when a file can hold something that an older reader
// would pass over in silence.
inline constexpr uint32_t kFormatVersion = 2;

class Container {
 public:
  // Fails unless every offset in the file is sound and its version is known.
  Container(Blob file, const Limits& limits);

  const fb::GraphDef& root() const { return *fb::GetGraphDef(file_.data); }
  bool is_original() const { return root().version() == 0; }
  bool has_segments() const { return root().version() >= 2; }
  const Limits& limits() const { return limits_; }

  // Tensors may share their bytes, up to as many in all as a file could hold.
  // Without a value where the tensor has no bytes.
  Constant value_of(const fb::TensorDef& stored);
  // An absent field gives an empty value.
  std::string string(const flatbuffers::String* stored);
  template <class To, class From>
  std::vector<To> list(const flatbuffers::Vector<From>* stored) {
    const size_t count = stored != nullptr ? stored->size() : 0;
    charge(count * sizeof(From));
    std::vector<To> values(count);
    for (size_t index = 0; index < count; ++index) {
      From value;  // the verifier does not check that 8-byte elements are aligned
      std::memcpy(&value, stored->Data() + index * sizeof(From), sizeof(From));
      values[index] = static_cast<To>(value);
    }
    return values;
  }
  template <class From>
  Shape shape(const flatbuffers::Vector<From>* stored) {
    return Shape(list<int64_t>(stored));
  }

  // Counts bytes that are copied. Any number of tables can share one string or list, so without a
  // bound a small file could fill the memory.
  void charge(size_t bytes);
  // These keep the whole file within Limits::nodes. Tables can be shared too, and a tensor or a
  // graph takes fifty times as many bytes in memory as the least that it can in a file.
  void count_nodes(int64_t change);
  void count_tensors(int64_t more);

 private:
  // Leaves the tables in file_, and returns what follows them.
  Blob split_at_segments();
  void read_segments(const Blob& all);

  Blob file_;
  std::vector<Constant> segments_;
  const Limits& limits_;
  uint64_t allowance_ = 0, constant_bytes_ = 0;
  int64_t nodes_ = 0, tensors_ = 0;
};

template <class T>
uint32_t length_of(const flatbuffers::Vector<T>* stored) {
  return stored != nullptr ? stored->size() : 0;
}

}  // namespace skiff
