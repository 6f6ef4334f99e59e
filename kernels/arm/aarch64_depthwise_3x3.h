// 3x3 depthwise convolution of bytes on aarch64, at a stride of 1 or 2, straight from the input.
// Eight channels keep their weights in registers and slide along two output rows at once, which
// share their loads. Part of simd/integer_depthwise.cpp, whose packed weights it takes.
#pragma once

#include "kernels/arm/aarch64_instructions.h"
#include "kernels/selection.h"
#include "kernels/simd/integer_store.h"

namespace skiff::SKIFF_ISA {
namespace depthwise_3x3 {

constexpr size_t kChannels = 2 * kLanes;

// The sums of [output row][vector of channels].
using Sums = Words[2][2];

// Eight bytes of each input row.
template <int kStride>
struct Bytes {
  Words rows[3 + kStride];
};

#ifdef SKIFF_HAS_QUADS
// A lane holds one channel of four neighbouring rows, so that one dot product takes a column of the
// window. At a stride of 1 the second output row is the same lane against weights moved by a byte.
template <int kStride, uint8_t kFlip>
class Window {
 public:
  static constexpr size_t kPackedVectors = 6;
  static constexpr uint32_t kLacking = 0;  // of each input, as the packed starts count it

  struct Column {
    Words quads[kStride][2];
  };

  SKIFF_INLINE explicit Window(const Words* packed) {
    unrolled<6>(SKIFF_AT(i) {
      weights_[i / 2][0][i % 2] = packed[i];
      weights_[i / 2][1][i % 2] = kStride == 1 ? packed[i] << 8 : packed[i];
    });
  }

  // In two parts, between which other work can fill the wait.
  SKIFF_INLINE static void begin_column(Bytes<kStride>& x) {
    x.rows[0] = in_order::zip_low_bytes(x.rows[0], x.rows[1]);
    x.rows[1] = in_order::zip_low_bytes(x.rows[2], x.rows[3]);
    if constexpr (kStride == 2) x.rows[2] = in_order::zip_low_bytes(x.rows[4], x.rows[4]);
  }
  SKIFF_INLINE static void end_column(const Bytes<kStride>& x, Column& column) {
    unrolled<kStride>(SKIFF_AT(row) {
      column.quads[row][0] = in_order::zip_low_halves(x.rows[row], x.rows[row + 1]);
      column.quads[row][1] = in_order::zip_high_halves(x.rows[row], x.rows[row + 1]);
    });
  }

  // Calls between(i) after each of its first four instructions, and again after a fifth.
  template <int kTap, class Between>
  SKIFF_INLINE void add(const Column& column, Sums& sums, const Between& between) const {
    unrolled<4>(SKIFF_AT(i) {
      dot(sums[i / 2][i % 2], column.quads[i / 2 % kStride][i % 2], weights_[kTap][i / 2][i % 2]);
      between(i);
    });
    between(std::integral_constant<int, 4>());
  }

 private:
  SKIFF_INLINE static void dot(Words& sum, Words x, Words weights) {
    asm volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(x), "w"(weights));
  }

  Words weights_[3][2][2];
};
#else
// Inputs and weights are widened to int16.
template <int kStride, uint8_t kFlip>
class Window {
 public:
  static constexpr size_t kPackedVectors = 12;
  static constexpr uint32_t kLacking = kFlip;  // the packed starts count inputs as uint8

  using Column = Bytes<kStride>;

  SKIFF_INLINE explicit Window(const Words* packed) {
    unrolled<9>(SKIFF_AT(i) {
      const Words* const pairs = packed + i / 3 * 4 + i % 3 / 2 * 2;
      constexpr int kAt = i % 3 == 1 ? 2 : 0;
      weights_[i / 3][i % 3] =
          __builtin_shufflevector(pairs[0], pairs[1], kAt, kAt + 1, kAt + 4, kAt + 5);
    });
  }

  SKIFF_INLINE static void begin_column(Bytes<kStride>& x) {
    widen(x.rows[0]);
    widen(x.rows[1]);
  }
  SKIFF_INLINE static void end_column(Bytes<kStride>& x, Column& column) {
    unrolled<1 + kStride>(SKIFF_AT(row) { widen(x.rows[2 + row]); });
    unrolled<3 + kStride>(SKIFF_AT(row) { column.rows[row] = x.rows[row]; });
  }

  template <int kTap, class Between>
  SKIFF_INLINE void add(const Column& column, Sums& sums, const Between& between) const {
    unrolled<6>(SKIFF_AT(i) {
      multiply_add(sums[i % 2], column.rows[i / 2 + i % 2 * kStride], weights_[kTap][i / 2]);
      between(i);
    });
  }

 private:
  SKIFF_INLINE static void widen(Words& x) {
    Words wide;
    const Words given = x;
    if constexpr (kFlip == 0) asm volatile("uxtl %0.8h, %1.8b" : "=w"(wide) : "w"(given));
    if constexpr (kFlip != 0) asm volatile("sxtl %0.8h, %1.8b" : "=w"(wide) : "w"(given));
    x = wide;
  }
  SKIFF_INLINE static void multiply_add(Words (&sums)[2], Words x, Words weights) {
    asm volatile("smlal %0.4s, %1.4h, %2.4h" : "+w"(sums[0]) : "w"(x), "w"(weights));
    asm volatile("smlal2 %0.4s, %1.8h, %2.8h" : "+w"(sums[1]) : "w"(x), "w"(weights));
  }

  Words weights_[3][3];
};
#endif

// Two output rows. An input row in the padding has a step of 0.
struct RowPair {
  const uint8_t* rows[5];
  size_t steps[5];
  uint8_t* y[2];  // where there is one row, they are equal
  uint8_t padding[kChannels];
};

// Reads the columns of one chunk of channels in turn, and after the last one padding.
template <int kStride>
class Reader {
 public:
  SKIFF_INLINE Reader(const RowPair& pair, size_t channel, int64_t columns)
      : padding_(pair.padding), left_(columns) {
    unrolled<3 + kStride>(SKIFF_AT(row) {
      steps_[row] = pair.steps[row];
      from_[row] = pair.rows[row] + (steps_[row] != 0 ? channel : 0);
    });
  }

  SKIFF_INLINE void begin_column() {
    if (__builtin_expect(left_-- != 0, 1)) return;
    unrolled<3 + kStride>(SKIFF_AT(row) {
      steps_[row] = 0;
      from_[row] = padding_;
    });
    in_order::as_branch();
  }
  template <int kRow>
  SKIFF_INLINE void load(Bytes<kStride>& x) {
    if constexpr (kRow < 3 + kStride)
      x.rows[kRow] = in_order::load_8_bytes<Words>(from_[kRow], steps_[kRow]);
  }

 private:
  const uint8_t* from_[3 + kStride];
  size_t steps_[3 + kStride];
  const uint8_t* padding_;
  int64_t left_;
};

// kFlip is that of the input. With kPlain the sums are modest, and the output has the input's type,
// its whole range and an even zero point.
template <int kStride, uint8_t kFlip, bool kPlain>
[[gnu::noinline]] void slide(const IntegerJob& job, const RowPair& pair, size_t channel,
                             size_t last_channel) {
  using Taps = Window<kStride, kFlip>;
  using Column = typename Taps::Column;
  in_order::finish_stores();
  const int64_t inputs = job.geometry->width.input, outputs = job.geometry->width.output;
  const bool is_padded = job.geometry->width.pad_begin != 0;
  const PackedIntegers& packed = job.packed;
  const ByteCoding& coding = job.result->coding;
  const auto y_step = static_cast<size_t>(job.geometry->output_channels);
  // As in aarch64_requantize.h, but one register serves both ways.
  const Words magic = splat_word(kMagicBits + static_cast<uint32_t>(coding.zero - kFlip));
  for (; channel != last_channel; channel += kChannels) {
    const Taps taps(static_cast<const Words*>(packed.weights) +
                    channel / kChannels * Taps::kPackedVectors);
    Words starts[2], factors[2], offsets[2];
    unrolled<2>(SKIFF_AT(v) {
      const size_t at = channel + v * kLanes;
      starts[v] = load_as<Words>(packed.starts + at) + (kPlain ? magic : Words{}) +
                  load_as<Words>(packed.column_sums + at) * Taps::kLacking;
      factors[v] = load_as<Words>(packed.factors + at);
      offsets[v] = load_as<Words>(packed.offsets + at);
    });
    Reader<kStride> reader(pair, channel, inputs);
    Bytes<kStride> x;
    const auto load = SKIFF_AT(row) { reader.template load<row>(x); };
    const auto nothing = [](auto /*row*/) {};
    const auto read = [&](Column & column, bool is_padding) __attribute__((always_inline)) {
      if (is_padding) {
        unrolled<3 + kStride>(SKIFF_AT(row) { x.rows[row] = words(vld1q_dup_u8(pair.padding)); });
      } else {
        reader.begin_column();
        unrolled<3 + kStride>(load);
      }
      Taps::begin_column(x);
      Taps::end_column(x, column);
    };
    uint8_t *upper = pair.y[0] + channel, *lower = pair.y[1] + channel;
    // Stores one column of the output, and leaves the last column that it needs next in `next`.
    const auto emit = [&](Column & left, const Column& middle, const Column& right, Column& next)
        __attribute__((always_inline)) {
      Sums sums;
      unrolled<4>(SKIFF_AT(i) { sums[i / 2][i % 2] = in_order::copy(starts[i % 2]); });
      taps.template add<0>(left, sums, nothing);
      reader.begin_column();
      taps.template add<1>(middle, sums, load);
      if constexpr (kStride == 2) {
        Taps::begin_column(x);
        Taps::end_column(x, left);
        reader.begin_column();
        taps.template add<2>(left, sums, load);
      } else {
        taps.template add<2>(right, sums, nothing);
      }
      uint8x8_t results[2];
      if constexpr (kPlain) {
        unrolled<4>(SKIFF_AT(i) {
          sums[i / 2][i % 2] = in_order::subtract_floats(sums[i / 2][i % 2], magic);
        });
        unrolled<4>(SKIFF_AT(i) {
          sums[i / 2][i % 2] = in_order::multiply_floats(sums[i / 2][i % 2], factors[i % 2]);
        });
        unrolled<4>(SKIFF_AT(i) {
          sums[i / 2][i % 2] = in_order::add_floats(sums[i / 2][i % 2], offsets[i % 2]);
        });
        unrolled<4>(
            SKIFF_AT(i) { sums[i / 2][i % 2] = in_order::add_floats(sums[i / 2][i % 2], magic); });
        Taps::begin_column(x);
        unrolled<2>(
            SKIFF_AT(row) { sums[row][0] = in_order::even_halves(sums[row][0], sums[row][1]); });
        Taps::end_column(x, next);
        unrolled<2>(SKIFF_AT(row) {
          const auto steps = vreinterpretq_s16_u32(sums[row][0]);
          results[row] = kFlip == 0 ? vqmovun_s16(steps) : vreinterpret_u8_s8(vqmovn_s16(steps));
        });
      } else {
        Vec real[4];
        unrolled<4>(SKIFF_AT(i) {
          real[i] = to_float(integers(sums[i / 2][i % 2])) * from_bits(integers(factors[i % 2])) +
                    load_as<Vec>(packed.offsets + channel + i % 2 * kLanes);
        });
        const auto both = __builtin_bit_cast(uint8x16_t, Encoder(coding)(real));
        results[0] = vget_low_u8(both);
        results[1] = vget_high_u8(both);
        Taps::begin_column(x);
        Taps::end_column(x, next);
      }
      vst1_u8(lower, results[1]);
      vst1_u8(upper, results[0]);
      lower += y_step;
      upper += y_step;
    };

    Column a, b, c;
    read(a, is_padded);
    read(b, false);
    if constexpr (kStride == 1) read(c, false);
    for (int64_t left = outputs;;) {
      emit(a, b, c, kStride == 1 ? a : b);
      if (--left == 0) break;
      if constexpr (kStride == 1) {
        emit(b, c, a, b);
        if (--left == 0) break;
        emit(c, a, b, c);
        if (--left == 0) break;
      }
    }
  }
}

template <int kStride, uint8_t kFlip>
void run_rows(const IntegerJob& job, size_t last_channel) {
  const ConvGeometry& g = *job.geometry;
  const ByteCoding& coding = job.result->coding;
  const bool is_plain =
      coding.flip == kFlip && coding.high - coding.low == 255 && coding.zero % 2 == 0;
  const auto plain_at = [&](size_t channel) {
    return is_plain && load_as<uint64_t>(job.packed.immodest + channel) == 0;
  };
  const auto y_row = static_cast<size_t>(g.width.output * g.output_channels);
  const int64_t last = static_cast<int64_t>(job.last_pixel) / g.width.output;
  RowPair pair;
  __builtin_memset(pair.padding, job.x_coding.zero ^ kFlip, kChannels);
  auto* y = static_cast<uint8_t*>(job.y);
  for (int64_t row = static_cast<int64_t>(job.first_pixel) / g.width.output; row < last;
       row += 2, y += 2 * y_row) {
    const bool has_two = row + 1 < last;
    pair.y[0] = y;
    pair.y[1] = has_two ? y + y_row : y;
    for (int64_t tap = 0; tap < 3 + kStride; ++tap) {
      const int64_t source = g.height.source(row, tap);
      const bool is_inside = source >= 0 && source < g.height.input && (has_two || tap < 3);
      pair.rows[tap] = is_inside ? job.x.at<const uint8_t>(source) : pair.padding;
      pair.steps[tap] = is_inside ? static_cast<size_t>(g.input_channels) : 0;
    }
    for (size_t first = job.first_channel, end = 0; first < last_channel; first = end) {
      const bool plain = plain_at(first);
      for (end = first + kChannels; end < last_channel && plain_at(end) == plain;) end += kChannels;
      (plain ? slide<kStride, kFlip, true> : slide<kStride, kFlip, false>)(job, pair, first, end);
    }
  }
}

}  // namespace depthwise_3x3

// Returns the first channel that it has left.
inline size_t run_depthwise_3x3(const IntegerJob& job) {
  using namespace depthwise_3x3;
  const WindowAxis &height = job.geometry->height, &width = job.geometry->width;
  if (height.kernel != 3 || width.kernel != 3 || height.dilation != 1 || width.dilation != 1 ||
      height.stride != width.stride || width.stride > 2 || width.pad_begin > 1 ||
      !stores_plain_bytes(job, kChannels)) {
    return job.first_channel;
  }
  const size_t last = job.last_channel / kChannels * kChannels;
  if (job.x_coding.flip != 0) {
    (width.stride == 1 ? run_rows<1, 0x80> : run_rows<2, 0x80>)(job, last);
  } else if constexpr (!kHasQuads && has(Component::general_depthwise)) {
    (width.stride == 1 ? run_rows<1, 0> : run_rows<2, 0>)(job, last);
  } else {
    return job.first_channel;  // uint8 inputs seldom meet symmetric weights
  }
  return last;
}

}  // namespace skiff::SKIFF_ISA
