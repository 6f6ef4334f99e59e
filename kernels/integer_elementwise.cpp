#include "kernels/integer_elementwise.h"

#include <algorithm>

namespace skiff {

PoolTaps pool_taps(const WindowAxis& axis, int64_t output, bool count_padding) {
  const int64_t start = axis.source(output, 0);
  if (start >= 0 && start + axis.span() <= axis.input) return {start, axis.kernel, axis.kernel};
  const auto taps_before = [&](int64_t position) {
    return std::clamp<int64_t>((position - start + axis.dilation - 1) / axis.dilation, 0,
                               axis.kernel);
  };
  const int64_t skipped = taps_before(0);
  const int64_t count = taps_before(axis.input) - skipped;
  return {axis.source(output, skipped), count,
          count_padding ? taps_before(axis.input + axis.pad_end) : count};
}

}  // namespace skiff
