// The discrete Fourier transform of any length, in O(n log n) time.
#pragma once

#include <cstddef>
#include <cstdint>

namespace skiff::reference {

// std::complex would check every product for infinities.
struct Complex {
  double re = 0, im = 0;
};

class FourierTransform {
 public:
  // Never less for a greater length, so scratch for a capacity serves every length within it.
  static size_t scratch_bytes(int64_t length);
  // Fills its tables into `scratch`.
  FourierTransform(int64_t length, std::byte* scratch);

  // Write `length` values here, then call forward(), which overwrites them.
  Complex* input() const { return data_; }
  const Complex* forward() const;

 private:
  Complex* transform(Complex* from, Complex* spare) const;

  int64_t length_;
  int64_t size_;  // of the transforms that are really done
  Complex *data_, *spare_, *roots_, *chirp_, *chirp_spectrum_;
};

}  // namespace skiff::reference
