// A node's named parameters.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "kernels/tensor_view.h"
#include "runtime/graph/key.h"

namespace skiff {

struct Graph;

// Integers, reals, a word or a graph. A single number is a list of one.
struct Attribute {
  enum class Kind { integers, reals, word, graph };

  template <class T>
  requires std::is_integral_v<T> Attribute(std::string_view key, T value)
      : Attribute(key, {static_cast<int64_t>(value)}) {}
  Attribute(std::string_view key, double value);
  Attribute(std::string_view key, std::initializer_list<int64_t> values);
  Attribute(std::string_view key, std::vector<int64_t> values);
  Attribute(std::string_view key, const Shape& values);
  Attribute(std::string_view key, std::vector<double> values);
  Attribute(std::string_view key, std::string_view value);
  Attribute(std::string_view key, DType value);
  Attribute(std::string_view key, std::shared_ptr<const Graph> value);
  // Out of line, since importers and passes spell out hundreds of attributes.
  Attribute(const Attribute&);
  Attribute(Attribute&&) noexcept;
  Attribute& operator=(const Attribute&);
  Attribute& operator=(Attribute&&) noexcept;
  ~Attribute();

  std::string name;
  Kind kind;
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::string word;
  std::shared_ptr<const Graph> graph;
};

// A getter without a fallback fails where the attribute is absent; all fail on the wrong kind.
class Attributes {
 public:
  Attributes();
  Attributes(std::initializer_list<Attribute> attributes);
  Attributes(const Attributes&);
  Attributes(Attributes&&) noexcept;
  Attributes& operator=(const Attributes&);
  Attributes& operator=(Attributes&&) noexcept;
  ~Attributes();

  Attributes& set(Attribute attribute);
  Attributes& erase(std::string_view name);
  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }

  int64_t integer(std::string_view name) const;
  int64_t integer(std::string_view name, int64_t fallback) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, double fallback) const;
  std::string_view word(std::string_view name) const;
  std::string_view word(std::string_view name, std::string_view fallback) const;
  DType type(std::string_view name, DType fallback = DType::unknown) const;
  const Graph& graph(std::string_view name) const;

  // Lists are empty where the attribute is absent.
  std::span<const int64_t> integers(std::string_view name) const;
  std::span<const double> reals(std::string_view name) const;
  Shape shape(std::string_view name) const { return Shape(integers(name)); }

  // The position of the attribute's word among the space-separated `words`, which list an enum's
  // values in order. An absent attribute means the first.
  template <class Enum>
  Enum choice(std::string_view name, std::string_view words) const {
    return static_cast<Enum>(choice_index(name, words));
  }

  // Covers everything but graphs.
  Key key() const;

  struct Iterator {
    using iterator_category = std::input_iterator_tag;
    using value_type = Attribute;
    using difference_type = std::ptrdiff_t;
    using pointer = const Attribute*;
    using reference = const Attribute&;

    reference operator*() const { return **place; }
    Iterator& operator++() { return ++place, *this; }
    bool operator==(const Iterator&) const = default;

    const std::shared_ptr<const Attribute>* place;
  };
  Iterator begin() const { return {list_.data()}; }
  Iterator end() const { return {list_.data() + list_.size()}; }

 private:
  const Attribute* find(std::string_view name, Attribute::Kind kind) const;
  int choice_index(std::string_view name, std::string_view words) const;

  // Sorted by name. Passes copy a node to change an attribute or two, and share the others.
  std::vector<std::shared_ptr<const Attribute>> list_;
};

// For space-separated lists. -1 and "" mean that there is none.
int word_index(std::string_view words, std::string_view word);
std::string_view word_at(std::string_view words, int index);

}  // namespace skiff
