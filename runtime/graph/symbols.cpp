// Building expressions. Products are not multiplied out, so a factor can always be found again, and
// an expression is never larger than its operands together.
#include "runtime/graph/symbols.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/selection.h"
#include "platform/error.h"
#include "platform/limit.h"

namespace skiff {
namespace {

// A longer sum or product is kept as two parts, which hides only some equalities.
constexpr size_t kMostTerms = 16;
// Below this a double holds a bound exactly, and no arithmetic has wrapped around.
constexpr double kLargestBound = 0x1p52;

int64_t wrapping_product(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

int64_t wrapping_sum(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

int64_t quotient_of(int64_t a, int64_t b) {
  if (b == 0) return 0;
  return b == -1 ? wrapping_product(a, -1) : a / b;
}

int64_t common_divisor(int64_t a, int64_t b) {
  return a == INT64_MIN || b == INT64_MIN ? 1 : std::gcd(a, b);
}

}  // namespace

const Symbols::Entry& Symbols::entry(Extent x) const {
  use(Component::changing_shapes);
  require(index_of(x) < entries_.size(), "the number ", x, " is out of range");
  return entries_[index_of(x)];
}

Symbols::Range Symbols::range_of(Extent x) const {
  return is_symbolic(x) ? entry(x).range : Range{static_cast<double>(x), static_cast<double>(x)};
}

Extent Symbols::append(Entry made) {
  use(Component::changing_shapes);
  if (std::ssize(entries_) >= most_expressions_) {
    fail_at_limit("max_nodes", "its extents need more than ", most_expressions_, " expressions");
  }
  if (made.range.low < -kLargestBound) made.range.low = -HUGE_VAL;
  if (made.range.high > kLargestBound) made.range.high = HUGE_VAL;
  made.same = kFirstHandle + std::ssize(entries_);
  work_[static_cast<size_t>(made.stage)].entries.push_back(static_cast<uint32_t>(entries_.size()));
  values_.push_back(made.example);
  return entries_.emplace_back(std::move(made)).same;
}

Extent Symbols::intern(Kind kind, Terms parts) {
  use(Component::changing_shapes);
  const Key key = Key{}.with(kind, parts.number, parts.terms);
  if (const auto found = known_.find(key); found != known_.end()) return simplest(found->second);
  Entry made{kind, 0, std::move(parts)};
  Range& range =
      made.range = {static_cast<double>(made.parts.number), static_cast<double>(made.parts.number)};
  const auto times = [](Range a, Range b) {
    Range result{HUGE_VAL, -HUGE_VAL};
    for (const double x : {a.low, a.high}) {
      for (const double y : {b.low, b.high}) {
        const double corner = x == 0 || y == 0 ? 0 : x * y;
        result = {std::min(result.low, corner), std::max(result.high, corner)};
      }
    }
    return result;
  };
  for (const Term& term : made.parts.terms) {
    made.stage = std::max(made.stage, stage_of(term.of));
    const bool is_divisor = kind == Kind::quotient && &term != made.parts.terms.data();
    const bool lowers = term.factor < 0 || is_divisor || kind == Kind::less ||
                        (kind == Kind::product && made.parts.number < 0);
    if (!has_largest(term.of) || (lowers && stage_of(term.of) > 0)) made.has_largest = false;
    const auto factor = static_cast<double>(term.factor);
    const Range part = times(range_of(term.of), {factor, factor});
    range = kind == Kind::sum ? Range{range.low + part.low, range.high + part.high}
                              : times(range, part);
  }
  if (kind > Kind::sum) {
    const Range a = range_of(made.parts.terms[0].of), b = range_of(made.parts.terms[1].of);
    if (kind == Kind::minimum) range = {std::min(a.low, b.low), std::min(a.high, b.high)};
    if (kind == Kind::maximum) range = {std::max(a.low, b.low), std::max(a.high, b.high)};
    if (kind == Kind::less) range = {0, 1};
    if (kind == Kind::quotient)
      range = a.low >= 0 && b.low >= 0 ? Range{0, a.high} : Range{-HUGE_VAL, HUGE_VAL};
  }
  // With so large a number, it may well wrap around.
  const auto is_huge = [](int64_t x) { return std::abs(static_cast<double>(x)) > kLargestBound; };
  if ((kind == Kind::sum || kind == Kind::product) &&
      (is_huge(made.parts.number) ||
       std::any_of(made.parts.terms.begin(), made.parts.terms.end(),
                   [&](const Term& term) { return is_huge(term.factor); }))) {
    range = {-HUGE_VAL, HUGE_VAL};
  }
  made.example = compute(made, true);
  return known_[key] = append(std::move(made));
}

int64_t Symbols::compute(const Entry& of, bool from_examples) const {
  const auto read = [&](const Term& term) {
    return from_examples ? example(term.of) : value(term.of);
  };
  const std::vector<Term>& terms = of.parts.terms;
  int64_t result = of.parts.number;
  switch (of.kind) {
    case Kind::product:
      for (const Term& term : terms) result = wrapping_product(result, read(term));
      return result;
    case Kind::sum:
      for (const Term& term : terms)
        result = wrapping_sum(result, wrapping_product(term.factor, read(term)));
      return result;
    case Kind::quotient: return quotient_of(read(terms[0]), read(terms[1]));
    case Kind::minimum: return std::min(read(terms[0]), read(terms[1]));
    case Kind::maximum: return std::max(read(terms[0]), read(terms[1]));
    case Kind::less: return read(terms[0]) < read(terms[1]) ? 1 : 0;
    default: return result;
  }
}

Extent Symbols::number(int64_t value) {
  return is_symbolic(value) ? intern(Kind::number, {value, {}}) : value;
}

Extent Symbols::input_axis(size_t input, int axis, int64_t example, std::string name) {
  return append({Kind::axis,
                 0,
                 {static_cast<int64_t>(input), {{axis, 1}}},
                 example,
                 {0, kMaxExtent},
                 0,
                 std::move(name)});
}

Extent Symbols::input_element(size_t input, int64_t index, int64_t example, std::string name) {
  const Extent x = input_axis(input, static_cast<int>(index), example, std::move(name));
  entries_.back().kind = Kind::element;
  entries_.back().range = {-HUGE_VAL, HUGE_VAL};
  return x;
}

int Symbols::add_stage(Stage stage) {
  stages_.push_back(std::move(stage));
  work_.emplace_back();
  const auto number = static_cast<int>(stages_.size());
  // So that a table with a stage is never empty.
  if (empty()) append({Kind::number});
  return number;
}

Extent Symbols::computed(int number, int64_t example, bool is_extent) {
  const Range range = is_extent ? Range{0, kMaxExtent} : Range{-HUGE_VAL, HUGE_VAL};
  return append({Kind::computed,
                 number,
                 {},
                 example,
                 range,
                 0,
                 stage(number).name,
                 {},
                 stage(number).has_largest});
}

std::vector<Extent> Symbols::apply(Key key, std::span<const Extent> operands,
                                   std::span<const int64_t> examples, bool are_extents,
                                   std::unique_ptr<Rule>& rule) {
  const auto [found, is_new] = known_.try_emplace(key, kFirstHandle + std::ssize(entries_));
  int stage = 0;
  bool have_largest = true;
  for (const Extent x : operands) {
    stage = std::max(stage, stage_of(x));
    have_largest = have_largest && has_largest(x);
  }
  const Range range = are_extents ? Range{0, kMaxExtent} : Range{-HUGE_VAL, HUGE_VAL};
  // A rule without results still checks its operands.
  for (size_t index = 0; is_new && index < std::max<size_t>(examples.size(), 1); ++index) {
    append({Kind::result,
            stage,
            {},
            examples.empty() ? 0 : examples[index],
            range,
            0,
            {},
            std::exchange(rule, nullptr),
            have_largest});
  }
  std::vector<Extent> results(examples.size());
  std::iota(results.begin(), results.end(), found->second);
  for (Extent& x : results) x = simplest(x);
  return results;
}

Symbols::Terms Symbols::factors_of(Extent x) const {
  x = simplest(x);
  if (!is_symbolic(x)) return {x, {}};
  if (entry(x).kind != Kind::product) return {1, {{x, 1}}};
  // Guards may have made its factors simpler since it was built.
  Terms factors{entry(x).parts.number, {}};
  for (const Term& term : entry(x).parts.terms) {
    const Extent factor = simplest(term.of);
    if (is_symbolic(factor)) {
      factors.terms.push_back({factor, 1});
    } else {
      factors.number = wrapping_product(factors.number, factor);
    }
  }
  std::sort(factors.terms.begin(), factors.terms.end());
  return factors;
}

Extent Symbols::from_factors(Terms factors) {
  if (factors.number == 0 || factors.terms.empty()) return number(factors.number);
  if (factors.number == 1 && factors.terms.size() == 1) return factors.terms[0].of;
  std::sort(factors.terms.begin(), factors.terms.end());
  return intern(Kind::product, std::move(factors));
}

Extent Symbols::multiply(Extent a, Extent b) {
  if (!is_symbolic(a) && !is_symbolic(b)) return number(wrapping_product(a, b));
  use(Component::changing_shapes);
  Terms all = factors_of(a);
  const Terms more = factors_of(b);
  if (all.terms.size() + more.terms.size() > kMostTerms) return from_factors({1, {{a, 1}, {b, 1}}});
  all.number = wrapping_product(all.number, more.number);
  all.terms.insert(all.terms.end(), more.terms.begin(), more.terms.end());
  return from_factors(std::move(all));
}

void Symbols::add_terms(Terms& sum, Extent x) {
  Terms factors = factors_of(x);
  const int64_t factor = std::exchange(factors.number, 1);
  const Extent rest = from_factors(std::move(factors));
  Terms parts = is_symbolic(rest) ? Terms{0, {{rest, 1}}} : Terms{rest, {}};
  if (is_symbolic(rest) && entry(rest).kind == Kind::sum) parts = entry(rest).parts;
  sum.number = wrapping_sum(sum.number, wrapping_product(factor, parts.number));
  for (const Term& term : parts.terms) {
    auto place = std::lower_bound(sum.terms.begin(), sum.terms.end(), Term{term.of, INT64_MIN});
    if (place == sum.terms.end() || place->of != term.of)
      place = sum.terms.insert(place, {term.of, 0});
    place->factor = wrapping_sum(place->factor, wrapping_product(factor, term.factor));
    if (place->factor == 0) sum.terms.erase(place);
  }
}

Extent Symbols::add(Extent a, Extent b) {
  if (!is_symbolic(a) && !is_symbolic(b)) return number(wrapping_sum(a, b));
  use(Component::changing_shapes);
  Terms sum{0, {}};
  add_terms(sum, a);
  add_terms(sum, b);
  if (sum.terms.empty()) return number(sum.number);
  if (sum.terms.size() > kMostTerms)
    return intern(Kind::sum, {0, {{std::min(a, b), 1}, {std::max(a, b), 1}}});
  if (sum.terms.size() == 1 && sum.number == 0)
    return multiply(sum.terms[0].of, number(sum.terms[0].factor));
  // 64 * x + 64 is kept as 64 * (x + 1).
  int64_t common = sum.number;
  for (const Term& term : sum.terms) common = common_divisor(common, term.factor);
  sum.number /= common;
  for (Term& term : sum.terms) term.factor /= common;
  return multiply(intern(Kind::sum, std::move(sum)), number(common));
}

Extent Symbols::common_factor(Extent a, Extent b) {
  if (a == 0 || b == 0) return a == 0 ? b : a;
  const Terms first = factors_of(a), second = factors_of(b);
  Terms common{common_divisor(first.number, second.number), {}};
  std::set_intersection(first.terms.begin(), first.terms.end(), second.terms.begin(),
                        second.terms.end(), std::back_inserter(common.terms));
  return from_factors(std::move(common));
}

// Cancelling a symbol takes it to be other than 0, which a caller who cares has to guard.
Extent Symbols::divide(Extent a, Extent b) {
  if (!is_symbolic(a) && !is_symbolic(b)) return number(quotient_of(a, b));
  use(Component::changing_shapes);
  const Terms above = factors_of(a), below = factors_of(b);
  Terms left{quotient_of(above.number, below.number), {}};
  std::set_difference(above.terms.begin(), above.terms.end(), below.terms.begin(),
                      below.terms.end(), std::back_inserter(left.terms));
  const bool is_exact = wrapping_product(left.number, below.number) == above.number &&
                        left.terms.size() + below.terms.size() == above.terms.size();
  return is_exact ? from_factors(std::move(left))
                  : intern(Kind::quotient, {0, {{simplest(a), 1}, {simplest(b), 1}}});
}

// Settles a minimum, a maximum or a comparison where the ranges, or that of the difference, do.
Extent Symbols::choose(Kind kind, Extent a, Extent b) {
  a = simplest(a);
  b = simplest(b);
  const Range first = range_of(a), second = range_of(b);
  Range gap{second.low - first.high, second.high - first.low};
  if (!is_symbolic(a) && !is_symbolic(b)) {
    gap.low = gap.high = a < b ? 1 : (a == b ? 0 : -1);
  } else if (is_symbolic(a) && is_symbolic(b) && gap.low <= 0 && gap.high > 0) {
    const Range exact = range_of(subtract(b, a));
    gap = {std::max(gap.low, exact.low), std::min(gap.high, exact.high)};
  }
  if (kind == Kind::less) {
    if (gap.low > 0 || gap.high <= 0) return gap.low > 0 ? 1 : 0;
    return intern(kind, {0, {{a, 1}, {b, 1}}});
  }
  if (gap.low >= 0 || gap.high <= 0) return (gap.low >= 0) == (kind == Kind::minimum) ? a : b;
  return intern(kind, {0, {{std::min(a, b), 1}, {std::max(a, b), 1}}});
}

Extent Symbols::minimum(Extent a, Extent b) { return choose(Kind::minimum, a, b); }
Extent Symbols::maximum(Extent a, Extent b) { return choose(Kind::maximum, a, b); }
Extent Symbols::less(Extent a, Extent b) { return choose(Kind::less, a, b); }

Extent Symbols::product(const Shape& shape, int first, int last) {
  Extent result = 1;
  for (int axis = first; axis < last; ++axis) result = multiply(result, shape[axis]);
  return result;
}

Shape Symbols::strides(const Shape& shape) {
  Shape result = Shape::filled(shape.rank(), 1);
  for (int axis = shape.rank() - 1; axis > 0; --axis)
    result[axis - 1] = multiply(result[axis], shape[axis]);
  return result;
}

Shape Symbols::example(Shape shape) const {
  for (int64_t& extent : shape) extent = example(extent);
  return shape;
}

Extent Symbols::simplest(Extent x) const {
  while (is_symbolic(x) && entry(x).same != x) x = entry(x).same;
  return x;
}

Shape Symbols::simplest(Shape shape) const {
  for (Extent& extent : shape) extent = simplest(extent);
  return shape;
}

bool Symbols::assume_equal(Extent a, Extent b) {
  a = simplest(a);
  b = simplest(b);
  if (a == b || example(a) != example(b)) return a == b;
  use(Component::changing_shapes);
  // From 3 * x = 3 * y follows x = y, which says more.
  if (const Terms left = factors_of(a), right = factors_of(b);
      left.number == right.number && left.number > 1 && left.number <= kMaxExtent &&
      left.terms.size() == 1 && right.terms.size() == 1) {
    assume_equal(left.terms[0].of, right.terms[0].of);
    a = simplest(a);
    b = simplest(b);
    if (a == b) return true;
  }
  // What is known earlier stands for the other, so no symbol leaves the branch that computes it.
  if (std::pair(stage_of(a), a) > std::pair(stage_of(b), b)) std::swap(a, b);
  Entry& replaced = entries_[index_of(b)];
  work_[static_cast<size_t>(replaced.stage)].guards.emplace_back(a, b);
  replaced.same = a;
  ++simplifications_;
  return true;
}

bool Symbols::assume_equal(const Shape& a, const Shape& b) {
  if (example(a) != example(b)) return false;
  for (int axis = 0; axis < a.rank(); ++axis) assume_equal(a[axis], b[axis]);
  return true;
}

int64_t Symbols::fix(Extent x) {
  const int64_t fixed = example(x);
  assume_equal(x, number(fixed));
  return fixed;
}

}  // namespace skiff
