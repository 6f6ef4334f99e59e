#include "kernels/tap_convolution.h"

#include <cmath>

#include "kernels/blocking.h"
#include "kernels/cycles.h"
#include "kernels/dispatch.h"
#include "kernels/float_packing.h"
#include "kernels/packing.h"
#include "platform/interruption.h"

namespace skiff {
namespace {

// A product has enough rows to repay reading its weights, and within that so few that its operands
// take about kOperandFloats.
constexpr int64_t kLeastRows = 48, kMostRows = 264, kOperandFloats = 256 << 10;
constexpr double kMostOperandFloats = 16 << 20;
// A block of a transposed convolution is this many windows long, since the inputs at its ends are
// multiplied for its neighbours too.
constexpr int64_t kWindowsInBlock = 8;

constexpr size_t count_of(int64_t value) { return static_cast<size_t>(value); }

}  // namespace

double share_outside_padding(const WindowAxis& axis) {
  double inside = 0;
  for (int64_t tap = 0; tap < axis.kernel; ++tap) {
    inside += real(Interval{0, axis.output}
                       .mapped_into({0, axis.input}, axis.source(0, tap), axis.stride)
                       .size());
  }
  return axis.output == 0 ? 1 : inside / real(axis.kernel) / real(axis.output);
}

TapConv::TapConv(const ConvGeometry& g, bool transposed, Isa isa)
    : g_(g),
      transposed_(transposed),
      is_diagonal_(transposed && g.group_inputs() == 1 && g.group_outputs() == 1),
      gemm_(isa),
      kernels_(&vector_kernels<TapConvKernels>(isa)),
      elementwise_(&vector_kernels<UnaryKernels>(isa)),
      n_(count_of(g.group_outputs() * (transposed ? g.width.kernel : 1))),
      k_(count_of(g.group_inputs())) {
  constexpr auto kGranule = static_cast<int64_t>(kRowGranule);
  const int64_t row = g.input_channels + static_cast<int64_t>(n_) * (transposed ? 1 : g.groups);
  most_rows_ = std::clamp(kOperandFloats / row / kGranule * kGranule, kLeastRows,
                          is_diagonal_ ? kLeastRows : kMostRows);
}

bool TapConv::is_feasible() const {
  const double weights = real(g_.taps()) * real(g_.group_inputs()) * real(g_.output_channels);
  const double overlap = transposed_ ? real(g_.width.span()) / real(g_.width.stride) : 0;
  const double row = real(g_.input_channels) + static_cast<double>(n_) + real(g_.output_channels);
  const double strides = real(g_.depth.stride) * real(g_.height.stride) * real(g_.width.stride);
  return (overlap + kLeastRows) * weights <= kMostUnbrokenWork &&
         kLeastRows * row <= kMostOperandFloats && kLeastRows * strides <= kMostOperandFloats;
}

double TapConv::cycles() const {
  constexpr double kPerProduct = 150, kPerMovedVector = 1.5, kPerMovedRow = 3,
                   kPerPartialVector = 6;
  const auto vectors = [&](double floats) {
    return std::ceil(floats / static_cast<double>(gemm_.lanes));
  };
  const auto moved = [&](double floats) {
    const bool is_ragged = std::fmod(floats, static_cast<double>(gemm_.lanes)) != 0;
    return kPerMovedRow + kPerMovedVector * vectors(floats) + (is_ragged ? kPerPartialVector : 0);
  };
  const double n = static_cast<double>(n_), k = static_cast<double>(k_), groups = real(g_.groups);
  const double sums = k * std::max(vectors(n) / 2, kLeastCyclesPerTerm);
  const double products = static_cast<double>(matrices());
  const double start = real(g_.output_pixels()) * moved(real(g_.output_channels));
  if (transposed_) {
    // Rows of taps that add only to cropped outputs are skipped.
    const auto kept = [](WindowAxis axis) {
      std::swap(axis.input, axis.output);
      return share_outside_padding(axis);
    };
    const double rows = real(g_.input_pixels()) * kept(g_.depth) * kept(g_.height);
    if (is_diagonal_) return start + rows * real(g_.taps()) * moved(real(g_.input_channels));
    const double taps = real(g_.width.kernel);
    const double adds =
        g_.groups == 1 && g_.width.dilation == 1 ? moved(n) : taps * moved(n / taps);
    return start + products * (rows * (sums + adds) + kPerProduct);
  }
  const double rows = real(g_.output_pixels()) * share_outside_padding(g_.depth) *
                      share_outside_padding(g_.height) * share_outside_padding(g_.width);
  const bool in_place = g_.width.is_pointwise() && g_.height.stride == 1;
  const double copies = in_place ? 0 : (moved(k * groups) + 2 * moved(n * groups)) / groups;
  return start + products * (rows * (sums + copies) + kPerProduct);
}

size_t TapConv::matrices() const {
  return count_of(g_.groups * g_.depth.kernel * g_.height.kernel *
                  (transposed_ ? 1 : g_.width.kernel));
}

size_t TapConv::packed_bytes() const {
  if (is_diagonal_) return float_bytes(count_of(g_.taps() + 1), count_of(g_.groups));
  return float_bytes(gemm_.packed_floats(n_, k_), matrices());
}

// The matrices are [tap, or row of taps][group].
void TapConv::pack(const float* weights, float* packed, const ThreadPool& pool) const {
  if (is_diagonal_) return pack_depthwise(gemm_, g_, weights, packed);
  const size_t groups = count_of(g_.groups), taps = matrices() / groups;
  const size_t floats = gemm_.packed_floats(n_, k_), tap_step = transposed_ ? n_ : k_;
  const auto apart = static_cast<ptrdiff_t>(taps * tap_step);
  pack_in_ranges(pool, matrices(), packed_bytes(), [&](size_t begin, size_t end, size_t) {
    for (size_t index = begin; index < end; ++index) {
      gemm_.pack(n_, k_, weights + index % groups * taps * n_ * k_ + index / groups * tap_step,
                 transposed_ ? apart : 1, transposed_ ? 1 : apart, packed + index * floats);
    }
  });
}

// Where a transposed convolution crops much, a few outputs may meet all inputs.
int64_t TapConv::product_rows(int64_t pixels) const {
  return std::min(most_rows_, transposed_ ? g_.input_pixels() : pixels);
}

size_t TapConv::scratch_bytes(int64_t pixels) const {
  if (is_diagonal_) return 0;
  return float_bytes(
      count_of(g_.input_channels) + (transposed_ ? n_ : count_of(g_.output_channels)),
      count_of(product_rows(pixels)));
}

size_t TapConv::divisible_columns() const { return transposed_ || g_.groups != 1 ? 1 : n_; }

// Output pixels that stay in cache while all taps add to them.
class TapConv::Block {
 public:
  Block(const TapConv& conv, const Band& band, Interval pixels, size_t first_panel,
        size_t last_panel)
      : conv_(conv),
        g_(conv.g_),
        band_(band),
        pixels_(pixels),
        inputs_(count_of(g_.input_channels)),
        outputs_(count_of(g_.output_channels)),
        input_step_(conv.transposed_ ? inputs_ : count_of(g_.width.stride) * inputs_),
        capacity_(count_of(conv.product_rows(pixels.size()))),
        gathered_(static_cast<float*>(band.scratch)),
        products_(conv.is_diagonal_ ? nullptr : gathered_ + capacity_ * inputs_),
        weights_(band.weights),
        columns_(outputs_) {
    if (conv.divisible_columns() == 1) return;
    const size_t panels = (outputs_ + conv.panel_columns() - 1) / conv.panel_columns();
    first_panel_ = first_panel;
    last_panel_ = std::min(last_panel, panels);
    first_column_ = conv.gemm_.panel_start(outputs_, first_panel_);
    columns_ = conv.gemm_.panel_start(outputs_, last_panel_) - first_column_;
  }

  void compute() {
    const size_t pixels = count_of(pixels_.size());
    const size_t at =
        count_of(pixels_.first - band_.first * g_.width.output) * outputs_ + first_column_;
    const auto from = [](const float* data, size_t offset) {
      return data != nullptr ? data + offset : nullptr;
    };
    float* const output = band_.output + at;
    conv_.kernels_->start(pixels, columns_, from(band_.bias, first_column_),
                          from(band_.residual, at), output, outputs_);
    for (int64_t d = 0; d < g_.depth.kernel; ++d) {
      for (int64_t h = 0; h < g_.height.kernel; ++h) {
        for (int64_t w = 0; w < (conv_.transposed_ ? 1 : g_.width.kernel); ++w) add_tap(d, h, w);
      }
    }
    if (band_.activation.kind == UnaryKind::identity) return;
    const bool is_dense = columns_ == outputs_;
    for (size_t pixel = 0; pixel < (is_dense ? 1 : pixels); ++pixel) {
      float* const row = output + pixel * outputs_;
      conv_.elementwise_->unary(band_.activation, row, row,
                                is_dense ? pixels * columns_ : columns_);
    }
  }

 private:
  // Neighbouring rows of a product, which belong to one line of the output.
  struct Run {
    const float* input;
    float* line;
    int64_t position;  // of the first: an output column, or if transposed an input column
    size_t count;
    Interval owned;  // the columns of the line that lie in this block
  };
  static constexpr size_t kMostRuns = 64;

  // The input position that reaches an output through a tap, or -1.
  int64_t source(const WindowAxis& axis, int64_t output, int64_t tap) const {
    int64_t position = axis.source(output, tap);
    if (conv_.transposed_) {
      const int64_t scaled = output + axis.pad_begin - tap * axis.dilation;
      position = scaled % axis.stride == 0 ? scaled / axis.stride : -1;
    }
    return position >= 0 && position < axis.input ? position : -1;
  }

  void add_tap(int64_t d, int64_t h, int64_t w) {
    const WindowAxis& width = g_.width;
    int64_t line = pixels_.first / width.output;
    int64_t plane = line / g_.height.output, y = line % g_.height.output;
    int64_t input_plane = source(g_.depth, plane, d);
    for (; line * width.output < pixels_.last; ++line, ++y) {
      if (y == g_.height.output) {
        y = 0;
        input_plane = source(g_.depth, ++plane, d);
      }
      const int64_t input_row = input_plane < 0 ? -1 : source(g_.height, y, h);
      if (input_row < 0) continue;
      const Interval owned{std::max<int64_t>(pixels_.first - line * width.output, 0),
                           std::min(pixels_.last - line * width.output, width.output)};
      const Interval positions =
          conv_.transposed_
              ? Interval{0, width.input}.mapped_into({owned.first - width.span() + 1, owned.last},
                                                     -width.pad_begin, width.stride)
              : owned.mapped_into({0, width.input}, width.source(0, w), width.stride);
      if (positions.empty()) continue;
      const int64_t x = conv_.transposed_ ? positions.first : width.source(positions.first, w);
      append(
          {band_.input.at<float>(input_plane * g_.height.input + input_row) + count_of(x) * inputs_,
           band_.output + count_of((line - band_.first) * width.output) * outputs_, positions.first,
           count_of(positions.size()), owned});
    }
    flush();
    weights_ += count_of(g_.groups) *
                (conv_.is_diagonal_ ? conv_.n_ : conv_.gemm_.packed_floats(conv_.n_, conv_.k_));
  }

  void append(Run run) {
    if (conv_.is_diagonal_) return add_scaled_inputs(run);
    while (true) {
      Run& taken = runs_[run_count_++] = run;
      taken.count = std::min(run.count, capacity_ - rows_);
      rows_ += taken.count;
      run.count -= taken.count;
      if (rows_ == capacity_ || run_count_ == kMostRuns) flush();
      if (run.count == 0) return;
      run.input += taken.count * input_step_;
      run.position += static_cast<int64_t>(taken.count);
    }
  }

  std::span<const Run> runs() const { return {runs_, run_count_}; }
  float* output_of(const Run& run) const { return run.line + count_of(run.position) * outputs_; }

  // Whether each run starts where the one before it would go on.
  template <class Start>
  bool are_evenly_spaced(size_t step, const Start& start) const {
    for (size_t i = 1; i < run_count_; ++i) {
      if (start(runs_[i]) - start(runs_[i - 1]) !=
          static_cast<ptrdiff_t>(runs_[i - 1].count * step))
        return false;
    }
    return true;
  }

  void flush() {
    if (rows_ == 0) return;
    Gemm product{.m = rows_,
                 .n = conv_.n_,
                 .k = conv_.k_,
                 .a = runs_[0].input,
                 .a_row = static_cast<ptrdiff_t>(input_step_),
                 .b = weights_,
                 .first_panel = first_panel_,
                 .last_panel = last_panel_};
    if (!are_evenly_spaced(input_step_, [](const Run& run) { return run.input; })) {
      float* to = gathered_;
      for (const Run& run : runs()) {
        conv_.gemm_.copies.copy(run.count, inputs_, run.input, product.a_row, to,
                                static_cast<ptrdiff_t>(inputs_));
        to += run.count * inputs_;
      }
      product.a = gathered_;
      product.a_row = static_cast<ptrdiff_t>(inputs_);
    }
    if (conv_.transposed_) {
      multiply_and_scatter(product);
    } else {
      accumulate(product);
    }
    rows_ = run_count_ = 0;
  }

  void next_group(Gemm& product) const {
    const GemmDriver& gemm = conv_.gemm_;
    product.a = gemm.element.at(product.a, product.k);
    product.b = gemm.element.at(product.b, gemm.packed_floats(product.n, product.k));
  }

  // Outputs that are not evenly spaced are copied there and back. Adding a product to them instead
  // would round differently, and blocks depend on the number of threads.
  void accumulate(Gemm product) {
    const bool in_place =
        are_evenly_spaced(outputs_, [&](const Run& run) { return output_of(run); });
    product.c = in_place ? output_of(runs_[0]) : products_;
    product.c_row = static_cast<ptrdiff_t>(outputs_);
    const auto copy_sums = [&](bool back) {
      float* held = products_ + first_column_;
      for (const Run& run : runs()) {
        float* const output = output_of(run) + first_column_;
        conv_.gemm_.copies.copy(run.count, columns_, back ? held : output, product.c_row,
                                back ? output : held, product.c_row);
        held += run.count * outputs_;
      }
    };
    if (!in_place) copy_sums(false);
    for (int64_t group = 0; group < g_.groups; ++group) {
      product.residual = product.c;
      conv_.gemm_.multiply(product);
      product.c = conv_.gemm_.element.at(product.c, product.n);
      next_group(product);
    }
    if (!in_place) copy_sums(true);
  }

  void multiply_and_scatter(Gemm product) {
    product.c = products_;
    product.c_row = static_cast<ptrdiff_t>(product.n);
    for (int64_t group = 0; group < g_.groups; ++group) {
      conv_.gemm_.multiply(product);
      next_group(product);
      const float* from = products_;
      for (const Run& run : runs()) {
        if (g_.groups == 1 && g_.width.dilation == 1) {
          add_windows(run, from);
        } else {
          add_taps(run, from, count_of(group * g_.group_outputs()));
        }
        from += run.count * product.n;
      }
    }
  }

  // Each output takes its inputs from left to right, here and in for_each_tap(), so that its bits
  // do not depend on where runs end.
  void add_windows(const Run& run, const float* from) const {
    const WindowAxis& w = g_.width;
    const Interval all{run.position, run.position + static_cast<int64_t>(run.count)};
    const Interval whole =
        all.mapped_into({run.owned.first, run.owned.last - w.kernel + 1}, -w.pad_begin, w.stride);
    for (int64_t x = all.first, count = 0; x < all.last; x += count) {
      count = whole.holds(x) ? whole.last - x : 1;
      const Interval taps = Interval{0, w.kernel}.mapped_into(run.owned, w.source(x, 0), 1);
      conv_.kernels_->add(count_of(count), count_of(taps.size()) * outputs_,
                          from + count_of((x - all.first) * w.kernel + taps.first) * outputs_,
                          conv_.n_, run.line + count_of(w.source(x, taps.first)) * outputs_,
                          count_of(w.stride) * outputs_);
    }
  }

  // Calls visit(tap, first row of the run, rows, output of that row) for each tap along the width.
  template <class Visit>
  void for_each_tap(const Run& run, const Visit& visit) const {
    const WindowAxis& w = g_.width;
    const Interval all{run.position, run.position + static_cast<int64_t>(run.count)};
    for (int64_t tap = w.kernel - 1; tap >= 0; --tap) {
      const Interval xs = all.mapped_into(run.owned, w.source(0, tap), w.stride);
      if (xs.empty()) continue;
      visit(count_of(tap), count_of(xs.first - all.first), count_of(xs.size()),
            run.line + count_of(w.source(xs.first, tap)) * outputs_);
    }
  }

  void add_taps(const Run& run, const float* from, size_t channel) const {
    const size_t channels = count_of(g_.group_outputs());
    for_each_tap(run, [&](size_t tap, size_t row, size_t rows, float* to) {
      conv_.kernels_->add(rows, channels, from + row * conv_.n_ + tap * channels, conv_.n_,
                          to + channel, count_of(g_.width.stride) * outputs_);
    });
  }

  // In pieces whose outputs stay in the first-level cache for all taps.
  void add_scaled_inputs(const Run& run) const {
    constexpr size_t kPieceFloats = 2048, kLeastPixels = 4;
    const size_t step = count_of(g_.width.stride) * outputs_;
    const size_t pixels = std::max(kPieceFloats / step, kLeastPixels);
    for (size_t done = 0; done < run.count; done += pixels) {
      const Run piece{run.input + done * inputs_, run.line,
                      run.position + static_cast<int64_t>(done), std::min(pixels, run.count - done),
                      run.owned};
      for_each_tap(piece, [&](size_t tap, size_t row, size_t rows, float* to) {
        conv_.kernels_->add_scaled(rows, outputs_, piece.input + row * inputs_,
                                   weights_ + tap * inputs_, to, step);
      });
    }
  }

  const TapConv& conv_;
  const ConvGeometry& g_;
  const Band& band_;
  Interval pixels_;
  size_t inputs_, outputs_, input_step_, capacity_;
  float *gathered_, *products_;
  const float* weights_;  // of the current tap
  size_t first_panel_ = 0, last_panel_ = SIZE_MAX, first_column_ = 0, columns_;
  // The rows of the next product.
  Run runs_[kMostRuns];
  size_t run_count_ = 0, rows_ = 0;
};

void TapConv::run(const Band& band, Interval pixels, size_t first_panel, size_t last_panel) const {
  const int64_t most =
      std::max(most_rows_ * spread(), transposed_ ? kWindowsInBlock * g_.width.span() : 0);
  // Whole lines, where a block holds several, keep a transposed convolution from repeating work.
  const int64_t line = g_.width.output;
  const int64_t unit = 2 * line <= most ? line : 1;
  const int64_t first_unit = pixels.first / unit,
                units = (pixels.last + unit - 1) / unit - first_unit;
  const int64_t blocks = (units + most / unit - 1) / (most / unit);
  const int64_t size = (units + blocks - 1) / blocks * unit;
  for (int64_t first = first_unit * unit; first < pixels.last; first += size) {
    Block(*this, band, {std::max(first, pixels.first), std::min(first + size, pixels.last)},
          first_panel, last_panel)
        .compute();
  }
}

}  // namespace skiff
