#pragma once

#include "kernels/tensor_view.h"

namespace skiff {

// Around a b c: reflect gives c b | a b c | b a, and symmetric gives b a | a b c | c b.
enum class PadMode { constant, reflect, edge, wrap, symmetric };
inline constexpr char kPadModeWords[] = "constant reflect edge wrap symmetric";

// Pads elements of any type, writing the output once and in order. Negative pads crop first.
class Padding {
 public:
  Padding() = default;
  // Fails where the pads do not fit the shape.
  Padding(PadMode mode, DType type, const Shape& shape, const Shape& before, const Shape& after);

  const Shape& output_shape() const { return output_; }
  // `value` is one element.
  void run(const void* from, const void* value, void* to) const;
  // The same in parts, which threads can share out.
  size_t slices() const;
  void run_slices(const void* from, const void* value, void* to, size_t first, size_t last) const;

 private:
  // Slices are the output's positions along the axes before this one.
  int slice_rank() const;
  struct Filler;
  void write(int axis, const std::byte* from, const Filler& filler, std::byte* to) const;
  // The same for the last padded axis, at several positions of the one before it.
  void write_rows(int64_t rows, const std::byte* from, const Filler& filler, std::byte* to) const;

  PadMode mode_ = PadMode::constant;
  size_t element_size_ = 0;
  Shape output_, before_, kept_;
  Shape from_strides_, to_strides_;  // in bytes
  int64_t first_byte_ = 0;
  int last_padded_ = 0;
};

// Writes `count` copies of one element.
void fill_elements(void* to, const void* value, size_t element_size, size_t count);

}  // namespace skiff
