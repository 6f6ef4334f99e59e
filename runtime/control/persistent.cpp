// Operators whose effect outlasts their step: stored values, and checks.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/ops/extents.h"
#include "runtime/schedule/plan.h"

namespace skiff {
namespace {

constexpr int64_t kPrivate = -1;

Storage::Slot& shared_slot(int64_t key, const Call& call, const PlanContext& context) {
  require_supported(context.storage != nullptr, "it needs a session to keep its value");
  return context.storage->reserve(key, call.in().bytes());
}

// Passes its input on, and keeps a copy outside the arena.
class StoreOutput final : public SessionOperator {
 public:
  explicit StoreOutput(const Node& node) : key_(node.attributes.integer("share_key", kPrivate)) {}

  void infer(const Call& call) override { call.set_output(0, call.in().type, call.in().shape); }

  void attach(const Call& call, const PlanContext& context) override {
    if (key_ == kPrivate) {
      own_ = Buffer(call.in().bytes());
    } else {
      slot_ = &shared_slot(key_, call, context);
    }
  }

  void run(const Call& call) override {
    const size_t bytes = call.in().bytes();
    if (bytes == 0) return;
    std::memcpy(slot_ != nullptr ? slot_->pending.data() : own_.data(), call.in().data, bytes);
    if (slot_ != nullptr) slot_->written = std::max(slot_->written, bytes);
    if (call.has_output(0)) std::memmove(call.out().data, call.in().data, bytes);
  }

  void* kept_output() const override { return (slot_ != nullptr ? slot_->value : own_).data(); }

 private:
  int64_t key_;
  Storage::Slot* slot_ = nullptr;
  Buffer own_;
};

// What earlier runs have stored under the key; until then, its input.
class LoadStored final : public SessionOperator {
 public:
  explicit LoadStored(const Node& node) : key_(node.attributes.integer("share_key")) {
    require(key_ != kPrivate, "it cannot read a private value");
  }

  void infer(const Call& call) override { call.set_output(0, call.in().type, call.in().shape); }
  void attach(const Call& call, const PlanContext& context) override {
    slot_ = &shared_slot(key_, call, context);
  }

  void run(const Call& call) override {
    const size_t bytes = call.in().bytes();
    if (slot_->filled != 0 && slot_->filled < bytes) {
      fail(Status::run_failed, "it reads ", bytes, " bytes, but only ", slot_->filled,
           " are stored");
    }
    std::memcpy(call.out().data, slot_->filled != 0 ? slot_->value.data() : call.in().data, bytes);
  }

 private:
  int64_t key_;
  const Storage::Slot* slot_ = nullptr;
};

bool require_fixed_shape(GraphBuilder& graph, const Node& node) {
  for (Extent& extent : graph[node.input(0)].shape) {
    require(graph.symbols().stage_of(extent) <= 0,
            "its input's shape must be known before the run");
    extent = graph.symbols().fix(extent);
  }
  return false;
}

// CheckEqual(expected, got, error?): the error is max |e - g| / max(1, min(|e|, |g|)).
class CheckEqual final : public SessionOperator {
 public:
  explicit CheckEqual(const Node& node)
      : name_(node.name),
        limit_(static_cast<float>(node.attributes.real("maxerr", 1e-4))),
        verbose_(node.attributes.flag("verbose")) {}

  void infer(const Call& call) override {
    require_same_type(call.in(0), call.in(1));
    require(call.in(0).shape == call.in(1).shape, "it compares shapes ", call.in(0).shape, " and ",
            call.in(1).shape);
    require(!call.has_input(2) || call.in(2).elements() == 1, "its error is not a single value");
  }

  void run(const Call& call) override {
    int64_t worst = -1;
    error_ = 0;
    for (int64_t index = 0; index < call.in().elements() && !std::isnan(error_); ++index) {
      const double expected = call.in(0).real(index);
      const double got = call.in(1).real(index);
      const double error =
          std::abs(expected - got) / std::max(1.0, std::min(std::abs(expected), std::abs(got)));
      if (worst < 0 || !(error <= error_)) {
        error_ = error;
        worst = index;
      }
    }
    if (call.has_input(2)) error_ = call.in(2).real(0);
    if (error_ >= 0 && error_ <= limit_ && std::isfinite(error_)) return;
    fail(Status::run_failed, "the error ", error_, " is not within ", limit_,
         worst < 0 ? "" : describe_element(call, worst));
  }

  void report(std::string& out) const override {
    if (verbose_) out += text(describe(name_, "AssertEqual"), ": the error is ", error_, "\n");
  }

 private:
  static std::string describe_element(const Call& call, int64_t index) {
    Shape position = call.in().shape;
    int64_t rest = index;
    for (int axis = position.rank() - 1; axis >= 0; --axis) {
      position[axis] = rest % call.in().shape[axis];
      rest /= call.in().shape[axis];
    }
    return text("; element ", position, " is ", call.in(1).real(index), ", but should be ",
                call.in(0).real(index));
  }

  std::string name_;
  double limit_;
  bool verbose_;
  double error_ = 0;
};

bool lower_assert(GraphBuilder& graph, const Node& node) {
  if (node.output() == kAbsent) return false;
  graph.op_n("AssertEqual", node.inputs, 0, node.attributes);
  graph.assign(node.output(), node.input(0));
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "PersistentOutputStorage",
     .outputs = {0, 1},
     .attributes = "share_key",
     .has_effect = true,
     .lower = require_fixed_shape,
     .lowers_dynamic = true,
     .create = make<StoreOutput>},
    {.name = "PersistentInput",
     .attributes = "share_key",
     .never_fold = true,
     .lower = require_fixed_shape,
     .lowers_dynamic = true,
     .create = make<LoadStored>},
    {.name = "AssertEqual",
     .inputs = {2, 3},
     .outputs = {0, 1},
     .attributes = "maxerr verbose",
     .has_effect = true,
     .lower = lower_assert,
     .lowers_dynamic = true,
     .create = make<CheckEqual>},
};

}  // namespace

std::span<const OpDef> persistent_ops() { return kOps; }

}  // namespace skiff
