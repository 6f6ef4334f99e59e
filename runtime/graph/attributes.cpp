#include "runtime/graph/attributes.h"

#include <algorithm>

#include "platform/error.h"

namespace skiff {

Attribute::Attribute(std::string_view key, double value)
    : Attribute(key, std::vector<double>{value}) {}
Attribute::Attribute(std::string_view key, std::initializer_list<int64_t> values)
    : Attribute(key, std::vector<int64_t>(values)) {}
Attribute::Attribute(std::string_view key, std::vector<int64_t> values)
    : name(key), kind(Kind::integers), integers(std::move(values)) {}
Attribute::Attribute(std::string_view key, const Shape& values)
    : Attribute(key, std::vector<int64_t>(values.begin(), values.end())) {}
Attribute::Attribute(std::string_view key, std::vector<double> values)
    : name(key), kind(Kind::reals), reals(std::move(values)) {}
Attribute::Attribute(std::string_view key, std::string_view value)
    : name(key), kind(Kind::word), word(value) {}
Attribute::Attribute(std::string_view key, DType value) : Attribute(key, type_name(value)) {}
Attribute::Attribute(std::string_view key, std::shared_ptr<const Graph> value)
    : name(key), kind(Kind::graph), graph(std::move(value)) {}
Attribute::Attribute(const Attribute&) = default;
Attribute::Attribute(Attribute&&) noexcept = default;
Attribute& Attribute::operator=(const Attribute&) = default;
Attribute& Attribute::operator=(Attribute&&) noexcept = default;
Attribute::~Attribute() = default;

Attributes::Attributes() = default;
Attributes::Attributes(const Attributes&) = default;
Attributes::Attributes(Attributes&&) noexcept = default;
Attributes& Attributes::operator=(const Attributes&) = default;
Attributes& Attributes::operator=(Attributes&&) noexcept = default;
Attributes::~Attributes() = default;

Attributes::Attributes(std::initializer_list<Attribute> attributes) {
  list_.reserve(attributes.size());
  for (const Attribute& attribute : attributes) set(attribute);
}

Attributes& Attributes::set(Attribute attribute) {
  auto made = std::make_shared<const Attribute>(std::move(attribute));
  auto place = list_.end();
  while (place != list_.begin() && place[-1]->name >= made->name) --place;
  if (place != list_.end() && (*place)->name == made->name) {
    *place = std::move(made);
  } else {
    list_.insert(place, std::move(made));
  }
  return *this;
}

Attributes& Attributes::erase(std::string_view name) {
  const Attribute* found = find(name);
  std::erase_if(list_, [&](const auto& attribute) { return attribute.get() == found; });
  return *this;
}

const Attribute* Attributes::find(std::string_view name) const {
  for (const auto& attribute : list_) {
    if (attribute->name.size() == name.size() && attribute->name == name) return attribute.get();
  }
  return nullptr;
}

const Attribute* Attributes::find(std::string_view name, Attribute::Kind kind) const {
  const Attribute* found = find(name);
  constexpr const char* kKindNames[] = {"integers", "reals", "a word", "a graph"};
  require(found == nullptr || found->kind == kind, "attribute ", Quoted{name}, " must hold ",
          kKindNames[static_cast<int>(kind)]);
  return found;
}

int64_t Attributes::integer(std::string_view name) const {
  const std::span<const int64_t> values = integers(name);
  require(values.size() == 1, "attribute ", Quoted{name}, " must hold one integer");
  return values[0];
}

int64_t Attributes::integer(std::string_view name, int64_t fallback) const {
  return has(name) ? integer(name) : fallback;
}

bool Attributes::flag(std::string_view name, bool fallback) const {
  return has(name) ? integer(name) != 0 : fallback;
}

double Attributes::real(std::string_view name, double fallback) const {
  const Attribute* found = find(name);
  if (found == nullptr) return fallback;
  if (found->kind == Attribute::Kind::integers) return static_cast<double>(integer(name));
  require(found->reals.size() == 1, "attribute ", Quoted{name}, " must hold one number");
  return found->reals[0];
}

std::string_view Attributes::word(std::string_view name) const {
  require(has(name), "attribute ", Quoted{name}, " is missing");
  return word(name, "");
}

std::string_view Attributes::word(std::string_view name, std::string_view fallback) const {
  const Attribute* found = find(name, Attribute::Kind::word);
  return found != nullptr ? found->word : fallback;
}

DType Attributes::type(std::string_view name, DType fallback) const {
  return has(name) || fallback == DType::unknown ? parse_type(word(name)) : fallback;
}

const Graph& Attributes::graph(std::string_view name) const {
  const Attribute* found = find(name, Attribute::Kind::graph);
  require(found != nullptr && found->graph != nullptr, "attribute ", Quoted{name}, " is missing");
  return *found->graph;
}

std::span<const int64_t> Attributes::integers(std::string_view name) const {
  const Attribute* found = find(name, Attribute::Kind::integers);
  return found != nullptr ? found->integers : std::span<const int64_t>();
}

std::span<const double> Attributes::reals(std::string_view name) const {
  const Attribute* found = find(name, Attribute::Kind::reals);
  return found != nullptr ? found->reals : std::span<const double>();
}

int Attributes::choice_index(std::string_view name, std::string_view words) const {
  if (!has(name)) return 0;
  const int index = word_index(words, word(name));
  require_supported(index >= 0, name, " ", Quoted{word(name)}, " is not supported");
  return index;
}

Key Attributes::key() const {
  Key key;
  for (const Attribute& attribute : *this) {
    key = key.with(attribute.name, attribute.integers, attribute.reals, attribute.word);
  }
  return key;
}

int word_index(std::string_view words, std::string_view word) {
  const char* const end = words.data() + words.size();
  const char* next = words.data();
  for (int index = 0; next != end; ++index) {
    const char* const first = next;
    while (next != end && *next != ' ') ++next;
    const auto length = static_cast<size_t>(next - first);
    if (length == word.size() && std::string_view(first, length) == word) return index;
    if (next != end) ++next;
  }
  return -1;
}

std::string_view word_at(std::string_view words, int index) {
  if (index < 0) return "";
  for (; index > 0; --index) {
    const size_t space = words.find(' ');
    if (space == std::string_view::npos) return "";
    words.remove_prefix(space + 1);
  }
  return words.substr(0, words.find(' '));
}

}  // namespace skiff
