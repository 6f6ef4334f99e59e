// Greedy non-maximum suppression of float32 boxes. A candidate is compared with a vector of kept
// boxes at a time, and only with those of its own cluster: exporters move the boxes of each class
// far from the others, to suppress all classes in one call.
#pragma once

#include <optional>

#include "kernels/ranking.h"

namespace skiff {

struct Suppression {
  size_t boxes = 0;
  size_t most = 0;
  bool centred = false;
  float overlap = 0;            // the intersection over union above which a box is dropped
  std::optional<float> lowest;  // the score that a box must exceed
};

size_t suppression_scratch_bytes(size_t boxes);

// Writes the numbers of the boxes that it keeps, best first and `pitch` apart. Returns how many.
size_t suppress(const RankingKernels& kernels, const Suppression& how, const float* boxes,
                const float* scores, std::byte* scratch, int64_t* kept, size_t pitch);

}  // namespace skiff
