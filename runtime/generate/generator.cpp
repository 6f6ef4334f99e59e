#include "runtime/generate/generator.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/generate/adapted_model.h"
#include "runtime/passes/kept_nodes.h"

namespace skiff {
namespace {

constexpr size_t kUsualStopTokens = 16;

// A saved state is this, the tokens, and what the decoder saves.
struct SavedHeader {
  Key digest;                              // of all that follows it
  uint64_t magic = 0x314e'4746'4649'4b53;  // "SKIFFGN1"
  uint64_t vocabulary = 0;
  uint64_t tokens = 0;
};

void check(const Sampling& sampling) {
  const auto [temperature, top_k, top_p, repetition_penalty, seed] = sampling;
  const auto expect = [](bool condition, const char* name, double value, const char* range) {
    require_argument(condition && std::isfinite(value), name, " is ", value, ", but must be ",
                     range);
  };
  expect(temperature >= 0, "temperature", temperature, "0 or more");
  expect(top_k >= 0, "top_k", static_cast<double>(top_k), "0 or more");
  expect(top_p > 0 && top_p <= 1, "top_p", top_p, "above 0 and at most 1");
  expect(repetition_penalty > 0, "repetition_penalty", repetition_penalty, "above 0");
}

std::unique_ptr<Decoder> make_decoder(std::shared_ptr<const Model> model, const Model* encoder,
                                      Options options, int64_t context) {
  const bool has_encoder = encoder != nullptr;
  const bool takes_source = find_ports(model->entry(options.entry)).has(Role::source);
  require_argument(takes_source || !has_encoder,
                   "an encoder is given, but the decoder has no input \"encoder_hidden_states\"");
  require_argument(has_encoder || !takes_source,
                   "input \"encoder_hidden_states\" needs an encoder, and none is given");
  options.share_threads = options.share_threads || has_encoder;
  std::erase_if(options.kept_in_float32, [&](const std::string& name) {
    return has_encoder && has_node(encoder->module(), name) && !has_node(model->module(), name);
  });
  return std::make_unique<Decoder>(std::move(model), std::move(options), context);
}

}  // namespace

Generator::Generator(const std::shared_ptr<const Model>& decoder,
                     std::shared_ptr<const Model> encoder, Options options, int64_t context)
    : encoder_model_(std::move(encoder)),
      decoder_(make_decoder(decoder, encoder_model_.get(), options, context)),
      logits_(static_cast<size_t>(decoder_->vocabulary())),
      sampler_(logits_.size()) {
  tokens_.reserve(static_cast<size_t>(decoder_->context()));
  stop_.reserve(kUsualStopTokens);
  if (!encoder_model_) return;
  // What names a tensor or an entry is meant for the decoder.
  options.entry.clear();
  options.state.clear();
  options.largest_shapes.clear();
  options.largest_extents.clear();
  options.share_threads = true;
  // These are the decoder's and then the caller's. The later of two counts.
  Registrations& operators = options.operators;
  const Registrations& own = encoder_model_->options().operators;
  const ptrdiff_t inherited =
      std::min(std::ssize(decoder->options().operators), std::ssize(operators));
  operators.insert(operators.begin() + inherited, own.begin(), own.end());
  std::erase_if(options.kept_in_float32,
                [&](const std::string& name) { return !has_node(encoder_model_->module(), name); });
  encoder_ = std::make_unique<Session>(adapted_model(encoder_model_, options, Adaptation::encoder),
                                       options);
  encoder_input_ = encoder_->input_count();
  for (size_t index = 0; index < encoder_->input_count(); ++index) {
    const std::string& name = encoder_->declared_input(index).name;
    if (name == "attention_mask") continue;
    require_supported(encoder_input_ == encoder_->input_count(),
                      "the generator cannot place input ", Quoted{name},
                      " of the encoder: it feeds one input, and an attention_mask");
    encoder_input_ = index;
  }
  require_supported(encoder_input_ != encoder_->input_count(), "the encoder has no input to feed");
}

const Tensor* Generator::encoder_input() const {
  return encoder_ ? &encoder_->declared_input(encoder_input_) : nullptr;
}

// An earlier cancel() does not end this call, but the generation that it ended stays so.
void Generator::begin_call() {
  if (decoder_->resume()) is_generation_cancelled_ = true;
}

void Generator::encode(const TensorView& input) {
  require_argument(encoder_ != nullptr, "the generator has no encoder");
  begin_call();
  encoder_model_->check_file();
  encoder_->bind_input(encoder_input_, input);
  require_argument(input.rank() >= 2 && input.shape[0] == 1 && input.elements() != 0,
                   "the encoder's input is ", input.shape,
                   ", but must be a batch of one that is not empty");
  // Gather would count a negative token from the end of the vocabulary.
  if (encoder_input()->name == "input_ids" && !is_float(input.type)) {
    for (int64_t index = 0, count = input.elements(); index < count; ++index)
      require_argument(input.integer(index) >= 0, "token ", input.integer(index),
                       " is out of range");
  }
  for (size_t index = 0; index < encoder_->input_count(); ++index) {
    if (index == encoder_input_) continue;
    encoder_mask_.fill_with_ones(encoder_->declared_input(index).type, input.shape.slice(0, 2));
    encoder_->bind_input(index, encoder_mask_);
  }
  encoder_->prepare();
  decoder_->check_cancel();
  encoder_->run();
  decoder_->set_source(encoder_->output(0));
  truncate(0);
}

void Generator::catch_up() {
  if (has_logits_) return;
  // After a truncation, the last token goes in again for its logits.
  decoder_->truncate(std::ssize(tokens_) - 1);
  const TensorView all = decoder_->feed(tokens().subspan(static_cast<size_t>(decoder_->length())));
  const TensorView last{all.address(all.elements() - std::ssize(logits_)), all.type};
  if (last.type == DType::f32) {
    std::copy_n(last.as<float>(), logits_.size(), logits_.data());
  } else {
    for (int64_t index = 0; index < std::ssize(logits_); ++index)
      logits_[index] = static_cast<float>(last.real(index));
  }
  has_logits_ = true;
}

std::span<const float> Generator::feed(std::span<const Token> tokens) {
  begin_call();
  const size_t before = tokens_.size();
  decoder_->check_tokens(tokens, std::ssize(tokens_));
  // They may be the context's own, whose room is reserved.
  tokens_.resize(before + tokens.size());
  std::memmove(tokens_.data() + before, tokens.data(), tokens.size_bytes());
  const bool had_logits = std::exchange(has_logits_, false);
  try {
    catch_up();
  } catch (...) {
    tokens_.resize(before);
    has_logits_ = had_logits;
    throw;
  }
  return logits_;
}

void Generator::truncate(int64_t length) {
  require_argument(length >= 0 && length <= std::ssize(tokens_), "the context holds ",
                   tokens_.size(), " tokens, and cannot be cut to ", length);
  decoder_->truncate(length);
  has_logits_ = has_logits_ && length == std::ssize(tokens_);
  tokens_.resize(static_cast<size_t>(length));
  remaining_ = 0;
}

void Generator::start(std::optional<std::span<const Token>> prompt, const Sampling& sampling,
                      std::span<const Token> stop, int64_t most) {
  check(sampling);
  for (const Token token : stop) {
    require_argument(token >= 0 && token < decoder_->vocabulary(), "stop token ", token,
                     " is out of range: the vocabulary has ", decoder_->vocabulary());
  }
  require_argument(most >= 0, "max_tokens is ", most, ", but must be 0 or more");
  stop_.reserve(stop.size());
  begin_call();
  if (prompt || tokens_.empty()) feed(prompt.value_or(std::span<const Token>()));
  sampling_ = sampling;
  stop_.assign(stop.begin(), stop.end());
  remaining_ = most;
  is_generation_cancelled_ = false;
}

std::optional<Token> Generator::next() {
  if (remaining_ == 0) return {};
  if (is_generation_cancelled_) fail(Status::cancelled, "the generation was cancelled");
  decoder_->check_cancel();
  const Token any = 0;
  decoder_->check_tokens({&any, 1}, std::ssize(tokens_));
  catch_up();
  const Token token = sampler_.pick(logits_.data(), tokens_, sampling_);
  tokens_.push_back(token);
  has_logits_ = false;
  remaining_ = std::count(stop_.begin(), stop_.end(), token) != 0 ? 0 : remaining_ - 1;
  return token;
}

void Generator::cancel() {
  decoder_->cancel();
  if (encoder_) encoder_->cancel();
}

size_t Generator::save(std::byte* to) const {
  const size_t own = sizeof(SavedHeader) + tokens().size_bytes();
  const size_t size = own + decoder_->save(to != nullptr ? to + own : nullptr);
  if (to == nullptr) return size;
  SavedHeader header{.vocabulary = logits_.size(), .tokens = tokens_.size()};
  std::memcpy(to, &header, sizeof header);
  std::memcpy(to + sizeof header, tokens_.data(), tokens().size_bytes());
  header.digest = Key::of_bytes(to + sizeof(Key), size - sizeof(Key));
  std::memcpy(to, &header, sizeof header);
  return size;
}

void Generator::restore(std::span<const std::byte> saved) {
  SavedHeader header;
  const auto expect = [](bool condition) {
    require_argument(condition,
                     "this is not a saved state of a generator of this model, or it is damaged");
  };
  expect(saved.size() >= sizeof header);
  std::memcpy(&header, saved.data(), sizeof header);
  expect(header.magic == SavedHeader().magic && header.vocabulary == logits_.size() &&
         header.digest == Key::of_bytes(saved.data() + sizeof(Key), saved.size() - sizeof(Key)));
  saved = saved.subspan(sizeof header);
  expect(header.tokens <= saved.size() / sizeof(Token));
  if (header.tokens > static_cast<uint64_t>(decoder_->context())) {
    fail(Status::limit_exceeded, "the saved state holds ", header.tokens,
         " tokens, and the context has room for ", decoder_->context());
  }
  std::vector<Token> restored;
  restored.reserve(tokens_.capacity());
  restored.resize(static_cast<size_t>(header.tokens));
  const size_t bytes = restored.size() * sizeof(Token);
  std::memcpy(restored.data(), saved.data(), bytes);
  for (const Token token : restored) expect(token >= 0 && token < decoder_->vocabulary());
  decoder_->restore(saved.subspan(bytes), std::ssize(restored));
  tokens_ = std::move(restored);
  has_logits_ = false;
  remaining_ = 0;
}

}  // namespace skiff
