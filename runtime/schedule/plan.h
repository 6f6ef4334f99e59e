// A specialized graph made ready to run: a flat list of steps, each with its kernel and offsets.
//
// Where the graph has symbols, bind() gives them their values for one set of inputs. A step that
// computes further symbols binds their stage in the middle of the run.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "runtime/memory/memory_plan.h"
#include "runtime/memory/stacking.h"
#include "runtime/ops/run_control.h"
#include "runtime/passes/caches.h"
#include "runtime/passes/options.h"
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
  // The room that an output needs, for a step that begins a stage.
  virtual size_t output_bytes(const Call& call, size_t output) const {
    return call.out(output).bytes();
  }
  // What it has asked for by Outgrown cannot be had.
  virtual void give_up_room() {}
  // Where output 0 stays once the run is over, if not in the arena.
  virtual void* kept_output() const { return nullptr; }
  // Adds whole lines about the last run.
  virtual void report(std::string& /*out*/) const {}
};

// Thrown by a step that begins a stage, and now asks for more room than it has. It then runs again.
struct Outgrown : std::exception {};

// Where a run gets a larger arena. enlarge() keeps the bytes that are there, or throws.
struct ArenaSource {
  uint64_t limit;
  FunctionRef<std::span<std::byte>(size_t bytes)> enlarge;
};

// Inputs and outputs, by position, that get no place in the arena. The plan's owner redirects them
// to memory that has slack.
struct OutsideArena {
  std::vector<size_t> inputs, outputs;
  std::vector<Cache> caches;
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
  bool always_runs = false;    // even where its outputs are empty
  bool is_idle = false;        // for the present extents
  bool can_fall_back = false;  // to the reference kernel, for extents that `fast` does not take
  bool falls_back = false;
  bool sums_floats = false;

  int mask = 0;                           // it runs only while this is on
  int first_mask_set = 0;                 // of those that its outputs set, or 0
  size_t skip_to = 0;                     // the next step that is not under its mask
  SessionOperator* session_op = nullptr;  // `op`, where it is one
  size_t scratch_bytes = 0;
  double multiply_adds = 0;
  bool flushes_denormals = false;

  Kernel& kernel() const { return fast && !falls_back ? *fast : *op; }
};

// The size of those that differ in their address.
size_t distinct_bytes(std::span<const Blob> blobs);

// The room that the step may write to.
size_t output_bytes(const Step& step, size_t output);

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
  void collect_weights(std::vector<Blob>& weights) const;
  // Outside the arena and the weights: XNNPACK's tables, and the plan itself.
  size_t held_bytes() const;

  const std::vector<Cache>& caches() const { return caches_; }
  Symbols& symbols() const { return *graph_.symbols; }

  // Follows the inputs' shapes, and the values that decide shapes. False where a guard does not
  // hold or the arena would pass the limit. The plan then has to be placed again.
  bool bind(std::span<const TensorView> inputs, uint64_t arena_limit);
  bool is_bound_to(std::span<const TensorView> inputs) const;
  // Keeps the arena from now on as large as these inputs need it, if the plan takes them.
  void reserve(std::span<const TensorView> inputs, uint64_t arena_limit);

  // Before a run. An extent that the run counts is at its largest, or kUnknownExtent without one.
  Shape planned_output(size_t index) const;
  // Whether the run writes an input or output at the size that it has before the run.
  bool has_final_size(TensorId id) const;
  // Whether a run may give way to another plan, whose outputs can have other sizes.
  bool may_mispredict() const { return may_mispredict_; }

  // `arena` has at least memory().arena_bytes, aligned. Undoes every redirect().
  void place(std::span<std::byte> arena);

  std::span<std::byte> arena() const { return arena_; }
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
  void run(const ArenaSource& source, const Observer& after_step = {});

  // After a run has thrown Mispredicted. The first returns whether it has added anything.
  bool learn_counts(KnownCounts& known) const;
  bool ran_at_examples() const;
  std::string describe_latest_count() const;

 private:
  // What gets its extents when a stage begins.
  struct StageWork {
    // Flat, since the weights have pushed all else out of the cache by the next shape.
    std::vector<std::pair<int64_t*, Extent>> extents;        // of the views that it sets
    std::vector<std::pair<const TensorView*, int>> tensors;  // with their blocks
    std::vector<TensorId> values;
    std::vector<Step*> steps;
    Step* first_step = nullptr;  // which computes its symbols
    bool has_begun = false;      // in this run
  };
  // A block whose size follows the symbols.
  struct Growing {
    int block;
    size_t fixed = 0;      // bytes of its tensors that have none
    bool is_late = false;  // its size is known only in the run
    size_t need = 0;
    size_t first_need = 0;  // before any step has run
    size_t old_size = 0;
  };

  NodeNeeds add_step(const Node& node, const PlanContext& context, std::vector<bool>& over_read);
  void load_constant(TensorId id, WeightStore& weights, bool needs_slack);
  void assign_masks(const Masks& masks);
  void plan_stages(const OutsideArena& outside);
  void point_at_blocks();
  void run_counting(Step& step, const ArenaSource& source);
  size_t index_of(const Step& step) const {
    return static_cast<size_t>(step.node - graph_.nodes.data());
  }

  // In plan_binding.cpp.
  void bind_stage(int stage, bool with_steps);
  static void bind_kernel(Step& step);
  void bind_counting(Step& step, bool with_kernel);
  void restore_outputs(const Step& step);
  std::span<int64_t> found_by(const Step& step, size_t list);
  int bind_largest_counts(bool of_all, bool with_steps);
  size_t tight_bytes();
  bool keep_room(bool of_all, uint64_t arena_limit);
  void look_ahead(uint64_t arena_limit);
  void need(int block, size_t bytes);
  size_t lay_out(bool tight);
  void make_room(int now, const ArenaSource& source);
  void begin_stage(const Step& step);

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
  std::span<std::byte> arena_;
  std::vector<std::byte*> redirected_;  // by block
  size_t xnnpack_bytes_ = 0;
  std::vector<Cache> caches_;

  size_t given_inputs_;  // without the caches' stores
  int64_t tensor_limit_;
  bool is_bound_ = false;
  bool may_mispredict_ = false;
  bool reads_values_ = false;
  std::vector<Shape> bound_shapes_;
  std::vector<StageWork> stages_;
  std::vector<Growing> growing_;
  std::vector<int> growing_index_;  // by block; -1 for a fixed one
  Stacking stacking_;
  size_t reserved_bytes_ = 0;
  int foreseen_stages_ = 0;      // those whose guards hold at the largest counts
  bool follows_counts_ = false;  // the largest have once cost too much
  size_t largest_start_ = 0;     // of the arena before any count, since late blocks last shrank
  std::vector<Shape> largest_outputs_;
  std::vector<std::pair<size_t, size_t>> old_places_;  // offset and size, while blocks move
  std::vector<int64_t> found_;                         // one list of a stage
  int latest_stage_ = 0;
  Counts unplanned_counts_;  // of that stage, where its symbols cannot hold them
};

}  // namespace skiff
