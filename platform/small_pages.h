#pragma once

#include "platform/memory.h"

namespace skiff {

// For a buffer of which little may ever be used. A huge page would be resident from its first byte.
Buffer buffer_of_small_pages(size_t size);

}  // namespace skiff
