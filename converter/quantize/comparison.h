// A quantized model against its float original.
#pragma once

#include <optional>
#include <span>

#include "converter/quantize/samples.h"

namespace skiff {

// An output's sums of squares for each position along one axis.
struct ChannelSums {
  int axis = 0;
  std::vector<double> signal = {}, noise = {};
  int64_t values = 0;   // in each
  bool varies = false;  // in their number, from one sample to another
};

struct ChannelErrors {
  int axis;
  size_t worst;
  double worst_error, median_error;  // relative
};

struct OutputError {
  std::string name;
  // Sums over all samples: of squares of the original, the quantized and their difference, and of
  // their product.
  double signal = 0, quantized = 0, noise = 0, product = 0;
  double largest = 0;
  // For an output of [1, classes]: the samples, and those whose best class is the same.
  int64_t rows = 0, same_best = 0;
  int64_t other_shapes = 0;  // samples that could not be compared

  std::vector<ChannelSums> channels = {};  // along the second axis and the last

  double cosine() const;
  // Large channels, such as a detector's boxes, hide the errors of small ones in the sums above.
  // Empty unless there are several channels with enough values.
  std::optional<ChannelErrors> channel_errors() const;
};

struct Comparison {
  std::vector<OutputError> outputs;
  double float_ms = 0, quantized_ms = 0;  // medians, on the last sample

  double largest_relative_error() const;
};

// The root of the noise's share of the signal.
double relative_error(double noise, double signal);

Comparison compare_models(Session& original, Session& quantized, std::span<const Sample> samples,
                          const Progress& progress = {});

}  // namespace skiff
