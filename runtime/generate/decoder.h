// Feeds tokens to an exported decoder, whose caches are the state of a session. Masks and positions
// follow from the number of tokens so far. A call that fails changes nothing.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "runtime/generate/ports.h"
#include "runtime/session/session.h"

namespace skiff {

using Token = int32_t;

// A tensor with its own bytes.
struct HeldTensor : TensorView {
  // Keeps its buffer where that is large enough. The elements are undefined.
  void resize(DType new_type, const Shape& new_shape);
  void fill_with_ones(DType new_type, const Shape& new_shape);
  Buffer storage;
};

class Decoder {
 public:
  enum class Logits {
    // A prompt goes in chunks, and the constructor compiles all plans that it can.
    last_position,
    // For measuring a model. A feed is one run, and the graph keeps all its outputs and ids.
    every_position,
  };

  static constexpr int64_t kDefaultContext = 2048;

  // A context of 0 is the caches' largest length, if the model declares one, or else the default.
  Decoder(std::shared_ptr<const Model> model, Options options, int64_t context,
          Logits logits = Logits::last_position);

  int64_t context() const { return context_; }
  int64_t length() const { return length_; }
  int64_t vocabulary() const { return vocabulary_; }
  const Ports& ports() const { return ports_; }
  int64_t compiles() const { return session_->compiles() + (first_ ? first_->compiles() : 0); }
  // The session of the latest run.
  const Session& session() const { return *latest_; }

  // For the decoder of an encoder-decoder model: copies the encoder's output, and empties the
  // caches.
  void set_source(const TensorView& states);

  // Fails unless there are tokens, all in the vocabulary, and with `before` they fit the context.
  void check_tokens(std::span<const Token> tokens, int64_t before) const;
  // Gives [rows, vocabulary] in the model's type, of which the last row is the last token's. They
  // are valid until the next call that changes the decoder.
  TensorView feed(std::span<const Token> tokens, const Plan::Observer& after_step = {});
  void truncate(int64_t length);

  // Ends the feed in progress and all later ones, until resume(). Any thread may call it.
  void cancel();
  // Returns whether it had been cancelled.
  bool resume() { return is_cancelled_.exchange(false); }
  void check_cancel() const;

  // The caches and the source. Without a destination it only counts the bytes.
  size_t save(std::byte* to) const;
  void restore(std::span<const std::byte> saved, int64_t most_tokens);

 private:
  Shape cache_shape(size_t input, int64_t length) const;
  void bind_inputs(Session& session, int64_t past, int64_t count);
  void resize_caches(int64_t length);
  void compile_plans();
  void hold_cross_caches();
  void run(std::span<const Token> tokens, const Plan::Observer& after_step);

  std::shared_ptr<const Model> original_;
  Ports ports_;
  std::unique_ptr<Session> session_;
  std::unique_ptr<Session> first_;  // for the branch without a past of a merged decoder
  Session* latest_ = nullptr;
  std::vector<HeldTensor> inputs_;  // by position; none for a cache that is state
  int64_t context_, chunk_ = 0, vocabulary_ = 0, length_ = 0;
  bool has_plans_ = false;
  std::atomic<bool> is_cancelled_ = false;
};

}  // namespace skiff
