// What a chain of transposes, reshapes, slices and broadcasts reads from the tensor at its start.
#pragma once

#include <optional>
#include <vector>

#include "runtime/passes/rewriter.h"

namespace skiff {

// Its numbers may be expressions, none of which is 0.
class StridedView {
 public:
  struct Run {
    Extent extent, stride;
  };
  // An axis is one run for each of its digits, the slowest first, so that a reshape can merge axes
  // that are not neighbours in memory. One of extent 1 has none.
  using Axis = std::vector<Run>;

  StridedView(Symbols& symbols, const Shape& shape);  // all of a tensor
  StridedView(Symbols& symbols, Extent first, std::vector<Axis> axes)
      : symbols_(&symbols), first_(first), axes_(std::move(axes)) {}

  int64_t first() const { return first_; }
  int rank() const { return static_cast<int>(axes_.size()); }
  // Axes [begin, end) as one, in as few runs as can be.
  Axis merged(int begin, int end) const;
  // The stride of an axis that has just one; 0 for an extent of 1.
  std::optional<int64_t> stride(int axis) const;

  StridedView transposed(const Shape& order) const;
  StridedView broadcast_to(const Shape& shape) const;
  std::optional<StridedView> reshaped(const Shape& shape) const;
  // For a view that reads all of its tensor once: the way back, with one axis.
  StridedView inverse() const;

  // What `node` gives, where this is its first input.
  std::optional<StridedView> through(Rewriter& graph, const Node& node) const;
  // Whether through() is worth a try.
  static bool can_follow(Rewriter& graph, const Node& node);

 private:
  bool slice(int axis, int64_t begin, int64_t extent, int64_t step);

  Symbols* symbols_;
  Extent first_ = 0;
  std::vector<Axis> axes_;
};

// Cuts the runs of axes of one extent until all have the same extents. False if that cannot be.
bool align_runs(Symbols& symbols, std::span<StridedView::Axis> axes);

}  // namespace skiff
