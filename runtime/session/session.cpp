#include "runtime/session/session.h"

#include <algorithm>
#include <cstring>

#include "kernels/selection.h"
#include "platform/cores.h"
#include "platform/cpu.h"
#include "platform/float_mode.h"
#include "platform/interruption.h"
#include "platform/limit.h"
#include "runtime/custom/registration.h"
#include "runtime/ops/undoable.h"
#include "runtime/passes/kept_nodes.h"
#include "runtime/passes/specialize.h"
#include "runtime/session/declarations.h"

namespace skiff {
namespace {

Options with_model_half(Options options, const Options& model) {
  options.limits = model.limits;
  options.precision = model.precision;
  options.policy_flags = model.policy_flags;
  return options;
}

const char* layout_hint(const Tensor& declared, const Shape& shape) {
  if (shape.rank() != 4 || accepts(declared, shape)) return "";
  if (accepts(declared, permuted(shape, {0, 3, 1, 2}))) return " (channels first)";
  return accepts(declared, permuted(shape, {0, 2, 3, 1})) ? " (channels last)" : "";
}

bool overlap(const void* a, size_t a_size, const void* b, size_t b_size) {
  const auto first = reinterpret_cast<uintptr_t>(a);
  const auto second = reinterpret_cast<uintptr_t>(b);
  if (a == nullptr || b == nullptr || a_size == 0 || b_size == 0) return false;
  return first <= second ? second - first < a_size : first - second < b_size;
}

bool has_name(const Graph& graph, std::string_view name) {
  const auto is_named = [&](const auto& each) { return each.name == name; };
  const auto holds_name = [&](const Node& node) {
    return is_named(node) ||
           std::any_of(node.attributes.begin(), node.attributes.end(), [&](const Attribute& each) {
             return each.graph && has_name(*each.graph, name);
           });
  };
  return std::any_of(graph.tensors.begin(), graph.tensors.end(), is_named) ||
         std::any_of(graph.nodes.begin(), graph.nodes.end(), holds_name);
}

void check_bounded_names(const Graph& graph, const Options& options) {
  for (const auto& entry : options.largest_extents) {
    use(Component::changing_shapes);
    constexpr std::string_view kUnnamed = "count ";
    const bool is_number =
        entry.first.starts_with(kUnnamed) &&
        entry.first.find_first_not_of("0123456789", kUnnamed.size()) == std::string::npos;
    require_argument(is_number || has_name(graph, entry.first), "a largest extent is declared for ",
                     Quoted{entry.first},
                     ", which the model does not have; `skiff inspect` names its stages");
  }
}

void copy_bytes(void* to, const void* from, size_t size) {
  if (size != 0) std::memmove(to, from, size);
}

}  // namespace

Session::Session(std::shared_ptr<const Model> model, Options options)
    : model_(std::move(model)),
      options_(with_model_half(std::move(options), model_->options())),
      plain_(model_->entry(options_.entry)),
      pool_(options_.threads == 0 ? fast_core_count() : options_.threads, options_.share_threads),
      inputs_(plain_.inputs.size()),
      outputs_(plain_.outputs.size()),
      state_(model_->module(), plain_, options_) {
  double state_bytes = 0;
  for (Tie& tie : state_.ties) {
    inputs_[tie.input].tie = outputs_[tie.output].tie = &tie;
    if (is_fixed(tie.declared)) state_bytes += static_cast<double>(tie.declared.bytes());
  }
  check_state_bytes(state_bytes);
  control_.loop_iterations = options_.limits.loop_iterations;
  control_.seed = options_.seed;
  model_->check_file();
  if constexpr (has_operator("Custom")) require_registered(plain_, options_.operators);
  check_bounded_names(plain_, options_);
  resolve_kept_names(module(), options_);
  add_stored_extents(module(), options_);
  options_.cache_type = cache_type(module(), options_);
  views_.resize(inputs_.size() + state_.ties.size());
  start_at_largest_shapes();
  bool ready = true;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (!is_fixed(declared_input(index))) use(Component::changing_shapes);
    if (is_fixed(declared_input(index))) set_input_shape(index, declared_input(index).shape);
    ready = ready && (is_state(index) || inputs_[index].has_shape);
    // Where all shapes are fixed or bounded, one plan has to serve every run.
    if (!is_fixed(declared_input(index)) && !inputs_[index].largest)
      branches_ = Branches::masked_if_alike;
  }
  if (!ready) return;
  try {
    bind_outside_run();
    may_find_extents_ = plan()->symbols().failure.has_value();
  } catch (const Error&) {
    // It has turned out to need the value of an input, which comes later.
    const auto decides = [](const Input& input) { return input.decides_shapes; };
    if (std::none_of(inputs_.begin(), inputs_.end(), decides)) throw;
  }
}

Session::~Session() = default;

const Shape* Session::input_shape(size_t index) const {
  if (const Tie* tie = inputs_[index].tie) return tie->has_shape ? &tie->shape : nullptr;
  return inputs_[index].has_shape ? &inputs_[index].shape : nullptr;
}

size_t Session::input_bytes(size_t index) const {
  return static_cast<size_t>(input_shape(index)->elements()) *
         element_size(declared_input(index).type);
}

void Session::check_input(size_t index, DType type, const Shape& shape) const {
  const Tensor& declared = declared_input(index);
  const bool valid = std::all_of(shape.begin(), shape.end(), [](int64_t n) { return n >= 0; });
  if (type != declared.type || !valid || !accepts(declared, shape)) {
    fail(Status::invalid_argument, "input ", Quoted{declared.name}, " is ", type, " ", shape,
         ", but the model takes ", declared.type,
         declared.has_shape ? text(" ", declared.shape) : "", layout_hint(declared, shape));
  }
  const std::optional<Shape>& largest = inputs_[index].largest;
  if (largest && !std::equal(shape.begin(), shape.end(), largest->begin(), largest->end(),
                             std::less_equal())) {
    fail_at_limit("max_shape", "input ", Quoted{declared.name}, " is ", shape,
                  ", beyond its declared largest shape ", *largest);
  }
  if (static_cast<int64_t>(checked_bytes(type, shape)) > options_.limits.tensor_bytes) {
    fail_at_limit("max_tensor_bytes", "input ", Quoted{declared.name}, " ", shape,
                  " is above the limit of ", options_.limits.tensor_bytes, " bytes");
  }
  if (shape.rank() > options_.limits.rank) {
    fail_at_limit("max_rank", "input ", Quoted{declared.name}, " ", shape,
                  " is above the limit of rank ", options_.limits.rank);
  }
}

void Session::set_input_shape(size_t index, const Shape& shape) {
  Input& input = inputs_[index];
  if (input_shape(index) != nullptr && *input_shape(index) == shape) return;
  check_input(index, declared_input(index).type, shape);
  input.in_arena = input.is_staged = is_prepared_ = false;
  move_inputs_out_of_arena();
  if (input.tie != nullptr) return input.tie->start_as(shape);
  input.shape = shape;
  input.has_shape = true;
  input.bound = nullptr;
}

// With symbols, blocks move from one shape to the next, so a copy stays outside the arena. Null
// only makes room for it.
void Session::stage_input(size_t index, const void* data) {
  Input& input = inputs_[index];
  const size_t bytes = input_bytes(index);
  if (input.staged.data() == nullptr || input.staged.size() < bytes) {
    control_.check_unplanned("allocate a copy of an input");
    input.staged =
        Buffer(input.largest ? checked_bytes(declared_input(index).type, *input.largest) : bytes);
  }
  if (data != nullptr) copy_bytes(input.staged.data(), data, bytes);
}

void Session::set_input(size_t index, const TensorView& value) {
  check_input(index, value.type, value.shape);
  set_input_shape(index, value.shape);
  Input& input = inputs_[index];
  has_found_extents_ = false;
  if (input.tie != nullptr) {
    has_results_ = false;
    input.tie->assign(value);
  } else if (plan() != nullptr && plan()->symbols().empty() && lent_arena_.empty()) {
    copy_bytes(plan()->slot(plain_.inputs[index]), value.data, value.bytes());
    input.in_arena = true;
  } else {
    stage_input(index, value.data);
    input.is_staged = true;
  }
  input.bound = nullptr;
}

void Session::bind_input(size_t index, const TensorView& value) {
  if (is_state(index)) return set_input(index, value);
  check_input(index, value.type, value.shape);
  set_input_shape(index, value.shape);
  Input& input = inputs_[index];
  input.bound = value.data;
  input.in_arena = input.is_staged = has_found_extents_ = false;
  if (plans_.current() == nullptr || plans_.current()->symbols().empty()) input.staged = {};
}

void Session::bind_output(size_t index, void* data, size_t capacity) {
  outputs_[index].bound = data;
  outputs_[index].capacity = capacity;
  has_results_ = false;
}

const void* Session::input_data(size_t index) const {
  const Input& input = inputs_[index];
  if (input.tie != nullptr) return input.tie->current.data();
  if (input.bound != nullptr) return input.bound;
  if (input.in_arena) return plans_.current()->slot(plain_.inputs[index]);
  return input.is_staged ? input.staged.data() : nullptr;
}

void Session::describe_inputs() {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Tensor& declared = declared_input(index);
    require_argument(input_shape(index) != nullptr, "input ", Quoted{declared.name},
                     " needs a shape: the model leaves it open");
    views_[index] = {const_cast<void*>(input_data(index)), declared.type, *input_shape(index)};
  }
  TensorView* room = views_.data() + inputs_.size();
  for (const Tie& tie : state_.ties) {
    (room++)->shape = {tie.pitch};
    if (tie.pitch != 0) views_[tie.input].data = nullptr;
  }
}

void Session::with_request(FunctionRef<void(const PlanCache::Request&)> action) {
  size_t bytes = 0;
  for (size_t index = 0; index < inputs_.size(); ++index)
    bytes = std::max(bytes, is_state(index) ? 0 : views_[index].bytes());
  const auto compile_plan = [this](bool with_symbols, const KnownCounts& counts) {
    return compile(with_symbols, counts);
  };
  action({views_, budget().bytes, bytes, compile_plan});
}

void Session::bind() {
  may_leave_lent_arena_ = false;
  guess_state_shapes();
  describe_inputs();
  const auto is_laid_out = [](const Tie& tie) { return tie.laid_out; };
  const bool has_left_lent_arena = !lent_arena_.empty() && own_arena_.size() != 0;
  if (plan() != nullptr && plan()->is_bound_to(views_) && !has_left_lent_arena &&
      std::all_of(state_.ties.begin(), state_.ties.end(), is_laid_out)) {
    return;
  }
  const double start = monotonic_seconds();
  const int64_t compiled = compiles();
  is_prepared_ = false;
  move_inputs_out_of_arena();
  describe_inputs();
  with_request([this](const PlanCache::Request& request) { plans_.bind(request); });
  place_in_arena();
  if (compiles() == compiled) bind_seconds_ += monotonic_seconds() - start;
}

void Session::bind_outside_run() {
  control_.begin(0);
  model_->check_file();
  bind();
}

void Session::prepare() {
  has_found_extents_ = false;
  bind_outside_run();
  may_find_extents_ = true;
  // Such a plan ends at a count that it has guessed wrongly, and the run may not compile another.
  if (options_.prepared_only && plan()->symbols().failure) find_output_extents();
}

// A caller's buffer is used where it lies if the kernels can, and else copied.
void Session::connect_inputs() {
  Plan& plan = *plans_.current();
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const TensorId id = plan.graph().inputs[index];
    Input& input = inputs_[index];
    if (input.tie != nullptr) {
      plan.redirect(input.tie->store != kAbsent ? input.tie->store : id, input.tie->current.data());
      continue;
    }
    void* data = const_cast<void*>(input_data(index));
    require_argument(data != nullptr || input_bytes(index) == 0, "input ",
                     Quoted{declared_input(index).name}, " has not been set");
    if (data == nullptr ||
        (input.bound != nullptr &&
         (plan.needs_slack(id) || !is_aligned(data, element_size(plain_[id].type))))) {
      copy_bytes(plan.slot(id), data, input_bytes(index));
      data = plan.slot(id);
    }
    plan.redirect(id, data);
  }
}

void Session::connect_outputs(bool delivers) {
  Plan& plan = *plans_.current();
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const TensorId id = plan.graph().outputs[index];
    const Output& output = outputs_[index];
    const bool is_final = plan.has_final_size(id) && !plan.symbols().failure;
    bool direct = delivers && output.bound != nullptr && output.tie == nullptr && is_final;
    if (direct) {
      if (!plan.may_mispredict()) check_capacity(index, plan.view(id).bytes());
      direct = output.capacity >= plan.view(id).bytes() &&
               is_aligned(output.bound, element_size(plan.view(id).type)) &&
               !plan.needs_slack(id) && !plan.is_conditional(index);
    }
    for (size_t input = 0; direct && input < inputs_.size(); ++input) {
      direct = !overlap(output.bound, output.capacity, inputs_[input].bound, input_bytes(input));
    }
    for (size_t other = 0; output.bound != nullptr && other < index; ++other) {
      require_argument(
          !overlap(output.bound, output.capacity, outputs_[other].bound, outputs_[other].capacity),
          "the buffers of outputs ", other, " and ", index, " overlap");
    }
    const bool has_next = output.tie != nullptr && output.tie->store == kAbsent && is_final;
    plan.redirect(id, direct ? output.bound : (has_next ? output.tie->next.data() : plan.slot(id)));
  }
}

void Session::check_capacity(size_t index, size_t bytes) const {
  const Output& output = outputs_[index];
  require_argument(output.bound == nullptr || output.capacity >= bytes, "output ",
                   Quoted{declared_output(index).name}, " needs ", bytes,
                   " bytes, but its buffer has ", output.capacity);
}

Shape Session::next_shape(const Tie& tie) const {
  use(Component::state);
  const Plan& plan = *plans_.current();
  if (tie.store == kAbsent) return plan.view(plan.graph().outputs[tie.output]).shape;
  Shape shape = tie.shape;
  shape[tie.axis] = plan.symbols().value(tie.length);
  return shape;
}

// Nothing changes until all that can fail has been checked.
void Session::deliver_outputs() {
  const Plan& plan = *plans_.current();
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const Output& output = outputs_[index];
    const TensorId id = plan.graph().outputs[index];
    if (!plan.was_produced(index) || (output.tie == nullptr && output.bound == nullptr)) continue;
    if (output.tie == nullptr) {
      check_capacity(index, plan.view(id).bytes());
      continue;
    }
    const Shape shape = next_shape(*output.tie);
    output.tie->check_fits(shape);
    require_argument(output.bound == nullptr || output.capacity >= output.tie->bytes_of(shape),
                     "output ", Quoted{declared_output(index).name}, " has grown to ", shape,
                     ", beyond the ", output.capacity, " bytes of its buffer");
    if (!plan.has_final_size(id)) output.tie->reserve(shape);
  }
  state_.storage->commit();
  for (size_t index = 0; index < outputs_.size(); ++index) {
    if (!plan.was_produced(index)) continue;
    const Output& output = outputs_[index];
    const TensorId id = plan.graph().outputs[index];
    const TensorView& result = plan.view(id);
    if (Tie* const tie = output.tie) {
      if (!plan.has_final_size(id)) {
        tie->assign(result);
      } else {
        tie->shape = next_shape(*tie);
        if (tie->store == kAbsent) std::swap(tie->current, tie->next);
      }
      if (output.bound != nullptr) tie->copy_to(output.bound);
    } else if (output.bound != nullptr && output.bound != result.data) {
      copy_bytes(output.bound, result.data, result.bytes());
    }
  }
}

void Session::end_run(bool keeps_writes) {
  const Plan& plan = *plans_.current();
  const auto overwrites = [](const Cache& cache) { return cache.overwrites; };
  if (std::none_of(plan.caches().begin(), plan.caches().end(), overwrites)) return;
  use(Component::state);
  for (const Step& step : plan.steps()) {
    auto* const op = step.always_runs ? dynamic_cast<Undoable*>(step.op.get()) : nullptr;
    if (op != nullptr) op->end_run(keeps_writes);
  }
}

void Session::execute(const Plan::Observer& after_step, bool delivers) {
  forget_results();
  control_.begin(options_.deadline_ms);
  model_->check_file();
  const RunControl::InRun in_run(control_, options_.prepared_only && delivers);
  bind();
  const auto check_control = [this] { control_.check(); };
  const Interruptible::Check check(check_control);
  const Interruptible interruptible(&check);
  const auto enlarge = [this](size_t bytes) { return enlarge_arena(bytes, true); };
  const ArenaSource source{budget().bytes, enlarge};
  // The lender cannot have known what this run will count.
  may_leave_lent_arena_ = !options_.prepared_only;
  const auto attempt = [&](bool is_new_plan) {
    if (is_new_plan) place_in_arena();
    connect_inputs();
    connect_outputs(delivers);
    state_.storage->begin_run();
    try {
      plans_.current()->run(source, after_step);
    } catch (const Mispredicted&) {
      end_run(false);
      is_prepared_ = false;
      move_inputs_out_of_arena();
      describe_inputs();
      throw;
    } catch (...) {
      end_run(false);
      throw;
    }
    if (!delivers) end_run(false);
  };
  try {
    with_request([&](const PlanCache::Request& request) { plans_.run(request, attempt); });
  } catch (const Error& error) {
    // A run that fails leaves the session prepared.
    try {
      bind();
    } catch (const Error&) {
      is_prepared_ = false;
    }
    blame_inputs_for_run(error);
    throw;
  }
}

void Session::run(const Plan::Observer& after_step) {
  may_find_extents_ = false;
  execute(after_step, true);
  try {
    deliver_outputs();
  } catch (...) {
    end_run(false);
    throw;
  }
  end_run(true);
  has_results_ = true;
}

void Session::find_output_extents() {
  for (size_t index = 0; index < outputs_.size(); ++index) find_output_extents(index);
}

void Session::find_output_extents(size_t index) {
  bool is_needed = may_find_extents_ && !has_results_ && !has_found_extents_ &&
                   (plan()->symbols().failure || output_layout(index).elements() < 0);
  for (size_t input = 0; input < inputs_.size(); ++input)
    is_needed = is_needed && (input_data(input) != nullptr || input_bytes(input) == 0);
  if (!is_needed) return;
  use(Component::changing_shapes);
  // A lent arena may hold the results of another session.
  const std::span<std::byte> lent = lent_arena_;
  if (!lent.empty()) use_arena(nullptr, 0);
  const uint64_t draws = control_.draws();
  const auto restore = [&] {
    control_.rewind(draws);
    if (!lent.empty()) use_arena(lent.data(), lent.size());
  };
  try {
    execute({}, false);
  } catch (...) {
    restore();
    throw;
  }
  for (size_t each = 0; each < outputs_.size(); ++each)
    outputs_[each].found = plan()->view(plan()->graph().outputs[each]).shape;
  restore();
  has_found_extents_ = true;
}

bool Session::has_exact_layout(size_t index) const {
  return outputs_[index].tie == nullptr && !plan()->symbols().failure &&
         !plan()->may_mispredict() && plan()->has_final_size(plan()->graph().outputs[index]);
}

TensorView Session::output_layout(size_t index) const {
  const Plan& plan = *plans_.current();
  const Output& output = outputs_[index];
  const TensorId id = plan.graph().outputs[index];
  const Tie* tie = output.tie;
  if (was_produced(index))
    return {nullptr, plan.view(id).type, tie != nullptr ? tie->shape : plan.view(id).shape};
  if (tie != nullptr && tie->store != kAbsent) {
    Shape room = tie->shape;
    room[tie->axis] = plan.view(tie->store).shape[tie->axis];
    return {nullptr, tie->declared.type, room};
  }
  Shape shape = plan.planned_output(index);
  if (plan.symbols().failure) {
    const Tensor& declared = declared_output(index);
    shape = declared.has_shape ? declared.shape : Shape{kUnknownExtent};
  }
  if (has_found_extents_ && shape.elements() < 0) shape = output.found;
  if (tie != nullptr && tie->room != 0 && tie->growing_axis >= 0)
    shape[tie->growing_axis] = tie->room;
  return {nullptr, plan.view(id).type, shape};
}

TensorView Session::output(size_t index) const {
  TensorView view = output_layout(index);
  if (!was_produced(index)) return view;
  const Output& output = outputs_[index];
  if (output.tie != nullptr) {
    view.data = output.tie->in_one_piece();
  } else if (output.keeper != nullptr) {
    view.data = output.keeper->kept_output();
  } else {
    view.data = plans_.current()->view(plans_.current()->graph().outputs[index]).data;
  }
  return view;
}

void Session::reset_state() {
  forget_results();
  state_.reset();
}

void Session::truncate_caches(int64_t length) {
  require_argument(length >= 0, "a cache cannot have a length of ", length);
  int64_t longest = 0;
  for (const Tie& tie : state_.ties) {
    const int axis = length_axis(tie);
    if (axis < 0) continue;
    require_argument(length <= tie.shape[axis], "the cache ", Quoted{tie.declared.name},
                     " has a length of ", tie.shape[axis], ", and cannot be cut to ", length);
    longest = std::max(longest, tie.shape[axis]);
  }
  require_argument(length <= longest, "the session has no cache that could be cut to ", length);
  forget_results();
  for (Tie& tie : state_.ties) {
    if (const int axis = length_axis(tie); axis >= 0) tie.truncate(axis, length);
  }
}

void Session::restore_state(std::span<const std::byte> saved) {
  state_.restore(saved, module(), options_.limits);
  forget_results();
}

void Session::share_storage(const Session& other) {
  require_argument(model_ == other.model_, "sessions of different models cannot share state");
  const bool was_prepared = plan() != nullptr;
  move_inputs_out_of_arena();
  is_prepared_ = false;
  plans_.clear();
  const std::shared_ptr<Storage> own = std::exchange(state_.storage, other.state_.storage);
  try {
    if (was_prepared) bind_outside_run();
  } catch (...) {
    state_.storage = own;
    throw;
  }
}

}  // namespace skiff
