#include "kernels/elementwise_program.h"

#include <algorithm>

namespace skiff {
namespace {

// The floats of all results for one piece.
constexpr size_t kRoom = 4096;
constexpr int kOutput = -1;

}  // namespace

// A result takes the slot of an operand that nothing reads later. The last ones work in the output,
// once no input is still to be read, since the output may lie over one.
ElementwiseProgram::ElementwiseProgram(const ElementwiseKernels& kernels, int inputs,
                                       std::vector<Instruction> instructions)
    : kernels_(kernels), inputs_(inputs), instructions_(std::move(instructions)) {
  const auto count = static_cast<int>(instructions_.size());
  std::vector<int> last_readers(kMostInputs + instructions_.size());
  for (int index = 0; index < count; ++index) {
    for (const int operand : {instructions_[index].left, instructions_[index].right}) {
      if (operand >= 0) last_readers[operand] = index;
    }
  }
  int in_output = count - 1;
  while (in_output > 0 && instructions_[in_output].is_unary &&
         instructions_[in_output].left == kMostInputs + in_output - 1) {
    --in_output;
  }
  int slots = 0;
  for (int index = 0; index < count; ++index) {
    int& slot = instructions_[index].slot = index < in_output ? slots : kOutput;
    for (const int operand : {instructions_[index].left, instructions_[index].right}) {
      if (slot != kOutput && operand >= kMostInputs && last_readers[operand] == index)
        slot = instructions_[operand - kMostInputs].slot;
    }
    slots = std::max(slots, slot + 1);
  }
  piece_ = kRoom / static_cast<size_t>(slots + 1) / 16 * 16;
}

// In each turn, whole rows of one plane or a part of one row.
void ElementwiseProgram::run(const LoopNest& nest, const float* const* inputs, float* y,
                             int64_t first, int64_t last) const {
  const int64_t length = nest.row_length();
  while (first < last) {
    const int64_t row = first / length;
    const int64_t column = first % length;
    const int64_t columns = std::min(length - column, last - first);
    const int64_t rows_left = nest.rows_per_plane() - row % nest.rows_per_plane();
    const int64_t rows = columns < length ? 1 : std::min((last - first) / length, rows_left);
    const LoopNest::Offsets offsets = nest.row_offsets(row);
    Operands plane;
    for (int input = 0; input < inputs_; ++input) {
      plane[input] = {inputs[input] + offsets[input] + column * nest.step(input),
                      static_cast<ptrdiff_t>(nest.row_step(input)), nest.step(input) == 0};
    }
    run_plane(plane, y + first, static_cast<size_t>(rows), static_cast<size_t>(columns));
    first += rows * columns;
  }
}

void ElementwiseProgram::run_plane(const Operands& inputs, float* y, size_t rows,
                                   size_t length) const {
  const size_t row_step = std::max<size_t>(piece_ / length, 1);
  for (size_t row = 0; row < rows; row += row_step) {
    for (size_t column = 0; column < length; column += piece_) {
      Operands piece = inputs;
      for (int input = 0; input < inputs_; ++input) {
        piece[input].data += static_cast<ptrdiff_t>(row) * piece[input].stride +
                             static_cast<ptrdiff_t>(piece[input].repeats ? 0 : column);
      }
      run_piece(piece, y + row * length + column, std::min(row_step, rows - row),
                std::min(piece_, length - column));
    }
  }
}

void ElementwiseProgram::run_piece(const Operands& inputs, float* y, size_t rows,
                                   size_t length) const {
  alignas(64) float room[kRoom];
  const auto place_of = [&](const Instruction& instruction) {
    return instruction.slot == kOutput ? y : room + instruction.slot * piece_;
  };
  const auto stride = static_cast<ptrdiff_t>(length);
  for (const Instruction& instruction : instructions_) {
    const auto operand = [&](int which) -> RowOperand {
      if (which < 0) return {&instruction.function.alpha, 0, true};
      if (which < kMostInputs) return inputs[which];
      return {place_of(instructions_[which - kMostInputs]), stride};
    };
    const RowOperand left = operand(instruction.left);
    if (instruction.is_unary) {
      kernels_.unary(instruction.function, left.data, place_of(instruction), rows * length);
      continue;
    }
    const RowOperand right = operand(instruction.right);
    const auto is_flat = [&](const RowOperand& x) { return x.stride == (x.repeats ? 0 : stride); };
    const bool flat = is_flat(left) && is_flat(right);
    kernels_.binary(instruction.kind, left, right, place_of(instruction), flat ? 1 : rows,
                    flat ? rows * length : length);
  }
}

}  // namespace skiff
