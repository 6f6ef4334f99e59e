// A specialized graph made ready to run: a flat list of steps, each with its kernel and offsets.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/memory/memory_plan.h"
#include "runtime/ops/run_control.h"
#include "runtime/schedule/candidate.h"
#include "runtime/schedule/storage.h"

namespace skiff {

// What a plan borrows. All of it outlives the plan.
struct PlanContext {
  const Options& options;
  Policy policy;
  WeightStore& weights;
  const ThreadPool& pool;
  const RunControl& control;
  Storage* storage = nullptr;
};

class Plan;
struct Masks;

// An operator that needs more of its session than a Call gives. It is never folded.
class SessionOperator : public Operator {
 public:
  // Once, after infer().
  virtual void attach(const Call& /*call*/, const PlanContext& /*context*/) {}
  virtual const Plan* nested_plan() const { return nullptr; }
  // Where output 0 stays once the run is over, if not in the arena.
  virtual void* kept_output() const { return nullptr; }
  // Adds whole lines about the last run.
  virtual void report(std::string& /*out*/) const {}
};

// Inputs and outputs, by position, that get no place in the arena. The plan's owner redirects them
// to memory that has slack.
struct OutsideArena {
  std::vector<size_t> inputs, outputs;
};

// Denormals can make a multiply-add a hundred times slower, and mean nothing in a long sum. So
// steps that sum products of floats flush them to zero, and all others keep them.
inline bool flushes_denormals(const Operator& op, const Call& call) {
  return call.has_input(0) && is_float(call.in().type) && op.multiply_adds(call) > 0;
}

struct Step {
  const Node* node = nullptr;
  std::string kernel_name;
  std::unique_ptr<Operator> op;
  std::unique_ptr<Kernel> fast;  // null where op runs its reference kernel
  std::vector<TensorView*> operands;
  Call call;
  bool dynamic = false;
  int mask = 0;                                 // it runs only while this is on
  int first_mask_set = 0;                       // of those that its outputs set, or 0
  size_t skip_to = 0;                           // the next step that is not under its mask
  const SessionOperator* session_op = nullptr;  // `op`, where it is one
  size_t scratch_bytes = 0;
  double multiply_adds = 0;
  bool flushes_denormals = false;

  Kernel& kernel() const { return fast ? *fast : *op; }
};

class Plan {
 public:
  Plan(Graph graph, const PlanContext& context, const OutsideArena& outside = {});
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  const Graph& graph() const { return graph_; }
  const MemoryPlan& memory() const { return memory_; }
  const std::vector<Step>& steps() const { return steps_; }
  size_t weight_bytes() const;
  // Adds the size of each run of weights, by its address.
  void collect_weights(std::map<const std::byte*, size_t>& sizes) const;
  // Outside the arena and the weights: XNNPACK's tables, and the plan itself.
  size_t held_bytes() const;

  // `arena` has memory().arena_bytes, aligned. Undoes every redirect().
  void place(std::byte* arena);
  // Where an input or an output lies in the arena.
  std::byte* slot(TensorId id) const;
  // Has the steps use other memory for an input or an output.
  void redirect(TensorId id, void* data);
  // Whether some kernel reads past the end of this tensor, so that it has to stay in its slot.
  bool needs_slack(TensorId id) const;

  TensorView& view(TensorId id) { return views_[id]; }
  const TensorView& view(TensorId id) const { return views_[id]; }

  // Whether an output has a mask, and whether the last run wrote it.
  bool is_conditional(size_t output) const { return output_masks_[output] != 0; }
  bool was_produced(size_t output) const { return mask_is_on_[output_masks_[output]] != 0; }
  // What the operators have to say of the last run.
  void report(std::string& out) const;

  // `after_step` serves profiling and verification. It does not see steps that are skipped.
  using Observer = std::function<void(const Step&)>;
  void run(const Observer& after_step = {});

 private:
  NodeNeeds add_step(const Node& node, const PlanContext& context, std::vector<bool>& over_read);
  void load_constant(TensorId id, WeightStore& weights, bool needs_slack);
  void assign_masks(const Masks& masks);
  void run_dynamic(Step& step);

  Graph graph_;
  const RunControl& control_;
  std::vector<TensorView> views_;  // by TensorId
  std::vector<Blob> held_;
  std::vector<Step> steps_;
  MemoryPlan memory_;
  std::vector<std::vector<TensorId>> block_tensors_;
  std::vector<bool> block_needs_slack_;
  std::vector<int> output_masks_;
  std::vector<uint8_t> mask_is_on_;
  std::byte* arena_ = nullptr;
  size_t xnnpack_bytes_ = 0;
};

}  // namespace skiff
