// What all packing of weights shares.
#pragma once

#include "platform/thread_pool.h"

namespace skiff {

// Calls pack(begin, end, thread) on ranges of `count` units, which take `bytes` in all. Large
// weights are shared out among the threads, and can be interrupted between ranges.
void pack_in_ranges(const ThreadPool& pool, size_t count, size_t bytes,
                    FunctionRef<void(size_t, size_t, size_t)> pack);

}  // namespace skiff
