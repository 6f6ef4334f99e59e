// The generator through skiff_generator.hpp and the C API: generator_test DECODER [ENCODER].
// It prints its greedy tokens, which test/python/test_generator_bindings.py compares with a peer's.
// That links it with --wrap for each way to get memory, so that it can count them.
#include <skiff_generator.hpp>

#include <sys/types.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

namespace {

std::atomic<long> allocations{0};
long failing_allocation = -1;

}  // namespace

#define COUNTED(Result, name, parameters, arguments) \
  extern "C" Result __real_##name parameters;        \
  extern "C" Result __wrap_##name parameters {       \
    ++allocations;                                   \
    return __real_##name arguments;                  \
  }
COUNTED(void*, malloc, (size_t a), (a))
COUNTED(void*, calloc, (size_t a, size_t b), (a, b))
COUNTED(void*, realloc, (void* a, size_t b), (a, b))
COUNTED(void*, aligned_alloc, (size_t a, size_t b), (a, b))
COUNTED(int, posix_memalign, (void** a, size_t b, size_t c), (a, b, c))
COUNTED(void*, mmap64, (void* a, size_t b, int c, int d, int e, off64_t f), (a, b, c, d, e, f))

void* operator new(size_t size, std::align_val_t alignment) {
  void* block = nullptr;
  if (allocations++ == failing_allocation ||
      __real_posix_memalign(&block, std::max(static_cast<size_t>(alignment), size_t{16}), size) !=
          0)
    throw std::bad_alloc();
  return block;
}
void* operator new(size_t size) { return operator new (size, std::align_val_t{16}); }

namespace {

using Tokens = skiff::Generator::Tokens;

const Tokens kPrompt{3, 1, 4, 1, 5};
const std::vector<int64_t> kSource{5, 9, 141, 7};

void expect(bool condition, const std::string& what) {
  if (!condition) throw std::runtime_error("failed: " + what);
}

void expect_refusal(skiff_status status, const char* words,
                    skiff_status expected = SKIFF_INVALID_ARGUMENT) {
  expect(status == expected && std::strstr(skiff_last_error(), words) != nullptr,
         std::string(words) + ", but got: " + skiff_last_error());
}

skiff::Sampling at_most(size_t count) {
  skiff::Sampling sampling;
  sampling.max_tokens = count;
  return sampling;
}

void later_turns_allocate_nothing(skiff::Generator& generator) {
  const Tokens tokens(400, 7);
  const int32_t stop = 199;
  const skiff_sampling sampling{sizeof sampling, 20, &stop, 1, 1.1F, 0.9F, 50, 0.9F, 1};
  const uint64_t compiles = generator.info().compiles;
  expect(allocations > 0, "allocations are counted");
  const long before = allocations;
  for (const size_t count : {2, 400, 1, 37, 260}) {
    skiff::check(skiff_generator_start(generator.get(), tokens.data(), count, &sampling));
    for (int32_t token = 0; token != SKIFF_NO_TOKEN;)
      skiff::check(skiff_generator_next(generator.get(), &token));
    generator.truncate(generator.length() - 1);
  }
  while (generator.length() < generator.info().context)
    skiff::check(skiff_generator_feed(generator.get(), tokens.data(), 1, nullptr));
  const long count = allocations - before;
  expect(count == 0, "later turns allocate " + std::to_string(count) + " times");
  expect(generator.info().compiles == compiles, "later turns compile nothing");
}

void streams_stop_and_cancel(skiff::Generator& generator, const Tokens& greedy) {
  generator.reset();
  Tokens seen;
  const auto take_three = [&](int32_t token) {
    seen.push_back(token);
    return seen.size() % 3 != 0;
  };
  generator.generate(kPrompt, {}, take_three);
  generator.resume({}, take_three);
  expect(seen == Tokens(greedy.begin(), greedy.begin() + 6), "a stream goes on");

  const std::vector<std::byte> saved = generator.save_state();
  generator.reset();
  generator.restore_state(saved);
  try {
    generator.resume({}, [&](int32_t) {
      generator.cancel();
      return true;
    });
    expect(false, "it is cancelled");
  } catch (const skiff::Error& error) {
    expect(error.status() == SKIFF_CANCELLED, error.what());
  }
  const skiff_generator_info& info = generator.info();
  expect(info.length == kPrompt.size() + 7 && info.tokens[info.length - 1] == greedy[6], "kept");

  generator.reset();
  skiff::Sampling stopping;
  stopping.stop_tokens = {greedy[0]};
  expect(generator.generate(kPrompt, stopping) == Tokens{greedy[0]}, "a stop token");
}

void refuses_misuse(skiff::Generator& generator) {
  skiff_generator* const self = generator.get();
  const size_t length = generator.length();
  const int32_t tokens[] = {1, 200};
  int32_t token = 0;
  size_t bytes = 0;
  skiff_generator* none = self;
  expect_refusal(skiff_generator_create(nullptr, nullptr, 0, nullptr, &none), "decoder");
  expect(none == nullptr && skiff_generator_destroy(none) == SKIFF_OK, "null is destroyed");
  expect_refusal(skiff_generator_next(nullptr, &token), "generator");
  expect(token == SKIFF_NO_TOKEN, "a failure gives no token");
  expect_refusal(skiff_generator_next(self, nullptr), "token");
  expect_refusal(skiff_generator_cancel(nullptr), "generator");
  expect_refusal(skiff_generator_get_info(self, nullptr), "info");
  expect_refusal(skiff_generator_feed(self, nullptr, 1, nullptr), "tokens");
  expect_refusal(skiff_generator_feed(self, nullptr, 0, nullptr), "empty");
  expect_refusal(skiff_generator_feed(self, tokens, 2, nullptr), "token 200");
  expect_refusal(skiff_generator_start(self, tokens, 0, nullptr), "empty");
  expect_refusal(skiff_generator_start(self, nullptr, 1, nullptr), "prompt");
  skiff_sampling sampling{};
  expect_refusal(skiff_generator_start(self, tokens, 1, &sampling), "struct_size");
  sampling = {sizeof sampling, 0, nullptr, 1};
  expect_refusal(skiff_generator_start(self, tokens, 1, &sampling), "stop_tokens");
  expect_refusal(skiff_generator_truncate(self, SIZE_MAX), "cannot be cut");
  expect_refusal(skiff_generator_save_state(self, &token, sizeof token, &bytes), "the buffer has");
  expect_refusal(skiff_generator_restore_state(self, tokens, sizeof tokens), "damaged");
  const int64_t dims[] = {1, 2};
  expect_refusal(skiff_generator_encode(self, SKIFF_INT64, dims, 2, tokens, sizeof tokens),
                 "encoder");
  const Tokens many(generator.info().context, 1);
  expect_refusal(skiff_generator_feed(self, many.data(), many.size(), nullptr), "is full",
                 SKIFF_LIMIT_EXCEEDED);
  expect(generator.length() == length, "refusals change nothing");
}

// Of a new generator, whose first prompt may still have plans to compile.
template <class Open>
void survives_shortages(const Open& open, const Tokens& greedy) {
  for (long number = 0;; number += 1 + number / 3) {
    skiff::Generator generator = open();
    failing_allocation = allocations + number;
    const skiff_status status =
        skiff_generator_feed(generator.get(), kPrompt.data(), kPrompt.size() - 1, nullptr);
    const bool has_failed = allocations > failing_allocation;
    failing_allocation = -1;
    if (status != SKIFF_OK) {
      expect(status == SKIFF_OUT_OF_MEMORY && generator.length() == 0, skiff_last_error());
      generator.feed(Tokens(kPrompt.begin(), kPrompt.end() - 1));
    }
    expect(generator.generate({kPrompt.back()}, at_most(greedy.size())) == greedy, "after one");
    if (!has_failed) return;
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const auto open = [&] {
      const skiff::Model decoder(argv[1]);
      if (argc == 2) return skiff::Generator(decoder, 1000, skiff::Options().set("threads", 2));
      skiff::Generator generator(decoder, skiff::Model(argv[2]), 1000);
      generator.encode(kSource, {1, 4});
      return generator;
    };
    skiff::Generator generator = open();
    const Tokens greedy = generator.generate(kPrompt, at_most(12));
    for (const int32_t token : greedy) std::printf("%d ", token);
    later_turns_allocate_nothing(generator);
    streams_stop_and_cancel(generator, greedy);
    refuses_misuse(generator);
    generator.reset();
    const skiff::View<float> logits = generator.feed(kPrompt);
    expect(std::max_element(logits.begin(), logits.end()) - logits.begin() == greedy[0], "logits");
    survives_shortages(open, greedy);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return EXIT_FAILURE;
  }
}
