// The options of a custom operator, where they are a FlexBuffers map.
#pragma once

// Keeps flexbuffers.h from needing the compiled library.
#undef FLATBUFFERS_LOCALE_INDEPENDENT
#define FLATBUFFERS_LOCALE_INDEPENDENT 0
#include <flatbuffers/flexbuffers.h>

#include <cstring>
#include <vector>

#include "platform/memory.h"

namespace skiff::tflite {

class FlexOptions {
 public:
  // The copy is aligned, and has a zero behind it, since the verifier does not see that a key ends.
  FlexOptions(const void* bytes, size_t size) : copy_(Buffer::zeroed(size + 1)), size_(size) {
    if (size == 0 || size >= FLATBUFFERS_MAX_BUFFER_SIZE) return;
    std::memcpy(copy_.data(), bytes, size);
    std::vector<uint8_t> seen;
    is_valid_ = flexbuffers::VerifyBuffer(copy_.as<uint8_t>(), size, &seen);
  }

  bool is_valid() const { return is_valid_; }
  // Empty where the bytes are anything else.
  flexbuffers::Map map() const {
    return is_valid_ ? flexbuffers::GetRoot(copy_.as<uint8_t>(), size_).AsMap()
                     : flexbuffers::Map::EmptyMap();
  }
  bool holds(const void* begin, size_t length) const {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(begin) - reinterpret_cast<uintptr_t>(copy_.data());
    return offset <= size_ && length <= size_ - offset;
  }

 private:
  Buffer copy_;
  size_t size_;
  bool is_valid_ = false;
};

}  // namespace skiff::tflite
