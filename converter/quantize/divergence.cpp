#include "converter/quantize/divergence.h"

#include <algorithm>

namespace skiff {
namespace {

void load_row(const TensorView& logits, size_t row, std::vector<float>& values) {
  convert_elements(logits.type, logits.address(static_cast<int64_t>(row * values.size())),
                   DType::f32, values.data(), values.size());
}

// Turns logits into the logarithms of probabilities, and returns the place of the best.
size_t normalize(std::vector<float>& values) {
  const auto best = std::max_element(values.begin(), values.end());
  const float largest = *best;
  double total = 0;
  for (float& value : values) total += std::exp(value -= largest);
  const auto offset = static_cast<float>(std::log(total));
  for (float& value : values) value -= offset;
  return static_cast<size_t>(best - values.begin());
}

// Divides by the probabilities' sum, whose rounding would otherwise drown a small divergence.
double cross_entropy(const std::vector<float>& probabilities, const std::vector<float>& logs) {
  double sum = 0, total = 0;
  for (size_t i = 0; i < logs.size(); ++i) {
    if (probabilities[i] != 0) sum -= double{probabilities[i]} * logs[i];
    total += probabilities[i];
  }
  return sum / total;
}

}  // namespace

Predictions::Predictions(const TensorView& logits, float span)
    : vocabulary_(static_cast<size_t>(logits.shape.back())),
      rows_(static_cast<size_t>(logits.elements()) / vocabulary_) {
  std::vector<float> all(vocabulary_), kept;
  for (size_t index = 0; index < rows_.size(); ++index) {
    Row& row = rows_[index];
    load_row(logits, index, all);
    const float least = *std::max_element(all.begin(), all.end()) - span;
    kept.clear();
    for (size_t token = 0; token < vocabulary_; ++token) {
      if (all[token] < least) continue;
      row.tokens.push_back(static_cast<Token>(token));
      kept.push_back(all[token]);
    }
    row.best = normalize(kept);
    for (const float value : kept) row.probabilities.push_back(std::exp(value));
    row.entropy = cross_entropy(row.probabilities, kept);
    if (!std::isfinite(row.entropy))
      fail(Status::run_failed, "the float model's logits are not finite");
  }
}

void Predictions::compare(const TensorView& logits, Divergence& total) const {
  require(static_cast<size_t>(logits.elements()) == rows_.size() * vocabulary_,
          "the quantized model's logits have another shape, ", logits.shape);
  std::vector<float> all(vocabulary_), kept;
  for (size_t index = 0; index < rows_.size(); ++index) {
    const Row& row = rows_[index];
    load_row(logits, index, all);
    kept.clear();
    for (const Token token : row.tokens) kept.push_back(all[static_cast<size_t>(token)]);
    if (normalize(kept) == row.best) ++total.same_best;
    total.sum += cross_entropy(row.probabilities, kept) - row.entropy;
    ++total.positions;
  }
}

Divergence compare_decoders(const std::shared_ptr<const Model>& original,
                            const Options& original_options,
                            const std::shared_ptr<const Model>& quantized, const Options& options,
                            std::span<const Tokens> sequences, const Progress& progress) {
  const int64_t context = std::ssize(sequences[0]);
  Decoder exact(original, original_options, context, Decoder::Logits::every_position);
  Decoder rounded(quantized, options, context, Decoder::Logits::every_position);
  Divergence total;
  for (size_t done = 0; done < sequences.size(); ++done) {
    exact.truncate(0);
    rounded.truncate(0);
    Predictions(exact.feed(sequences[done])).compare(rounded.feed(sequences[done]), total);
    if (progress) progress("comparing predictions", done + 1, sequences.size());
  }
  total.sum = std::max(total.sum, 0.0);
  return total;
}

}  // namespace skiff
