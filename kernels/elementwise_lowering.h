// Turns element-wise terms into calls of the loops that exist.
//
// A type without a loop for an operation is a load and store type: its operands are converted to a
// compute type, and the result back. 8 and 16-bit integers compute in int32, uint32 in int64, and
// float16 and bfloat16 in float32, unless they may take the kernels of stored_types.h. Operations
// that others can express exactly are written in those, such as an integer clamp as a max and a
// min.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/elementwise_loops.h"
#include "kernels/elementwise_term.h"
#include "kernels/float_elementwise.h"
#include "platform/isa.h"

namespace skiff {

struct ElementwiseCode {
  struct Operand {
    enum class Source : uint8_t { none, input, result, constant };
    Source source = Source::none;
    size_t index = 0;  // of the input or the instruction, or where the constant starts
  };

  struct Instruction {
    // The first two call these tables. The binary kernel broadcasts by itself.
    enum class Form : uint8_t { float_unary, float_binary, loop };
    Form form = Form::loop;
    const UnaryKernels* unary = nullptr;
    const BinaryKernels* binary = nullptr;
    Activation function;
    BinaryKind kind = BinaryKind::add;
    ElementLoop loop = nullptr;
    std::array<Operand, 3> operands;
    size_t result_size = 0;  // of an element
  };

  std::vector<Instruction> instructions;  // the last gives the output
  std::vector<uint64_t> constants;
};

// Nothing where a term has no loops. That depends neither on `isa` nor on `narrow_type`, which is
// the type of 16 bits whose own kernels it may take, or float32.
std::optional<ElementwiseCode> lower_terms(Isa isa, std::span<const DType> input_types,
                                           std::span<const ElementwiseTerm> terms,
                                           DType narrow_type = DType::f32);

}  // namespace skiff
