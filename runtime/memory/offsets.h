// Gives blocks with known lifetimes their places in one arena.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace skiff {

// Nodes `first` to `last`, both included.
struct Span {
  int first = 0;
  int last = 0;
};

struct Block {
  size_t size = 0;
  int first = 0;  // the first and last node that it lives through
  int last = 0;
  size_t offset = 0;
  // Sorted stretches of its life whose nodes run only when it holds nothing of use: other branches.
  std::vector<Span> idle = {};
};

// Its life without the idle stretches.
std::vector<Span> busy_spans(const Block& block);

// Sets every offset, a multiple of kAlignment, and returns the end of the highest block.
size_t assign_offsets(std::span<Block> blocks);

// The largest sum of live bytes, below which no assignment can go, and a node at which it occurs.
struct Peak {
  size_t bytes = 0;
  int node = 0;
};
Peak find_peak(std::span<const Block> blocks);

}  // namespace skiff
