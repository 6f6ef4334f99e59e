#include "kernels/direct_convolution.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/cycles.h"
#include "kernels/dispatch.h"
#include "kernels/tiling.h"
#include "platform/interruption.h"

namespace skiff {
namespace {

constexpr int64_t kLineFloats = 16;  // of a cache line, and of the widest vector
// A tile's planes should stay in the second-level cache, and must not exceed the larger number.
constexpr double kTileFloats = 48 << 10, kMostTileFloats = 4 << 20;
// Larger tiles would gain little, and leave threads without work.
constexpr int64_t kMostRows = 16, kMostColumns = 128, kMostColumnsOfOneRow = 768;
// Smaller ones would spend their time on the halo.
constexpr int64_t kLeastRows = 4, kLeastColumns = 32;
constexpr int64_t kMostChunkOutputs = 64, kMostPhases = 4096;

// An odd number of cache lines keeps planes out of each other's cache sets.
constexpr int64_t odd_lines(int64_t floats) {
  return (ceil_div(floats, kLineFloats) | 1) * kLineFloats;
}

// The distances between the pixels and between the channels of a row.
struct Steps {
  int64_t pixel, channel;
};

void copy_row(const MatrixCopyKernels& copies, int64_t pixels, int64_t channels, const float* from,
              Steps source, float* to, Steps target) {
  constexpr int64_t kLeastToTranspose = 4;
  const auto p = static_cast<size_t>(pixels), c = static_cast<size_t>(channels);
  const auto step = [](int64_t floats) { return static_cast<ptrdiff_t>(floats); };
  if (source.pixel == 1 && target.pixel == 1)
    return copies.copy(c, p, from, step(source.channel), to, step(target.channel));
  if (channels >= kLeastToTranspose && source.channel == 1 && target.pixel == 1)
    return copies.transpose(p, c, from, step(source.pixel), to, step(target.channel));
  if (channels >= kLeastToTranspose && source.pixel == 1 && target.channel == 1)
    return copies.transpose(c, p, from, step(source.channel), to, step(target.pixel));
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t i = 0; i < pixels; ++i) {
      to[channel * target.channel + i * target.pixel] =
          from[channel * source.channel + i * source.pixel];
    }
  }
}

}  // namespace

DirectConv::Axis::Axis(const WindowAxis& axis, bool is_transposed)
    : window(axis), transposed(is_transposed), halo((axis.span() - 1) / axis.stride) {
  if (transposed) {
    input_pad = halo;
    output_step = axis.stride;
    output_pad = axis.pad_begin;
    tap_step = axis.stride / std::gcd(axis.stride, axis.dilation);
  } else {
    input_step = axis.stride;
    input_phases = std::min(axis.stride, axis.span());
    input_pad = axis.pad_begin;
  }
}

Interval DirectConv::Axis::positions_of(Interval outputs) const {
  return {(outputs.first + output_pad) / output_step,
          ceil_div(outputs.last + output_pad, output_step)};
}

int64_t DirectConv::Axis::most_positions(int64_t outputs) const {
  return ceil_div(outputs - 1, output_step) + 1;
}

int64_t DirectConv::Axis::first_tap(int64_t phase) const {
  if (output_step == 1 || window.dilation == 1) return phase;
  for (int64_t tap = 0; tap < std::min(tap_step, window.kernel); ++tap) {
    if (tap * window.dilation % output_step == phase) return tap;
  }
  return window.kernel;
}

int64_t DirectConv::Axis::offset_of(int64_t tap, int64_t phase_pitch,
                                    int64_t position_pitch) const {
  const int64_t reach = tap * window.dilation;
  const int64_t shift = window.stride == 1 ? reach : reach / window.stride;
  return transposed ? (halo - shift) * position_pitch
                    : (reach - shift * window.stride) * phase_pitch + shift * position_pitch;
}

// The scratch for bands of so many rows: input planes, output planes, offsets and starts. An input
// channel is [depth phase][depth position][row phase][column phase][row][column].
struct DirectConv::Layout {
  Layout(const DirectConv& conv, int64_t band_rows)
      : rows(std::min(conv.tile_rows_, conv.height_.most_positions(band_rows))),
        columns(std::min(conv.tile_columns_, conv.width_.most_positions(conv.g_.width.output))),
        pitch(columns + conv.width_.halo),
        column_phase((rows + conv.height_.halo) * pitch),
        row_phase(conv.width_.input_phases * column_phase),
        slice(conv.height_.input_phases * row_phase),
        depth_phase((1 + conv.depth_.halo) * slice),
        input_plane(odd_lines(conv.depth_.input_phases * depth_phase + kLineFloats)),
        output_plane(odd_lines(rows * pitch + kLineFloats)),
        outputs(conv.chunk_groups_ * conv.g_.group_inputs() * input_plane),
        offsets(outputs + conv.chunk_groups_ * conv.g_.group_outputs() * output_plane),
        starts(offsets + conv.g_.taps() * conv.g_.group_inputs()),
        end(starts + rows * ceil_div(columns, static_cast<int64_t>(conv.gemm_.lanes)) +
            static_cast<int64_t>(DirectProduct::kMostVectorsAtOnce)) {}

  int64_t rows, columns, pitch, column_phase, row_phase, slice, depth_phase;
  int64_t input_plane, output_plane;
  int64_t outputs, offsets, starts, end;  // from the start, in elements of four bytes
};

DirectConv::DirectConv(const ConvGeometry& g, Form form, Isa isa)
    : g_(g),
      form_(form),
      gemm_(isa),
      kernels_(&vector_kernels<DirectConvKernels>(isa)),
      depth_(g.depth, form == Form::transposed),
      height_(g.height, form == Form::transposed),
      width_(g.width, form == Form::transposed) {
  if (g.group_outputs() == 0 || g.group_outputs() > kMostChunkOutputs ||
      real(g.depth.stride) * real(g.height.stride) * real(g.width.stride) > kMostPhases) {
    return;
  }
  // A chunk of groups reads whole cache lines.
  chunk_groups_ = std::min(
      {g.groups, ceil_div(kLineFloats, g.group_inputs()), kMostChunkOutputs / g.group_outputs()});
  const double planes =
      real(chunk_groups_) *
      (real(g.group_inputs()) * real(1 + depth_.halo) *
           real(depth_.input_phases * height_.input_phases * width_.input_phases) +
       real(g.group_outputs()));
  const auto fitting = [&](int64_t across) {
    return static_cast<int64_t>(kTileFloats / planes / real(across));
  };
  const bool is_flat = height_.halo == 0;
  const int64_t least_rows = is_flat ? 1 : std::clamp(height_.halo, kLeastRows, kMostRows / 2);
  tile_columns_ =
      std::clamp(std::max(fitting(least_rows + height_.halo) - width_.halo, width_.halo),
                 kLeastColumns, is_flat ? kMostColumnsOfOneRow : kMostColumns);
  tile_columns_ = tile_columns_ / kLineFloats * kLineFloats;
  tile_rows_ =
      std::clamp(fitting(tile_columns_ + width_.halo) - height_.halo, least_rows, kMostRows);
  const double floats =
      planes * real(tile_rows_ + height_.halo) * real(tile_columns_ + width_.halo);
  const double work = real(tile_rows_ * tile_columns_ * chunk_groups_ * g.group_outputs()) *
                      real(g.taps()) * real(g.group_inputs());
  is_feasible_ = floats <= kMostTileFloats && work <= kMostUnbrokenWork;
}

double DirectConv::cycles() const {
  // With few outputs, unaligned loads take longer than the multiply-adds.
  constexpr double kPerProduct[] = {0.95, 0.65, 0.56};
  constexpr double kPerSum = 4, kPerCopiedFloat = 0.7, kPerCopiedRow = 40, kPerTile = 1000;
  const Layout layout(*this, g_.height.output);
  const double lanes = real(static_cast<int64_t>(gemm_.lanes));
  const auto positions = [](const Axis& axis) {
    return real(axis.positions_of({0, axis.window.output}).size());
  };
  const double tiles = real(g_.batch) * positions(depth_) * positions(height_) / real(layout.rows) *
                       positions(width_) / real(layout.columns);
  const double vectors = std::min(real(layout.rows) * std::ceil(real(layout.columns) / lanes),
                                  std::ceil(real(layout.rows * layout.pitch) / lanes));
  const double phases = real(depth_.output_step * height_.output_step * width_.output_step);
  const double per_vector = real(g_.taps() * g_.group_inputs()) *
                                kPerProduct[std::min<int64_t>(g_.group_outputs(), 3) - 1] +
                            phases * kPerSum;
  const double input_floats = real(depth_.input_phases * layout.depth_phase);
  const double output_rows = phases * real(layout.rows);
  const double copies =
      kPerCopiedFloat * (input_floats * real(g_.input_channels) +
                         output_rows * real(layout.columns * g_.output_channels)) +
      kPerCopiedRow * real(chunks()) * (input_floats / real(layout.pitch) + output_rows);
  // The last turn of vectors is seldom full.
  const double products = (vectors + 2) * per_vector * real(g_.output_channels);
  return tiles * (products + copies + kPerTile);
}

template <class Visit>
void DirectConv::for_each_phase(const Visit& visit) const {
  for (int64_t d = 0; d < depth_.output_step; ++d) {
    for (int64_t h = 0; h < height_.output_step; ++h) {
      for (int64_t w = 0; w < width_.output_step; ++w) visit(Phase{d, h, w});
    }
  }
}

template <class Visit>
void DirectConv::for_each_tap(const Phase& phase, const Visit& visit) const {
  const int64_t first_row = height_.first_tap(phase.height);
  const int64_t first_column = width_.first_tap(phase.width);
  for (int64_t d = depth_.first_tap(phase.depth); d < g_.depth.kernel; d += depth_.tap_step) {
    for (int64_t h = first_row; h < g_.height.kernel; h += height_.tap_step) {
      for (int64_t w = first_column; w < g_.width.kernel; w += width_.tap_step) visit(d, h, w);
    }
  }
}

void DirectConv::pack(const float* weights, float* packed) const {
  const int64_t inputs = g_.group_inputs(), outputs = g_.group_outputs(), taps = g_.taps();
  const bool transposed = form_ == Form::transposed;
  const int64_t tap_step = transposed ? outputs : inputs;
  const int64_t input_step = transposed ? taps * outputs : 1;
  for (int64_t channel = 0; channel < g_.output_channels; ++channel) {
    check_interruption();
    const float* const from =
        weights + (transposed ? channel / outputs * inputs * input_step + channel % outputs
                              : channel * taps * inputs);
    for_each_phase([&](const Phase& phase) {
      for (int64_t input = 0; input < inputs; ++input) {
        for_each_tap(phase, [&](int64_t d, int64_t h, int64_t w) {
          const int64_t tap = (d * g_.height.kernel + h) * g_.width.kernel + w;
          *packed++ = from[input * input_step + tap * tap_step];
        });
      }
    });
  }
}

size_t DirectConv::scratch_bytes(int64_t rows) const {
  return static_cast<size_t>(Layout(*this, std::min(rows, g_.height.output)).end) * sizeof(float);
}

// One position of the depth, and some of the height and the width.
class DirectConv::Tile {
 public:
  Tile(const DirectConv& conv, const Band& band, const Layout& layout, int64_t plane, Interval rows,
       Interval columns)
      : conv_(conv),
        g_(conv.g_),
        band_(band),
        layout_(layout),
        plane_(plane),
        rows_(rows),
        columns_(columns),
        inputs_(static_cast<float*>(band.scratch)),
        outputs_(inputs_ + layout.outputs),
        offsets_(static_cast<int32_t*>(band.scratch) + layout.offsets),
        starts_(static_cast<int32_t*>(band.scratch) + layout.starts) {
    // The padding lies in the same places for every chunk, and nothing writes there.
    std::memset(inputs_, 0, static_cast<size_t>(layout.offsets) * sizeof(float));
    find_starts();
  }

  void compute(Interval groups) {
    const int64_t inputs = g_.group_inputs(), outputs = g_.group_outputs();
    const int64_t weight_row = g_.taps() * inputs;
    const Interval channels{groups.first * outputs, groups.last * outputs};
    load({groups.first * inputs, groups.last * inputs});
    DirectProduct product{.outputs = static_cast<size_t>(outputs),
                          .vectors = vectors_,
                          .starts = starts_,
                          .offsets = offsets_,
                          .weight_row = static_cast<size_t>(weight_row),
                          .output_plane = static_cast<size_t>(layout_.output_plane),
                          .accumulates = band_.residual != nullptr,
                          .activation = band_.activation};
    const float* weights = band_.weights;
    conv_.for_each_phase([&](const Phase& phase) {
      product.k = find_offsets(phase);
      if (product.accumulates) exchange(phase, channels, true);
      for (int64_t group = 0; group < groups.size(); ++group) {
        const int64_t channel = channels.first + group * outputs;
        product.input = inputs_ + group * inputs * layout_.input_plane;
        product.weights = weights + channel * weight_row;
        product.bias = band_.bias != nullptr ? band_.bias + channel : nullptr;
        product.output = outputs_ + group * outputs * layout_.output_plane;
        conv_.kernels_->multiply(product);
      }
      exchange(phase, channels, false);
      weights += product.k;
    });
  }

 private:
  // A vector runs on through the halo into the next row, so that narrow tiles waste few lanes.
  void find_starts() {
    const auto lanes = static_cast<int64_t>(conv_.gemm_.lanes);
    for (int64_t row = 0, at = 0; row < rows_.size(); ++row) {
      const int64_t start = row * layout_.pitch;
      for (at = std::max(at, start); at < start + columns_.size(); at += lanes)
        starts_[vectors_++] = static_cast<int32_t>(at);
    }
    std::fill_n(starts_ + vectors_, DirectProduct::kMostVectorsAtOnce, starts_[vectors_ - 1]);
  }

  // Returns how many there are.
  size_t find_offsets(const Phase& phase) {
    size_t taps = 0;
    conv_.for_each_tap(phase, [&](int64_t d, int64_t h, int64_t w) {
      offsets_[taps++] =
          static_cast<int32_t>(conv_.depth_.offset_of(d, layout_.depth_phase, layout_.slice) +
                               conv_.height_.offset_of(h, layout_.row_phase, layout_.pitch) +
                               conv_.width_.offset_of(w, layout_.column_phase, 1));
    });
    const size_t count = taps * static_cast<size_t>(g_.group_inputs());
    const auto plane = static_cast<int32_t>(layout_.input_plane);
    for (size_t i = taps; i < count; ++i) offsets_[i] = offsets_[i - taps] + plane;
    return count;
  }

  // The positions of an input phase that `positions` read, other than padding.
  static Interval read_by(const Axis& axis, Interval positions, int64_t phase) {
    const WindowAxis& w = axis.window;
    const int64_t end =
        axis.transposed ? positions.last : w.source(positions.last - 1, w.kernel - 1) + 1;
    return Interval{positions.first, positions.last + axis.halo}.mapped_into(
        {0, std::min(end, w.input)}, phase - axis.input_pad, axis.input_step);
  }

  void load(Interval channels) {
    const Axis& depth = conv_.depth_;
    for (int64_t phase = 0; phase < depth.input_phases; ++phase) {
      const Interval planes = read_by(depth, {plane_, plane_ + 1}, phase);
      for (int64_t q = planes.first; q < planes.last; ++q) {
        load_slice(q * depth.input_step + phase - depth.input_pad, channels,
                   inputs_ + phase * layout_.depth_phase + (q - plane_) * layout_.slice);
      }
    }
  }

  void load_slice(int64_t plane, Interval channels, float* slice) {
    const Axis &height = conv_.height_, &width = conv_.width_;
    const bool from_planes = conv_.form_ == Form::from_planes;
    const Steps image =
        from_planes ? Steps{1, g_.height.input * g_.width.input} : Steps{g_.input_channels, 1};
    for (int64_t h = 0; h < height.input_phases; ++h) {
      const Interval rows = read_by(height, rows_, h);
      for (int64_t w = 0; w < width.input_phases; ++w) {
        const Interval columns = read_by(width, columns_, w);
        const int64_t x = columns.first * width.input_step + w - width.input_pad;
        float* const to = slice + h * layout_.row_phase + w * layout_.column_phase;
        for (int64_t q = rows.first; q < rows.last && !columns.empty(); ++q) {
          const int64_t y = q * height.input_step + h - height.input_pad;
          const float* const row = from_planes ? band_.input.at<float>(0) + y * g_.width.input
                                               : band_.input.at<float>(plane * g_.height.input + y);
          copy_row(conv_.gemm_.copies, columns.size(), channels.size(),
                   row + x * image.pixel + channels.first * image.channel,
                   {width.input_step * image.pixel, image.channel},
                   to + (q - rows_.first) * layout_.pitch + (columns.first - columns_.first),
                   {1, layout_.input_plane});
        }
      }
    }
  }

  // Copies the residual of a phase to the output planes, or these to the output.
  void exchange(const Phase& phase, Interval channels, bool loads_residual) {
    const Axis &depth = conv_.depth_, &height = conv_.height_, &width = conv_.width_;
    const int64_t plane = plane_ * depth.output_step + phase.depth - depth.output_pad;
    const int64_t top = phase.height - height.output_pad, left = phase.width - width.output_pad;
    const Interval rows = rows_.mapped_into(conv_.rows_of(band_), top, height.output_step);
    const Interval columns = columns_.mapped_into({0, g_.width.output}, left, width.output_step);
    if (plane < 0 || plane >= g_.depth.output || columns.empty()) return;
    const Steps image{width.output_step * g_.output_channels, 1}, planes{1, layout_.output_plane};
    for (int64_t q = rows.first; q < rows.last; ++q) {
      const int64_t line = plane * g_.height.output + q * height.output_step + top - band_.first;
      const int64_t pixel = line * g_.width.output + columns.first * width.output_step + left;
      const int64_t at = pixel * g_.output_channels + channels.first;
      float* const held =
          outputs_ + (q - rows_.first) * layout_.pitch + (columns.first - columns_.first);
      if (loads_residual) {
        copy_row(conv_.gemm_.copies, columns.size(), channels.size(), band_.residual + at, image,
                 held, planes);
      } else {
        copy_row(conv_.gemm_.copies, columns.size(), channels.size(), held, planes,
                 band_.output + at, image);
      }
    }
  }

  const DirectConv& conv_;
  const ConvGeometry& g_;
  const Band& band_;
  const Layout& layout_;
  int64_t plane_;
  Interval rows_, columns_;
  float *inputs_, *outputs_;
  int32_t *offsets_, *starts_;
  size_t vectors_ = 0;
};

Interval DirectConv::rows_of(const Band& band) const {
  return {band.first, std::min(band.last, g_.height.output)};
}

int64_t DirectConv::tasks(const Band& band) const {
  return depth_.positions_of({0, g_.depth.output}).size() *
         ceil_div(height_.positions_of(rows_of(band)).size(), tile_rows_) *
         ceil_div(width_.positions_of({0, g_.width.output}).size(), tile_columns_) * chunks();
}

void DirectConv::run(const Band& band, Interval tasks) const {
  const Layout layout(*this, rows_of(band).size());
  const Interval rows = height_.positions_of(rows_of(band));
  const Interval columns = width_.positions_of({0, g_.width.output});
  const int64_t down = ceil_div(rows.size(), tile_rows_);
  const int64_t across = ceil_div(columns.size(), tile_columns_);
  // Tiles are of about equal size.
  const int64_t height = ceil_div(rows.size(), down);
  const int64_t width = ceil_div(columns.size(), across * kLineFloats) * kLineFloats;
  const auto part = [](Interval whole, int64_t index, int64_t size) {
    return Interval{whole.first + index * size,
                    std::min(whole.first + (index + 1) * size, whole.last)};
  };
  const int64_t first_plane = depth_.positions_of({0, g_.depth.output}).first, count = chunks();
  for (int64_t index = tasks.first / count; index * count < tasks.last; ++index) {
    Tile tile(*this, band, layout, first_plane + index / across / down,
              part(rows, index / across % down, height), part(columns, index % across, width));
    for (int64_t chunk = std::max<int64_t>(tasks.first - index * count, 0);
         chunk < std::min(tasks.last - index * count, count); ++chunk) {
      tile.compute(part({0, g_.groups}, chunk, chunk_groups_));
    }
  }
}

}  // namespace skiff
