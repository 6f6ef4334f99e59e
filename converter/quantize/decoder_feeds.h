// Whole sets of inputs for an exported decoder, made from tokens. The generator's Decoder keeps its
// inputs to itself, and takes one sequence at a time.
#pragma once

#include "converter/quantize/samples.h"
#include "runtime/generate/decoder.h"

namespace skiff {

using Tokens = std::vector<Token>;

class DecoderFeeds {
 public:
  // Fails unless the entry is a decoder that a generator can drive, with several tokens in a run.
  DecoderFeeds(std::shared_ptr<const Model> model, Options options);

  const Ports& ports() const { return ports_; }
  // Whether it needs an encoder's output. sample() then makes one up.
  bool has_source() const { return ports_.has(Role::source); }
  int64_t vocabulary() const { return vocabulary_; }
  // Of the sequences that it is measured on: less than usual where it has few positions.
  size_t length() const { return length_; }

  // One sequence without a past.
  Sample sample(const Tokens& tokens) const;

  // Has the model write sequences, each from a random first token. The option `seed` decides them.
  std::vector<Tokens> write(size_t count, const Progress& progress) const;

 private:
  void find_length();
  // `tokens` has `batch` rows. A cache is empty.
  OwnedTensor input(size_t index, std::span<const Token> tokens, int64_t batch, int64_t past) const;
  std::vector<Tokens> write_in_batches(size_t count, const Progress& progress) const;
  // Gives the logits that follow one more token of each sequence.
  using Step = FunctionRef<TensorView(std::span<const Token> latest, int64_t past)>;
  std::vector<Tokens> draw(size_t count, size_t batch, Step step, const Progress& progress) const;

  std::shared_ptr<const Model> model_;
  Options options_;
  Ports ports_;
  std::vector<Tensor> inputs_;  // with the caches' extents known
  int64_t vocabulary_ = 0;
  size_t length_ = 0;
};

}  // namespace skiff
