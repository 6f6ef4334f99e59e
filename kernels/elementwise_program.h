// Runs several element-wise operations piece by piece: all of them on one piece, and then the next
// piece, so that the values between them stay in the first-level cache.
//
// Broadcasting is settled here, once for all types. An input that a loop cannot read as it is gets
// expanded into a dense piece, which serves the following pieces too while the input repeats.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/elementwise_lowering.h"
#include "kernels/loop_nest.h"

namespace skiff {

class ElementwiseProgram {
 public:
  static constexpr int kMostInputs = ElementwiseTerm::kMostInputs;

  // `repeats` holds one element for each row, and else a whole row. A stride of 0 gives every row
  // the same, and any other is the number of elements that a row holds.
  struct Input {
    const std::byte* data = nullptr;
    size_t stride = 0;
    bool repeats = false;
  };
  using Inputs = std::array<Input, kMostInputs>;

  ElementwiseProgram(Isa isa, std::span<const DType> input_types, ElementwiseCode code);

  size_t instructions() const { return code_.instructions.size(); }

  // y is dense, and may be an input that is dense and has elements of the same size.
  void run_plane(const Inputs& inputs, std::byte* y, size_t rows, size_t length) const;
  // Elements [first, last) of the output, where the inputs broadcast as `nest` says.
  void run(const LoopNest& nest, const std::byte* const* inputs, std::byte* y, int64_t first,
           int64_t last) const;

 private:
  using InputMask = unsigned;  // a bit for each input

  size_t assign_slots();
  InputMask inputs_to_expand(const Inputs& inputs, size_t rows, size_t length) const;
  void expand(const Input& x, size_t size, size_t rows, size_t length, std::byte* to) const;
  void run_piece(const Inputs& inputs, std::byte* room, size_t slot_bytes, std::byte* y,
                 size_t rows, size_t length) const;

  const TypedLoops& loops_;
  ElementwiseCode code_;
  size_t inputs_;
  std::array<size_t, kMostInputs> input_sizes_{};
  size_t output_size_, widest_;  // of elements

  std::vector<int> slots_;  // where each instruction's result lies
  size_t slot_count_;
  std::array<size_t, kMostInputs + 1> pieces_{};  // elements, by the number of expanded inputs

  InputMask read_dense_ = 0;
  // The inputs of each float_binary that reads no result. They must not all repeat.
  std::vector<InputMask> read_together_;
};

}  // namespace skiff
