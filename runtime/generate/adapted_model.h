// An exported model as the generator runs it. The constants are the original's, mapped or not.
#pragma once

#include <memory>

#include "runtime/session/model.h"

namespace skiff {

enum class Adaptation {
  // Only the first output stays: Whisper's attention weights would rule out fused attention.
  encoder,
  // The batch is 1, and the caches' other extents are numbers. A merged decoder's flag counts by
  // its length, 0 or 1, so that a plan holds one branch. Tensors keep their ids.
  whole_decoder,
  // Also, only the caches and the last position's logits stay.
  decoder,
};

// It has the one entry that the options name. All who ask while it lives get the same one, and so
// share its packed weights.
std::shared_ptr<const Model> adapted_model(const std::shared_ptr<const Model>& original,
                                           const Options& options, Adaptation adaptation);

}  // namespace skiff
