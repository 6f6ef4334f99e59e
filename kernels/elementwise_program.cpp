#include "kernels/elementwise_program.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/dispatch.h"

namespace skiff {
namespace {

using Instruction = ElementwiseCode::Instruction;
using Operand = ElementwiseCode::Operand;
using Form = Instruction::Form;
using Source = Operand::Source;

// For all results and expanded inputs of one piece.
constexpr size_t kRoomBytes = 16384;
// Below this length, expanding an input costs less than a partial vector in each row.
constexpr size_t kShortRow = 16;
constexpr int kOutput = -1;

}  // namespace

ElementwiseProgram::ElementwiseProgram(Isa isa, std::span<const DType> input_types,
                                       ElementwiseCode code)
    : loops_(vector_kernels<TypedLoops>(isa)),
      code_(std::move(code)),
      inputs_(input_types.size()),
      output_size_(code_.instructions.back().result_size),
      widest_(output_size_),
      slot_count_(assign_slots()) {
  for (size_t input = 0; input < inputs_; ++input) {
    input_sizes_[input] = element_size(input_types[input]);
    widest_ = std::max(widest_, input_sizes_[input]);
  }
  for (const Instruction& instruction : code_.instructions) {
    widest_ = std::max(widest_, instruction.result_size);
    InputMask read = 0;
    bool reads_result = false;
    for (const Operand& operand : instruction.operands) {
      if (operand.source == Source::input) read |= 1U << operand.index;
      reads_result = reads_result || operand.source == Source::result;
    }
    if (instruction.form != Form::float_binary) {
      read_dense_ |= read;
    } else if (!reads_result) {
      read_together_.push_back(read);
    }
  }
  // One slot stays free: the inputs and the output pass through the cache too.
  for (size_t expanded = 0; expanded < pieces_.size(); ++expanded) {
    pieces_[expanded] =
        kRoomBytes / widest_ / (slot_count_ + expanded + 1) / kLoopBlock * kLoopBlock;
  }
}

// A result takes the slot of an operand that nothing reads later. The last ones work in the output,
// once no input is still to be read, since the output may lie over one. Returns how many there are.
size_t ElementwiseProgram::assign_slots() {
  const std::vector<Instruction>& all = code_.instructions;
  std::vector<size_t> last_readers(all.size());
  for (size_t index = 0; index < all.size(); ++index) {
    for (const Operand& operand : all[index].operands) {
      if (operand.source == Source::result) last_readers[operand.index] = index;
    }
  }
  size_t in_output = all.size() - 1;
  while (all[in_output].form == Form::float_unary &&
         all[in_output].operands[0].source == Source::result &&
         all[in_output].operands[0].index + 1 == in_output) {
    --in_output;
  }
  slots_.assign(all.size(), kOutput);
  std::vector<size_t> holders;  // the latest result in each slot
  for (size_t index = 0; index < in_output; ++index) {
    const auto free = std::find_if(holders.begin(), holders.end(), [&](size_t held) {
      return last_readers[held] < index ||
             (last_readers[held] == index && all[held].result_size == all[index].result_size);
    });
    slots_[index] = static_cast<int>(free - holders.begin());
    if (free == holders.end()) {
      holders.push_back(index);
    } else {
      *free = index;
    }
  }
  return holders.size();
}

// In each turn, whole rows of one plane or a part of one row.
void ElementwiseProgram::run(const LoopNest& nest, const std::byte* const* inputs, std::byte* y,
                             int64_t first, int64_t last) const {
  const int64_t length = nest.row_length();
  while (first < last) {
    int64_t column = first, columns = last - first, rows = 1;
    LoopNest::Offsets offsets{};
    if (last > length) {
      const int64_t row = first / length;
      column = first % length;
      columns = std::min(length - column, last - first);
      const int64_t rows_left = nest.rows_per_plane() - row % nest.rows_per_plane();
      rows = columns < length ? 1 : std::min((last - first) / length, rows_left);
      offsets = nest.row_offsets(row);
    }
    Inputs plane;
    for (int input = 0; input < static_cast<int>(inputs_); ++input) {
      const auto at = static_cast<size_t>(offsets[input] + column * nest.step(input));
      plane[input] = {inputs[input] + at * input_sizes_[input],
                      static_cast<size_t>(nest.row_step(input)), nest.step(input) == 0};
    }
    run_plane(plane, y + static_cast<size_t>(first) * output_size_, static_cast<size_t>(rows),
              static_cast<size_t>(columns));
    first += rows * columns;
  }
}

ElementwiseProgram::InputMask ElementwiseProgram::inputs_to_expand(const Inputs& inputs,
                                                                   size_t rows,
                                                                   size_t length) const {
  if (rows * length == 1) return 0;
  InputMask repeating = 0, by_rows = 0;
  for (size_t input = 0; input < inputs_; ++input) {
    const Input& x = inputs[input];
    if (x.repeats) repeating |= 1U << input;
    if (rows > 1 && x.stride != (x.repeats ? 0 : length)) by_rows |= 1U << input;
  }
  InputMask expanded = ((repeating | by_rows) & read_dense_) | (length < kShortRow ? by_rows : 0);
  for (const InputMask read : read_together_) {
    if ((read & ~repeating) == 0) expanded |= read;
  }
  return expanded;
}

void ElementwiseProgram::expand(const Input& x, size_t size, size_t rows, size_t length,
                                std::byte* to) const {
  if (x.repeats && x.stride == 0) return loops_.fill_rows(size, x.data, 1, rows * length, to);
  if (x.repeats) return loops_.fill_rows(size, x.data, rows, length, to);
  std::memcpy(to, x.data, length * size);
  for (size_t done = length * size, all = rows * done; done < all; done *= 2)
    std::memcpy(to + done, to, std::min(done, all - done));
}

void ElementwiseProgram::run_plane(const Inputs& inputs, std::byte* y, size_t rows,
                                   size_t length) const {
  alignas(64) std::byte room[kRoomBytes];
  const InputMask expanded = inputs_to_expand(inputs, rows, length);
  const size_t piece = pieces_[expanded == 0 ? 0 : static_cast<size_t>(std::popcount(expanded))];
  const size_t slot_bytes = piece * widest_;
  if (expanded == 0 && rows * length <= piece)
    return run_piece(inputs, room, slot_bytes, y, rows, length);

  // From where each input was last expanded. Of the pieces that start there, the first is the
  // largest.
  const std::byte* origins[kMostInputs] = {};
  const size_t row_step = std::max<size_t>(piece / length, 1);
  for (size_t row = 0; row < rows; row += row_step) {
    const size_t height = std::min(row_step, rows - row);
    for (size_t column = 0; column < length; column += piece) {
      const size_t width = std::min(piece, length - column);
      Inputs part = inputs;
      std::byte* slot = room + slot_count_ * slot_bytes;
      for (size_t input = 0; input < inputs_; ++input) {
        Input& x = part[input];
        x.data += (row * x.stride + (x.repeats ? 0 : column)) * input_sizes_[input];
        if ((expanded >> input & 1) == 0) continue;
        if (x.repeats || height > 1) {
          if (origins[input] != x.data) expand(x, input_sizes_[input], height, width, slot);
          origins[input] = x.data;
          x = {slot, width};
        }
        slot += slot_bytes + kFillSlack;  // the free slot has room for these
      }
      run_piece(part, room, slot_bytes, y + (row * length + column) * output_size_, height, width);
    }
  }
}

void ElementwiseProgram::run_piece(const Inputs& inputs, std::byte* room, size_t slot_bytes,
                                   std::byte* y, size_t rows, size_t length) const {
  const auto place_of = [&](size_t index) {
    return slots_[index] == kOutput ? y : room + static_cast<size_t>(slots_[index]) * slot_bytes;
  };
  const auto resolve = [&](const Operand& operand) -> Input {
    if (operand.source == Source::input) return inputs[operand.index];
    if (operand.source == Source::result) return {place_of(operand.index), length};
    return {reinterpret_cast<const std::byte*>(code_.constants.data() + operand.index), 0, true};
  };
  const auto floats = [](const Input& x) -> RowOperand {
    return {x.data, static_cast<ptrdiff_t>(x.stride), x.repeats};
  };
  size_t index = 0;
  for (const Instruction& instruction : code_.instructions) {
    void* const result = place_of(index++);
    const Input a = resolve(instruction.operands[0]);
    if (instruction.form == Form::float_unary) {
      instruction.unary->unary(instruction.function, a.data, result, rows * length);
      continue;
    }
    const Input b = resolve(instruction.operands[1]);
    if (instruction.form == Form::float_binary) {
      const auto is_flat = [&](const Input& x) { return x.stride == (x.repeats ? 0 : length); };
      const bool flat = is_flat(a) && is_flat(b);
      instruction.binary->binary(instruction.kind, floats(a), floats(b), result, flat ? 1 : rows,
                                 flat ? rows * length : length);
      continue;
    }
    const auto dense = [](const Input& x) { return LoopOperand{x.data, x.repeats ? 0U : 1U}; };
    const LoopOperand operands[] = {dense(a), dense(b), dense(resolve(instruction.operands[2]))};
    instruction.loop(operands, result, rows * length);
  }
}

}  // namespace skiff
