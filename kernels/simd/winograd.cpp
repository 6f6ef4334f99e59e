// A tile of m x m outputs takes (m + 2)^2 multiplications a channel pair instead of 9 m^2. Inputs
// and weights are evaluated as polynomials at the points 0, +-p for m / 2 values p, and infinity;
// each point is then one matrix product over a block of tiles, and the outputs are interpolated.
#include "kernels/gemm.h"
#include "kernels/simd/activation.h"
#include "kernels/simd/convolution.h"
#include "kernels/simd/unrolled.h"
#include "kernels/simd/winograd_transform.h"
#include "platform/interruption.h"

namespace skiff::SKIFF_ISA {
namespace {

constexpr size_t kChunk = WinogradKernels::kChunk;
constexpr size_t kTileRows = 6;    // of the tallest common tile of the matrix product
constexpr size_t kMostTiles = 96;  // of a block
// In multiply-adds. A band has at least a row of tiles, which dilation and depth can make long.
constexpr uint64_t kWorkPerCheck = 1 << 26;

// Vectors of channels that a transform takes at once. aarch64 moves two with one instruction.
template <size_t kTile>
constexpr size_t kAtOnce = kInterleaved > 1 && kTile > 2 ? 2 : 1;

// Calls put(index, vector, result) for the transforms of each vector of channels, so that the
// results of one index follow each other.
template <class Transform, bool kOfInput, size_t kVectors, class Put>
SKIFF_INLINE void side_by_side(const Vec (&values)[kVectors][Transform::kPoints], const Put& put) {
  const auto apply = [](const Vec* from, const auto& take) __attribute__((always_inline)) {
    if constexpr (kOfInput) Transform::input(from, take);
    if constexpr (!kOfInput) Transform::output(from, take);
  };
  Vec first[Transform::kPoints];
  if constexpr (kVectors == 2)
    apply(
        values[0], [&](size_t index, Vec result)
                       __attribute__((always_inline)) { first[index] = result; });
  apply(
      values[kVectors - 1], [&](size_t index, Vec result) __attribute__((always_inline)) {
        if constexpr (kVectors == 2) put(index, 0, first[index]);
        put(index, kVectors - 1, result);
      });
}

// Calls visit(vectors, first channel). Only a single vector may be partial.
template <int kVectors, class Visit>
SKIFF_INLINE void over_channels(size_t channels, const Visit& visit) {
  size_t c = 0;
  if constexpr (kVectors > 1) {
    for (; c + kVectors * kLanes <= channels; c += kVectors * kLanes)
      visit(std::integral_constant<int, kVectors>(), c);
  }
  for (; c < channels; c += kLanes) visit(std::integral_constant<int, 1>(), c);
}

#define SKIFF_PUT(index, vector) \
  [&](size_t index, size_t vector, Vec result) __attribute__((always_inline))

constexpr size_t whole_vectors(size_t count) { return (count + kLanes - 1) / kLanes * kLanes; }

// Each `tile` times `dilation` positions of an axis are `dilation` tiles, which interleave.
size_t tiles_along(int64_t extent, size_t tile, int64_t dilation) {
  const int64_t period = static_cast<int64_t>(tile) * dilation;
  return static_cast<size_t>(extent / period * dilation + smaller(extent % period, dilation));
}

// The tiles that start one below the other, in output rows [first, last) of all planes.
size_t tiles_down(const ConvGeometry& g, size_t tile, int64_t first, int64_t last) {
  const int64_t height = g.height.output, dilation = g.height.dilation;
  const int64_t in_first = smaller(last - first, height - first % height);
  const int64_t rest = last - first - in_first;
  return tiles_along(in_first, tile, dilation) +
         static_cast<size_t>(rest / height) * tiles_along(height, tile, dilation) +
         tiles_along(rest % height, tile, dilation);
}

// A tile's first output, and where the band ends within its plane.
struct Corner {
  int64_t plane, y, x, last_row;
};

// Goes through the tiles of a band.
class Cursor {
 public:
  Cursor(const ConvGeometry& g, const StoredBand& band, size_t tile)
      : g_(g), tile_(static_cast<int64_t>(tile)), last_(band.last) {
    enter_plane(band.first / g.height.output, band.first % g.height.output);
  }

  Corner next() {
    const Corner corner = at_;
    if (advance(at_.x, column_phase_, g_.width.dilation, g_.width.output)) return corner;
    at_.x = column_phase_ = 0;
    if (!advance(at_.y, row_phase_, g_.height.dilation, at_.last_row))
      enter_plane(at_.plane + 1, 0);
    return corner;
  }

 private:
  void enter_plane(int64_t plane, int64_t y) {
    at_ = {plane, y, 0, smaller(g_.height.output, last_ - plane * g_.height.output)};
    row_phase_ = 0;
  }

  // Returns whether the axis has another tile.
  bool advance(int64_t& position, int64_t& phase, int64_t dilation, int64_t end) const {
    ++position;
    if (++phase == dilation) {
      phase = 0;
      position += (tile_ - 1) * dilation;
    }
    return position < end;
  }

  const ConvGeometry& g_;
  int64_t tile_, last_;
  Corner at_{};
  int64_t row_phase_ = 0, column_phase_ = 0;
};

// The terms of a product's sums.
size_t depth_of(const ConvGeometry& g) {
  return static_cast<size_t>(g.depth.kernel * g.input_channels);
}

// The scratch: zeros for the padding, then for each point its inputs [tiles][channels], then for
// each point its products [tiles][chunk].
struct Layout {
  Layout(const ConvGeometry& g, size_t tile, size_t down)
      : points((tile + 2) * (tile + 2)),
        tiles(down * tiles_along(g.width.output, tile, g.width.dilation)),
        // Each plane's inputs are written in whole vectors.
        input_row(whole_vectors(depth_of(g) - static_cast<size_t>(g.input_channels) +
                                whole_vectors(g.input_channels))),
        product_row(smaller(whole_vectors(g.output_channels), kChunk)) {
    // A block should fit the second-level cache, unless the weights, read once a block, do not.
    const size_t weights = points * input_row * static_cast<size_t>(g.output_channels);
    const size_t fitting = (size_t{48} << 10) / (points * (input_row + product_row));
    const size_t fewest =
        weights > (size_t{1} << 20) ? 54 : (weights > (size_t{48} << 10) ? 30 : 12);
    most = smaller(tiles,
                   smaller<size_t>(larger(fitting / kTileRows * kTileRows, fewest), kMostTiles));
    // An odd number of cache lines keeps the points out of each other's cache sets.
    constexpr size_t kLine = 64 / sizeof(Stored);
    input_plane = ((most * input_row + kLine - 1) / kLine | 1) * kLine;
    product_plane = ((most * product_row + kLine - 1) / kLine | 1) * kLine;
    zeros = (input_row + kLine - 1) / kLine * kLine;
  }
  size_t floats() const { return zeros + points * (input_plane + product_plane); }

  size_t points, tiles, input_row, product_row, most, input_plane, product_plane, zeros;
};

template <size_t kTile>
void transform_input(const ConvGeometry& g, const Rows& input, const Corner& corner, int64_t kd,
                     const Stored* zeros, Stored* to, size_t plane) {
  constexpr size_t kPoints = kTile + 2;
  const auto channels = static_cast<size_t>(g.input_channels);
  const Stored* pixels[kPoints][kPoints];
  // Rows below the band's own are not read: a ring may not hold them yet.
  const int64_t z = g.depth.source(corner.plane, kd);
  const int64_t height = z >= 0 && z < g.depth.input
                             ? smaller(g.height.input, g.height.source(corner.last_row - 1, 2) + 1)
                             : 0;
  const int64_t left = corner.x - g.width.pad_begin, dilation = g.width.dilation;
  for (size_t i = 0; i < kPoints; ++i) {
    const int64_t h = g.height.source(corner.y, static_cast<int64_t>(i));
    const Stored* row = h >= 0 && h < height ? input.at<Stored>(z * g.height.input + h) : nullptr;
    SKIFF_UNROLL
    for (size_t j = 0; j < kPoints; ++j) {
      const int64_t w = left + static_cast<int64_t>(j) * dilation;
      pixels[i][j] = row != nullptr && w >= 0 && w < g.width.input ? row + w * channels : zeros;
    }
  }
  const auto transform = [&](auto vectors, size_t c) __attribute__((always_inline)) {
    constexpr size_t kVectors = vectors;
    Vec half[kPoints][kPoints][kVectors], d[kVectors][kPoints];
#pragma GCC unroll 1
    for (size_t i = 0; i < kPoints; ++i) {
      const auto fetch = [&](size_t width) __attribute__((always_inline)) {
        unrolled<kPoints * kVectors>(SKIFF_AT(at) {
          d[at % kVectors][at / kVectors] =
              load_first(pixels[i][at / kVectors] + c + at % kVectors * kLanes, width);
        });
      };
      if (kVectors > 1 || c + kLanes <= channels) {
        fetch(kLanes);
      } else {
        fetch(channels - c);
      }
      side_by_side<Transform<kTile>, true>(
          d, SKIFF_PUT(j, v) { half[j][i][v] = result; });
    }
    Stored* target = to + c;
#pragma GCC unroll 1
    for (size_t j = 0; j < kPoints; ++j) {
      unrolled<kPoints * kVectors>(SKIFF_AT(at) {
        d[at % kVectors][at / kVectors] = half[j][at / kVectors][at % kVectors];
      });
      side_by_side<Transform<kTile>, true>(
          d, SKIFF_PUT(/*i*/, v) {
            store(target + v * kLanes, result);
            if (v + 1 == kVectors) target += plane;
          });
    }
  };
  over_channels<kAtOnce<kTile>>(channels, transform);
}

// Where one tile's chunk of channels goes.
struct Target {
  size_t offset;  // from the band's first row
  size_t rows, columns, channels, pixel_step, row_step;
  const Stored* bias;
};

template <size_t kTile>
void transform_output(const Stored* from, size_t plane, const Target& target,
                      const StoredBand& band, const StoreActivation& activation) {
  constexpr size_t kPoints = kTile + 2;
  const Target t = target;
  const Vec low = splat(activation.low);
  const Vec high = splat(activation.high);
  Stored* const output = band.output + t.offset;
  const Stored* const residuals = band.residual != nullptr ? band.residual + t.offset : nullptr;
  const auto transform = [&](auto vectors, size_t c) __attribute__((always_inline)) {
    constexpr size_t kVectors = vectors;
    Vec half[kTile][kPoints][kVectors], m[kVectors][kPoints], bias[kVectors];
    const Stored* source = from + c;
#pragma GCC unroll 1
    for (size_t j = 0; j < kPoints; ++j) {
      unrolled<kPoints * kVectors>(SKIFF_AT(at) {
        m[at % kVectors][at / kVectors] = load(source + at % kVectors * kLanes);
        if (at % kVectors + 1 == kVectors) source += plane;
      });
      side_by_side<Transform<kTile>, false>(
          m, SKIFF_PUT(i, v) { half[i][j][v] = result; });
    }
    const size_t lanes = kVectors > 1 ? kLanes : t.channels - c;
    unrolled<kVectors>(SKIFF_AT(v) {
      bias[v] = t.bias != nullptr ? load_first(t.bias + c + v * kLanes, lanes) : Vec{};
    });
    const auto finish = [&](size_t width, size_t columns) __attribute__((always_inline)) {
      for (size_t i = 0; i < t.rows; ++i) {
        Stored* y = output + i * t.row_step + c;
        const Stored* residual = residuals != nullptr ? residuals + i * t.row_step + c : nullptr;
        unrolled<kPoints * kVectors>(SKIFF_AT(at) {
          m[at % kVectors][at / kVectors] = half[i][at / kVectors][at % kVectors];
        });
        Vec results[kVectors];
        side_by_side<Transform<kTile>, false>(
            m, SKIFF_PUT(j, v) {
              results[v] = result + bias[v];
              if (v + 1 < kVectors || j >= columns) return;
              const size_t pixel = j * t.pixel_step;
              if (residual != nullptr)
                unrolled<kVectors>(SKIFF_AT(each) {
                  results[each] += load_first(residual + pixel + each * kLanes, width);
                });
              unrolled<kVectors>(SKIFF_AT(each) {
                store_first(y + pixel + each * kLanes, clamp(results[each], low, high), width);
              });
            });
      }
    };
    if (kVectors > 1) {
      finish(kLanes, t.columns);
    } else if (kAtOnce<kTile> == 1 && lanes >= kLanes && t.columns == kTile) {
      finish(kLanes, kTile);
    } else {
      finish(lanes, t.columns);
    }
  };
  over_channels<kAtOnce<kTile>>(t.channels, transform);
  if (!activation.follows) return;
  const bool dense = t.channels == t.pixel_step;
  for (size_t i = 0; i < t.rows; ++i) {
    for (size_t j = 0; j < (dense ? 1 : t.columns); ++j) {
      activation.after_store(band.output + t.offset + i * t.row_step + j * t.pixel_step,
                             dense ? t.columns * t.channels : t.channels);
    }
  }
}

template <size_t kTile>
void run_tiles(const GemmDriver& gemm, const ConvGeometry& g, const StoredBand& band,
               size_t first_chunk, size_t last_chunk) {
  const auto width = static_cast<size_t>(g.width.output);
  const size_t inputs = depth_of(g);
  const auto outputs = static_cast<size_t>(g.output_channels);
  const Layout layout(g, kTile, tiles_down(g, kTile, band.first, band.last));
  const StoreActivation activation(band.activation);
  auto* const zeros = static_cast<Stored*>(band.scratch);
  Stored* const transformed = zeros + layout.zeros;
  Stored* const products = transformed + layout.points * layout.input_plane;
  __builtin_memset(zeros, 0, layout.zeros * sizeof(Stored));

  const auto outputs_within = [](int64_t distance, int64_t dilation) {
    if (dilation != 1) distance = (distance + dilation - 1) / dilation;
    return static_cast<size_t>(smaller<int64_t>(kTile, distance));
  };
  Cursor cursor(g, band, kTile);
  Corner corners[kMostTiles];
  uint64_t unchecked = 0;
  size_t blocks = (layout.tiles + layout.most - 1) / layout.most;
  for (size_t first = 0, count = 0; first < layout.tiles; first += count, --blocks) {
    const size_t share = (layout.tiles - first + blocks - 1) / blocks;
    count = smaller((share + kTileRows - 1) / kTileRows * kTileRows,
                    smaller(layout.most, layout.tiles - first));
    for (size_t i = 0; i < count; ++i) {
      corners[i] = cursor.next();
      for (int64_t kd = 0; kd < g.depth.kernel; ++kd) {
        transform_input<kTile>(g, band.input, corners[i], kd, zeros,
                               transformed + i * layout.input_row + kd * g.input_channels,
                               layout.input_plane);
      }
    }
    for (size_t channel = first_chunk * kChunk; channel < smaller(last_chunk * kChunk, outputs);
         channel += kChunk) {
      const size_t channels = smaller(kChunk, outputs - channel);
      const Stored* const weights =
          band.weights + layout.points * gemm.packed_floats(channel, inputs);
      const size_t matrix = gemm.packed_floats(channels, inputs);
      Gemm product{.m = count,
                   .n = whole_vectors(channels),
                   .k = inputs,
                   .a_row = static_cast<ptrdiff_t>(layout.input_row),
                   .c_row = static_cast<ptrdiff_t>(layout.product_row)};
      unchecked += uint64_t{layout.points * count * product.n} * inputs;
      if (unchecked >= kWorkPerCheck) {
        unchecked = 0;
        check_interruption();
      }
      for (size_t point = 0; point < layout.points; ++point) {
        product.a = transformed + point * layout.input_plane;
        product.b = weights + point * matrix;
        product.c = products + point * layout.product_plane;
        gemm.multiply(product);
      }
      for (size_t i = 0; i < count; ++i) {
        const Corner& at = corners[i];
        const auto y = static_cast<size_t>(at.plane * g.height.output + at.y - band.first);
        const Target target{(y * width + static_cast<size_t>(at.x)) * outputs + channel,
                            outputs_within(at.last_row - at.y, g.height.dilation),
                            outputs_within(g.width.output - at.x, g.width.dilation),
                            channels,
                            static_cast<size_t>(g.width.dilation) * outputs,
                            static_cast<size_t>(g.height.dilation) * width * outputs,
                            band.bias != nullptr ? band.bias + channel : nullptr};
        transform_output<kTile>(products + i * layout.product_row, layout.product_plane, target,
                                band, activation);
      }
    }
  }
}

size_t scratch_bytes(const ConvGeometry& g, int tile, int64_t rows) {
  return Layout(g, tile, tiles_down(g, tile, 0, rows)).floats() * sizeof(Stored);
}

void run(const GemmDriver& gemm, const ConvGeometry& g, int tile, const AnyBand& band,
         int64_t first_chunk, int64_t last_chunk) {
  constexpr size_t kLargest = kIsNarrow ? 4 : 6;
  (tile == 2 ? run_tiles<2> : (tile == 4 ? run_tiles<4> : run_tiles<kLargest>))(
      gemm, g, band.as<Stored>(), first_chunk, last_chunk);
}

constexpr WinogradKernels kKernels{scratch_bytes, run};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_STORED_TABLE(WinogradKernels, kKernels)
