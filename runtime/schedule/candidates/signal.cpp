#include "runtime/ops/signal.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/dispatch.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

class FastSpectrum final : public Kernel {
 public:
  explicit FastSpectrum(const KernelRequest& request)
      : kernels_(vector_kernels<FourierKernels>(request.isa)),
        op_(request.op_as<Spectrum>()),
        is_dynamic_(request.dynamic) {}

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
  // A shorter length may fall back to the reference kernel, which must then fit the same arena.
  size_t scratch_bytes(const Call& call) const override {
    return std::max(slots_ * slot_bytes(), is_dynamic_ ? op_.scratch_bytes(call) : 0);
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

  size_t slot_bytes() const { return roots_.size() / 2 * kernels_.scratch_per_value; }

  const FourierKernels& kernels_;
  const Spectrum& op_;
  bool is_dynamic_;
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
