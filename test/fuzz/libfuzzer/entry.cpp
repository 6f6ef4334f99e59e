// What libFuzzer calls. `--target=NAME` chooses the target; libFuzzer ignores flags with two
// dashes.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "runtime/session/operators.h"
#include "test/fuzz/libfuzzer/tree.h"
#include "test/fuzz/targets/targets.h"

namespace skiff::fuzz {
namespace {

std::string_view name;
Target target = nullptr;
const Format* format = nullptr;  // null where the bytes are no tree

std::string_view view_of(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Returns the size, or 0 where the file is too long.
size_t write_tree(Value& root, Engine& random, uint8_t* out, size_t capacity) {
  if (random() % 16 != 0) fit_constants(root, *format);
  const std::string file = format->encode(root);
  return file.size() <= capacity ? file.copy(reinterpret_cast<char*>(out), capacity) : 0;
}

// A cache file fits one build, so its seed is made here. Its table is of 8-byte words.
size_t mutate_cache(uint8_t* data, size_t size, size_t capacity, Engine& random) {
  constexpr size_t kTableWords = 128;
  const Blob& genuine = genuine_cache();
  if (size < 16 || random() % 8 == 0) {
    size = std::min(genuine.size, capacity);
    std::memcpy(data, genuine.data, size);
  }
  if (size < 8 || random() % 2 == 0) return LLVMFuzzerMutate(data, size, capacity);
  const auto any_word = [&] { return data + random() % std::min(size / 8, kTableWords) * 8; };
  uint64_t word = 0;
  std::memcpy(&word, any_word(), 8);
  if (random() % 2 == 0) word += random() % 129 - 64;
  if (random() % 3 == 0) word = static_cast<uint64_t>(extreme_integer(random));
  std::memcpy(any_word(), &word, 8);
  return size;
}

}  // namespace

extern "C" {

// A model allocates thousands of times, and recording each stack would be most of the time.
const char* __asan_default_options() { return "malloc_context_size=2:quarantine_size_mb=32"; }
const char* __ubsan_default_options() { return "print_stacktrace=1"; }

int LLVMFuzzerInitialize(int* count, char*** arguments) {
  constexpr std::string_view kFlag = "--target=";
  for (const std::string_view argument : std::span(*arguments, static_cast<size_t>(*count))) {
    if (argument.starts_with(kFlag)) name = argument.substr(kFlag.size());
  }
  if (word_index(kTargetNames, name) < 0) {
    std::fprintf(stderr, "give --target=NAME, one of: %s\n", kTargetNames);
    std::exit(2);
  }
  target = find_target(name);
  if (name == "ms") format = &ms_format();
  if (name == "onnx") format = &onnx_format();
  if (name == "tflite") format = &tflite_format();
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  skiff::register_operators();
  const Blob bytes{reinterpret_cast<const std::byte*>(data), size};
  target(bytes, options_for(bytes));
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  Engine random(seed);
  if (name == "cache") return mutate_cache(data, size, capacity, random);
  std::optional<Value> root;
  if (format != nullptr && random() % 6 != 0) root = format->decode(view_of(data, size));
  if (!root) return LLVMFuzzerMutate(data, size, capacity);
  mutate(*root, random);
  return write_tree(*root, random, data, capacity);
}

// libFuzzer asks for this half of the time, which is more than it earns.
size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* other,
                                 size_t other_size, uint8_t* out, size_t capacity, unsigned seed) {
  Engine random(seed);
  if (random() % 4 != 0) return 0;
  if (format == nullptr) {
    const size_t head = random() % (std::min(size, capacity) + 1);
    const size_t tail = random() % (std::min(other_size, capacity - head) + 1);
    std::copy_n(other + other_size - tail, tail, std::copy_n(data, head, out));
    return head + tail;
  }
  std::optional<Value> root = format->decode(view_of(data, size));
  std::optional<Value> donor = format->decode(view_of(other, other_size));
  if (!root || !donor) return 0;
  graft(*root, *donor, random);
  return write_tree(*root, random, out, capacity);
}

}  // extern "C"
}  // namespace skiff::fuzz
