#include "kernels/integer_elementwise.h"

#include "kernels/selection.h"
#include "kernels/simd/integer_vector.h"

namespace skiff::SKIFF_ISA {
namespace {

constexpr size_t kBytes = sizeof(ByteVec);

// Writes the encoding of steps(position, lanes) for a run of `count` values.
template <class Steps>
SKIFF_INLINE void encode_run(const ByteCoding& coding, size_t count, uint8_t* y,
                             const Steps& steps) {
  const Encoder encoder(coding);
  size_t at = 0;
  for (; at + kBytes <= count; at += kBytes) {
    store_as(y + at, encoder({steps(at, kLanes), steps(at + kLanes, kLanes),
                              steps(at + 2 * kLanes, kLanes), steps(at + 3 * kLanes, kLanes)}));
  }
  if (at == count) return;
  Vec rest[4] = {};
  for (size_t part = 0; at + part * kLanes < count; ++part) {
    rest[part] = steps(at + part * kLanes, count - at - part * kLanes);
  }
  store_bytes(y + at, encoder(rest), count - at);
}

void quantize(const float* x, size_t count, float scale, const ByteCoding& coding, uint8_t* y) {
  encode_run(
      coding, count, y, [=](size_t at, size_t lanes) __attribute__((always_inline)) {
        const Vec steps = load_first(x + at, lanes) / splat(scale);
        return steps == steps ? steps : Vec{};  // NOLINT(misc-redundant-expression): NaN
      });
}

void dequantize(const uint8_t* x, size_t count, float scale, const ByteCoding& coding, float* y) {
  const Decoder decoder(coding);
  size_t at = 0;
  for (; at + kLanes <= count; at += kLanes)
    store(y + at, decoder(widen_bytes(x + at)) * splat(scale));
  if (at == count) return;
  store_first(y + at, decoder(widen_bytes(x + at, count - at)) * splat(scale), count - at);
}

void widen_range(const float* x, size_t count, float* low, float* high) {
  Vec lows[2] = {splat(*low), splat(*low)}, highs[2] = {splat(*high), splat(*high)};
  const auto take = [&](size_t chain, Vec value) __attribute__((always_inline)) {
    value = abs(value) < __builtin_inff() ? value : Vec{};
    lows[chain] = at_most(value, lows[chain]);
    highs[chain] = at_least(value, highs[chain]);
  };
  size_t at = 0;
  for (; at + 2 * kLanes <= count; at += 2 * kLanes) {
    take(0, load(x + at));
    take(1, load(x + at + kLanes));
  }
  for (; at < count; at += kLanes) take(0, load_first(x + at, count - at));
  *low = -max_lanes(-at_most(lows[0], lows[1]));
  *high = max_lanes(at_least(highs[0], highs[1]));
}

template <class Map>
SKIFF_INLINE void map_bytes(const uint8_t* x, size_t count, uint8_t* y, const Map& map) {
  for (size_t at = 0; at < count; at += kBytes) {
    store_bytes(y + at, map(load_bytes(x + at, count - at)), count - at);
  }
}

void look_up_run(const uint8_t* table, const uint8_t* x, size_t count, uint8_t* y) {
  map_bytes(x, count, y, [=](ByteVec values) { return look_up(table, values); });
}

void add_wrapping(uint8_t addend, const uint8_t* x, size_t count, uint8_t* y) {
  map_bytes(x, count, y, [=](ByteVec values) { return values + addend; });
}

template <bool Multiplies, bool Repeats>
void combine(const BinaryRule& rule, const uint8_t* a, const uint8_t* b, size_t count, uint8_t* y) {
  const Decoder decode_a(rule.a), decode_b(rule.b);
  const Vec a_factor = splat(rule.a_factor), b_factor = splat(rule.b_factor);
  const Vec first_b = decode_b(splat_word(*b));
  const Encoder encoder(rule.out);
  const auto four = [&](const uint8_t* left_bytes, const uint8_t* right_bytes)
      __attribute__((always_inline)) {
    Vec steps[4];
    SKIFF_UNROLL
    for (size_t part = 0; part < 4; ++part) {
      const Vec left = decode_a(left_bytes, part),
                right = Repeats ? first_b : decode_b(right_bytes, part);
      steps[part] = Multiplies ? left * right * a_factor : left * a_factor + right * b_factor;
    }
    return encoder(steps);
  };
  size_t at = 0;
  for (; at + kBytes <= count; at += kBytes) store_as(y + at, four(a + at, b + (Repeats ? 0 : at)));
  if (at == count) return;
  const ByteVec rest[] = {load_bytes(a + at, count - at),
                          Repeats ? ByteVec{} : load_bytes(b + at, count - at)};
  const auto* const last = reinterpret_cast<const uint8_t*>(rest);
  store_bytes(y + at, four(last, last + kBytes), count - at);
}

void binary(const BinaryRule& rule, const uint8_t* a, size_t a_step, const uint8_t* b,
            size_t b_step, size_t count, uint8_t* y) {
  if (a_step != 0 && b_step != 0) {
    return (rule.multiplies ? combine<true, false> : combine<false, false>)(rule, a, b, count, y);
  }
  const auto with_one = rule.multiplies ? combine<true, true> : combine<false, true>;
  if (b_step == 0) return with_one(rule, a, b, count, y);
  const float b_factor = rule.multiplies ? rule.a_factor : rule.b_factor;
  with_one({rule.multiplies, rule.b, rule.a, rule.out, b_factor, rule.a_factor}, b, a, count, y);
}

// Calls visit(pixel) for each tap of one window.
template <class Visit>
SKIFF_INLINE void for_taps(const IntegerPoolJob& job, const PoolTaps& rows, const PoolTaps& columns,
                           const Visit& visit) {
  const PoolGeometry& g = *job.geometry;
  const int64_t step = g.width.dilation * g.channels;
  for (int64_t i = 0; i < rows.count && columns.count > 0; ++i) {
    const uint8_t* first =
        job.x.at<const uint8_t>(rows.first + i * g.height.dilation) + columns.first * g.channels;
    for (int64_t j = 0; j < columns.count; ++j) visit(first + j * step);
  }
}

// `Piece` is a vector of bytes, or one byte. The last piece overlaps the one before.
template <class Piece>
SKIFF_INLINE void max_pixel(const IntegerPoolJob& job, const PoolTaps& rows,
                            const PoolTaps& columns, size_t channels, uint8_t* y) {
  const auto flip = static_cast<uint8_t>(job.in.flip);
  for (size_t channel = 0; channel < channels; channel += sizeof(Piece)) {
    const size_t at = smaller(channel, channels - sizeof(Piece));
    Piece best{};
    for_taps(
        job, rows, columns, [&](const uint8_t* pixel) __attribute__((always_inline)) {
          const Piece value = load_as<Piece>(pixel + at) ^ flip;
          best = best < value ? value : best;
        });
    store_as<Piece>(y + at, best ^ flip);
  }
}

// The sum of a window on one channel, whose taps are neighbours.
uint32_t sum_of_plane(const IntegerPoolJob& job, const PoolTaps& rows, const PoolTaps& columns) {
  const auto flip = static_cast<uint8_t>(job.in.flip);
  const auto count = static_cast<size_t>(columns.count);
  Words sums{};
  uint32_t total = 0;
  for (int64_t i = 0; i < rows.count; ++i) {
    const uint8_t* x =
        job.x.at<const uint8_t>(rows.first + i * job.geometry->height.dilation) + columns.first;
    size_t at = 0;
    for (; at + kBytes <= count; at += kBytes)
      sums = sum_bytes(sums, words(load_as<ByteVec>(x + at) ^ flip));
    for (; at < count; ++at) total += static_cast<uint8_t>(x[at] ^ flip);
  }
  for (size_t lane = 0; lane < kLanes; ++lane) total += sums[lane];
  return total;
}

void average_pixel(const IntegerPoolJob& job, const PoolTaps& rows, const PoolTaps& columns,
                   size_t channels, uint8_t* y) {
  const Words flip = splat_word(job.in.flip);
  const Words zeros = splat_word(static_cast<uint32_t>(job.in.zero * rows.count * columns.count));
  const Vec factor =
      splat(job.factor / static_cast<float>(larger<int64_t>(rows.counted * columns.counted, 1)));
  if (channels == 1 && job.geometry->width.dilation == 1 && columns.count > 0) {
    const Words sum = splat_word(sum_of_plane(job, rows, columns));
    *y = Encoder(job.out)({to_float(integers(sum - zeros)) * factor, Vec{}, Vec{}, Vec{}})[0];
    return;
  }
  encode_run(
      job.out, channels, y, [&](size_t at, size_t lanes) __attribute__((always_inline)) {
        Words sum{};
        for_taps(
            job, rows, columns, [&](const uint8_t* pixel) __attribute__((always_inline)) {
              sum += widen_bytes(pixel + at, lanes) ^ flip;
            });
        return to_float(integers(sum - zeros)) * factor;
      });
}

void pool(const IntegerPoolJob& job) {
  using Sixteen = uint8_t __attribute__((vector_size(16)));
  const PoolGeometry& g = *job.geometry;
  const auto channels = static_cast<size_t>(g.channels);
  for (int64_t row = job.first_row; row < job.last_row; ++row) {
    const PoolTaps rows = pool_taps(g.height, row, g.count_padding);
    auto* y = job.y.at<uint8_t>(row);
    for (int64_t column = 0; column < g.width.output; ++column, y += channels) {
      const PoolTaps columns = pool_taps(g.width, column, g.count_padding);
      if (g.kind != PoolKind::max) {
        average_pixel(job, rows, columns, channels, y);
      } else if (channels >= kBytes) {
        max_pixel<ByteVec>(job, rows, columns, channels, y);
      } else if (channels >= 16) {
        max_pixel<Sixteen>(job, rows, columns, channels, y);
      } else {
        max_pixel<uint8_t>(job, rows, columns, channels, y);
      }
    }
  }
}

void blend_columns(const uint8_t* x, const ByteCoding& coding, const LinearTaps* taps,
                   size_t pixels, size_t channels, float* y) {
  const Decoder decoder(coding);
  for (size_t pixel = 0; pixel < pixels; ++pixel, y += channels) {
    const LinearTaps tap = taps[pixel];
    const uint8_t* a = x + static_cast<size_t>(tap.index[0]) * channels;
    const uint8_t* b = x + static_cast<size_t>(tap.index[1]) * channels;
    for (size_t at = 0; at < channels; at += kLanes) {
      store(y + at, decoder(widen_bytes(a + at, channels - at)) * splat(tap.weight[0]) +
                        decoder(widen_bytes(b + at, channels - at)) * splat(tap.weight[1]));
    }
  }
}

void blend_rows(const float* a, float a_weight, const float* b, float b_weight, size_t count,
                const ByteCoding& coding, uint8_t* y) {
  encode_run(
      coding, count, y, [=](size_t at, size_t lanes) __attribute__((always_inline)) {
        return load_first(a + at, lanes) * splat(a_weight) +
               load_first(b + at, lanes) * splat(b_weight);
      });
}

// A key is a value above its position counted backwards, so that the largest key has both.
void arg_max(const uint8_t* x, int32_t flip, size_t outer, size_t length, size_t inner,
             int64_t* y) {
  constexpr int32_t kLast = (1 << 23) - 1;
  const auto keys = [=](const uint8_t* from, size_t lanes, IntVec positions)
      __attribute__((always_inline)) {
    return (integers(widen_bytes(from, lanes)) ^ flip) << 23 | (kLast - positions);
  };
  const auto better = [](auto a, auto b) { return a < b ? b : a; };
  for (; outer > 0 && inner == 1 && length >= kLanes; --outer, x += length) {
    IntVec best{};
    for (size_t next = 0; next < length; next += kLanes) {
      const size_t at = smaller(next, length - kLanes);
      best = better(best, keys(x + at, kLanes, lane_numbers() + static_cast<int32_t>(at)));
    }
    using Four = int32_t __attribute__((vector_size(16)));
    Four four{};
    SKIFF_UNROLL
    for (size_t at = 0; at < sizeof best; at += sizeof four) {
      four = better(four, load_as<Four>(reinterpret_cast<const uint8_t*>(&best) + at));
    }
    four = better(four, __builtin_shufflevector(four, four, 2, 3, 0, 1));
    *y++ = kLast - (larger(four[0], four[1]) & kLast);
  }
  for (; outer > 0; --outer, x += length * inner) {
    for (size_t at = 0; at < inner; at += kLanes) {
      IntVec best{};
      for (size_t position = 0; position < length; ++position) {
        best = better(best, keys(x + position * inner + at, inner - at,
                                 IntVec{} + static_cast<int32_t>(position)));
      }
      for (size_t lane = 0; lane < smaller(kLanes, inner - at); ++lane)
        *y++ = kLast - (best[lane] & kLast);
    }
  }
}

// XNNPACK's convolutions add their residuals with it too.
constexpr bool kHasBinary = has_steps_of("IntegerBinary") || SKIFF_WITH_XNNPACK != 0;
constexpr bool kHasResize = has_steps_of("IntegerResize");

constexpr IntegerElementwiseKernels kKernels = {
    .quantize = quantize,
    .dequantize = dequantize,
    .widen_range = widen_range,
    .look_up = look_up_run,
    .add_wrapping = add_wrapping,
    .binary = kHasBinary ? binary : nullptr,
    .pool = pool,
    .blend_columns = kHasResize ? blend_columns : nullptr,
    .blend_rows = kHasResize ? blend_rows : nullptr,
    .arg_max = has_steps_of("ArgReduce") ? arg_max : nullptr};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(IntegerElementwiseKernels, kKernels)
