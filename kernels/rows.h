#pragma once

#include <cstddef>
#include <cstdint>

namespace skiff {

// The rows of one channels-last image. Row y lies in slot y % capacity, so a small capacity makes a
// ring that holds only the rows in use, and one of at least the height is the whole image.
struct Rows {
  std::byte* data = nullptr;
  size_t row_bytes = 0;
  int64_t capacity = INT32_MAX;

  template <class T>
  [[gnu::always_inline]] T* at(int64_t y) const {
    const uint32_t slot = static_cast<uint32_t>(y) % static_cast<uint32_t>(capacity);
    return reinterpret_cast<T*>(data + slot * row_bytes);
  }
};

}  // namespace skiff
