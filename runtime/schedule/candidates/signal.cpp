#include "runtime/ops/signal.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "kernels/dispatch.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

class FastSpectrum final : public Kernel {
 public:
  explicit FastSpectrum(const KernelRequest& request)
      : kernels_(vector_kernels<FourierKernels>(request.isa)), op_(request.op_as<Spectrum>()) {}

  static Fit fit(const KernelRequest& request) {
    const Spectrum& op = request.op_as<Spectrum>();
    const TensorView* window = op.window(request.call);
    const bool fits = request.call.in().type == DType::f32 &&
                      (window == nullptr || window->type == DType::f32) &&
                      suits(op.spectra().length);
    return fits ? Fit::good : Fit::no;
  }

  bool takes(const Call& /*call*/) const override { return suits(op_.spectra().length); }

  void reshape(const Call& call) override {
    const Spectra& spectra = op_.spectra();
    groups_ =
        (static_cast<size_t>(spectra.outer * spectra.inner) + kernels_.lanes - 1) / kernels_.lanes;
    slots_ = std::min(groups_, static_cast<size_t>(call.pool->threads()));
    const auto length = static_cast<size_t>(spectra.length);
    if (roots_.size() == 2 * length) return;
    roots_.resize(2 * length);
    for (size_t k = 0; k < length; ++k) {
      const double angle =
          2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(length);
      roots_[2 * k] = static_cast<float>(std::cos(angle));
      roots_[2 * k + 1] = static_cast<float>(-std::sin(angle));
    }
  }
  // The reference kernel redoes some signals, and takes a shorter length that does not suit this
  // one.
  size_t scratch_bytes(const Call& call) const override {
    return std::max(slots_ * slot_bytes(), op_.scratch_bytes(call));
  }

  void run(const Call& call) override {
    const Spectra& spectra = op_.spectra();
    const TensorView* window = op_.window(call);
    const FourierOperands operands{call.in().as<float>(),
                                   window != nullptr ? window->as<float>() : nullptr, roots_.data(),
                                   call.out().as<float>()};
    const auto signals = static_cast<size_t>(spectra.outer * spectra.inner);
    const auto task = [&](size_t begin, size_t end, size_t slot) {
      for (size_t first = begin * kernels_.lanes; first < end * kernels_.lanes;
           first += kernels_.lanes) {
        kernels_.transform(spectra, operands, static_cast<int64_t>(first),
                           std::min(kernels_.lanes, signals - first),
                           call.scratch + slot * slot_bytes());
      }
    };
    const double work =
        kWorkPerValue * static_cast<double>(signals) * static_cast<double>(spectra.length);
    call.pool->for_ranges(groups_, work, task, 1, slots_);
    if (spectra.y_parts == 2) redo_cancelled_signals(call);
  }

 private:
  static constexpr double kWorkPerValue = 100;  // in multiply-adds
  // A vector of longer signals would take megabytes of scratch for each thread.
  static constexpr int64_t kLongest = 1 << 14;

  static bool suits(int64_t length) {
    if (length > kLongest) return false;
    for (int64_t factor = 2; factor <= int64_t{kLargestFourierRadix}; ++factor) {
      while (length % factor == 0) length /= factor;
    }
    return length == 1;
  }

  // In float32 a faint bin can cancel to exactly zero. Exporters write its phase as atan(im / re),
  // which would then be NaN and spoil all that follows. So such signals are redone in float64.
  void redo_cancelled_signals(const Call& call) const {
    const Spectra& spectra = op_.spectra();
    std::optional<reference::FourierTransform> exact;
    for (int64_t signal = 0; signal < spectra.outer * spectra.inner; ++signal) {
      const float* bin = call.out().as<float>() + 2 * spectra.start(spectra.y, signal);
      int64_t zeros = 0;
      for (int64_t k = 0; k < spectra.written; ++k) {
        const int64_t at = 2 * k * spectra.y.step;
        zeros += std::abs(bin[at]) + std::abs(bin[at + 1]) == 0 ? 1 : 0;
      }
      if (zeros == 0 || zeros == spectra.written) continue;  // the latter is silence
      if (!exact) exact.emplace(spectra.length, call.scratch);
      op_.transform(call, *exact, signal);
    }
  }

  size_t slot_bytes() const { return roots_.size() / 2 * kernels_.scratch_per_value; }

  const FourierKernels& kernels_;
  const Spectrum& op_;
  std::vector<float> roots_;
  size_t groups_ = 0, slots_ = 0;
};

constexpr Candidate kCandidates[] = {
    {.op = "DFT", .name = "fft", .fit = FastSpectrum::fit, .create = make_kernel<FastSpectrum>},
    {.op = "STFT", .name = "fft", .fit = FastSpectrum::fit, .create = make_kernel<FastSpectrum>},
};

}  // namespace

std::span<const Candidate> signal_candidates() { return kCandidates; }

}  // namespace skiff
