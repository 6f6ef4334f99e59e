// Evaluating expressions for a run, and showing them.
#include <algorithm>
#include <cstring>

#include "platform/error.h"
#include "runtime/graph/symbols.h"

namespace skiff {

int64_t element_bits(const TensorView& tensor, int64_t index) {
  if (!is_float(tensor.type) && element_size(tensor.type) < sizeof(int64_t)) {
    alignas(int64_t) std::byte aligned[sizeof(int64_t)];
    std::memcpy(aligned, tensor.address(index), element_size(tensor.type));
    return TensorView{aligned, tensor.type, {}}.integer(0);
  }
  int64_t bits = 0;
  std::memcpy(&bits, tensor.address(index), element_size(tensor.type));
  return bits;
}

void write_elements(const Symbols& symbols, std::span<const Extent> elements,
                    const TensorView& to) {
  const size_t size = element_size(to.type);
  for (size_t index = 0; index < elements.size(); ++index) {
    const int64_t bits = symbols.value(elements[index]);
    std::memcpy(to.as<std::byte>() + index * size, &bits, size);
  }
}

bool Symbols::evaluate(std::span<const TensorView> inputs) {
  for (const uint32_t index : work_[0].entries) {
    const Entry& each = entries_[index];
    if (each.kind != Kind::axis && each.kind != Kind::element) continue;
    const TensorView& input = inputs[static_cast<size_t>(each.parts.number)];
    const int64_t position = each.parts.terms[0].of;
    if (each.kind == Kind::axis) {
      values_[index] = input.shape[static_cast<int>(position)];
    } else if (input.data != nullptr && position < input.elements()) {
      values_[index] = element_bits(input, position);
    } else {
      return false;
    }
  }
  return evaluate(0);
}

bool Symbols::evaluate(int stage) {
  const Work& work = work_[static_cast<size_t>(stage)];
  try {
    for (const uint32_t index : work.entries) {
      const Entry& each = entries_[index];
      if (each.kind > Kind::result) values_[index] = compute(each, false);
      if (each.rule) each.rule->apply(*this, &values_[index]);
    }
  } catch (const Error& error) {
    if (error.status() == Status::cancelled) throw;
    return false;
  }
  return std::all_of(work.guards.begin(), work.guards.end(),
                     [&](const auto& guard) { return value(guard.first) == value(guard.second); });
}

bool Symbols::assign(int number, size_t list, std::span<const int64_t> values) {
  const std::vector<Extent>& extents = stage(number).extents[list];
  bool agrees = extents.size() == values.size();
  for (size_t index = 0; index < std::min(extents.size(), values.size()); ++index) {
    const Extent x = extents[index];
    if (stage_of(x) == number) values_[index_of(x)] = values[index];
    agrees = agrees && value(x) == values[index];
  }
  return agrees;
}

Shape Symbols::value(Shape shape) const {
  for (int64_t& extent : shape) extent = value(extent);
  return shape;
}

void Symbols::reset_to_examples() {
  for (size_t index = 0; index < entries_.size(); ++index) values_[index] = entries_[index].example;
}

bool Symbols::is_at_examples() const {
  return std::equal(values_.begin(), values_.end(), entries_.begin(),
                    [](int64_t value, const Entry& each) { return value == each.example; });
}

bool Symbols::reads_values_of(size_t input) const {
  return std::any_of(entries_.begin(), entries_.end(), [&](const Entry& each) {
    return each.kind == Kind::element && each.parts.number == static_cast<int64_t>(input);
  });
}

std::vector<std::string> Symbols::open_symbols() const {
  std::vector<std::string> names;
  for (size_t index = 0; index < entries_.size(); ++index) {
    const Entry& each = entries_[index];
    const bool is_input = each.kind == Kind::axis || each.kind == Kind::element;
    if (is_input && !each.name.empty() && index_of(each.same) == index) names.push_back(each.name);
  }
  return names;
}

size_t Symbols::guard_count() const {
  size_t count = 0;
  for (const Work& work : work_) count += work.guards.size();
  return count;
}

size_t Symbols::held_bytes() const {
  // An entry's terms, key and value, and a rule's operator and operands, at typical sizes.
  constexpr size_t kBesideEntry = 160, kRuleBytes = 1536;
  size_t total = sizeof(Symbols) + entries_.capacity() * sizeof(Entry);
  for (const Entry& each : entries_) total += kBesideEntry + (each.rule ? kRuleBytes : 0);
  return total;
}

std::string Symbols::describe(Extent x) const {
  std::string out;
  describe(out, x, 0);
  return out;
}

// What is too deep to read, or follows from a rule, is shown by its number: "#12".
void Symbols::describe(std::string& out, Extent x, int depth) const {
  constexpr int kDeepest = 3;
  x = simplest(x);
  if (!is_symbolic(x)) return append_number(out, x);
  const Entry& shown = entry(x);
  if (!shown.name.empty()) return append_text(out, shown.name);
  if (shown.kind <= Kind::result || depth == kDeepest) {
    out += text("#", index_of(x));
    return;
  }
  constexpr const char* kOpenings[] = {"", "(", "(", "min(", "max(", "("};
  constexpr const char* kSeparators[] = {"*", "+", "/", ",", ",", "<"};
  const size_t style = static_cast<size_t>(shown.kind) - static_cast<size_t>(Kind::product);
  const bool is_product = shown.kind == Kind::product;
  const bool is_bare = is_product || (depth == 0 && *kOpenings[style] == '(');
  if (!is_bare) out += kOpenings[style];
  if (is_product && shown.parts.number != 1) out += text(shown.parts.number, "*");
  for (const Term& term : shown.parts.terms) {
    if (&term != shown.parts.terms.data() && term.factor > 0) out += kSeparators[style];
    if (term.factor != 1) out += term.factor == -1 ? "-" : text(term.factor, "*");
    describe(out, term.of, depth + 1);
  }
  if (!is_product && shown.parts.number != 0)
    out += text(shown.parts.number > 0 ? "+" : "", shown.parts.number);
  if (!is_bare) out += ')';
}

}  // namespace skiff
