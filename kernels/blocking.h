// The numbers by which products are cut to fit the caches.
#pragma once

#include <cstddef>

namespace skiff {

struct Blocking {
  // A panel of B that is this deep stays in the first-level cache while the rows of A pass by.
  size_t most_k;
  // A block of A stays in the second-level cache while the panels pass by.
  size_t block_floats, most_block_rows;
  // A B this small stays in the first-level cache whole, beside a block of a few rows.
  size_t small_b_floats, rows_beside_small_b;
  // An 8-bit block of A is as large as B, within these limits.
  size_t least_block_bytes, most_block_bytes;
};

#if defined(__aarch64__) || defined(__arm__)
// Large and small cores share one packed B, so these suit the Cortex-A53 and A55: a panel takes
// half of their 32 KiB, and a block 72 KiB (64 in bytes) of the 128 KiB of second-level cache that
// a core has at least. They follow from those sizes and were not timed.
inline constexpr Blocking kBlocking{.most_k = 256,
                                    .block_floats = 18432,
                                    .most_block_rows = 264,
                                    .small_b_floats = 4096,
                                    .rows_beside_small_b = 48,
                                    .least_block_bytes = 12 << 10,
                                    .most_block_bytes = 64 << 10};
#else
// Timed on AMD Zen 3 and 4.
inline constexpr Blocking kBlocking{.most_k = 384,
                                    .block_floats = 55296,
                                    .most_block_rows = 264,
                                    .small_b_floats = 4096,
                                    .rows_beside_small_b = 48,
                                    .least_block_bytes = 12 << 10,
                                    .most_block_bytes = 256 << 10};
#endif

// A product of 16-bit matrices that sums in float32 keeps blocks of this size on the stack, which
// take 77 KiB. A step is 32 bits of a row of A.
inline constexpr size_t kStagedRows = 60, kStagedColumns = 128, kStagedSteps = 96;

// A multiple of the height of every tile.
inline constexpr size_t kRowGranule = 24;

}  // namespace skiff
