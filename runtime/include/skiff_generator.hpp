// The generator for C++17, in the manner of skiff.hpp. skiff_generator.h documents each call.
#ifndef SKIFF_GENERATOR_HPP_
#define SKIFF_GENERATOR_HPP_

#include "skiff.hpp"
#include "skiff_generator.h"

namespace skiff {
inline namespace api_v1 {

// A field that is 0 has no effect, so the default is greedy.
struct Sampling {
  size_t max_tokens = 0;
  std::vector<int32_t> stop_tokens;
  float repetition_penalty = 0;
  float temperature = 0;
  int32_t top_k = 0;
  float top_p = 0;
  uint64_t seed = 0;
};

class Generator {
 public:
  using Tokens = std::vector<int32_t>;

  explicit Generator(const Model& decoder, size_t context = 0, const Options& options = {}) {
    create(decoder, nullptr, context, options);
  }
  Generator(const Model& decoder, const Model& encoder, size_t context = 0,
            const Options& options = {}) {
    create(decoder, encoder.get(), context, options);
  }

  skiff_generator* get() const { return handle_.get(); }
  const skiff_generator_info& info() {
    const skiff_generator_info* found = nullptr;
    check(skiff_generator_get_info(get(), &found));
    return *found;
  }
  size_t length() { return info().length; }

  // A Range is anything contiguous.
  template <class Range>
  void encode(const Range& elements, const std::vector<int64_t>& dims) {
    using T = std::remove_cv_t<std::remove_pointer_t<decltype(std::data(elements))>>;
    check(skiff_generator_encode(get(), type_of<T>(), dims.data(), dims.size(), std::data(elements),
                                 std::size(elements) * sizeof(T)));
  }

  View<float> feed(const Tokens& tokens) {
    const float* logits = nullptr;
    check(skiff_generator_feed(get(), tokens.data(), tokens.size(), &logits));
    return {logits, info().vocabulary};
  }

  // Calls `take(token)` for each token as it comes, until the end or until that returns false.
  template <class Take>
  void generate(const Tokens& prompt, const Sampling& sampling, Take take) {
    const int32_t none = 0;
    stream(prompt.empty() ? &none : prompt.data(), prompt.size(), sampling, take);
  }
  // The same without a prompt, from the context.
  template <class Take>
  void resume(const Sampling& sampling, Take take) {
    stream(nullptr, 0, sampling, take);
  }
  Tokens generate(const Tokens& prompt, const Sampling& sampling) {
    Tokens tokens;
    generate(prompt, sampling, [&](int32_t token) {
      tokens.push_back(token);
      return true;
    });
    return tokens;
  }

  void truncate(size_t kept) { check(skiff_generator_truncate(get(), kept)); }
  void reset() { truncate(0); }
  void cancel() { check(skiff_generator_cancel(get())); }

  std::vector<std::byte> save_state() {
    size_t bytes = 0;
    check(skiff_generator_save_state(get(), nullptr, 0, &bytes));
    std::vector<std::byte> saved(bytes);
    check(skiff_generator_save_state(get(), saved.data(), saved.size(), &bytes));
    return saved;
  }
  void restore_state(const std::vector<std::byte>& saved) {
    check(skiff_generator_restore_state(get(), saved.data(), saved.size()));
  }

 private:
  void create(const Model& decoder, const skiff_model* encoder, size_t context,
              const Options& options) {
    skiff_generator* created = nullptr;
    check(skiff_generator_create(decoder.get(), encoder, context, options.get(), &created));
    handle_.reset(created);
  }

  template <class Take>
  void stream(const int32_t* prompt, size_t count, const Sampling& given, Take& take) {
    const skiff_sampling sampling{sizeof sampling,
                                  given.max_tokens,
                                  given.stop_tokens.data(),
                                  given.stop_tokens.size(),
                                  given.repetition_penalty,
                                  given.temperature,
                                  given.top_k,
                                  given.top_p,
                                  given.seed};
    check(skiff_generator_start(get(), prompt, count, &sampling));
    int32_t token = SKIFF_NO_TOKEN;
    do {
      check(skiff_generator_next(get(), &token));
    } while (token != SKIFF_NO_TOKEN && take(token));
  }

  struct Destroy {
    void operator()(skiff_generator* generator) const { skiff_generator_destroy(generator); }
  };
  std::unique_ptr<skiff_generator, Destroy> handle_;
};

}  // namespace api_v1
}  // namespace skiff

#endif  // SKIFF_GENERATOR_HPP_
