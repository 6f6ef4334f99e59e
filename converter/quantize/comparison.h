// A quantized model against its float original.
#pragma once

#include <span>

#include "converter/quantize/samples.h"

namespace skiff {

struct OutputError {
  std::string name;
  // Sums over all samples: of squares of the original, the quantized and their difference, and of
  // their product.
  double signal = 0, quantized = 0, noise = 0, product = 0;
  double largest = 0;
  // For an output of [1, classes]: the samples, and those whose best class is the same.
  int64_t rows = 0, same_best = 0;
  int64_t other_shapes = 0;  // samples that could not be compared

  double cosine() const;
};

struct Comparison {
  std::vector<OutputError> outputs;
  double float_ms = 0, quantized_ms = 0;  // medians, on the last sample
};

Comparison compare_models(Session& original, Session& quantized, std::span<const Sample> samples,
                          const Progress& progress = {});

}  // namespace skiff
