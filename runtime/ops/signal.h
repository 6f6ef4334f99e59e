#pragma once

#include "kernels/fourier.h"
#include "kernels/reference/fourier.h"
#include "runtime/ops/operator.h"

namespace skiff {

// DFT and STFT, which differ only in where their signals lie, and in a window.
class Spectrum : public Operator {
 public:
  size_t scratch_bytes(const Call& call) const final;
  double multiply_adds(const Call& call) const final;
  void run(const Call& call) final;
  // The reference kernel for one of the signals.
  void transform(const Call& call, const reference::FourierTransform& fourier,
                 int64_t signal) const;

  const Spectra& spectra() const { return spectra_; }
  // Null where there is none.
  virtual const TensorView* window(const Call& /*call*/) const { return nullptr; }

 protected:
  void check_signal(const TensorView& x, int64_t parts);

  Spectra spectra_;
};

}  // namespace skiff
