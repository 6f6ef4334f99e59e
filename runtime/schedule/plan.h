// A specialized graph made ready to run: a flat list of steps, each with its kernel and offsets.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/memory/memory_plan.h"
#include "runtime/ops/run_control.h"
#include "runtime/schedule/candidate.h"

namespace skiff {

// What a plan borrows. All of it outlives the plan.
struct PlanContext {
  const Options& options;
  Policy policy;
  WeightStore& weights;
  const ThreadPool& pool;
  const RunControl& control;
};

struct Step {
  const Node* node = nullptr;
  std::string kernel_name;
  std::unique_ptr<Operator> op;
  std::unique_ptr<Kernel> fast;  // null where op runs its reference kernel
  std::vector<TensorView*> operands;
  Call call;
  bool dynamic = false;
  size_t scratch_bytes = 0;
  double multiply_adds = 0;

  Kernel& kernel() const { return fast ? *fast : *op; }
};

class Plan {
 public:
  Plan(Graph graph, const PlanContext& context);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan();

  const Graph& graph() const { return graph_; }
  const MemoryPlan& memory() const { return memory_; }
  const std::vector<Step>& steps() const { return steps_; }
  size_t weight_bytes() const;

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

  // `after_step` serves profiling and verification.
  using Observer = std::function<void(const Step&)>;
  void run(const Observer& after_step = {});

 private:
  NodeNeeds add_step(const Node& node, const PlanContext& context, std::vector<bool>& over_read);
  void load_constant(TensorId id, WeightStore& weights, bool needs_slack);
  void reshape_dynamic(Step& step);

  Graph graph_;
  const RunControl& control_;
  std::vector<TensorView> views_;  // by TensorId
  std::vector<Blob> held_;
  std::vector<Step> steps_;
  MemoryPlan memory_;
  std::vector<std::vector<TensorId>> block_tensors_;
  std::vector<bool> block_needs_slack_;
  std::byte* arena_ = nullptr;
};

}  // namespace skiff
