// The innermost loops of all matrix products C = A B, where A is M by K and B is K by N.
//
// B is packed into panels of a few vectors of columns, and A is read where it lies. A micro-kernel
// multiplies a strip, which is some rows of A against one panel, in tiles that fit the registers.
// Blocking, packing and threads are its caller's business. micro_kernels.def lists them all, for
// the choice, the tests and the benchmark alike.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/integer_rule.h"
#include "platform/isa.h"

namespace skiff {

// The types of A and B. Accumulators are float32 or int32, but for f16, where all is float16.
enum class Operands : uint8_t { f32, f16, bf16, u8_i8, i8_i8, i16_i8, i16_i16, blocks };

// c = clamp(bias + start + a b), summed in that order and along K. Strides count elements. A kernel
// moves `a`, `start` and `c` past the rows that it has done.
//
// With f16, the start comes last, so that a long sum is rounded as a few short ones. With bf16, an
// element of A or B is a pair of neighbours along K, and the others are float32.
struct FloatStrip {
  size_t rows = 0, vectors = 0, k = 0;
  const void* a = nullptr;
  ptrdiff_t a_row = 0, a_column = 1;
  const void* b = nullptr;      // [k][vectors][lanes]
  const void* bias = nullptr;   // whole vectors
  const void* start = nullptr;  // read in whole vectors, and it may be c; or null
  ptrdiff_t start_row = 0;
  size_t start_columns = SIZE_MAX;  // any further ones count as zeros
  void* c = nullptr;                // written in whole vectors
  ptrdiff_t c_row = 0;
  bool clamps = false;
  bool rounds = false;  // with bf16 only: the elements of c are bfloat16, and it is not the start
  float low = 0, high = 0;
  const char* prefetch = nullptr;  // the next panel
  size_t prefetch_step = 0;        // bytes, for each step along K of each tile
};

// How the sums of some columns become bytes.
struct Requantization {
  const float *factors = nullptr, *offsets = nullptr;
  ByteCoding coding;
  bool is_modest = false;  // in every column; see ChannelRule::is_modest
};

// A strip in integers, with sums that may wrap on their way. A step is 32 bits of a row of A.
struct IntegerStrip {
  size_t rows = 0, vectors = 0, steps = 0;
  const uint8_t* a = nullptr;
  size_t a_row = 0;
  const int8_t* b = nullptr;
  const uint32_t* extra_positions = nullptr;  // see Octets in integer_linear.h
  size_t extras = 0;
  const uint32_t* starts = nullptr;     // for each column
  const uint32_t* row_terms = nullptr;  // also added, for each row; or null
  const int8_t* prefetch = nullptr;     // the next panel
  size_t prefetch_bytes = 0;            // for each tile

  // Either the sums go to memory, aligned as vectors,
  uint32_t* sums = nullptr;
  size_t sums_row = 0;  // in vectors
  // or they are requantized. The kernel may then leave the last `rows`, and moves `a` and
  // `row_terms` to them.
  uint8_t* y = nullptr;
  size_t y_row = 0;
  Requantization requantization;
};

// Neighbours along K of a row of A, in int8 with a scale of their own. Each eight have the order of
// a group of encoded_matrix.h: the even ones, and then the odd ones.
struct ActivationBlock {
  static constexpr size_t kValues = 32;
  enum { kForNibbles, kForBytes, kForUnsigned };

  int8_t values[kValues];
  float scale;
  float negated_sum;  // of the real values, for weights with a zero point
  int32_t starts[3];  // -8, -128 and 0 times the sum of `values`, for weights that get an offset
};

struct EncodedMatrix;

// c += a b, for some panels of block-quantized weights. Their blocks are whole blocks of A.
struct BlockStrip {
  size_t rows;               // one, or whole tiles
  const ActivationBlock* a;  // [K / 32][a_step rows]
  size_t a_step;
  const EncodedMatrix* b;
  size_t first_panel, panels;
  float* c;  // [panels][rows][columns]
};

// What a kernel needs of B, so that partial sums fit 16 bits.
enum class WeightLimit : uint8_t {
  none,
  octets,         // see integer_linear.h; a whole panel then counts as one vector of columns
  no_two_lowest,  // within a step, the weights 0 and 2, or 1 and 3, are not both -128
};

struct MicroKernel {
  const char* name;
  Operands operands;
  Isa needs;
  Core core = Core::any;
  const MicroKernel* variant = nullptr;  // the next row that differs only in its core
  uint8_t rows, vectors, lanes;          // of the largest tile

  // A vector of columns holds `group` neighbours along K, as [group / run][lanes][run].
  uint8_t group = 1, run = 1;
  WeightLimit limit = WeightLimit::none;

  void (*multiply_floats)(FloatStrip&) = nullptr;
  // One row against kPanelsForOneRow times `count` whole panels, with the same sums. The bias may
  // be null, and so may this. It never rounds to bfloat16.
  void (*multiply_one_row)(const FloatStrip&, size_t count) = nullptr;
  void (*multiply_integers)(IntegerStrip&) = nullptr;
  void (*multiply_blocks)(const BlockStrip&) = nullptr;
};

// A single row waits for memory, which delivers more from several places at once.
inline constexpr size_t kPanelsForOneRow = 4;

// The table, best first. It is in parts, so that a selective build can leave some out.
std::span<const MicroKernel* const> float_micro_kernels();
std::span<const MicroKernel* const> narrow_micro_kernels();  // f16 and bf16
std::span<const MicroKernel* const> integer_micro_kernels();
std::span<const MicroKernel* const> block_micro_kernels();

// The best for any core, or null if `isa` has none at its full width of vector.
const MicroKernel* find_float_kernel(Operands operands, Isa isa);
const MicroKernel* find_integer_kernel(Operands operands, Isa isa);
const MicroKernel* find_block_kernel(Isa isa);

// Its variant for the core that this thread is on, which gives the same bits from the same panels.
const MicroKernel& for_this_core(const MicroKernel& kernel);

}  // namespace skiff
