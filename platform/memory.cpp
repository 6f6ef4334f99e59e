#include "platform/memory.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#endif

#include <cstring>
#include <new>

#ifdef SKIFF_SANITIZED
#include <sanitizer/asan_interface.h>
#endif

namespace skiff {
namespace {

#if defined(__SANITIZE_ADDRESS__) || defined(SKIFF_SANITIZED)
constexpr size_t kSmallestMapping = SIZE_MAX;  // the sanitizers see only the heap
#else
constexpr size_t kSmallestMapping = size_t{512} << 10;
#endif

std::shared_ptr<std::byte> map_pages(size_t size) {
#ifdef _WIN32
  void* pages = VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (pages == nullptr) throw std::bad_alloc();
  return {static_cast<std::byte*>(pages),
          [](std::byte* start) { VirtualFree(start, 0, MEM_RELEASE); }};
#else
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
  madvise(pages, size, MADV_HUGEPAGE);
#endif
  return {static_cast<std::byte*>(pages), [size](std::byte* start) { munmap(start, size); }};
#endif
}

}  // namespace

Buffer::Buffer(size_t size) : size_(size) {
  if (size > PTRDIFF_MAX - kSlack) throw std::bad_alloc();
  if (size >= kSmallestMapping) {
    data_ = map_pages(size + kSlack);
    return;
  }
  constexpr std::align_val_t kLine{kAlignment};
  data_ = {static_cast<std::byte*>(::operator new(size + kSlack, kLine)),
           [](std::byte* start) { ::operator delete(start, kLine); }};
#ifdef SKIFF_SANITIZED
  // The slack is for XNNPACK alone, which is not instrumented.
  ASAN_POISON_MEMORY_REGION(data() + size, kSlack);
#endif
}

Buffer Buffer::zeroed(size_t size) {
  Buffer buffer(size);
  if (size < kSmallestMapping) std::memset(buffer.data(), 0, size);
  return buffer;
}

Buffer Buffer::of_small_pages(size_t size) {
  Buffer buffer(size);
#ifdef MADV_NOHUGEPAGE
  if (size >= kSmallestMapping) madvise(buffer.data(), size + kSlack, MADV_NOHUGEPAGE);
#endif
  return buffer;
}

Blob Blob::copy_of(const void* bytes, size_t length) {
  const Buffer copy(length);
  if (length != 0) std::memcpy(copy.data(), bytes, length);
  return copy;
}

}  // namespace skiff
