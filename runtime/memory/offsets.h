// Gives blocks with known lifetimes their places in one arena.
#pragma once

#include <cstddef>
#include <span>

namespace skiff {

struct Block {
  size_t size = 0;
  int first = 0;  // the first and last node that it lives through
  int last = 0;
  size_t offset = 0;
};

// Sets every offset, a multiple of kAlignment, and returns the end of the highest block.
size_t assign_offsets(std::span<Block> blocks);

// The largest sum of live bytes, below which no assignment can go, and a node at which it occurs.
struct Peak {
  size_t bytes = 0;
  int node = 0;
};
Peak find_peak(std::span<const Block> blocks);

}  // namespace skiff
