// Spectra. A last axis of 1 holds real values, and one of 2 their real and imaginary parts.
#include "runtime/ops/signal.h"

#include <algorithm>
#include <cmath>

#include "kernels/reference/access.h"
#include "kernels/reference/fourier.h"
#include "kernels/reference/reduction.h"
#include "runtime/ops/operands.h"

namespace skiff {
namespace {

using reference::Complex;
using reference::FourierTransform;
using reference::load;
using reference::store;

Complex load_complex(const TensorView& x, int64_t parts, int64_t index) {
  return {load(x, index * parts), parts == 2 ? load(x, 2 * index + 1) : 0};
}

void store_complex(const TensorView& y, int64_t index, Complex value) {
  if (y.shape.back() == 1) return store(y, index, value.re);
  store(y, 2 * index, value.re);
  store(y, 2 * index + 1, value.im);
}

// Inputs are the signal and optionally the length, to which it is cut or padded, and the axis.
// "onesided" leaves out the mirrored half of the spectrum, and makes the inverse real.
class Dft final : public Spectrum {
 public:
  explicit Dft(const Node& node)
      : inverse_(node.attributes.flag("inverse")), onesided_(node.attributes.flag("onesided")) {}

  void infer(const Call& call) override {
    Shape shape = call.in().shape;
    const int axis =
        resolve_axis(call.has_input(2) ? single_integer(call.in(2), "axis") : -2, shape.rank());
    require(axis < shape.rank() - 1, "its axis is that of the real and imaginary parts");
    check_signal(call.in(), shape.back());
    const bool to_real = inverse_ && onesided_;
    require(!onesided_ || inverse_ || spectra_.x_parts == 1,
            "a complex signal has no one-sided spectrum");
    const auto [outer, given, inner] =
        AxisSplit::of(shape.slice(0, shape.rank() - 1), axis, axis + 1);
    const int64_t usual = to_real ? 2 * (given - 1) : given;
    const int64_t length =
        positive_extent(call.has_input(1) ? single_integer(call.in(1), "length") : usual, "length");
    shape[axis] = onesided_ && !inverse_ ? length / 2 + 1 : length;
    shape.back() = to_real ? 1 : 2;
    checked_bytes(call.in().type, shape);
    call.set_output(0, call.in().type, shape);
    spectra_ = {.length = length,
                .given = given,
                .written = shape[axis],
                .x_parts = spectra_.x_parts,
                .y_parts = shape.back(),
                .inverse = inverse_,
                .mirrored = to_real,
                .outer = outer,
                .inner = inner,
                .x = {given * inner, 1, inner},
                .y = {shape[axis] * inner, 1, inner}};
  }

 private:
  bool inverse_, onesided_;
};

// Inputs are the signal [batch, samples, parts?], the step, and a window, a frame length or both.
// The output is [batch, frames, bins, 2].
class Stft final : public Spectrum {
 public:
  explicit Stft(const Node& node) : onesided_(node.attributes.flag("onesided", true)) {}

  void infer(const Call& call) override {
    const TensorView& x = call.in();
    if (x.rank() != 2) require_rank(x, "signal", 3);
    check_signal(x, x.rank() == 2 ? 1 : x.shape.back());
    require(!onesided_ || spectra_.x_parts == 1, "a complex signal has no one-sided spectrum");
    const int64_t step = positive_extent(single_integer(call.in(1), "step"), "step");
    int64_t length = call.has_input(2) ? call.in(2).elements() : x.shape[1];
    if (call.has_input(3)) length = single_integer(call.in(3), "frame length");
    positive_extent(length, "frame length");
    if (call.has_input(2)) require_shape(call.in(2), "window", {length});
    require(length <= x.shape[1], "its frame of ", length, " is longer than its signal ", x.shape);
    const int64_t frames = (x.shape[1] - length) / step + 1;
    const int64_t bins = onesided_ ? length / 2 + 1 : length;
    call.set_output(0, x.type, {x.shape[0], frames, bins, 2});
    spectra_ = {.length = length,
                .given = length,
                .written = bins,
                .x_parts = spectra_.x_parts,
                .outer = x.shape[0],
                .inner = frames,
                .x = {x.shape[1], step, 1},
                .y = {frames * bins, bins, 1}};
  }

  const TensorView* window(const Call& call) const override { return call.optional_in(2); }

 private:
  bool onesided_;
};

// Triangular filters as [bins, bands], with corners on whole bins as ONNX defines them. Inputs are
// the number of bands, the length of the transform, the sample rate and the two edges in hertz.
class MelWeightMatrix final : public Operator {
  void infer(const Call& call) override {
    const int64_t bands = positive_extent(single_integer(call.in(0), "bands"), "bands");
    const int64_t length = positive_extent(single_integer(call.in(1), "length"), "length");
    const double rate = single_real(call.in(2), "sample rate");
    const double low = single_real(call.in(3), "lower edge");
    const double high = single_real(call.in(4), "upper edge");
    require(rate > 0 && low >= 0 && low <= high && std::isfinite(high), "its edges ", low, " and ",
            high, " or its sample rate ", rate, " are out of range");
    const auto to_mel = [](double hertz) { return std::log10(1 + hertz / 700); };
    lowest_mel_ = to_mel(low);
    mel_step_ = (to_mel(high) - lowest_mel_) / static_cast<double>(bands + 2);
    bins_per_hertz_ = static_cast<double>(length + 1) / rate;
    const int64_t bins = length / 2 + 1;
    require(corner(bands + 1) <= static_cast<double>(bins), "its upper edge ", high,
            " lies beyond the spectrum");
    call.set_output(0, DType::f64, {bins, bands});
  }

  void run(const Call& call) override {
    const int64_t bins = call.out().shape[0], bands = call.out().shape[1];
    for (int64_t band = 0; band < bands; ++band) {
      const double left = corner(band), peak = corner(band + 1), right = corner(band + 2);
      for (int64_t bin = 0; bin < bins; ++bin) {
        const auto at = static_cast<double>(bin);
        double weight = at == peak ? 1 : 0;
        if (at > left && at < peak) weight = (at - left) / (peak - left);
        if (at > peak && at < right) weight = (right - at) / (right - peak);
        call.out().as<double>()[bin * bands + band] = weight;
      }
    }
  }

  double corner(int64_t index) const {
    const double mel = lowest_mel_ + static_cast<double>(index) * mel_step_;
    return std::floor(700 * (std::pow(10, mel) - 1) * bins_per_hertz_);
  }

  double lowest_mel_ = 0, mel_step_ = 0, bins_per_hertz_ = 0;
};

constexpr OpDef kOps[] = {
    {.name = "DFT",
     .inputs = {1, 3},
     .attributes = "inverse onesided",
     .shape_values = input_set(1, 2),
     .fixed_values = input_set(2),
     .create = make<Dft>},
    {.name = "STFT",
     .inputs = {2, 4},
     .attributes = "onesided",
     .shape_values = input_set(1, 3),
     .create = make<Stft>},
    {.name = "MelWeightMatrix",
     .inputs = {5, 5},
     .shape_values = input_set(0, 1, 2, 3, 4),
     .create = make<MelWeightMatrix>},
};

}  // namespace

std::span<const OpDef> signal_ops() { return kOps; }

size_t Spectrum::scratch_bytes(const Call& /*call*/) const {
  return FourierTransform::scratch_bytes(spectra_.length);
}

double Spectrum::multiply_adds(const Call& call) const {
  const auto length = static_cast<double>(spectra_.length);
  return 4 * std::log2(length) * static_cast<double>(call.out().elements());
}

void Spectrum::check_signal(const TensorView& x, int64_t parts) {
  require_float(x);
  require(parts == 1 || parts == 2, "the last axis of ", x.shape, " is neither 1 nor 2");
  spectra_.x_parts = parts;
}

void Spectrum::run(const Call& call) {
  const FourierTransform fourier(spectra_.length, call.scratch);
  for (int64_t signal = 0; signal < spectra_.outer * spectra_.inner; ++signal)
    transform(call, fourier, signal);
}

void Spectrum::transform(const Call& call, const FourierTransform& fourier, int64_t signal) const {
  const Spectra& s = spectra_;
  const TensorView* weights = window(call);
  const double scale = s.inverse ? 1 / static_cast<double>(s.length) : 1;
  const double sign = s.inverse ? -1 : 1;  // the inverse is the conjugate's conjugate
  const int64_t from = s.start(s.x, signal), to = s.start(s.y, signal);
  for (int64_t k = 0; k < s.length; ++k) {
    const bool mirrored = s.mirrored && 2 * k > s.length;
    const int64_t source = mirrored ? s.length - k : k;
    const Complex x =
        source < s.given ? load_complex(call.in(), s.x_parts, from + source * s.x.step) : Complex();
    const double weight = weights != nullptr ? load(*weights, k) : 1;
    fourier.input()[k] = {weight * x.re, weight * (mirrored ? x.im : sign * x.im)};
  }
  const Complex* y = fourier.forward();
  for (int64_t k = 0; k < s.written; ++k)
    store_complex(call.out(), to + k * s.y.step, {scale * y[k].re, sign * scale * y[k].im});
}

}  // namespace skiff
