// Stockham's self-sorting passes, one for each factor of the length.
#include "kernels/fourier.h"

#include "kernels/simd/vector.h"

namespace skiff::SKIFF_ISA {
namespace {

struct Complex {
  Vec re, im;
};

SKIFF_INLINE Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
SKIFF_INLINE Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
SKIFF_INLINE Complex times_minus_i(Complex a) { return {a.im, -a.re}; }
SKIFF_INLINE Complex times(Complex a, const float* root) {
  return {fma(a.re, splat(root[0]), a.im * -root[1]), fma(a.im, splat(root[0]), a.re * root[1])};
}

// Each butterfly transforms x[0], x[span], ... and hands the results to put(r, value).
template <class Put>
SKIFF_INLINE void radix_2(const Complex* x, size_t span, const Put& put) {
  const Complex a = x[0], b = x[span];
  put(0, a + b);
  put(1, a - b);
}

template <class Put>
SKIFF_INLINE void radix_4(const Complex* x, size_t span, const Put& put) {
  const Complex even_sum = x[0] + x[2 * span], even_gap = x[0] - x[2 * span];
  const Complex odd_sum = x[span] + x[3 * span], turned = times_minus_i(x[span] - x[3 * span]);
  put(0, even_sum + odd_sum);
  put(1, even_gap + turned);
  put(2, even_sum - odd_sum);
  put(3, even_gap - turned);
}

// Terms q and radix - q have conjugate roots, and so have results r and radix - r.
template <class Put>
SKIFF_INLINE void odd_radix(size_t radix, Complex* x, size_t span, const float* roots,
                            const Put& put) {
  Complex total = x[0];
  for (size_t q = 1; 2 * q < radix; ++q) {
    const Complex a = x[q * span], b = x[(radix - q) * span];
    x[q * span] = a + b;
    x[(radix - q) * span] = a - b;
    total = total + (a + b);
  }
  put(0, total);
  for (size_t r = 1; 2 * r < radix; ++r) {
    Complex even = x[0], odd{};
    for (size_t q = 1, power = r; 2 * q < radix; ++q, power += power + r >= radix ? r - radix : r) {
      const Vec cosine = splat(roots[2 * power * span]), sine = splat(roots[2 * power * span + 1]);
      const Complex sum = x[q * span], gap = x[(radix - q) * span];
      even = {fma(sum.re, cosine, even.re), fma(sum.im, cosine, even.im)};
      odd = {fma(gap.re, sine, odd.re), fma(gap.im, sine, odd.im)};
    }
    put(r, even - times_minus_i(odd));
    put(radix - r, even + times_minus_i(odd));
  }
}

// Returns whichever of the two buffers holds the result.
Complex* run_passes(size_t length, const float* roots, Complex* from, Complex* to) {
  for (size_t done = 1; done < length;) {
    const size_t rest = length / done;
    size_t radix = rest % 4 == 0 ? 4 : 2;
    while (rest % radix != 0) ++radix;
    const size_t span = length / radix;
    const auto pass = [&](const auto& butterfly) __attribute__((always_inline)) {
      for (size_t first = 0; first < span; first += done) {
        for (size_t k = 0; k < done; ++k) {
          butterfly(
              from + first + k, [&](size_t r, Complex value) __attribute__((always_inline)) {
                to[first * radix + r * done + k] =
                    r == 0 ? value : times(value, roots + 2 * first * r);
              });
        }
      }
    };
    if (radix == 4) {
      pass([&](Complex * x, const auto& put)
               __attribute__((always_inline)) { radix_4(x, span, put); });
    } else if (radix == 2) {
      pass([&](Complex * x, const auto& put)
               __attribute__((always_inline)) { radix_2(x, span, put); });
    } else {
      pass([&](Complex * x, const auto& put)
               __attribute__((always_inline)) { odd_radix(radix, x, span, roots, put); });
    }
    done *= radix;
    Complex* const spare = from;
    from = to;
    to = spare;
  }
  return from;
}

SKIFF_INLINE Vec load_lanes(const float* const* signals, size_t at) {
  Vec x{};
  SKIFF_UNROLL
  for (size_t lane = 0; lane < kLanes; ++lane) x[lane] = signals[lane][at];
  return x;
}

// The inverse is the conjugate of the conjugate's transform.
void transform(const Spectra& spectra, const FourierOperands& operands, int64_t first, size_t count,
               std::byte* scratch) {
  const auto length = static_cast<size_t>(spectra.length);
  const float sign = spectra.inverse ? -1 : 1;
  auto* values = reinterpret_cast<Complex*>(scratch);

  const float* signals[kLanes];  // spare lanes repeat the last one
  for (size_t lane = 0; lane < kLanes; ++lane) {
    const int64_t signal = first + static_cast<int64_t>(smaller(lane, count - 1));
    signals[lane] = operands.x + spectra.start(spectra.x, signal) * spectra.x_parts;
  }
  const auto x_step = static_cast<size_t>(spectra.x.step * spectra.x_parts);
  for (size_t k = 0; k < length; ++k) {
    Complex value{};
    if (spectra.mirrored && 2 * k > length) {
      value = {values[length - k].re, -values[length - k].im};
    } else if (k < static_cast<size_t>(spectra.given)) {
      const float weight = operands.window != nullptr ? operands.window[k] : 1;
      value.re = load_lanes(signals, k * x_step) * weight;
      if (spectra.x_parts == 2) value.im = load_lanes(signals, k * x_step + 1) * (sign * weight);
    }
    values[k] = value;
  }

  const Complex* result = run_passes(length, operands.roots, values, values + length);

  const float scale = spectra.inverse ? 1 / static_cast<float>(length) : 1;
  const auto y_step = static_cast<size_t>(spectra.y.step * spectra.y_parts);
  const auto written = static_cast<size_t>(spectra.written);
  const bool is_complex = spectra.y_parts == 2;
  for (size_t lane = 0; lane < count; ++lane) {
    float* y =
        operands.y + spectra.start(spectra.y, first + static_cast<int64_t>(lane)) * spectra.y_parts;
    for (size_t k = 0; k < written; ++k) {
      y[k * y_step] = result[k].re[lane] * scale;
      if (is_complex) y[k * y_step + 1] = result[k].im[lane] * (sign * scale);
    }
  }
}

constexpr FourierKernels kKernels{kLanes, 2 * sizeof(Complex), transform};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(FourierKernels, kKernels)
