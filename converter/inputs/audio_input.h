// A recording as a model's input. Nothing is mixed, cut or resampled unless the options say so.
#pragma once

#include <optional>

#include "converter/inputs/wav.h"
#include "runtime/graph/graph.h"

namespace skiff {

struct AudioOptions {
  static constexpr int64_t kMean = -1;

  std::optional<int64_t> channel;  // the one channel to take, or kMean
  bool fit_length = false;         // cut the end, or pad it with silence
};

// `input` gives the type, the quantization and the shape, in which extents may be unknown.
OwnedTensor audio_input(const Recording& recording, const Tensor& input,
                        const AudioOptions& options);

}  // namespace skiff
