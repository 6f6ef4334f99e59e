#include "kernels/stretch_copy.h"

#include <cstring>

namespace skiff {
namespace {

// A single float needs no call.
[[gnu::always_inline]] inline void copy(std::byte* to, const std::byte* from, size_t size) {
  if (size == sizeof(float)) {
    std::memcpy(to, from, sizeof(float));
  } else {
    std::memmove(to, from, size);
  }
}

// Calls visit(offset, size), in bytes.
template <class Visit>
[[gnu::always_inline]] inline void for_each_stretch(const Stretches& stretches, int depth,
                                                    const Visit& visit) {
  const Shape extents = stretches.extents;
  const size_t block = stretches.block, stride = static_cast<size_t>(extents.elements()) * block;
  const int64_t* const begin = stretches.table.data();
  const int64_t* const end = begin + stretches.table.size();
  for (size_t start = 0, last = stretches.outer * stride; start < last; start += stride) {
    for (const int64_t* row = begin; row != end; row += depth + 1) {
      int64_t place = 0;
      for (int axis = 0; axis < depth; ++axis)
        place = (place + (row[axis] < 0 ? 1 : 0)) * extents[axis] + row[axis];
      visit(start + static_cast<size_t>(place) * block, static_cast<size_t>(row[depth]) * block);
    }
  }
}

}  // namespace

void gather_stretches(const Stretches& stretches, const std::byte* indexed, std::byte* to) {
  for_each_stretch(stretches, 1, [&](size_t offset, size_t size) {
    copy(to, indexed + offset, size);
    to += size;
  });
}

void scatter_stretches(const Stretches& stretches, const std::byte* from, std::byte* indexed) {
  for_each_stretch(stretches, stretches.extents.rank(), [&](size_t offset, size_t size) {
    copy(indexed + offset, from, size);
    from += size;
  });
}

}  // namespace skiff
