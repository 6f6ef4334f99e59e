// Spectra. A last axis of 1 holds real values, and one of 2 their real and imaginary parts.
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

class Spectrum : public Operator {
 public:
  size_t scratch_bytes(const Call& /*call*/) const final {
    return FourierTransform::scratch_bytes(length_);
  }
  double multiply_adds(const Call& call) const final {
    const auto length = static_cast<double>(length_);
    return 4 * std::log2(length) * static_cast<double>(call.out().elements());
  }

 protected:
  void check_signal(const TensorView& x, int64_t parts) {
    require_float(x);
    require(parts == 1 || parts == 2, "the last axis of ", x.shape, " is neither 1 nor 2");
    parts_ = parts;
  }

  int64_t length_ = 1;
  int64_t parts_ = 1;
};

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
    require(!onesided_ || inverse_ || parts_ == 1, "a complex signal has no one-sided spectrum");
    split_ = AxisSplit::of(shape.slice(0, shape.rank() - 1), axis, axis + 1);
    const int64_t usual = to_real ? 2 * (shape[axis] - 1) : shape[axis];
    length_ =
        positive_extent(call.has_input(1) ? single_integer(call.in(1), "length") : usual, "length");
    shape[axis] = written_ = onesided_ && !inverse_ ? length_ / 2 + 1 : length_;
    shape.back() = to_real ? 1 : 2;
    call.set_output(0, call.in().type, shape);
  }

  void run(const Call& call) override {
    const FourierTransform fourier(length_, call.scratch);
    const double scale = inverse_ ? 1 / static_cast<double>(length_) : 1;
    const double sign = inverse_ ? -1 : 1;  // the inverse is the conjugate's conjugate
    for (int64_t outer = 0; outer < split_.outer; ++outer) {
      for (int64_t inner = 0; inner < split_.inner; ++inner) {
        for (int64_t k = 0; k < length_; ++k) {
          const bool mirrored = inverse_ && onesided_ && 2 * k > length_;
          const int64_t source = mirrored ? length_ - k : k;
          const int64_t index = (outer * split_.length + source) * split_.inner + inner;
          const Complex x =
              source < split_.length ? load_complex(call.in(), parts_, index) : Complex();
          fourier.input()[k] = {x.re, mirrored ? x.im : sign * x.im};
        }
        const Complex* y = fourier.forward();
        for (int64_t k = 0; k < written_; ++k) {
          store_complex(call.out(), (outer * written_ + k) * split_.inner + inner,
                        {scale * y[k].re, sign * scale * y[k].im});
        }
      }
    }
  }

 private:
  bool inverse_, onesided_;
  AxisSplit split_;
  int64_t written_ = 0;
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
    require(!onesided_ || parts_ == 1, "a complex signal has no one-sided spectrum");
    step_ = positive_extent(single_integer(call.in(1), "step"), "step");
    length_ = call.has_input(2) ? call.in(2).elements() : x.shape[1];
    if (call.has_input(3)) length_ = single_integer(call.in(3), "frame length");
    positive_extent(length_, "frame length");
    if (call.has_input(2)) require_shape(call.in(2), "window", {length_});
    require(length_ <= x.shape[1], "its frame of ", length_, " is longer than its signal ",
            x.shape);
    const int64_t frames = (x.shape[1] - length_) / step_ + 1;
    call.set_output(0, x.type, {x.shape[0], frames, onesided_ ? length_ / 2 + 1 : length_, 2});
  }

  void run(const Call& call) override {
    const FourierTransform fourier(length_, call.scratch);
    const int64_t frames = call.out().shape[1], bins = call.out().shape[2];
    for (int64_t row = 0; row < call.out().shape[0] * frames; ++row) {
      const int64_t first = row / frames * call.in().shape[1] + row % frames * step_;
      for (int64_t k = 0; k < length_; ++k) {
        const double weight = call.has_input(2) ? load(call.in(2), k) : 1;
        const Complex x = load_complex(call.in(), parts_, first + k);
        fourier.input()[k] = {weight * x.re, weight * x.im};
      }
      const Complex* y = fourier.forward();
      for (int64_t k = 0; k < bins; ++k) store_complex(call.out(), row * bins + k, y[k]);
    }
  }

 private:
  bool onesided_;
  int64_t step_ = 1;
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

}  // namespace skiff
