// Convolution and matrix product of 8-bit operands, with exact sums.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/integer_rule.h"
#include "kernels/micro_kernel.h"
#include "kernels/rows.h"
#include "kernels/window.h"

namespace skiff {

// What becomes of the sums.
struct IntegerResult {
  enum class Kind { bytes, floats, sums };
  Kind kind = Kind::bytes;
  ByteCoding coding;        // bytes
  BinaryRule addition;      // bytes with a residual, which is its `b`
  float low = 0, high = 0;  // floats are clamped, after the residual
};

// x86 without VNNI multiplies bytes fastest where it may add four products in int16: those of
// weights 0, 1, 4, 5 and of 2, 3, 6, 7 in each eight of the depth. That is exact if the positive
// weights among the four sum to at most 127 and the negative ones to at least -128, as they mostly
// do in a trained layer. Packing cuts down those that do not, and puts the rest in extra octets,
// which follow a panel's regular ones.
struct Octets {
  const uint32_t* first_extra = nullptr;  // for each panel, and one past the last
  const uint32_t* positions = nullptr;    // in the depth, for each extra octet

  [[gnu::always_inline]] explicit operator bool() const { return first_extra != nullptr; }
};

// One group's weights as a kernel wants them. Each table is padded to whole vectors.
struct PackedIntegers {
  const MicroKernel* kernel = nullptr;  // null for the depthwise method
  const void* weights = nullptr;
  const uint32_t* starts = nullptr;  // what each sum begins with
  const float* factors = nullptr;
  const float* offsets = nullptr;
  const uint32_t* column_sums = nullptr;   // of the weights less their zero point
  const uint32_t* weight_zeros = nullptr;  // null where the weights have none left
  const uint8_t* immodest = nullptr;  // 0 where ChannelRule::is_modest; filled in on aarch64 only
  uint8_t x_flip = 0;                 // 0x80 where the kernel multiplies inputs as int8, not uint8
  bool one_weight_zero = false;       // all of those are equal
  bool wide = false;                  // the weights are int16, not int8
  Octets octets;
};

// One call, on one thread: some output pixels of one image, and some channels of one group.
struct IntegerJob {
  const ConvGeometry* geometry = nullptr;
  const IntegerResult* result = nullptr;
  PackedIntegers packed;

  Rows x;  // whose data begins at the group's first channel
  ByteCoding x_coding;
  // Parameters that only the run knows, which `starts` and `factors` leave out: null, one
  // (`per_pixel` is 0), or one for each pixel from first_pixel on.
  const float* x_scales = nullptr;
  const uint8_t* x_zeros = nullptr;
  size_t per_pixel = 0;

  size_t first_pixel = 0, last_pixel = 0;
  size_t first_channel = 0, last_channel = 0;  // the first is a multiple of the kernel's granule
  void* y = nullptr;                           // at first_pixel, and the group's first channel
  const void* residual = nullptr;              // likewise; it may be y
  std::byte* scratch = nullptr;
};

// The depthwise method stages as many whole rows as fit in this, and at least one.
inline constexpr size_t kStagedBytes = 16 << 10;

struct IntegerMethod {
  size_t channel_granule;
  int64_t row_granule;  // bands that are a multiple of this waste nothing
  size_t (*scratch_bytes)(const ConvGeometry&, const PackedIntegers&, size_t pixels);
  void (*run)(const IntegerJob&);
};

// Sums in memory, aligned as vectors. Pixels count from the job's first.
struct SumBlock {
  const uint32_t* sums;
  size_t stride;  // in vectors, from one pixel to the next
  size_t pixel, pixels;
  size_t channel, channels;
};

struct IntegerLinearKernels {
  // Weights are panels of channel_granule columns (the last has as few whole vectors as will do),
  // each [K / group][vectors] as the micro-kernel describes.
  IntegerMethod product;
  // 3x3 at stride 1, from whole rows of 4x4 tiles. Weights are panels, each holding the wide panels
  // of 36 products.
  IntegerMethod winograd;
  // Into any kind of result.
  void (*store_sums)(const IntegerJob&, const SumBlock&);
};

struct IntegerDepthwiseKernels {
  uint8_t lanes;
  bool has_quads;     // else operands are always pairs
  bool planar_pairs;  // see simd/integer_vector.h
  uint8_t quad_flip;
  // Takes whole rows of pixels. Weights are chunks of channel_granule channels, each
  // [kernel width, kernel height / group, vectors, lanes, group]; they are pairs if wide.
  IntegerMethod method;
};

}  // namespace skiff
