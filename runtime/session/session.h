// One entry of a model with its arena, its threads and its current shapes. It serves one thread at
// a time.
#pragma once

#include <memory>
#include <vector>

#include "runtime/passes/options.h"
#include "runtime/passes/specialize.h"
#include "runtime/schedule/budget.h"
#include "runtime/schedule/plan_cache.h"
#include "runtime/session/model.h"
#include "runtime/session/state.h"

namespace skiff {

class Session {
 public:
  // Prepares at once where the model fixes all shapes. Takes the model's half of the options from
  // the model.
  Session(std::shared_ptr<const Model> model, Options options);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  const Module& module() const { return model_->module(); }
  const Graph& entry() const { return plain_; }
  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return outputs_.size(); }
  // As the model declares them.
  const Tensor& declared_input(size_t index) const { return plain_[plain_.inputs[index]]; }
  const Tensor& declared_output(size_t index) const { return plain_[plain_.outputs[index]]; }
  // Null while it is not known.
  const Shape* input_shape(size_t index) const;
  // From the option max_shape or the file. A session starts at this shape.
  const std::optional<Shape>& largest_input_shape(size_t index) const {
    return inputs_[index].largest;
  }
  // Whether prepare() has been found to need the input's values.
  bool decides_shapes(size_t index) const { return inputs_[index].decides_shapes; }

  // Whether an output feeds the input, so that the caller need not. Setting or binding such an
  // input replaces the state, once; giving it a new shape makes it zeros.
  bool is_state(size_t index) const { return inputs_[index].tie != nullptr; }

  // A new shape forgets the input's data.
  void set_input_shape(size_t index, const Shape& shape);
  // Copies the elements. They stay for later runs.
  void set_input(size_t index, const TensorView& value);
  // Reads the caller's elements in every run from now on.
  void bind_input(size_t index, const TensorView& value);
  // Writes to the caller's buffer in every run from now on; null ends that.
  void bind_output(size_t index, void* data, size_t capacity);

  // Binds a plan to the inputs, and compiles one if it has none that fits.
  void prepare();
  void run(const Plan::Observer& after_step = {});
  // Ends either of the two. The one call that another thread may make meanwhile.
  void cancel() { control_.cancel(); }

  // Works in the caller's memory from now on, or with null in its own again. Between runs, nothing
  // but the last results is kept there. Plans afresh if the plan does not fit.
  void use_arena(void* data, size_t bytes);
  // Of the arena that the session itself has allocated.
  size_t own_arena_bytes() const { return own_arena_.size(); }
  // What a prepared session holds beside the arena and the weights.
  size_t other_bytes() const;
  // Of all its plans.
  size_t weight_bytes() const;

  int64_t compiles() const { return control_.compiles; }
  // Spent in following new shapes without compiling, but for the stages within a run.
  double bind_seconds() const { return bind_seconds_; }

  // Null unless prepared.
  const Plan* plan() const { return is_prepared_ ? plans_.current() : nullptr; }
  const Options& options() const { return options_; }
  int threads() const { return pool_.threads(); }
  // Needs a plan. Has data only after a run that succeeded, and until the next call that changes
  // the session.
  TensorView output(size_t index) const;
  // The same without the data, which for a cache that grows in place would be a copy. Before a
  // run, an extent that depends on data is at its largest, or kUnknownExtent if it has no largest.
  TensorView output_layout(size_t index) const;
  // Whether a run will give the output that very shape.
  bool has_exact_layout(size_t index) const;
  // Between prepare() and a run, with the inputs set: if this output has extents without a largest,
  // finds those of all outputs, by a run that changes nothing.
  void find_output_extents(size_t index);
  void find_output_extents();
  bool has_results() const { return has_results_; }
  // After a run that succeeded: false where the output's mask was off.
  bool was_produced(size_t index) const {
    return has_results_ && plans_.current()->was_produced(index);
  }

  // The state is the tied inputs and the stored values. A run that fails leaves it as it was.
  void reset_state();
  // Cuts every state that runs lengthen back to `length`, without compiling or allocating. Fails,
  // and changes nothing, if one is shorter.
  void truncate_caches(int64_t length);
  size_t saved_state_bytes() const { return state_.saved_bytes(); }
  void save_state(std::byte* to) const { state_.save(to); }
  void restore_state(std::span<const std::byte> saved);
  // From now on uses the stored values of `other`, a session of the same model.
  void share_storage(const Session& other);

 private:
  struct Input {
    Shape shape;
    bool has_shape = false;
    bool decides_shapes = false;
    const void* bound = nullptr;
    Buffer staged;  // for a copy that has no slot in the arena, or none yet
    bool is_staged = false;
    bool in_arena = false;         // its slot holds a copy
    std::optional<Shape> largest;  // declared; a state's is with its tie
    Tie* tie = nullptr;            // which then holds its shape and its data
  };
  struct Output {
    void* bound = nullptr;
    size_t capacity = 0;
    Tie* tie = nullptr;
    const SessionOperator* keeper = nullptr;  // where a step keeps it outside the arena
    Shape found;                              // by find_output_extents()
  };

  void check_input(size_t index, DType type, const Shape& shape) const;
  size_t input_bytes(size_t index) const;
  const void* input_data(size_t index) const;  // null while it is not set
  void forget_results() { has_results_ = has_found_extents_ = false; }
  void stage_input(size_t index, const void* data);
  void describe_inputs();
  void bind();
  void bind_outside_run();
  void with_request(FunctionRef<void(const PlanCache::Request&)> action);
  void execute(const Plan::Observer& after_step, bool delivers);
  void connect_inputs();
  void connect_outputs(bool delivers);
  void check_capacity(size_t index, size_t bytes) const;
  Shape next_shape(const Tie& tie) const;
  void deliver_outputs();
  void end_run(bool keeps_writes);

  // In session_memory.cpp.
  void start_at_largest_shapes();
  void check_state_bytes(double bytes) const;
  void move_inputs_out_of_arena();
  Budget budget() const;
  std::unique_ptr<Plan> plan_within_arena(FunctionRef<std::unique_ptr<Plan>(Budget budget)> plan);
  std::span<std::byte> enlarge_arena(size_t bytes, bool keeps_bytes);
  bool gives_arena_back(size_t need);
  void place_in_arena();
  void lay_out_state();

  // In session_planning.cpp.
  void guess_state_shapes();
  bool seems_filled_once(const Tie& tie, int axis) const;
  int length_axis(const Tie& tie) const;
  Example example_for(bool with_symbols, const KnownCounts& counts);
  Graph specialize_for(Example& example);
  std::optional<Graph> specialize_without_empty_inputs();
  bool inputs_are_largest() const;
  Graph specialize_with_state(bool with_symbols, const KnownCounts& counts);
  std::vector<Cache> find_caches(const Graph& graph);
  void reserve_for_growth(Plan& plan);
  std::unique_ptr<Plan> make_plan(bool with_symbols, const KnownCounts& counts,
                                  bool is_tight = false);
  std::unique_ptr<Plan> compile(bool with_symbols, const KnownCounts& counts);

  // In session_errors.cpp. Each throws in place of `error` where the inputs are its cause.
  void blame_inputs_for_plan(const Error& error) const;
  void blame_inputs_for_run(const Error& error) const;
  [[noreturn]] void fail_on_inputs(const std::vector<size_t>& blamed, const Error& error) const;

  std::shared_ptr<const Model> model_;
  Options options_;
  const Graph& plain_;
  ThreadPool pool_;
  RunControl control_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  State state_;
  Buffer own_arena_;
  std::span<std::byte> lent_arena_;
  bool arena_is_for_largest_ = false;
  bool has_shrunk_ = false;
  int64_t small_shapes_ = 0, patience_ = 0;  // in a row; how many it takes to shrink
  PlanCache plans_{control_};
  // The inputs, and then for each tie an empty tensor whose extent is the room of its cache.
  std::vector<TensorView> views_;
  Branches branches_ = Branches::masked;
  std::vector<Key> branches_apart_;
  bool may_find_extents_ = false;  // from prepare() to the next run
  bool may_leave_lent_arena_ = false;
  bool is_prepared_ = false;
  bool has_results_ = false;
  bool has_found_extents_ = false;
  double bind_seconds_ = 0;
};

}  // namespace skiff
