// A model file as a tree of typed values. Changing the tree and writing it again gives a file that
// is still well-formed, which changing its bytes seldom does.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <random>
#include <string>
#include <vector>

namespace skiff::fuzz {

struct Field {
  enum class Kind { integer, real, text, bytes, table, list };

  std::string name;
  Kind kind = Kind::table;
  int id = 0;
  size_t width = 4;  // in bytes; for a table, that of an offset
  int union_tag = 0;
  bool repeated = false;
  const std::deque<Field>* members = nullptr;  // of a table; a list has one, for its elements
};

struct Value {
  const Field* field = nullptr;
  int64_t number = 0;  // for a real, its bits
  std::string bytes;
  std::vector<Value> children;

  // The first child of that name, or null.
  Value* find(std::string_view name);
};

class Format {
 public:
  virtual ~Format() = default;
  // Nothing where the file is damaged.
  virtual std::optional<Value> decode(std::string_view file) const = 0;
  virtual std::string encode(const Value& root) const = 0;
};

const Format& onnx_format();
const Format& ms_format();
const Format& tflite_format();

using Engine = std::minstd_rand;

int64_t extreme_integer(Engine& random);
void mutate(Value& root, Engine& random);
// Gives `root` a part of `donor`.
void graft(Value& root, Value& donor, Engine& random);
// Stretches or cuts each constant's data to what its type and shape take, and mends the digests of
// a .ms file's segments.
void fit_constants(Value& root, const Format& format);

// A word from the string literals of Skiff's sources, mostly one that stands close to `word` there.
// That is how an operator, an attribute or a mode becomes another of its kind.
std::string word_near(const std::string& word, Engine& random);

}  // namespace skiff::fuzz

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);
