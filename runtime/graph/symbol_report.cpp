// What a table of expressions tells of itself.
#include <algorithm>

#include "platform/error.h"
#include "runtime/graph/symbols.h"

namespace skiff {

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
