// A decoder, the tokens of its context and a sampler, and where it has one, its encoder.
//
// The context holds every token that was fed or generated. The decoder may be behind: it sees a
// generated token only when more are asked for. A call that fails leaves the context as it was.
#pragma once

#include "runtime/generate/decoder.h"
#include "runtime/generate/sampler.h"

namespace skiff {

class Generator {
 public:
  // `encoder` may be null. The context is as for a Decoder.
  Generator(const std::shared_ptr<const Model>& decoder, std::shared_ptr<const Model> encoder,
            Options options, int64_t context);

  const Decoder& decoder() const { return *decoder_; }
  std::span<const Token> tokens() const { return tokens_; }
  int64_t compiles() const { return decoder_->compiles() + (encoder_ ? encoder_->compiles() : 0); }
  // Null without an encoder.
  const Tensor* encoder_input() const;

  // Runs the encoder, and empties the context.
  void encode(const TensorView& input);
  // Gives the last position's logits, which stay until the next call that changes the generator.
  std::span<const float> feed(std::span<const Token> tokens);
  void truncate(int64_t length);

  // Feeds the prompt, or with none goes on from the context. The tokens that next() then gives end
  // with one of `stop`, or after `most`.
  void start(std::optional<std::span<const Token>> prompt, const Sampling& sampling,
             std::span<const Token> stop, int64_t most);
  // Nothing after the end.
  std::optional<Token> next();

  // Ends the call in progress, and makes next() fail until the next start(). Any thread may call.
  void cancel();

  // Without a destination it only counts the bytes.
  size_t save(std::byte* to) const;
  void restore(std::span<const std::byte> saved);

 private:
  void begin_call();
  void catch_up();

  std::shared_ptr<const Model> encoder_model_;
  std::unique_ptr<Session> encoder_;
  size_t encoder_input_ = 0;  // any other is a mask
  HeldTensor encoder_mask_;
  std::unique_ptr<Decoder> decoder_;
  std::vector<Token> tokens_;
  std::vector<float> logits_;
  bool has_logits_ = false;  // of the last of the tokens

  Sampler sampler_;
  Sampling sampling_;
  std::vector<Token> stop_;
  int64_t remaining_ = 0;
  bool is_generation_cancelled_ = false;
};

}  // namespace skiff
