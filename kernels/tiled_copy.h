// A strided copy cut into tiles that fit the first-level cache, which threads can share out. A tile
// spans the axis that is contiguous in the result and, in a transposition, the one that is so in
// the source, so both sides use whole cache lines.
#pragma once

#include <cstddef>

#include "kernels/loop_nest.h"

namespace skiff {

// Steps are in bytes.
struct CopyAxis {
  size_t extent;
  ptrdiff_t from, to;
};

// A matrix of units: elements, or runs of them that are contiguous on both sides.
struct CopyTile {
  // The most that a transposed tile has along either side, in bytes.
  static constexpr size_t kSide = 256;

  CopyAxis rows, columns;
  size_t unit;
};

struct CopyKernels {
  void (*copy_tile)(const CopyTile&, const std::byte* from, std::byte* to);
};

class TiledCopy {
 public:
  // Operand 0 is the source. The nest is not empty, and writes no element twice.
  TiledCopy(const LoopNest& nest, size_t element_size);

  size_t tiles() const { return tiles_; }
  size_t bytes() const { return bytes_; }
  void run(const CopyKernels& kernels, const std::byte* from, std::byte* to, size_t first_tile,
           size_t last_tile) const;

 private:
  // The last two go from tile to tile along the rows and the columns.
  CopyAxis loops_[kMaxRank + 2] = {};
  size_t loop_count_ = 0;
  CopyTile whole_ = {};
  size_t tile_rows_ = 0, tile_columns_ = 0;
  size_t tiles_ = 1, bytes_ = 0;
};

}  // namespace skiff
