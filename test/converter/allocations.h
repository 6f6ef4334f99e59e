#pragma once

#include <atomic>
#include <cstdlib>

// The sanitizers have an allocator of their own.
#if defined(__GLIBC__) && !defined(SKIFF_SANITIZED)
#define SKIFF_COUNTS_ALLOCATIONS
#endif

// Of the whole program, on every thread. memory_test.cpp counts them.
inline std::atomic<size_t> allocations{0};
