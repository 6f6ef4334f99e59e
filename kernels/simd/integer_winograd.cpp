// Winograd's F(4x4, 3x3) in integers, exactly: a quarter of the multiplications and the same sums.
// With its fractions cleared, both transformed operands fit in int16, and the output transform
// gives 576 times the sum modulo 2^32. Since 576 is 64 times an odd number, that settles any sum
// below 2^25, which the caller has to ensure from the weights.
#include "kernels/simd/integer_store.h"

namespace skiff::SKIFF_ISA {
namespace {

constexpr size_t kPoints = 36;
constexpr size_t kHalves = 2 * kLanes;
constexpr uint32_t kInverseOfNine = 0x38e38e39;

struct Tiling {
  Tiling(const ConvGeometry& g, size_t pixels)
      : across(static_cast<size_t>(g.width.output + 3) / 4),
        count((pixels / static_cast<size_t>(g.width.output) + 3) / 4 * across),
        point_bytes((static_cast<size_t>(g.input_channels) + kHalves - 1) / kHalves *
                    sizeof(Words)),
        tile_bytes(kPoints * point_bytes + 64),  // rows of a register tile in different cache sets
        most(smaller<size_t>(count, g.input_channels <= 32 ? 12 : 29)),
        sums_at(most * tile_bytes) {}
  size_t across, count, point_bytes, tile_bytes, most, sums_at;
};

SKIFF_INLINE void transform_input(const HalfVec (&d)[6], HalfVec (&v)[6]) {
  const HalfVec even = d[4] - d[2] * 4, odd = d[3] - d[1] * 4;
  const HalfVec outer = d[4] - d[2], inner = d[3] - d[1];
  v[0] = (d[0] - d[2]) * 4 + outer;
  v[1] = even + odd;
  v[2] = even - odd;
  v[3] = outer + inner * 2;
  v[4] = outer - inner * 2;
  v[5] = d[5] - d[3] - inner * 4;
}

SKIFF_INLINE void transform_output(const Words (&m)[6], Words (&y)[4]) {
  const Words near_sum = (m[1] + m[2]) << 1, near_difference = (m[1] - m[2]) << 1;
  const Words far_sum = m[3] + m[4], far_difference = m[3] - m[4];
  y[0] = m[0] + near_sum + far_sum;
  y[1] = near_difference + (far_difference << 1);
  y[2] = near_sum + (far_sum << 2);
  y[3] = near_difference + (far_difference << 3) + (m[5] << 2);
}

// The tile whose first output is (row, column). Input rows from `row_end` on may not exist yet.
void stage_tile(const IntegerJob& job, int64_t row, int64_t column, int64_t row_end,
                size_t point_bytes, uint8_t* to) {
  const ConvGeometry& g = *job.geometry;
  const uint8_t* pixels[6][6];
  for (int64_t i = 0; i < 6; ++i) {
    const int64_t y = g.height.source(row, i);
    const uint8_t* source = y >= 0 && y < row_end ? job.x.at<const uint8_t>(y) : nullptr;
    for (int64_t j = 0; j < 6; ++j) {
      const int64_t x = g.width.source(column, j);
      const bool inside = source != nullptr && x >= 0 && x < g.width.input;
      pixels[j][i] = inside ? source + x * g.input_channels : nullptr;
    }
  }
  const HalfVec flip = HalfVec{} + static_cast<int16_t>(job.x_coding.flip);
  const HalfVec padding = HalfVec{} + static_cast<int16_t>(job.x_coding.zero);
  const auto channels = static_cast<size_t>(g.input_channels);
  for (size_t channel = 0; channel < channels; channel += kHalves, to += sizeof(Words)) {
    const auto read = [&](const uint8_t* pixel) __attribute__((always_inline)) {
      if (pixel == nullptr) return padding;
      if (channel + kHalves <= channels) {
        return __builtin_bit_cast(HalfVec, widen_to_halves(pixel + channel)) ^ flip;
      }
      const ByteVec rest = load_bytes(pixel + channel, channels - channel);
      return __builtin_bit_cast(HalfVec, widen_to_halves(reinterpret_cast<const uint8_t*>(&rest))) ^
             flip;
    };
    HalfVec half[6][6];
    for (size_t j = 0; j < 6; ++j) {
      HalfVec d[6], v[6];
      SKIFF_UNROLL
      for (size_t i = 0; i < 6; ++i) d[i] = read(pixels[j][i]);
      transform_input(d, v);
      SKIFF_UNROLL
      for (size_t i = 0; i < 6; ++i) half[i][j] = v[i];
    }
    // Counting the inputs from 128 halves the sums' bound. A constant shows at this point alone.
    for (size_t i = 0; i < 6; ++i) {
      HalfVec v[6];
      transform_input(half[i], v);
      if (i == 1) v[1] -= 36 * 128;
      SKIFF_UNROLL
      for (size_t j = 0; j < 6; ++j) store_as(to + (i * 6 + j) * point_bytes, v[j]);
    }
  }
}

// From one tile's [points, vectors] to its [16 pixels, vectors].
SKIFF_INLINE void finish_tile(const Words* points, size_t vectors, const uint32_t* starts,
                              uint32_t bias, Words (&sums)[4][4][kNarrowPanelVectors]) {
  for (size_t vector = 0; vector < vectors; ++vector) {
    Words half[4][6];
    SKIFF_UNROLL
    for (size_t j = 0; j < 6; ++j) {
      Words m[6], y[4];
      SKIFF_UNROLL
      for (size_t i = 0; i < 6; ++i) m[i] = points[(i * 6 + j) * kNarrowPanelVectors + vector];
      transform_output(m, y);
      SKIFF_UNROLL
      for (size_t i = 0; i < 4; ++i) half[i][j] = y[i];
    }
    const Words start = load_as<Words>(starts + vector * kLanes) + bias;
    SKIFF_UNROLL
    for (size_t i = 0; i < 4; ++i) {
      Words y[4];
      transform_output(half[i], y);
      SKIFF_UNROLL
      for (size_t j = 0; j < 4; ++j) {
        sums[i][j][vector] = words(integers(y[j] * kInverseOfNine) >> 6) + start;
      }
    }
  }
}

void store_panel(const IntegerJob& job, const Tiling& tiling, size_t first, size_t tiles,
                 size_t channel, const Words* points) {
  const auto width = static_cast<size_t>(job.geometry->width.output);
  const auto y_stride = static_cast<size_t>(job.geometry->output_channels);
  const size_t height = (job.last_pixel - job.first_pixel) / width;
  const size_t channels = smaller(kPanel, job.last_channel - channel);
  const bool plain = channels == kPanel && stores_plain_bytes(job, channels);
  const Requantization how = requantization_of(job, channel, plain ? channels : 0);
  const Requantizer requantizer(how);
  for (size_t tile = first; tile < first + tiles; ++tile, points += kPoints * kNarrowPanelVectors) {
    const size_t row = tile / tiling.across * 4, column = tile % tiling.across * 4;
    const bool is_direct = plain && column + 4 <= width;
    Words sums[4][4][kNarrowPanelVectors];
    finish_tile(points, vectors_for(channels), job.packed.starts + channel,
                is_direct ? Requantizer::bias_of(how) : 0, sums);
    for (size_t i = 0; i < smaller<size_t>(4, height - row); ++i) {
      const size_t pixel = (row + i) * width + column;
      if (is_direct) {
        requantizer.store(sums[i], static_cast<uint8_t*>(job.y) + pixel * y_stride + channel,
                          y_stride);
      } else {
        store_sums(job, {reinterpret_cast<const uint32_t*>(sums[i]), kNarrowPanelVectors, pixel,
                         smaller<size_t>(4, width - column), channel, channels});
      }
    }
  }
}

}  // namespace

size_t winograd_scratch_bytes(const ConvGeometry& geometry, const PackedIntegers& /*packed*/,
                              size_t pixels) {
  const Tiling tiling(geometry, pixels);
  return tiling.sums_at + tiling.most * kPoints * kNarrowPanelVectors * sizeof(Words);
}

void run_winograd(const IntegerJob& job) {
  static constexpr uint32_t kZeros[kPanel] = {};
  const ConvGeometry& g = *job.geometry;
  const Tiling tiling(g, job.last_pixel - job.first_pixel);
  const int64_t first_row = static_cast<int64_t>(job.first_pixel) / g.width.output;
  const int64_t last_row = static_cast<int64_t>(job.last_pixel) / g.width.output;
  const int64_t row_end = smaller(g.height.input, g.height.source(last_row, 2));
  const auto steps = static_cast<size_t>(g.input_channels + 1) / 2;
  const MicroKernel& kernel = for_this_core(*job.packed.kernel);
  auto* staged = reinterpret_cast<uint8_t*>(job.scratch);
  auto* points = reinterpret_cast<Words*>(job.scratch + tiling.sums_at);
  for (size_t first = 0, tiles = 0; first < tiling.count; first += tiles) {
    tiles = tiling.count - first <= tiling.most ? tiling.count - first : tiling.most / 6 * 6;
    for (size_t tile = first; tile < first + tiles; ++tile) {
      stage_tile(job, first_row + static_cast<int64_t>(tile / tiling.across * 4),
                 static_cast<int64_t>(tile % tiling.across * 4), row_end, tiling.point_bytes,
                 staged + (tile - first) * tiling.tile_bytes);
    }
    for (size_t channel = job.first_channel; channel < job.last_channel; channel += kPanel) {
      const size_t vectors = vectors_for(smaller(kPanel, job.last_channel - channel));
      const size_t panel_bytes = steps * vectors * sizeof(Words);
      const int8_t* weights =
          static_cast<const int8_t*>(job.packed.weights) + channel * kPoints * steps * 4;
      for (size_t point = 0; point < kPoints; ++point, weights += panel_bytes) {
        const bool prefetches = steps > 16 && point + 1 < kPoints;
        IntegerStrip strip{
            .rows = tiles,
            .vectors = vectors,
            .steps = steps,
            .a = staged + point * tiling.point_bytes,
            .a_row = tiling.tile_bytes,
            .b = weights,
            .starts = kZeros,
            .prefetch = weights + panel_bytes,
            .prefetch_bytes =
                prefetches ? panel_bytes / ((tiles + kernel.rows - 1) / kernel.rows) : 0,
            .sums = reinterpret_cast<uint32_t*>(points + point * kNarrowPanelVectors),
            .sums_row = kPoints * kNarrowPanelVectors};
        kernel.multiply_integers(strip);
      }
      store_panel(job, tiling, first, tiles, channel, points);
    }
  }
}

}  // namespace skiff::SKIFF_ISA
