// How far one decoder's predictions of the next token are from another's.
#pragma once

#include <cmath>

#include "converter/quantize/decoder_feeds.h"

namespace skiff {

struct Divergence {
  double sum = 0;  // of KL(float || other) in nats, over the positions
  int64_t positions = 0;
  int64_t same_best = 0;  // positions

  double mean() const { return sum / static_cast<double>(positions); }
};

// The float model's, from its logits: a row for each position.
class Predictions {
 public:
  // Tokens whose logit is more than `span` below the best are left out of both distributions.
  explicit Predictions(const TensorView& logits, float span = INFINITY);

  void compare(const TensorView& logits, Divergence& total) const;

 private:
  struct Row {
    Tokens tokens;
    std::vector<float> probabilities;
    double entropy = 0;
    size_t best = 0;
  };
  size_t vocabulary_;
  std::vector<Row> rows_;
};

// Runs both as a generator does.
Divergence compare_decoders(const std::shared_ptr<const Model>& original,
                            const Options& original_options,
                            const std::shared_ptr<const Model>& quantized, const Options& options,
                            std::span<const Tokens> sequences, const Progress& progress);

}  // namespace skiff
