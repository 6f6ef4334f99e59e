// Runs several float32 element-wise operations piece by piece: all of them on one piece, and then
// the next piece, so that the values between them stay in the first-level cache.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/float_elementwise.h"
#include "kernels/loop_nest.h"

namespace skiff {

class ElementwiseProgram {
 public:
  static constexpr int kMostInputs = LoopNest::kMostOperands;
  using Operands = std::array<RowOperand, kMostInputs>;

  // An operand is an input's position, kMostInputs plus that of an earlier instruction, or negative
  // for the number `function.alpha`. Each result is as large as the output, which is the last.
  struct Instruction {
    bool is_unary;
    Activation function;  // of a unary one
    BinaryKind kind;      // of a binary one
    int left, right;
    int slot = 0;  // the program chooses it
  };

  ElementwiseProgram(const ElementwiseKernels& kernels, int inputs,
                     std::vector<Instruction> instructions);

  std::span<const Instruction> instructions() const { return instructions_; }

  // y is dense, and may be an input that is.
  void run_plane(const Operands& inputs, float* y, size_t rows, size_t length) const;
  // Elements [first, last) of the output, where the inputs broadcast as `nest` says.
  void run(const LoopNest& nest, const float* const* inputs, float* y, int64_t first,
           int64_t last) const;

 private:
  void run_piece(const Operands& inputs, float* y, size_t rows, size_t length) const;

  const ElementwiseKernels& kernels_;
  int inputs_;
  std::vector<Instruction> instructions_;
  size_t piece_;
};

}  // namespace skiff
