// Stockham's self-sorting passes, one for each factor of the length. A length with a large prime
// factor becomes a convolution with a chirp (Bluestein), done at a power of two.
#include "kernels/reference/fourier.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "platform/error.h"

namespace skiff::reference {
namespace {

constexpr int64_t kLargestRadix = 23;

Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
Complex operator*(Complex a, Complex b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
Complex conjugate(Complex a) { return {a.re, -a.im}; }

// e^(-2 pi i k / n)
Complex root_of_unity(int64_t k, int64_t n) {
  const double angle = 2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n);
  return {std::cos(angle), -std::sin(angle)};
}

int64_t convolution_size(int64_t length) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length)));
}

bool has_small_factors(int64_t length) {
  for (int64_t factor = 2; factor <= kLargestRadix; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length == 1;
}

// A transform of `radix` values that lie `span` apart. roots[span] is the radix-th root of unity.
void butterfly(int64_t radix, const Complex* x, int64_t span, const Complex* roots, Complex* y) {
  if (radix == 4) {
    const Complex even_sum = x[0] + x[2 * span], even_gap = x[0] - x[2 * span];
    const Complex odd_sum = x[span] + x[3 * span], odd_gap = x[span] - x[3 * span];
    const Complex turned{odd_gap.im, -odd_gap.re};
    y[0] = even_sum + odd_sum;
    y[1] = even_gap + turned;
    y[2] = even_sum - odd_sum;
    y[3] = even_gap - turned;
    return;
  }
  for (int64_t r = 0; r < radix; ++r) {
    Complex sum = x[0];
    for (int64_t q = 1, power = 0; q < radix; ++q) {
      power += power + r >= radix ? r - radix : r;
      sum = sum + x[q * span] * roots[power * span];
    }
    y[r] = sum;
  }
}

}  // namespace

size_t FourierTransform::scratch_bytes(int64_t length) {
  return checked_size(checked_multiply(4 * convolution_size(length) + length, sizeof(Complex)));
}

FourierTransform::FourierTransform(int64_t length, std::byte* scratch)
    : length_(length),
      size_(has_small_factors(length) ? length : convolution_size(length)),
      data_(reinterpret_cast<Complex*>(scratch)),
      spare_(data_ + size_),
      roots_(spare_ + size_),
      chirp_(roots_ + size_),
      chirp_spectrum_(chirp_ + length) {
  for (int64_t k = 0; 2 * k <= size_; ++k) {
    roots_[k] = root_of_unity(k, size_);
    if (k > 0) roots_[size_ - k] = conjugate(roots_[k]);
  }
  if (size_ == length_) return;
  std::fill_n(data_, size_, Complex());
  for (int64_t k = 0; k < length; ++k) {
    chirp_[k] = root_of_unity(k * k % (2 * length), 2 * length);
    data_[k] = data_[(size_ - k) % size_] =
        conjugate(chirp_[k]) * Complex{1 / static_cast<double>(size_), 0};
  }
  std::copy_n(transform(data_, spare_), size_, chirp_spectrum_);
}

// Returns whichever of the two buffers holds the result.
Complex* FourierTransform::transform(Complex* from, Complex* spare) const {
  Complex values[kLargestRadix];
  for (int64_t done = 1; done < size_; std::swap(from, spare)) {
    const int64_t rest = size_ / done;
    int64_t radix = rest % 4 == 0 ? 4 : 2;
    while (rest % radix != 0) ++radix;
    const int64_t span = size_ / radix;
    for (int64_t first = 0; first < span; first += done) {
      for (int64_t k = 0; k < done; ++k) {
        butterfly(radix, from + first + k, span, roots_, values);
        for (int64_t r = 0; r < radix; ++r) {
          spare[first * radix + r * done + k] = values[r] * roots_[first * r];
        }
      }
    }
    done *= radix;
  }
  return from;
}

const Complex* FourierTransform::forward() const {
  if (size_ == length_) return transform(data_, spare_);
  for (int64_t k = 0; k < size_; ++k) data_[k] = k < length_ ? data_[k] * chirp_[k] : Complex();
  Complex* spectrum = transform(data_, spare_);
  // Conjugating before and after turns the second transform into the inverse.
  for (int64_t k = 0; k < size_; ++k) spectrum[k] = conjugate(spectrum[k] * chirp_spectrum_[k]);
  Complex* result = transform(spectrum, spectrum == data_ ? spare_ : data_);
  for (int64_t k = 0; k < length_; ++k) result[k] = conjugate(result[k]) * chirp_[k];
  return result;
}

}  // namespace skiff::reference
