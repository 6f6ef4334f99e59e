// Extents that are known only in a run, as expressions over symbols.
//
// An Extent is a number, or a handle of an expression. Equal expressions have equal handles, and no
// handle is a likely number, so a Shape holds either, and comparing two proves them equal or leaves
// it open. Every expression has an example value, by which a pass may choose where only speed is at
// stake. What must hold for the result to be right is recorded as a guard.
//
// Expressions and guards belong to stages. Those of stage 0 follow from the inputs. Each later
// stage begins after the step that computes its symbols.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/tensor_view.h"
#include "platform/error.h"
#include "runtime/graph/key.h"

namespace skiff {

using Extent = int64_t;

// What one step has computed: the extents of each of its outputs, or the values that it measures.
using Counts = std::vector<std::vector<int64_t>>;
// By Stage::key, from earlier runs.
using KnownCounts = std::map<Key, Counts>;

struct Stage {
  Key key;                                   // names the step from one compilation to the next
  std::string name;                          // of the tensor whose extents or values the step finds
  std::vector<std::vector<Extent>> extents;  // as Counts; each is a new symbol, or a guard
  bool is_guess = false;                     // its examples come from no run
  bool has_largest = true;    // its step can tell how much it may count, or it has a bound
  int64_t bound = INT64_MAX;  // on its symbols, by the option max_extent
};

// Thrown in a run that a plan turns out not to be made for. If no other plan can be, it is the
// error.
class Mispredicted : public Error {
 public:
  explicit Mispredicted(const Error& cause) : Error(cause) {}
};

// A graph may have this many more expressions than Limits::nodes.
inline constexpr int64_t kExpressionsBeyondNodes = 4096;

class Symbols {
 public:
  // Finds values that no expression gives, such as the extents of a resized image.
  class Rule {
   public:
    virtual ~Rule() = default;
    virtual void apply(const Symbols& symbols, int64_t* results) = 0;
  };

  explicit Symbols(int64_t most_expressions) : most_expressions_(most_expressions) {}

  bool empty() const { return entries_.empty(); }

  // ---- Building ----

  // For a number from a model, which might look like a handle.
  Extent number(int64_t value);
  Extent input_axis(size_t input, int axis, int64_t example, std::string name);
  // A float stands for its bits.
  Extent input_element(size_t input, int64_t index, int64_t example, std::string name);
  // Returns its number, from 1 on.
  int add_stage(Stage stage);
  Extent computed(int stage, int64_t example, bool is_extent);
  // The rule runs whenever `operands` change, and must not fail. It is taken only if its key is
  // new.
  std::vector<Extent> apply(Key key, std::span<const Extent> operands,
                            std::span<const int64_t> examples, bool are_extents,
                            std::unique_ptr<Rule>& rule);

  // These wrap around and truncate, as int64 tensors do. A quotient by 0 is 0.
  Extent add(Extent a, Extent b);
  Extent subtract(Extent a, Extent b) { return add(a, multiply(b, -1)); }
  Extent multiply(Extent a, Extent b);
  Extent divide(Extent a, Extent b);
  Extent minimum(Extent a, Extent b);
  Extent maximum(Extent a, Extent b);
  Extent less(Extent a, Extent b);  // 0 or 1
  Extent product(const Shape& shape, int first, int last);
  Extent elements(const Shape& shape) { return product(shape, 0, shape.rank()); }
  Shape strides(const Shape& shape);
  // The largest that is sure to divide both.
  Extent common_factor(Extent a, Extent b);

  int64_t example(Extent x) const { return is_symbolic(x) ? entry(x).example : x; }
  Shape example(Shape shape) const;
  // The simplest expression that guards have made equal to it.
  Extent simplest(Extent x) const;
  Shape simplest(Shape shape) const;
  // Counts the guards that have made something simpler.
  size_t simplifications() const { return simplifications_; }
  // -1 for a number.
  int stage_of(Extent x) const { return is_symbolic(x) ? entry(x).stage : -1; }
  // Whether it is at its largest where all counts are.
  bool has_largest(Extent x) const { return !is_symbolic(x) || entry(x).has_largest; }

  // Each answers for the examples, and guards that answer if it is true. A false one is not.
  bool assume_equal(Extent a, Extent b);
  bool assume_equal(const Shape& a, const Shape& b);
  bool assume_at_most(Extent a, Extent b) { return assume_equal(less(b, a), 0); }
  // Guards that it is its example, and returns that.
  int64_t fix(Extent x);

  // ---- Binding ----

  // Both return whether the guards of the stage hold. A rule that fails counts as a guard.
  bool evaluate(std::span<const TensorView> inputs);
  bool evaluate(int stage);
  // Gives the stage's symbols their values, from one of its lists. False if the rest disagrees.
  bool assign(int stage, size_t list, std::span<const int64_t> values);

  void reset_to_examples();
  int64_t value(Extent x) const { return is_symbolic(x) ? values_[index_of(x)] : x; }
  Shape value(Shape shape) const;
  // Whether all that has been evaluated equals its example.
  bool is_at_examples() const;

  Stage& stage(int number) { return stages_[static_cast<size_t>(number - 1)]; }
  const std::vector<Stage>& stages() const { return stages_; }
  bool reads_values_of(size_t input) const;
  // The names of the symbols of stage 0 that no guard has fixed.
  std::vector<std::string> open_symbols() const;
  size_t guard_count() const;
  size_t held_bytes() const;
  // As in "2*sequence+1".
  std::string describe(Extent x) const;

  // Why the graph ends early, where a node has refused the examples of computed symbols.
  std::optional<Error> failure;

 private:
  enum class Kind : uint8_t {
    number,
    axis,
    element,
    computed,
    result,  // of a rule
    product,
    sum,
    quotient,
    minimum,
    maximum,
    less
  };
  // A sum is its number plus its terms. A product is its number times the `of` of its terms.
  struct Term {
    Extent of;
    int64_t factor;
    auto operator<=>(const Term&) const = default;
  };
  struct Terms {
    int64_t number;
    std::vector<Term> terms;
  };
  struct Range {
    double low, high;
  };
  struct Entry {
    Kind kind;
    int stage = 0;
    Terms parts = {};  // of an axis or an element: the input, and one term with the position
    int64_t example = 0;
    Range range = {};
    Extent same = 0;  // a simpler one, or itself
    std::string name = {};
    std::unique_ptr<Rule> rule = {};  // with the first of its results
    bool has_largest = true;
  };
  struct Work {
    std::vector<uint32_t> entries;
    std::vector<std::pair<Extent, Extent>> guards;
  };

  static size_t index_of(Extent x) { return static_cast<size_t>(x - kFirstHandle); }
  const Entry& entry(Extent x) const;
  Range range_of(Extent x) const;
  Extent append(Entry made);
  Extent intern(Kind kind, Terms parts);
  Extent choose(Kind kind, Extent a, Extent b);
  Terms factors_of(Extent x) const;
  Extent from_factors(Terms factors);
  void add_terms(Terms& sum, Extent x);
  int64_t compute(const Entry& of, bool from_examples) const;
  void describe(std::string& out, Extent x, int depth) const;

  int64_t most_expressions_;
  std::vector<Entry> entries_;
  std::vector<int64_t> values_;  // by entry
  std::map<Key, Extent> known_;
  std::vector<Stage> stages_;
  std::vector<Work> work_ = {{}};  // by stage
  size_t simplifications_ = 0;
};

// One element as an expression stands for it, and back.
int64_t element_bits(const TensorView& tensor, int64_t index);
void write_elements(const Symbols& symbols, std::span<const Extent> elements, const TensorView& to);

}  // namespace skiff
