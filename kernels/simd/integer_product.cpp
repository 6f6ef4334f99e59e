// Convolution as a matrix product. A block of pixels is staged once, as rows of the operand that
// the dot instruction takes, and then meets each panel of the weights while it is in cache.
#include "kernels/blocking.h"
#include "kernels/simd/integer_store.h"

namespace skiff::SKIFF_ISA {
namespace {

constexpr size_t kCacheLine = 64;
// So many rows of sums wait in memory for store_sums().
constexpr size_t kBatchRows = kRowGranule;
// A block has at most so many batches, and so many more rows where that saves a short last block.
constexpr size_t kMostBatches = 8, kSpareRows = kBatchRows / 3;
// Added to a count of rows, it rounds to the nearest whole batch, and a tie downwards.
constexpr size_t kBatchRounding = kBatchRows / 2 - 1;
// Weights up to this size stay in the first-level cache, so prefetching them gains nothing.
constexpr size_t kCachedWeightBytes = 32 << 10;

// The sizes that scratch_bytes and run agree on.
struct Blocks {
  Blocks(const ConvGeometry& geometry, const PackedIntegers& packed, size_t pixels)
      : depth(static_cast<size_t>(geometry.taps() * geometry.group_inputs())),
        of_bytes(packed.kernel->group > 2),
        padded_depth((depth + packed.kernel->group - 1) & (0 - size_t{packed.kernel->group})),
        steps(padded_depth / (of_bytes ? 4 : 2)),
        dense(geometry.is_pointwise() && geometry.groups == 1 && depth == padded_depth) {
    // Few weights stay in the first-level cache beside a small block. Many are read once for each
    // block, which therefore fills a good part of the second.
    const size_t weight_bytes = 4 * steps * static_cast<size_t>(geometry.group_outputs());
    const size_t budget =
        smaller(larger(weight_bytes, kBlocking.least_block_bytes), kBlocking.most_block_bytes);
    const size_t most =
        smaller<size_t>(larger<size_t>(budget / (4 * steps) / kBatchRows, 1), kMostBatches);
    most_rows = smaller(pixels, most * kBatchRows + kSpareRows);
    widens = !of_bytes && !packed.wide && pixels >= kBatchRows;
    const auto padded = [](size_t size) { return (size / kCacheLine + 2) * kCacheLine; };
    gathered_at = padded(4 * steps * most_rows);
    row_sums_at = gathered_at + (dense || of_bytes ? 0 : padded(padded_depth * most_rows));
    panel_at = row_sums_at + padded(4 * most_rows);
    total = panel_at + (widens ? 4 * steps * kPanel : 0);
  }

  size_t depth;
  bool of_bytes;  // else the staged operands are int16
  size_t padded_depth, steps;
  bool dense;   // the input is the matrix already
  bool widens;  // each panel, once for a block
  size_t most_rows, gathered_at, row_sums_at, panel_at, total;
};

// Bytes into operands. `to` has room for one vector more, and for bytes it may be `from`.
template <bool ToBytes>
void convert(const uint8_t* from, size_t count, int32_t flip, uint8_t* to) {
  constexpr size_t kAtOnce = (ToBytes ? 4 : 2) * kLanes;
  const Words mask = splat_word(static_cast<uint32_t>(flip) * (ToBytes ? 0x01010101 : 0x10001));
  const auto one = [&](const uint8_t* source) {
    store_as(to, (ToBytes ? load_as<Words>(source) : widen_to_halves(source)) ^ mask);
    to += sizeof(Words);
  };
  for (; count >= kAtOnce; count -= kAtOnce, from += kAtOnce) one(from);
  if (count == 0) return;
  const ByteVec rest = load_bytes(from, count);
  one(reinterpret_cast<const uint8_t*>(&rest));
}

// Of the operands in each row, times `factor`. `flip` turns signed bytes into unsigned ones, and
// the upper byte of an int16 is 0.
void sum_rows(const uint8_t* a, const Blocks& blocks, size_t rows, uint32_t flip, uint32_t factor,
              uint32_t* sums) {
  const size_t length = blocks.depth * (blocks.of_bytes ? 1 : 2),
               whole = (length - 1) / sizeof(Words);
  ByteVec last_bytes{};
  for (size_t index = 0; index < length - whole * sizeof(Words); ++index) last_bytes[index] = 255;
  const Words flips = splat_word(flip * 0x01010101);
  const auto excess = static_cast<uint32_t>(flip * length);
  for (size_t row = 0; row < rows; ++row, a += 4 * blocks.steps) {
    Words sum =
        sum_bytes(Words{}, (load_as<Words>(a + whole * sizeof(Words)) ^ flips) & words(last_bytes));
    for (size_t vector = 0; vector < whole; ++vector)
      sum = sum_bytes(sum, load_as<Words>(a + vector * sizeof(Words)) ^ flips);
    using Four = uint32_t __attribute__((vector_size(16)));
    Four four{};
    SKIFF_UNROLL
    for (size_t at = 0; at < sizeof sum; at += sizeof four) {
      four += load_as<Four>(reinterpret_cast<const uint8_t*>(&sum) + at);
    }
    four += __builtin_shufflevector(four, four, 2, 3, 0, 1);
    sums[row] = (four[0] + four[1] - excess) * factor;
  }
}

const uint8_t* stage(const IntegerJob& job, const Blocks& blocks, size_t first, size_t rows) {
  auto* staged = reinterpret_cast<uint8_t*>(job.scratch);
  const size_t stride = blocks.padded_depth;
  const uint8_t* source = nullptr;
  if (blocks.dense) {
    const auto width = static_cast<size_t>(job.geometry->width.input);
    source = job.x.at<const uint8_t>(static_cast<int64_t>(first / width)) + first % width * stride;
  } else {
    uint8_t* gathered = blocks.of_bytes ? staged : staged + blocks.gathered_at;
    gather_patches(job, first, rows, gathered, stride);
    source = gathered;
  }
  const int32_t flip = job.x_coding.flip ^ job.packed.x_flip;
  // sum_rows() reads past the last row, which only the scratch allows.
  if (blocks.of_bytes && flip == 0 && (source == staged || job.packed.weight_zeros == nullptr)) {
    return source;
  }
  (blocks.of_bytes ? convert<true> : convert<false>)(source, rows * stride, flip, staged);
  return staged;
}

void widen_panel(const int8_t* from, size_t vectors, int8_t* to) {
  _Pragma("GCC unroll 4") for (size_t index = 0; index < vectors; ++index) {
    store_as(to + index * sizeof(Words), widen_to_halves(from + index * 2 * kLanes));
  }
}

// The rows at the start of a block whose first row of taps lies in the padding, and those at its
// end whose last one does. Where padding is the operand 0, they can leave out `steps` steps.
struct PaddedRows {
  size_t top = 0, bottom = 0, steps = 0;
};

// The block is cut only between whole tiles, since the kernel may leave the rows after the last.
PaddedRows padded_rows(const IntegerJob& job, const MicroKernel& kernel, size_t first,
                       size_t rows) {
  const ConvGeometry& g = *job.geometry;
  const WindowAxis& height = g.height;
  // Only VNNI's row can start anywhere along K: extra octets count from the start of a panel.
  const bool is_vnni = kIsX86 && kernel.operands == Operands::u8_i8 && kernel.group == 4;
  if (!is_vnni || job.x_coding.zero != 0 || !g.is_planar() || height.kernel == 1) return {};
  const auto rows_starting_above = [&](int64_t input_row) {
    const int64_t lines =
        (larger<int64_t>(input_row + height.pad_begin, 0) + height.stride - 1) / height.stride;
    const auto pixels = static_cast<size_t>(smaller(lines, height.output) * g.width.output);
    return smaller(larger(pixels, first) - first, rows);
  };
  const size_t tile = kernel.rows, top = rows_starting_above(0) / tile * tile;
  const size_t inner = rows_starting_above(height.input - height.span() + 1);
  const size_t bottom_at = larger((inner + tile - 1) / tile * tile, top);
  return {top, bottom_at + tile <= rows ? rows - bottom_at : 0,
          static_cast<size_t>(g.width.kernel * g.group_inputs()) / 4};
}

// As kernel.multiply_integers(), for a whole panel that is requantized.
void multiply_skipping(const MicroKernel& kernel, IntegerStrip& strip, const PaddedRows& padded) {
  const size_t steps = strip.steps, middle = strip.rows - padded.top - padded.bottom;
  const int8_t* const b = strip.b;
  const auto multiply = [&](size_t rows, size_t first_step, size_t last_step) {
    if (rows == 0) return;
    strip.rows = rows;
    strip.steps = last_step - first_step;
    strip.a += 4 * first_step;
    strip.b = b + first_step * 4 * kPanel;
    kernel.multiply_integers(strip);
    strip.a -= 4 * first_step;
  };
  multiply(padded.top, padded.steps, steps);
  multiply(middle, 0, steps);
  multiply(padded.bottom, 0, steps - padded.steps);
  strip.steps = steps;
  strip.b = b;
}

// The rows that the micro-kernel has not stored itself. `row_sums` are given where each channel has
// its own zero.
void finish_strip(const MicroKernel& kernel, IntegerStrip& strip, const IntegerJob& job,
                  SumBlock block, const uint32_t* row_sums) {
  Words sums[2 * kBatchRows * kNarrowPanelVectors];
  block.sums = strip.sums = reinterpret_cast<uint32_t*>(sums);
  strip.sums_row = block.stride;
  strip.y = nullptr;
  for (size_t left = strip.rows; left > 0; left -= block.pixels, block.pixel += block.pixels) {
    strip.rows = block.pixels = left < 2 * kBatchRows ? left : kBatchRows;
    kernel.multiply_integers(strip);
    for (size_t row = 0; row_sums != nullptr && row < block.pixels; ++row, ++row_sums) {
      for (size_t vector = 0; vector < strip.vectors; ++vector) {
        sums[row * block.stride + vector] -=
            load_as<Words>(job.packed.weight_zeros + block.channel + vector * kLanes) * *row_sums;
      }
    }
    store_sums(job, block);
  }
}

void run_block(const IntegerJob& job, const Blocks& blocks, const MicroKernel& kernel, size_t first,
               size_t rows) {
  const PackedIntegers& packed = job.packed;
  const uint8_t* a = stage(job, blocks, first, rows);
  auto* row_sums = reinterpret_cast<uint32_t*>(job.scratch + blocks.row_sums_at);
  const bool zero_per_channel = packed.weight_zeros != nullptr && !packed.one_weight_zero;
  if (packed.weight_zeros != nullptr) {
    sum_rows(a, blocks, rows, packed.x_flip, zero_per_channel ? 1 : 0 - packed.weight_zeros[0],
             row_sums);
  }
  const size_t column_bytes = blocks.steps * (blocks.of_bytes || packed.wide ? 4 : 2);
  const bool is_large = column_bytes * (job.last_channel - job.first_channel) > kCachedWeightBytes;
  const size_t prefetch_bytes =
      is_large && rows >= kBatchRows
          ? (kPanel * column_bytes / (rows / kernel.rows) / kCacheLine + 1) * kCacheLine
          : 0;
  const size_t pixel = first - job.first_pixel;
  const PaddedRows padded = padded_rows(job, kernel, first, rows);
  IntegerStrip strip{.steps = blocks.steps,
                     .a_row = 4 * blocks.steps,
                     .y_row = static_cast<size_t>(job.geometry->output_channels)};
  for (size_t channel = job.first_channel; channel < job.last_channel; channel += kPanel) {
    const size_t channels = smaller(kPanel, job.last_channel - channel);
    strip.rows = rows;
    strip.vectors = vectors_for(channels);
    strip.a = a;
    strip.b = static_cast<const int8_t*>(packed.weights) + channel * column_bytes;
    strip.starts = packed.starts + channel;
    strip.row_terms = packed.weight_zeros != nullptr && !zero_per_channel ? row_sums : nullptr;
    strip.prefetch = strip.b + channels * column_bytes;
    strip.prefetch_bytes = channel + kPanel < job.last_channel ? prefetch_bytes : 0;
    if (packed.octets) {
      const uint32_t* first_extra = packed.octets.first_extra + channel / kPanel;
      strip.b += size_t{first_extra[0]} * 8 * kPanel;
      strip.prefetch += size_t{first_extra[1]} * 8 * kPanel;
      strip.extra_positions = packed.octets.positions + first_extra[0];
      strip.extras = first_extra[1] - first_extra[0];
    } else if (blocks.widens) {
      auto* wide = reinterpret_cast<int8_t*>(job.scratch + blocks.panel_at);
      widen_panel(strip.b, blocks.steps * strip.vectors, wide);
      strip.b = wide;
    }
    if (!zero_per_channel && stores_plain_bytes(job, channels)) {
      strip.y = static_cast<uint8_t*>(job.y) + pixel * strip.y_row + channel;
      strip.requantization = requantization_of(job, channel, channels);
      if (padded.top + padded.bottom != 0 && channels == kPanel) {
        multiply_skipping(kernel, strip, padded);
      } else {
        kernel.multiply_integers(strip);
      }
      if (strip.rows == 0) continue;
    }
    finish_strip(kernel, strip, job,
                 {nullptr, strip.vectors, pixel + rows - strip.rows, 0, channel, channels},
                 zero_per_channel ? row_sums : nullptr);
  }
}

}  // namespace

size_t product_scratch_bytes(const ConvGeometry& geometry, const PackedIntegers& packed,
                             size_t pixels) {
  return Blocks(geometry, packed, pixels).total;
}

void run_product(const IntegerJob& job) {
  const Blocks blocks(*job.geometry, job.packed, job.last_pixel - job.first_pixel);
  const MicroKernel* kernel = job.packed.kernel;
  if (blocks.widens) kernel = find_integer_kernel(Operands::i16_i16, kernel->needs);
  kernel = &for_this_core(*kernel);
  for (size_t first = job.first_pixel; first < job.last_pixel;) {
    // Blocks of about equal size, all but the last in whole batches.
    const size_t left = job.last_pixel - first;
    const size_t count = (left + blocks.most_rows - 1) / blocks.most_rows;
    const size_t rows =
        count == 1 ? left
                   : larger<size_t>((left / count + kBatchRounding) / kBatchRows, 1) * kBatchRows;
    run_block(job, blocks, *kernel, first, rows);
    first += rows;
  }
}

}  // namespace skiff::SKIFF_ISA
