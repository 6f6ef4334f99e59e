#pragma once

#include "kernels/strided_copy.h"
#include "runtime/ops/operator.h"

namespace skiff {

// An operator whose output is one strided read of input 0.
class StridedRead : public Operator {
 public:
  void run(const Call& call) final { copy_.run(call.in().address(first_), call.out().data); }
  const StridedCopy& copy() const { return copy_; }
  int64_t first() const { return first_; }

 protected:
  // The output has `shape`, and its elements in order are those of the box `extents`.
  void set_read(const Call& call, const Shape& shape, const Shape& extents, const Shape& strides,
                int64_t first = 0);

 private:
  StridedCopy copy_;
  int64_t first_ = 0;
};

class Concat final : public Operator {
 public:
  explicit Concat(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;

  // Calls visit(copy, from, to), except where the planner has had a part written where it belongs.
  template <class Visit>
  void for_each_part(const Call& call, const Visit& visit) const {
    for (size_t index = 0; index < parts_.size(); ++index) {
      const std::byte* from = call.in(index).as<std::byte>();
      std::byte* place = call.out().address(parts_[index].offset);
      if (from != place) visit(parts_[index].copy, from, place);
    }
  }

 private:
  struct Part {
    StridedCopy copy;
    int64_t offset = 0;
  };
  int64_t axis_;
  std::vector<Part> parts_;
};

// A Transpose node's order of axes. Without the attribute it reverses them.
Shape transpose_order(const Attributes& attributes, int rank);

// What a Slice takes along each axis.
struct SliceBox {
  Shape begin, extents, steps;
};
// The operands after the data are begins, ends, and optionally axes and steps. As in NumPy,
// negative positions count from the end and those out of range are clamped.
SliceBox slice_box(const Shape& shape, const Shape& begins, const Shape& ends, const Shape& axes,
                   const Shape& steps);
// The same for a node that has passed its shape rule, in expressions.
SliceBox slice_box_of(const Graph& graph, const Node& slice);

}  // namespace skiff
