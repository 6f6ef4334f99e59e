// Depthwise convolution. The input rows under an output row are interleaved, so that each lane
// holds two or four vertical taps of one channel, and one dot instruction does them all.
#include "kernels/dispatch.h"
#include "kernels/selection.h"
#include "kernels/simd/integer_store.h"

#ifdef __aarch64__
#include "kernels/arm/aarch64_depthwise_3x3.h"
#include "kernels/arm/aarch64_depthwise_rows.h"
#endif

namespace skiff::SKIFF_ISA {
namespace {

constexpr size_t kTilePixels = 4;
constexpr size_t kChunkVectors = 2, kChunk = kChunkVectors * kLanes;

// The staged operands of a band are [rows, columns, groups of taps, vectors].
struct Staging {
  Staging(const ConvGeometry& g, bool pairs, size_t pixels)
      : groups(static_cast<size_t>(pairs ? (g.height.kernel + 1) / 2 : (g.height.kernel + 3) / 4)),
        columns(static_cast<size_t>((g.width.output - 1) * g.width.stride + g.width.span())) {
    const size_t row_bytes = columns * groups * kChunkVectors * sizeof(Words);
    rows = smaller(larger<size_t>(kStagedBytes / row_bytes, 1),
                   pixels / static_cast<size_t>(g.width.output));
    bytes = rows * row_bytes;
  }
  size_t groups, columns, rows, bytes;
};

// `Taps` rows for each of `count` columns. A row in the padding has a step of 0.
template <bool Pairs, size_t Taps, size_t Vectors>
SKIFF_INLINE void interleave(const uint8_t* const* given, const size_t* steps, size_t count,
                             size_t last_lanes, Words flip, Words* to, size_t stride) {
  const uint8_t* rows[Taps];
  size_t step[Taps];
  SKIFF_UNROLL
  for (size_t tap = 0; tap < Taps; ++tap) rows[tap] = given[tap], step[tap] = steps[tap];
#ifdef __aarch64__
  for (; Vectors == 2 && last_lanes == kLanes && count > 0; --count, to += stride) {
    interleave_eight<Pairs>(rows, flip, to);
    unrolled<Taps>(SKIFF_AT(tap) { rows[tap] += step[tap]; });
  }
#endif
  for (; count > 0; --count, to += stride) {
    SKIFF_UNROLL
    for (size_t vector = 0; vector < Vectors; ++vector) {
      const size_t at = vector * kLanes;
      const size_t lanes = vector + 1 < Vectors ? kLanes : last_lanes;
      if constexpr (Pairs) {
        SKIFF_UNROLL
        for (size_t tap = 0; tap < Taps; tap += 2) {
          const Words pairs =
              tap + 1 < Taps
                  ? pairs_of(rows[tap] + at, rows[smaller(tap + 1, Taps - 1)] + at, lanes)
                  : singles_of(rows[tap] + at, lanes);
          to[tap / 2 * Vectors + vector] = pairs ^ flip;
        }
      } else {
        Words quads = flip;
        SKIFF_UNROLL
        for (size_t tap = 0; tap < Taps; ++tap)
          quads ^= widen_bytes(rows[tap] + at, lanes) << 8 * tap;
        to[vector] = quads;
      }
    }
    SKIFF_UNROLL
    for (size_t tap = 0; tap < Taps; ++tap) rows[tap] += step[tap];
  }
}

// One chunk of channels in one band of rows.
template <bool Pairs, size_t Vectors>
class Band {
 public:
  Band(const IntegerJob& job, const Staging& staging, size_t channel, const uint8_t* padding)
      : job_(job),
        g_(*job.geometry),
        staging_(staging),
        channel_(channel),
        channels_(smaller(kChunk, job.last_channel - channel)),
        column_stride_(staging.groups * Vectors),
        padding_(padding) {}

  // The columns in the padding are the same for every chunk of as many vectors.
  void run(int64_t first_row, size_t rows, bool pads) const {
    auto* staged = reinterpret_cast<Words*>(job_.scratch);
    for (size_t row = 0; row < rows; ++row) {
      stage_row(first_row + static_cast<int64_t>(row),
                staged + row * staging_.columns * column_stride_, pads);
    }
    const auto width = static_cast<size_t>(g_.width.output);
    const size_t pixel = static_cast<size_t>(first_row) * width - job_.first_pixel;
#ifdef __aarch64__
    if (channels_ == kChunk && g_.width.kernel == 5 && g_.width.dilation == 1 &&
        g_.width.stride <= 2 && width >= 4 && stores_plain_bytes(job_, kChunk)) {
      const auto y_stride = static_cast<size_t>(g_.output_channels);
      const Requantization how = requantization_of(job_, channel_, kChunk);
      for (size_t row = 0; row < rows; ++row) {
        (g_.width.stride == 1
             ? convolve_five_wide<Pairs, 1>
             : convolve_five_wide<Pairs, 2>)(staged + row * staging_.columns * column_stride_,
                                             weights(), staging_.groups,
                                             job_.packed.starts + channel_, how, width,
                                             static_cast<uint8_t*>(job_.y) +
                                                 (pixel + row * width) * y_stride + channel_,
                                             y_stride);
      }
      return;
    }
#endif
    if (g_.width.kernel == 3 && g_.width.dilation == 1 && staging_.groups == (Pairs ? 2 : 1)) {
      convolve<Pairs ? 6 : 3>(staged, pixel, rows * width);
    } else {
      convolve<0>(staged, pixel, rows * width);
    }
  }

 private:
  SKIFF_INLINE const Words* weights() const {
    return static_cast<const Words*>(job_.packed.weights) +
           channel_ / kLanes * static_cast<size_t>(g_.width.kernel) * staging_.groups;
  }

  SKIFF_INLINE void stage_row(int64_t row, Words* to, bool pads) const {
    constexpr uint32_t kSpread = Pairs ? 0x10001 : 0x01010101;
    constexpr uint32_t kFlip = Pairs ? 0 : kQuadFlip;
    const size_t before = smaller(static_cast<size_t>(g_.width.pad_begin), staging_.columns);
    const size_t inside = smaller(static_cast<size_t>(g_.width.input), staging_.columns - before);
    if (pads) {
      const Words zero = splat_word((static_cast<uint32_t>(job_.x_coding.zero) ^ kFlip) * kSpread);
      for (size_t at = 0; at < before * column_stride_; ++at) to[at] = zero;
      for (size_t at = (before + inside) * column_stride_; at < staging_.columns * column_stride_;
           ++at) {
        to[at] = zero;
      }
    }
    to += before * column_stride_;
    const Words flip = splat_word((static_cast<uint32_t>(job_.x_coding.flip) ^ kFlip) * kSpread);
    const size_t lanes = channels_ - (Vectors - 1) * kLanes;
    for (int64_t first = 0; first < g_.height.kernel; first += 4, to += (Pairs ? 2 : 1) * Vectors) {
      const int64_t taps = smaller<int64_t>(4, g_.height.kernel - first);
      const uint8_t* rows[4] = {padding_, padding_, padding_, padding_};
      size_t steps[4] = {};
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t y = g_.height.source(row, first + tap);
        if (y < 0 || y >= g_.height.input) continue;
        rows[tap] = job_.x.at<const uint8_t>(y) + channel_;
        steps[tap] = static_cast<size_t>(g_.input_channels);
      }
      if (taps == 3 && lanes == kLanes) {
        interleave<Pairs, 3, Vectors>(rows, steps, inside, kLanes, flip, to, column_stride_);
      } else if (kLanes == 16 && taps == 3 && lanes == 8) {
        interleave<Pairs, 3, Vectors>(rows, steps, inside, 8, flip, to, column_stride_);
      } else if (taps <= 2) {
        interleave<Pairs, 2, Vectors>(rows, steps, inside, lanes, flip, to, column_stride_);
      } else {
        interleave<Pairs, 4, Vectors>(rows, steps, inside, lanes, flip, to, column_stride_);
      }
    }
  }

  SKIFF_INLINE static void add_term(Words (&sums)[kTilePixels][Vectors],
                                    const Words* const (&windows)[kTilePixels], size_t at,
                                    const Words* weights) {
    SKIFF_UNROLL
    for (size_t vector = 0; vector < Vectors; ++vector) {
      const Words weight = weights[vector];
      SKIFF_UNROLL
      for (size_t pixel = 0; pixel < kTilePixels; ++pixel) {
        Words& sum = sums[pixel][vector];
        if constexpr (Pairs) {
          sum = dot_pairs(sum, windows[pixel][at + vector], weight);
        } else {
          sum = dot_quads(sum, windows[pixel][at + vector], weight);
        }
      }
    }
  }

  // A tile runs on from one row into the next, so narrow images waste nothing. `Terms` is 0 where
  // it is not known here.
  template <size_t Terms>
  void convolve(const Words* staged, size_t first_pixel, size_t pixels) const {
    const size_t groups = staging_.groups;
    const auto taps = static_cast<size_t>(g_.width.kernel);
    const auto width = static_cast<size_t>(g_.width.output);
    const size_t tap_step = static_cast<size_t>(g_.width.dilation) * column_stride_;
    const size_t pixel_step = static_cast<size_t>(g_.width.stride) * column_stride_;
    const size_t row_step = staging_.columns * column_stride_;
    const Words* const weights = this->weights();
    const uint32_t* starts = job_.packed.starts + channel_;
    const bool plain = stores_plain_bytes(job_, channels_);
    const Requantization how = requantization_of(job_, channel_, plain ? channels_ : 0);
    const Requantizer requantizer(how);
    const auto y_stride = static_cast<size_t>(g_.output_channels);
    uint8_t* y = static_cast<uint8_t*>(job_.y) + first_pixel * y_stride + channel_;
    size_t column = 0;
    for (size_t done = 0; done < pixels; done += kTilePixels) {
      const size_t count = smaller(kTilePixels, pixels - done);
      const bool is_direct = plain && count == kTilePixels;
      const uint32_t bias = is_direct ? Requantizer::bias_of(how) : 0;
      const Words* windows[kTilePixels] = {};
      Words sums[kTilePixels][Vectors];
      SKIFF_UNROLL
      for (size_t pixel = 0; pixel < kTilePixels; ++pixel) {
        windows[pixel] = pixel < count ? staged + column * pixel_step : windows[0];
        if (++column == width) column = 0, staged += row_step;
        SKIFF_UNROLL
        for (size_t vector = 0; vector < Vectors; ++vector) {
          sums[pixel][vector] = load_as<Words>(starts + vector * kLanes) + bias;
        }
      }
      if constexpr (Terms != 0) {
        SKIFF_UNROLL
        for (size_t term = 0; term < Terms; ++term) {
          add_term(sums, windows, term * Vectors, weights + term * Vectors);
        }
      } else {
        for (size_t tap = 0; tap < taps; ++tap) {
          for (size_t group = 0; group < groups; ++group) {
            add_term(sums, windows, tap * tap_step + group * Vectors,
                     weights + (tap * groups + group) * Vectors);
          }
        }
      }
      if (is_direct) {
        requantizer.store(sums, y + done * y_stride, y_stride);
      } else {
        alignas(sizeof(Words)) uint32_t spilled[kTilePixels * Vectors * kLanes];
        spill(sums, spilled, Vectors);
        kernel_table<IntegerLinearKernels, vector_isa(Isa::SKIFF_ISA)>().store_sums(
            job_, {spilled, Vectors, first_pixel + done, count, channel_, channels_});
      }
    }
  }

  const IntegerJob& job_;
  const ConvGeometry& g_;
  const Staging& staging_;
  size_t channel_, channels_, column_stride_;
  const uint8_t* padding_;
};

template <bool Pairs>
void run_bands(const IntegerJob& job) {
  const auto width = static_cast<size_t>(job.geometry->width.output);
  const Staging staging(*job.geometry, Pairs, job.last_pixel - job.first_pixel);
  uint8_t padding[kChunk];
  __builtin_memset(padding, job.x_coding.zero ^ job.x_coding.flip, kChunk);
  for (size_t row = job.first_pixel / width, end = job.last_pixel / width; row < end;
       row += staging.rows) {
    const size_t rows = smaller(staging.rows, end - row);
    for (size_t channel = job.first_channel; channel < job.last_channel; channel += kChunk) {
      if (job.last_channel - channel > kLanes) {
        Band<Pairs, 2>(job, staging, channel, padding)
            .run(static_cast<int64_t>(row), rows, channel == job.first_channel);
      } else {
        Band<Pairs, 1>(job, staging, channel, padding).run(static_cast<int64_t>(row), rows, true);
      }
    }
  }
}

size_t scratch_bytes(const ConvGeometry& geometry, const PackedIntegers& packed, size_t pixels) {
  return Staging(geometry, packed.wide, pixels).bytes;
}

#ifdef __aarch64__
constexpr int64_t kRowGranule = 2;

void run(const IntegerJob& job) {
  // The dot product does nothing for pairs.
#ifdef SKIFF_HAS_QUADS
  if (job.packed.wide) {
    use(Component::general_depthwise);
    return kernel_table<IntegerDepthwiseKernels, Isa::neon>().method.run(job);
  }
#endif
  IntegerJob rest = job;
  rest.first_channel = run_depthwise_3x3(job);
  if (rest.first_channel == rest.last_channel) return;
  use(Component::general_depthwise);
  run_bands<!kHasQuads>(rest);
}
#else
constexpr int64_t kRowGranule = 1;

void run(const IntegerJob& job) {
  if (job.packed.wide) return run_bands<true>(job);
  run_bands<!kHasQuads>(job);
}
#endif

constexpr bool kIsKept = some_kept_isa([](Isa set) {
  // The dot product leaves pairs to plain NEON.
  const Isa for_pairs = has(Component::general_depthwise) ? Isa::neon : dot_product_isa(set);
  return dot_product_isa(set) == Isa::SKIFF_ISA || for_pairs == Isa::SKIFF_ISA;
});

constexpr IntegerDepthwiseKernels kKernels{
    kLanes,
    kHasQuads,
    kPlanarPairs,
    kQuadFlip,
    {kChunk, kRowGranule, scratch_bytes, kIsKept ? run : nullptr}};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(IntegerDepthwiseKernels, kKernels)
