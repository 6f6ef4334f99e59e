// Running sums and reductions that work as the reference kernels do: one term after another, with
// float32 in float64 and integers that wrap. So they give the same bits, and the vectors lie across
// neighbouring lines.
#pragma once

#include <cstddef>

#include "kernels/element_type.h"

namespace skiff {

enum class Accumulate { sum, product, max, min };

// x is [blocks, length, pitch], of which the first `columns` count.
struct Lines {
  size_t blocks, length, pitch, columns;
};

// The totals of so many neighbouring lines stay in the first-level cache, while each row of them is
// long enough for the prefetcher.
inline constexpr size_t kLineBand = 256;

struct ScanOrder {
  bool exclusive, reverse;
};

// y is like x.
using ScanKernel = void (*)(const Lines& lines, ScanOrder order, const void* x, void* y);
// y is [blocks, pitch].
using TotalKernel = void (*)(const Lines& lines, const void* x, void* y);

// Each returns null where it has no kernel.
ScanKernel find_scan(Accumulate kind, DType type);
TotalKernel find_total(Accumulate kind, DType type);

// Covers the lines [begin, end) of [any, length, inner] with calls of visit(lines, first line).
template <class Visit>
void for_line_ranges(size_t length, size_t inner, size_t begin, size_t end, const Visit& visit) {
  while (begin < end) {
    const size_t rest = inner - begin % inner, left = end - begin;
    const Lines lines = rest == inner && left >= inner
                            ? Lines{left / inner, length, inner, inner}
                            : Lines{1, length, inner, rest < left ? rest : left};
    visit(lines, begin);
    begin += lines.blocks * lines.columns;
  }
}

// Where a line begins in x, in elements.
constexpr size_t line_start(const Lines& lines, size_t line) {
  return (line - line % lines.pitch) * lines.length + line % lines.pitch;
}

}  // namespace skiff
