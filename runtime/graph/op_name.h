// Passes ask what operator a node is far more often than anything else. So its name carries a
// number, by which it is compared with a literal and finds its definition.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace skiff {

// FNV-1a. No two operators share a number, which a test checks.
constexpr uint32_t op_number(std::string_view name) {
  uint32_t number = 2166136261;
  for (const char letter : name) number = (number ^ static_cast<uint8_t>(letter)) * 16777619;
  return number;
}

class OpName {
 public:
  // A name that is numbered by the compiler.
  struct Literal {
    consteval Literal(const char* name) : number(op_number(name)) {}
    uint32_t number;
  };

  OpName() = default;
  // These fail with `unsupported` on a name that is longer than any operator's.
  OpName(std::string_view name);
  OpName(const char* name);
  OpName(const std::string& name) : OpName(std::string_view(name)) {}

  uint32_t number() const { return number_; }
  const char* c_str() const { return letters_; }
  std::string str() const { return std::string(*this); }
  operator std::string_view() const { return {letters_, size_}; }

  // An unknown name may have the number of a known one, but op_def() refuses it.
  [[gnu::always_inline]] bool operator==(Literal other) const { return number_ == other.number; }
  template <std::same_as<OpName> Name>
  bool operator==(const Name& other) const {
    return number_ == other.number_;
  }
  template <std::same_as<std::string_view> Text>
  bool operator==(const Text& other) const {
    return other.size() == size_ && other == std::string_view(*this);
  }

 private:
  uint32_t number_ = 0;
  uint8_t size_ = 0;
  char letters_[27] = {};
};

[[noreturn]] void fail_on_unknown_op(std::string_view name);

}  // namespace skiff
