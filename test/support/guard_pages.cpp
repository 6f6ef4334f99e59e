#include "test/support/guard_pages.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <new>

#include "platform/memory.h"

namespace skiff::testing {

std::shared_ptr<void> between_guard_pages(size_t bytes) {
#ifdef _WIN32
  constexpr size_t page = 4096;
  const size_t usable = align_up(bytes, page);
  auto* pages =
      static_cast<std::byte*>(VirtualAlloc(nullptr, usable + 2 * page, MEM_RESERVE, PAGE_NOACCESS));
  if (pages == nullptr) throw std::bad_alloc();
  if (usable != 0) VirtualAlloc(pages + page, usable, MEM_COMMIT, PAGE_READWRITE);
  const auto release = [pages](void*) { VirtualFree(pages, 0, MEM_RELEASE); };
#else
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t usable = align_up(bytes, page);
  const size_t size = usable + 2 * page;
  auto* pages =
      static_cast<std::byte*>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (pages == MAP_FAILED) throw std::bad_alloc();
  mprotect(pages + page, usable, PROT_READ | PROT_WRITE);
  const auto release = [pages, size](void*) { munmap(pages, size); };
#endif
  return {pages + page + usable - bytes, release};
}

}  // namespace skiff::testing
