// 3x3 depthwise convolution of bytes on aarch64, at a stride of 1 or 2, straight from the input.
// Eight channels keep their weights in registers and slide along two output rows at once, which
// share their loads. Part of simd/integer_depthwise.cpp, whose packed weights it takes.
#pragma once

#include "kernels/simd/integer_store.h"

namespace skiff::SKIFF_ISA {
namespace depthwise_3x3 {

constexpr size_t kChannels = 2 * kLanes;

// The sums of [output row][vector of channels].
using Sums = Words[2][2];

#ifdef SKIFF_HAS_QUADS
// A lane holds one channel of four neighbouring rows, so that one dot product takes a column of the
// window. At a stride of 1 the second output row is the same lane against weights moved by a byte.
template <int kStride>
class Window {
 public:
  struct Column {
    Words quads[kStride][2];
  };

  SKIFF_INLINE explicit Window(const Words* packed) {
    unrolled<6>(SKIFF_AT(i) {
      weights_[i / 2][0][i % 2] = packed[i];
      weights_[i / 2][1][i % 2] = kStride == 1 ? packed[i] << 8 : packed[i];
    });
  }

  // The inputs are int8, as the packed starts count them.
  SKIFF_INLINE static uint32_t start_for(uint8_t /*flip*/) { return 0; }

  template <uint8_t kFlip>
  SKIFF_INLINE static Column column_of(const uint8x16_t (&rows)[3 + kStride]) {
    const auto zip = [](uint8x16_t a, uint8x16_t b) __attribute__((always_inline)) {
      return vreinterpretq_u16_u8(vzip1q_u8(a, b));
    };
    const uint16x8_t pairs[] = {zip(rows[0], rows[1]), zip(rows[2], rows[3]), zip(rows[2 + kStride], rows[2 + kStride])};
    Column column;
    unrolled<kStride>(SKIFF_AT(row) {
      column.quads[row][0] = words(vzip1q_u16(pairs[row], pairs[row + 1]));
      column.quads[row][1] = words(vzip2q_u16(pairs[row], pairs[row + 1]));
    });
    return column;
  }

  template <int kTap>
  SKIFF_INLINE void add(const Column& column, Sums& sums) const {
    unrolled<4>(SKIFF_AT(i) {
      sums[i / 2][i % 2] = dot_quads(sums[i / 2][i % 2], column.quads[i / 2 % kStride][i % 2], weights_[kTap][i / 2][i % 2]);
    });
  }

 private:
  Words weights_[3][2][2];
};
#else
// Inputs and weights are widened to int16.
template <int kStride>
class Window {
 public:
  struct Column {
    int16x8_t rows[3 + kStride];
  };

  SKIFF_INLINE explicit Window(const Words* packed) {
    unrolled<9>(SKIFF_AT(i) {
      const Words* const pairs = packed + i / 3 * 4 + i % 3 / 2 * 2;
      const auto first = vreinterpretq_s64_u32(pairs[0]), second = vreinterpretq_s64_u32(pairs[1]);
      weights_[i / 3][i % 3] = vreinterpretq_s16_s64(i % 3 == 1 ? vzip2q_s64(first, second) : vzip1q_s64(first, second));
    });
  }

  // The packed starts count inputs as uint8, and int8 ones are widened as they are.
  SKIFF_INLINE static uint32_t start_for(uint8_t flip) { return flip; }

  template <uint8_t kFlip>
  SKIFF_INLINE static Column column_of(const uint8x16_t (&rows)[3 + kStride]) {
    Column column;
    unrolled<3 + kStride>(SKIFF_AT(row) {
      const uint8x8_t x = vget_low_u8(rows[row]);
      column.rows[row] = kFlip == 0 ? vreinterpretq_s16_u16(vmovl_u8(x)) : vmovl_s8(vreinterpret_s8_u8(x));
    });
    return column;
  }

  template <int kTap>
  SKIFF_INLINE void add(const Column& column, Sums& sums) const {
    unrolled<6>(SKIFF_AT(i) {
      const int16x8_t x = column.rows[i / 2 + i % 2 * kStride], weights = weights_[kTap][i / 2];
      Words(&row)[2] = sums[i % 2];
      asm("smlal %0.4s, %1.4h, %2.4h" : "+w"(row[0]) : "w"(x), "w"(weights));
      asm("smlal2 %0.4s, %1.8h, %2.8h" : "+w"(row[1]) : "w"(x), "w"(weights));
    });
  }

 private:
  int16x8_t weights_[3][3];
};
#endif

// Two output rows. An input row in the padding has a step of 0.
struct RowPair {
  const uint8_t* rows[5];
  size_t steps[5];
  uint8_t* y[2];  // where there is one row, they are equal
};

// kFlip is that of the input. With kPlain the sums are modest, and the output has the input's type,
// its whole range and an even zero point.
template <int kStride, uint8_t kFlip, bool kPlain>
[[gnu::noinline]] void slide(const IntegerJob& job, const RowPair& pair, size_t channel) {
  using Column = typename Window<kStride>::Column;
  constexpr int kRows = 3 + kStride;
  const WindowAxis& width = job.geometry->width;
  const PackedIntegers& packed = job.packed;
  const ByteCoding& coding = job.result->coding;
  const auto y_step = static_cast<size_t>(job.geometry->output_channels);
  const Window<kStride> window(static_cast<const Words*>(packed.weights) + channel / kLanes * (kHasQuads ? 3 : 6));
  Words starts[2];
  Vec factors[2];
  unrolled<2>(SKIFF_AT(v) {
    const size_t at = channel + v * kLanes;
    starts[v] = load_as<Words>(packed.starts + at) + (kPlain ? kMagicBits : 0) +
                load_as<Words>(packed.column_sums + at) * Window<kStride>::start_for(kFlip);
    factors[v] = load(packed.factors + at);
  });
  const Vec rounder = splat(kMagic + static_cast<float>(coding.zero - kFlip));
  const float* const offsets = packed.offsets + channel;
  const Encoder encoder(coding);

  uint8_t padding[kChannels];
  __builtin_memset(padding, job.x_coding.zero ^ kFlip, sizeof padding);
  const uint8_t* from[kRows];
  size_t steps[kRows];
  unrolled<kRows>(SKIFF_AT(row) {
    steps[row] = pair.steps[row];
    from[row] = steps[row] != 0 ? pair.rows[row] + channel : padding;
  });
  const auto next_inside = [&]() __attribute__((always_inline)) {
    uint8x16_t rows[kRows];
    unrolled<kRows>(SKIFF_AT(row) {
      rows[row] = vcombine_u8(vld1_u8(from[row]), vdup_n_u8(0));
      from[row] += steps[row];
    });
    return Window<kStride>::template column_of<kFlip>(rows);
  };
  int64_t x = -width.pad_begin;
  const auto inputs = static_cast<uint64_t>(width.input);
  const auto next = [&]() __attribute__((always_inline)) {
    if (static_cast<uint64_t>(x++) < inputs) return next_inside();
    uint8x16_t rows[kRows];
    unrolled<kRows>(SKIFF_AT(row) { rows[row] = vld1q_dup_u8(padding); });
    return Window<kStride>::template column_of<kFlip>(rows);
  };
  uint8_t *const upper = pair.y[0] + channel, *const lower = pair.y[1] + channel;
  size_t at = 0;
  const auto emit = [&](const Column& left, const Column& middle, const Column& right) __attribute__((always_inline)) {
    Sums sums = {{starts[0], starts[1]}, {starts[0], starts[1]}};
    window.template add<0>(left, sums);
    window.template add<1>(middle, sums);
    window.template add<2>(right, sums);
    if constexpr (kPlain) {
      const auto row_of = [&](const Words(&row)[2]) __attribute__((always_inline)) {
        const int16x8_t rounded = modest_steps(row[0], row[1], factors[0], factors[1], rounder);
        return kFlip == 0 ? vqmovun_s16(rounded) : vreinterpret_u8_s8(vqmovn_s16(rounded));
      };
      const uint8x8_t first = row_of(sums[0]), second = row_of(sums[1]);
      vst1_u8(lower + at, second);
      vst1_u8(upper + at, first);
    } else {
      Vec real[4];
      unrolled<4>(SKIFF_AT(i) {
        real[i] = to_float(integers(sums[i / 2][i % 2])) * factors[i % 2] + load(offsets + i % 2 * kLanes);
      });
      const auto both = __builtin_bit_cast(uint8x16_t, encoder(real));
      vst1_u8(lower + at, vget_high_u8(both));
      vst1_u8(upper + at, vget_low_u8(both));
    }
    at += y_step;
  };

  // A turn ends with the columns in the registers in which it found them.
  constexpr int64_t kTurn = kStride == 1 ? 3 : 2;
  Column a = next(), b = kStride == 1 ? next() : a;
  for (int64_t left = width.output; left != 0;) {
    int64_t turns = kPlain && x >= 0 ? smaller(left, (width.input - x) / kStride) / kTurn : 0;
    if (turns <= 0) {
      if (kStride == 2) b = next();
      const Column c = next();
      emit(a, b, c);
      a = kStride == 1 ? b : c;
      b = c;
      --left;
      continue;
    }
    left -= turns * kTurn;
    x += turns * kTurn * kStride;
    do {
      if (kStride == 2) b = next_inside();
      const Column c = next_inside();
      emit(a, b, c);
      if (kStride == 2) b = next_inside();
      a = next_inside();
      if constexpr (kStride == 2) {
        emit(c, b, a);
      } else {
        emit(b, c, a);
        b = next_inside();
        emit(c, a, b);
      }
    } while (--turns != 0);
  }
}

template <int kStride, uint8_t kFlip>
void run_rows(const IntegerJob& job, size_t last_channel) {
  const ConvGeometry& g = *job.geometry;
  const ByteCoding& coding = job.result->coding;
  const bool is_plain = coding.flip == kFlip && coding.high - coding.low == 255 && coding.zero % 2 == 0;
  const auto y_row = static_cast<size_t>(g.width.output * g.output_channels);
  const int64_t last = static_cast<int64_t>(job.last_pixel) / g.width.output;
  auto* y = static_cast<uint8_t*>(job.y);
  for (int64_t row = static_cast<int64_t>(job.first_pixel) / g.width.output; row < last; row += 2, y += 2 * y_row) {
    const bool has_two = row + 1 < last;
    RowPair pair{.y = {y, has_two ? y + y_row : y}};
    for (int64_t tap = 0; tap < (has_two ? 3 + kStride : 3); ++tap) {
      const int64_t source = g.height.source(row, tap);
      if (source < 0 || source >= g.height.input) continue;
      pair.rows[tap] = job.x.at<const uint8_t>(source);
      pair.steps[tap] = static_cast<size_t>(g.input_channels);
    }
    for (size_t channel = job.first_channel; channel < last_channel; channel += kChannels) {
      if (is_plain && load_as<uint64_t>(job.packed.immodest + channel) == 0) {
        slide<kStride, kFlip, true>(job, pair, channel);
      } else {
        slide<kStride, kFlip, false>(job, pair, channel);
      }
    }
  }
}

}  // namespace depthwise_3x3

// Returns the first channel that it has left.
inline size_t run_depthwise_3x3(const IntegerJob& job) {
  using namespace depthwise_3x3;
  const WindowAxis &height = job.geometry->height, &width = job.geometry->width;
  if (height.kernel != 3 || width.kernel != 3 || height.dilation != 1 || width.dilation != 1 ||
      height.stride != width.stride || width.stride > 2 || !stores_plain_bytes(job, kChannels)) {
    return job.first_channel;
  }
  const size_t last = job.last_channel / kChannels * kChannels;
  if (job.x_coding.flip != 0) {
    (width.stride == 1 ? run_rows<1, 0x80> : run_rows<2, 0x80>)(job, last);
  } else if constexpr (!kHasQuads) {
    (width.stride == 1 ? run_rows<1, 0> : run_rows<2, 0>)(job, last);
  } else {
    return job.first_channel;  // uint8 inputs seldom meet symmetric weights
  }
  return last;
}

}  // namespace skiff::SKIFF_ISA
