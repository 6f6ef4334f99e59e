#include "kernels/loop_nest.h"

namespace skiff {

LoopNest::LoopNest(const Shape& full_extents, std::initializer_list<Shape> operand_strides) {
  const auto stride_at = [&](size_t operand, int axis) {
    return operand < operand_strides.size() ? operand_strides.begin()[operand][axis] : 0;
  };
  for (int axis = 0; axis < full_extents.rank(); ++axis) {
    const int64_t extent = full_extents[axis];
    if (extent == 1) continue;
    bool merges = !extents.empty();
    for (size_t operand = 0; merges && operand < kMostOperands; ++operand) {
      merges = strides[operand].back() == stride_at(operand, axis) * extent;
    }
    if (!merges) {
      extents.push_back(1);
      for (Shape& operand : strides) operand.push_back(0);
    }
    extents.back() *= extent;
    for (size_t operand = 0; operand < kMostOperands; ++operand) {
      strides[operand].back() = stride_at(operand, axis);
    }
  }
  const int missing = 2 - extents.rank();
  const auto pad_front = [missing](Shape& shape, int64_t value) {
    Shape padded = Shape::filled(missing, value);
    padded.append(shape);
    shape = padded;
  };
  pad_front(extents, 1);
  for (Shape& operand : strides) pad_front(operand, 0);
}

LoopNest::Offsets LoopNest::row_offsets(int64_t row) const {
  Offsets offsets{};
  for (int axis = extents.rank() - 2; row != 0; --axis) {
    const int64_t position = row % extents[axis];
    row /= extents[axis];
    for (size_t operand = 0; operand < kMostOperands; ++operand) {
      offsets[operand] += position * strides[operand][axis];
    }
  }
  return offsets;
}

}  // namespace skiff
