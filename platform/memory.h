// Shared, aligned memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace skiff {

inline constexpr size_t kAlignment = 64;
// Readable bytes behind every Buffer and arena. XNNPACK reads past its inputs.
inline constexpr size_t kSlack = 64;

constexpr size_t align_up(size_t size, size_t alignment = kAlignment) {
  return (size + alignment - 1) / alignment * alignment;
}

inline bool is_aligned(const void* pointer, size_t alignment) {
  return reinterpret_cast<uintptr_t>(pointer) % alignment == 0;
}

// Read-only bytes, and whatever keeps them alive. Without an owner they are the caller's.
struct Blob {
  const std::byte* data = nullptr;
  size_t size = 0;
  std::shared_ptr<const void> owner;
  bool mapped = false;  // backed by a file, so its pages can be dropped and read again

  template <class T>
  const T* as() const {
    return reinterpret_cast<const T*>(data);
  }
  Blob slice(const void* begin, size_t length) const {
    return {static_cast<const std::byte*>(begin), length, owner, mapped};
  }
  static Blob copy_of(const void* bytes, size_t length);
};

// Writable, uninitialized bytes. Copies share them. Large buffers come straight from the system,
// so that freeing one lowers the resident size.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(size_t size);
  static Buffer zeroed(size_t size);
  // For one of which little may ever be used. A huge page would be resident from its first byte.
  static Buffer of_small_pages(size_t size);

  std::byte* data() const { return data_.get(); }
  size_t size() const { return size_; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }
  operator Blob() const { return {data(), size_, data_}; }

 private:
  std::shared_ptr<std::byte> data_;
  size_t size_ = 0;
};

}  // namespace skiff
