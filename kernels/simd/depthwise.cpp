// Several neighbouring outputs are summed at once, so that each loaded input serves several taps.
// Inputs are reached through a table of pointers, in which padding points at zeros.
#include "kernels/simd/activation.h"
#include "kernels/simd/convolution.h"

#ifdef SKIFF_SLIDES_IN_ASSEMBLY
#include "kernels/arm/aarch64_float_depthwise_3x3.h"
#endif

namespace skiff::SKIFF_ISA {
namespace {

constexpr size_t kMostOutputs = 8;

// `blocks` runs of outputs whose inputs lie as the table says, each further along the row.
struct Run {
  const Stored* const* table;  // [lines][columns]
  size_t lines;
  const Stored* weights;  // [lines][taps][channels]
  const Stored* bias;
  size_t channels;
  Stored* output;
  size_t outputs;  // to store, of each block
  size_t blocks, input_step;
  float low, high;
};

// With kPartial there are fewer channels than lanes. Otherwise the last vector overlaps.
template <size_t kTaps, size_t kStride, size_t kOutputs, bool kPartial = false>
void convolve(const Run& given) {
  constexpr size_t kColumns = (kOutputs - 1) * kStride + kTaps;
  const Run run = given;
  const size_t channels = run.channels;
  const size_t width = kPartial ? channels : kLanes;
  for (size_t block = 0; block < run.blocks; ++block) {
    for (size_t next = 0; next < channels; next += kLanes) {
      const size_t c = smaller(next, channels - width);
      const size_t offset = block * run.input_step + c;
      Vec sums[kOutputs];
      const Vec bias = load_first(run.bias + c, width);
      SKIFF_UNROLL
      for (Vec& sum : sums) sum = bias;
      const Stored* weights = run.weights + c;
      const Stored* const* table = run.table;
      for (size_t line = run.lines; line != 0; --line, table += kColumns) {
        Vec taps[kTaps];
        SKIFF_UNROLL
        for (size_t t = 0; t < kTaps; ++t, weights += channels)
          taps[t] = load_first(weights, width);
        SKIFF_UNROLL
        for (size_t column = 0; column < kColumns; ++column) {
          const Vec x = load_first(table[column] + offset, width);
          SKIFF_UNROLL
          for (size_t t = 0; t < kTaps; ++t) {
            if (column < t || (column - t) % kStride != 0) continue;
            const size_t o = (column - t) / kStride;
            if (o < kOutputs) sums[o] = fma(x, taps[t], sums[o]);
          }
        }
      }
      Stored* output = run.output + block * kOutputs * channels + c;
      const Vec low = splat(run.low);
      const Vec high = splat(run.high);
      SKIFF_UNROLL
      for (size_t o = 0; o < kOutputs; ++o, output += channels) {
        if (o < run.outputs) store_first(output, clamp(sums[o], low, high), width);
      }
    }
  }
}

// With one tap to a line, every tap has a line of its own, which serves any kernel and dilation.
struct Variant {
  int64_t taps, stride, outputs;
  void (*function)(const Run&);
};

template <size_t kTaps, size_t kStride, size_t kOutputs>
constexpr Variant kVariant{kTaps, kStride, kOutputs, convolve<kTaps, kStride, kOutputs>};

constexpr Variant kVariants[] = {
    kVariant<3, 1, 8>, kVariant<3, 1, 7>, kVariant<3, 1, 5>, kVariant<3, 2, 8>, kVariant<3, 2, 7>,
    kVariant<5, 1, 8>, kVariant<5, 1, 7>, kVariant<5, 2, 7>, kVariant<7, 1, 7>,
};

Variant choose_variant(const ConvGeometry& g) {
  if (static_cast<size_t>(g.input_channels) < kLanes) return {1, 1, 4, convolve<1, 1, 4, true>};
  Variant best = kVariant<1, 1, kMostOutputs>;
  int64_t least = INT64_MAX;
  for (const Variant& variant : kVariants) {
    if (variant.taps != g.width.kernel || variant.stride != g.width.stride) continue;
    const int64_t cost =
        (g.width.output + variant.outputs - 1) / variant.outputs * (variant.outputs + 2);
    if (g.width.dilation != 1 || cost >= least) continue;
    least = cost;
    best = variant;
  }
  return best;
}

#ifndef SKIFF_SLIDES_IN_ASSEMBLY
// The commonest window needs no table: 3x3 with a stride of 1 and a pad of 1 along the row. On
// short rows it would spend too long loading its taps. It gains only where a vector is a whole
// cache line.
bool slides(const ConvGeometry& g) {
  const WindowAxis& w = g.width;
  return kLanes == 16 && g.height.kernel == 3 && w.kernel == 3 && w.stride == 1 &&
         w.dilation == 1 && w.pad_begin == 1 && w.output == w.input && w.input >= 16 &&
         static_cast<size_t>(g.input_channels) >= kLanes;
}

// One output row. A vector of channels keeps its taps in registers all along it, and each input
// column ends one sum, continues the next and begins a third.
void slide(const ConvGeometry& g, const StoredBand& band, int64_t y,
           const StoreActivation& activation, Stored* output) {
  const auto channels = static_cast<size_t>(g.input_channels);
  const Stored* const zeros = band.weights + 9 * channels;
  const Stored* rows[3];
  size_t steps[3];
  SKIFF_UNROLL
  for (size_t r = 0; r < 3; ++r) {
    const int64_t h = g.height.source(y, static_cast<int64_t>(r));
    const bool is_inside = h >= 0 && h < g.height.input;
    rows[r] = is_inside ? band.input.at<Stored>(h) : zeros;
    steps[r] = is_inside ? channels : 0;
  }
  const Vec low = splat(activation.low), high = splat(activation.high);
  const int64_t width = g.width.input;
  for (size_t next = 0; next < channels; next += kLanes) {
    const size_t c = smaller(next, channels - kLanes);
    Vec taps[9];
    SKIFF_UNROLL
    for (size_t t = 0; t < 9; ++t) taps[t] = load(band.weights + t * channels + c);
    const Vec bias = load((band.bias != nullptr ? band.bias : zeros) + c);
    const Stored* from[] = {rows[0] + c, rows[1] + c, rows[2] + c};
    Vec middle = bias, last = bias;
    const auto take_column = [&]() __attribute__((always_inline)) {
      Vec ended = last;
      last = middle;
      middle = bias;
      SKIFF_UNROLL
      for (size_t r = 0; r < 3; ++r) {
        const Vec x = load(from[r]);
        from[r] += steps[r];
        ended = fma(x, taps[3 * r + 2], ended);
        last = fma(x, taps[3 * r + 1], last);
        middle = fma(x, taps[3 * r], middle);
      }
      return ended;
    };
    take_column();
    Stored* to = output + c;
    for (int64_t x = 1; x < width; ++x, to += channels) store(to, clamp(take_column(), low, high));
    store(to, clamp(last, low, high));
  }
}
#endif

void add_residual(const StoredBand& band, size_t offset, size_t count) {
  Stored* y = band.output + offset;
  for (size_t i = 0; i < count; i += kLanes) {
    const Vec sum =
        load_first(y + i, count - i) + load_first(band.residual + offset + i, count - i);
    store_first(y + i, sum, count - i);
  }
  if (band.activation.kind != UnaryKind::identity) apply_unary(band.activation, y, y, count);
}

}  // namespace

size_t depthwise_scratch_bytes(const ConvGeometry& g) {
  return static_cast<size_t>(g.taps()) * kMostOutputs * sizeof(Stored*);
}

void depthwise(const ConvGeometry& g, const AnyBand& given) {
  const StoredBand band = given.as<Stored>();
  const WindowAxis& w = g.width;
  const auto channels = static_cast<size_t>(g.input_channels);
  const size_t row_floats = static_cast<size_t>(w.output) * channels;
  const StoreActivation activation(band.residual != nullptr ? Activation{} : band.activation);
  const auto finish_rows = [&](size_t offset, size_t count) {
    activation.after_store(band.output + offset, count * row_floats);
    if (band.residual != nullptr) add_residual(band, offset, count * row_floats);
  };
  if (g.is_planar() && slides(g)) {
    for (int64_t y = band.first; y < band.last; y += kSlidingRows) {
      const size_t offset = static_cast<size_t>(y - band.first) * row_floats;
      slide(g, band, y, activation, band.output + offset);
      finish_rows(offset, static_cast<size_t>(smaller(kSlidingRows, band.last - y)));
    }
    return;
  }
  const Variant variant = choose_variant(g);
  const Stored* zeros = band.weights + g.taps() * channels;
  const int64_t lines_per_row = variant.taps == 1 ? w.kernel : 1;
  const int64_t columns = (variant.outputs - 1) * variant.stride + variant.taps;
  const int64_t column_step = variant.taps == 1 ? w.stride : 1;
  const int64_t blocks = (w.output + variant.outputs - 1) / variant.outputs;
  const int64_t block_step = variant.outputs * w.stride;
  const int64_t reach = (variant.outputs - 1) * w.stride + w.span();
  // Blocks that touch no padding share one table.
  const Span inner = w.input < reach ? Span{}
                                     : inside(-w.pad_begin, block_step, w.output / variant.outputs,
                                              w.input - reach + 1);
  auto* const table = static_cast<const Stored**>(band.scratch);

  int64_t plane = band.first / g.height.output, y = band.first % g.height.output;
  for (int64_t output_row = band.first; output_row < band.last; ++output_row, ++y) {
    if (y == g.height.output) {
      y = 0;
      ++plane;
    }
    const Span planes =
        inside(g.depth.source(plane, 0), g.depth.dilation, g.depth.kernel, g.depth.input);
    const Span valid =
        inside(g.height.source(y, 0), g.height.dilation, g.height.kernel, g.height.input);
    // The weights of the table's lines are adjacent, so between planes it also has padded rows.
    const int64_t plane_count = planes.last - planes.first;
    const Span rows = plane_count > 1 ? Span{0, g.height.kernel} : valid;
    const bool shares_table = rows.first == valid.first && rows.last == valid.last;
    const int64_t first_row = plane_count == 0 ? 0 : planes.first * g.height.kernel + rows.first;
    const size_t row_offset = static_cast<size_t>(output_row - band.first) * row_floats;
    for (int64_t block = 0; block < blocks;) {
      const int64_t x = block * variant.outputs;
      const Stored** entry = table;
      for (int64_t kd = planes.first; kd < planes.last; ++kd) {
        const int64_t top = g.depth.source(plane, kd) * g.height.input;
        for (int64_t kh = rows.first; kh < rows.last; ++kh) {
          const bool is_valid = kh >= valid.first && kh < valid.last;
          const Stored* row =
              is_valid ? band.input.at<Stored>(top + g.height.source(y, kh)) : zeros;
          const auto width = static_cast<uint64_t>(is_valid ? w.input : 0);
          for (int64_t line = 0; line < lines_per_row; ++line) {
            for (int64_t i = 0, at = w.source(x, line); i < columns; ++i, at += column_step)
              *entry++ = static_cast<uint64_t>(at) < width ? row + at * channels : zeros;
          }
        }
      }
      const int64_t count =
          block == inner.first && shares_table ? larger<int64_t>(inner.last - block, 1) : 1;
      variant.function(
          {table, static_cast<size_t>(plane_count * (rows.last - rows.first) * lines_per_row),
           band.weights + first_row * w.kernel * channels, band.bias != nullptr ? band.bias : zeros,
           channels, band.output + row_offset + x * channels,
           static_cast<size_t>(smaller(variant.outputs, w.output - x)), static_cast<size_t>(count),
           static_cast<size_t>(block_step) * channels, activation.low, activation.high});
      block += count;
    }
    finish_rows(row_offset, 1);
  }
}

}  // namespace skiff::SKIFF_ISA
