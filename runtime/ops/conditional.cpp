#include "runtime/ops/conditional.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/ops/extents.h"
#include "runtime/ops/mask_rules.h"
#include "runtime/ops/operands.h"

namespace skiff {
namespace {

constexpr double kDefaultEps = 1e-4;

bool is_on(const TensorView& predicate) { return *predicate.as<uint8_t>() != 0; }

// Inputs are the keys, then the value that is compared with them.
class Test final : public Operator {
 public:
  explicit Test(const Node& node)
      : mode_(node.attributes.choice<PredicateMode>("mode", kPredicateWords)),
        eps_(static_cast<float>(node.attributes.real("eps", kDefaultEps))),
        keys_(node.inputs.size() - 1) {
    const size_t outputs = keys_ + (mode_ == PredicateMode::cases ? 0 : 1);
    require(node.outputs.size() == outputs, "it has ", node.outputs.size(), " outputs, but ", keys_,
            " keys give ", outputs);
  }

  void infer(const Call& call) override {
    for (const TensorView* input : call.inputs) {
      require_same_type(*input, call.in(keys_));
      require(input->elements() == 1 && input->rank() <= 1, "it compares single values, not shape ",
              input->shape);
    }
    for (size_t index = 0; index < call.outputs.size(); ++index) {
      call.set_output(index, DType::boolean, {1});
    }
  }

  void run(const Call& call) override {
    bool any = false;
    bool below_previous = false;
    for (size_t index = 0; index < keys_; ++index) {
      const Order order = compare(call.in(keys_), call.in(index));
      const bool below = order == Order::below;
      const bool on =
          mode_ == PredicateMode::piecewise ? below && !below_previous : order == Order::equal;
      *call.out(index).as<uint8_t>() = on;
      any = any || on;
      below_previous = below;
    }
    if (mode_ == PredicateMode::cases) return;
    *call.out(keys_).as<uint8_t>() = !(mode_ == PredicateMode::piecewise ? below_previous : any);
  }

 private:
  enum class Order { below, equal, other };

  Order compare(const TensorView& value, const TensorView& key) const {
    if (is_float(value.type)) {
      if (std::abs(value.real(0) - key.real(0)) < eps_) return Order::equal;
    } else if (value.integer(0) == key.integer(0)) {
      return Order::equal;
    }
    const bool below =
        value.type == DType::i64 ? value.integer(0) < key.integer(0) : value.real(0) < key.real(0);
    return below ? Order::below : Order::other;
  }

  PredicateMode mode_;
  double eps_;
  size_t keys_;
};

class Logical final : public Operator {
 public:
  explicit Logical(const Node& node)
      : mode_(node.attributes.choice<LogicalMode>("mode", kLogicalWords)) {}

  void infer(const Call& call) override { call.set_output(0, DType::boolean, {1}); }

  void run(const Call& call) override {
    size_t count = 0;
    for (const TensorView* input : call.inputs) count += is_on(*input) ? 1 : 0;
    const bool plain[] = {count != 0, count == call.inputs.size(), count % 2 == 1};
    const auto mode = static_cast<size_t>(mode_);
    *call.out().as<uint8_t>() = plain[mode % 3] != (mode >= 3);
  }

 private:
  LogicalMode mode_;
};

class Fail final : public Operator {
 public:
  explicit Fail(const Node& node) : message_(node.attributes.word("message")) {}
  void infer(const Call& /*call*/) override {}
  // A plan for other extents may have this branch.
  void run(const Call& /*call*/) override {
    throw Mispredicted(Error(Status::run_failed, message_));
  }

 private:
  std::string message_;
};

// A shape that has room for either.
Shape covering(const Shape& a, const Shape& b) {
  if (a.rank() != b.rank()) return a.elements() >= b.elements() ? a : b;
  Shape shape = a;
  for (int axis = 0; axis < a.rank(); ++axis) shape[axis] = std::max(a[axis], b[axis]);
  return shape;
}

void accumulate(const TensorView& sum, const TensorView& term) {
  const int64_t count = sum.elements();
  if (sum.type == DType::f32) {
    for (int64_t i = 0; i < count; ++i) sum.as<float>()[i] += term.as<float>()[i];
  } else if (is_float(sum.type)) {
    for (int64_t i = 0; i < count; ++i) sum.set_real(i, sum.real(i) + term.real(i));
  } else {
    for (int64_t i = 0; i < count; ++i) {
      const auto total =
          static_cast<uint64_t>(sum.integer(i)) + static_cast<uint64_t>(term.integer(i));
      sum.set_integer(i, static_cast<int64_t>(total));
    }
  }
}

class Merge final : public Operator {
 public:
  explicit Merge(const Node& node)
      : mode_(node.attributes.choice<MergeMode>("mode", kMergeWords)),
        branches_(static_cast<size_t>(node.attributes.integer("branches"))),
        width_(node.outputs.size()),
        has_defaults_(node.attributes.flag("shapes")),
        refusal_(node.attributes.word("message", "")) {}

  // Which branch is on is not known yet, so the shapes have room for any.
  void infer(const Call& call) override {
    for (size_t output = 0; output < width_; ++output) {
      const TensorView& first = value(call, 0, output);
      Shape shape = first.shape;
      for (size_t branch = 1; branch < branches_ + (has_defaults_ ? 1 : 0); ++branch) {
        const TensorView& other = value(call, branch, output);
        require(other.type == first.type, "its branches give ", first.type, " and ", other.type);
        shape = covering(shape, other.shape);
      }
      call.set_output(output, first.type, shape);
    }
  }

  void run(const Call& call) override {
    const size_t first = first_active(call);
    for (size_t output = 0; output < width_; ++output) {
      TensorView& result = call.out(output);
      result.shape = value(call, first == branches_ && !has_defaults_ ? 0 : first, output).shape;
      for (size_t branch = first + 1; branch < branches_ + (has_defaults_ ? 1 : 0); ++branch) {
        const Shape& other = value(call, branch, output).shape;
        if ((branch == branches_ || is_on(call.in(branch))) && other != result.shape)
          fail(Status::run_failed, "it cannot add shape ", result.shape, " to ", other);
      }
      if (result.elements() == 0) continue;
      if (first == branches_) {
        std::memset(result.data, 0, result.bytes());
        continue;
      }
      // The planner may have had the branch write where its result belongs.
      const void* source = value(call, first, output).data;
      if (source != result.data) std::memcpy(result.data, source, result.bytes());
      for (size_t branch = first + 1; branch < branches_; ++branch) {
        if (is_on(call.in(branch))) accumulate(result, value(call, branch, output));
      }
    }
  }

 private:
  const TensorView& value(const Call& call, size_t branch, size_t output) const {
    return call.in(branches_ + branch * width_ + output);
  }

  // `branches_` where none is on.
  size_t first_active(const Call& call) const {
    size_t first = branches_;
    size_t count = 0;
    for (size_t branch = 0; branch < branches_; ++branch) {
      if (is_on(call.in(branch)) && count++ == 0) first = branch;
    }
    if (count == 0 && !refusal_.empty()) throw Mispredicted(Error(Status::run_failed, refusal_));
    if (count != 1 && mode_ < MergeMode::sum) {
      fail(Status::run_failed, "exactly one of its branches must be on, but ", count, " are");
    }
    return first;
  }

  MergeMode mode_;
  size_t branches_;
  size_t width_;
  bool has_defaults_;
  std::string refusal_;  // of a branch that has been left out
};

bool lower_mark(GraphBuilder& graph, const Node& node) {
  require(node.outputs.size() + 1 == node.inputs.size(),
          "it needs one output for each tensor that it marks");
  const auto infer = node.attributes.choice<StaticInfer>("static_infer", kStaticInferWords);
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    TensorId x = node.inputs[index];
    if (infer != StaticInfer::shape_value || !graph[x].has_value())
      x = masked(graph, x, node.inputs.back());
    graph.assign(node.outputs[index], x);
  }
  return true;
}

// An extent on which the branches differ is found in the run.
void merge_extents(const ExtentCall& call) {
  const auto branches = static_cast<size_t>(call.node.attributes.integer("branches"));
  const size_t values = branches + (call.node.attributes.flag("shapes") ? 1 : 0);
  const size_t width = call.outputs.size();
  for (size_t output = 0; output < width; ++output) {
    Shape& shape = call.outputs[output];
    const Shape& first = call.in(branches + output);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      // A symbol that only one branch has may be computed within it.
      bool agree =
          first.rank() == shape.rank() && (branches > 1 || call.symbols.stage_of(first[axis]) <= 0);
      for (size_t branch = 1; agree && branch < values; ++branch) {
        const Shape& other = call.in(branches + branch * width + output);
        agree = other.rank() == shape.rank() && other[axis] == first[axis];
      }
      shape[axis] = agree ? first[axis] : kUnknownExtent;
    }
  }
}

// Turns the shapes of a sum that may have no terms into zeros.
bool lower_merge(GraphBuilder& graph, const Node& node) {
  const auto mode = node.attributes.choice<MergeMode>("mode", kMergeWords);
  const auto branches = static_cast<size_t>(node.attributes.integer("branches"));
  const size_t width = node.outputs.size();
  const bool has_shapes = node.attributes.flag("shapes");
  const size_t values_end = branches * (width + 1);
  Symbols& symbols = graph.symbols();
  const auto is_planned = [&](TensorId id) {
    const Shape& shape = graph[id].shape;
    return std::all_of(shape.begin(), shape.end(),
                       [&](Extent x) { return symbols.stage_of(x) <= 0; });
  };

  std::vector<TensorId> defaults;
  bool varies = false, ranks_differ = false;
  for (size_t output = 0; output < width; ++output) {
    TensorId planned = kAbsent;
    for (size_t index = branches + output; index < values_end; index += width) {
      const TensorId id = node.inputs[index];
      if (is_planned(id) && planned == kAbsent) planned = id;
      if (is_planned(id) && mode == MergeMode::exact_one_same_shape) {
        require(symbols.assume_equal(graph[id].shape, graph[planned].shape),
                "its branches give shapes ", graph[planned].shape, " and ", graph[id].shape);
      }
      varies = varies || !is_planned(id) || graph[id].shape != graph[planned].shape;
      ranks_differ = ranks_differ ||
                     graph[id].shape.rank() != graph[node.inputs[branches + output]].shape.rank();
    }
    if (mode != MergeMode::sum) continue;
    require(has_shapes || planned != kAbsent, "output ", output,
            " needs a shape, since no branch has a fixed one");
    const TensorId shape =
        has_shapes ? node.inputs[values_end + output] : graph.integers(graph[planned].shape);
    const DType type = graph[node.inputs[branches + output]].type;
    defaults.push_back(graph.op("Expand", {graph.scalar(0, type), shape}));
    varies = varies || graph[defaults.back()].shape != graph[planned].shape;
  }
  if (!varies) defaults.clear();

  const auto values = node.inputs.begin() + static_cast<ptrdiff_t>(values_end);
  Node merge = node;
  merge.op = "Merge";
  merge.inputs.resize(values_end);
  merge.inputs.insert(merge.inputs.end(), defaults.begin(), defaults.end());
  merge.inputs.insert(merge.inputs.end(), values + static_cast<ptrdiff_t>(has_shapes ? width : 0),
                      node.inputs.end());
  merge.attributes.set({"shapes", !defaults.empty()});
  // A scalar has no extent that could stand for the difference. And a branch that has refused a
  // guessed count may yet run, and give any shape.
  const bool may_return = !node.attributes.word("message", "").empty() && !symbols.stages().empty();
  if (ranks_differ || !defaults.empty() || may_return) merge.begins_stage = kNewStage;
  graph.add(std::move(merge));
  return true;
}

constexpr Arity kSeveral = {1, kAnyNumber};

// The two without a kernel or a lowering are rewritten by make_masks_explicit().
constexpr OpDef kOps[] = {
    {.name = "CondExecPred",
     .traits = kConditional | kSetsMasks,
     .inputs = {2, kAnyNumber},
     .outputs = kSeveral,
     .attributes = "mode eps",
     .never_fold = true,
     .create = make<Test>},
    {.name = "CondExecPredLogical",
     .traits = kConditional | kSetsMasks,
     .inputs = kSeveral,
     .attributes = "mode",
     .never_fold = true,
     .create = make<Logical>},
    {.name = "CondExecMark",
     .traits = kConditional,
     .inputs = {2, kAnyNumber},
     .outputs = kSeveral,
     .attributes = "static_infer grad_mode",
     .never_fold = true,
     .lower = lower_mark,
     .lowers_dynamic = true},
    {.name = "CondExecMarkIfNeed",
     .traits = kConditional,
     .inputs = {2, 2},
     .attributes = "static_infer grad_mode",
     .never_fold = true},
    {.name = "CondExecMerge",
     .traits = kConditional,
     .inputs = kSeveral,
     .outputs = kSeveral,
     .attributes = "mode nr_output nr_shape",
     .never_fold = true},
    {.name = "MergeMasked",
     .inputs = kSeveral,
     .outputs = kSeveral,
     .attributes = "mode branches shapes message",
     .never_fold = true,
     .internal = true,
     .lower = lower_merge,
     .lowers_dynamic = true},
    {.name = "Merge",
     .inputs = kSeveral,
     .outputs = kSeveral,
     .attributes = "mode branches shapes message",
     .never_fold = true,
     .internal = true,
     .extents = merge_extents,
     .create = make<Merge>},
    {.name = "Masked",
     .inputs = {2, 2},
     .view = true,
     .never_fold = true,
     .internal = true,
     .extents = same_extents,
     .create = make_copy},
    {.name = "Fail",
     .outputs = {0, 0},
     .attributes = "message",
     .has_effect = true,
     .internal = true,
     .create = make<Fail>},
};

}  // namespace

std::span<const OpDef> conditional_ops() { return kOps; }

TensorId masked(GraphBuilder& graph, TensorId x, TensorId predicate) {
  return graph.op("Masked", {x, predicate});
}

bool has_exclusive_outputs(const Graph& graph, const Node& test) {
  std::vector<double> keys;
  for (size_t index = 0; index + 1 < test.inputs.size(); ++index) {
    const Tensor& key = graph[test.inputs[index]];
    if (!key.is_constant()) return false;
    keys.push_back(LoadedConstant(key).real(0));
    if (!std::isfinite(keys.back())) return false;
  }
  if (test.attributes.choice<PredicateMode>("mode", kPredicateWords) == PredicateMode::piecewise) {
    return std::is_sorted(keys.begin(), keys.end());
  }
  const auto eps = static_cast<float>(test.attributes.real("eps", kDefaultEps));
  const double gap = is_float(graph[test.input(0)].type) ? 2.0 * eps : 1;
  std::sort(keys.begin(), keys.end());
  return std::adjacent_find(keys.begin(), keys.end(),
                            [&](double a, double b) { return !(b - a >= gap); }) == keys.end();
}

}  // namespace skiff
