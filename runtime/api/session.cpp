#include "runtime/api/session.h"

#include <algorithm>
#include <cstring>

#include "platform/cores.h"
#include "platform/cpu.h"
#include "platform/float_mode.h"
#include "platform/interruption.h"
#include "platform/limit.h"
#include "runtime/passes/specialize.h"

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

void copy_bytes(void* to, const void* from, size_t size) {
  if (size != 0) std::memmove(to, from, size);
}

}  // namespace

Session::Session(std::shared_ptr<const Model> model, Options options)
    : model_(std::move(model)),
      options_(with_model_half(std::move(options), model_->options())),
      plain_(model_->entry(options_.entry)),
      pool_(options_.threads == 0 ? fast_core_count() : options_.threads),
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
  const std::vector<bool> deciding = inputs_that_decide_shapes(plain_);
  start_at_largest_shapes();
  bool ready = true;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (is_fixed(declared_input(index))) set_input_shape(index, declared_input(index).shape);
    inputs_[index].decides_shapes = deciding[index];
    ready = ready && (is_state(index) || (inputs_[index].has_shape && !deciding[index]));
  }
  if (!ready) return;
  try {
    prepare();
  } catch (const Error&) {
    // It has turned out to need the value of an input, which comes later.
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (decides_shapes(index) && !deciding[index]) return;
    }
    throw;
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
  input.in_arena = has_results_ = false;
  if (!plan_fits_shape(index, shape)) discard_plan();
  if (input.tie != nullptr) return input.tie->start_as(shape);
  input.shape = shape;
  input.has_shape = true;
  input.bound = nullptr;
  input.staged = {};
}

void Session::set_input(size_t index, const TensorView& value) {
  check_input(index, value.type, value.shape);
  set_input_shape(index, value.shape);
  Input& input = inputs_[index];
  if (input.tie != nullptr) {
    has_results_ = false;
    input.tie->assign(value);
  } else if (plan_ && !input.decides_shapes && lent_arena_.empty()) {
    copy_bytes(plan_->slot(plain_.inputs[index]), value.data, value.bytes());
    input.in_arena = true;
  } else {
    if (input.staged.data() == nullptr) input.staged = Buffer(value.bytes());
    copy_bytes(input.staged.data(), value.data, value.bytes());
  }
  input.bound = nullptr;
}

void Session::bind_input(size_t index, const TensorView& value) {
  if (is_state(index)) return set_input(index, value);
  check_input(index, value.type, value.shape);
  set_input_shape(index, value.shape);
  Input& input = inputs_[index];
  input.bound = value.data;
  input.staged = {};
  input.in_arena = false;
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
  if (input.in_arena) return plan_->slot(plain_.inputs[index]);
  require_argument(input.staged.data() != nullptr || (input.has_shape && input_bytes(index) == 0),
                   "input ", Quoted{declared_input(index).name}, " has not been set");
  return input.staged.data();
}

bool Session::plan_fits_shape(size_t index, const Shape& shape) const {
  const Input& input = inputs_[index];
  if (!plan_ || shape.rank() != input.most.rank()) return false;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] < input.least[axis] || shape[axis] > input.most[axis]) return false;
  }
  return true;
}

bool Session::plan_fits_inputs() const {
  if (draws_are_used_) return false;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Tie* tie = inputs_[index].tie;
    if (tie != nullptr && !(tie->has_shape && tie->laid_out && plan_fits_shape(index, tie->shape)))
      return false;
    const Blob& planned = inputs_[index].planned_value;
    if (planned.size != 0 && std::memcmp(input_data(index), planned.data, planned.size) != 0) {
      return false;
    }
  }
  return true;
}

void Session::discard_plan() {
  move_inputs_out_of_arena();
  plan_.reset();
}

void Session::prepare() {
  if (plan_ && plan_fits_inputs()) return;
  control_.begin(0);
  model_->check_file();
  replan();
}

// The deadline does not end this, or a run that has to prepare might never get further.
void Session::replan() {
  const auto check_cancel = [this] { control_.check_cancel(); };
  const Interruptible::Check check(check_cancel);
  const Interruptible interruptible(&check);
  // Folding must not depend on how the caller treats denormals.
  const FloatMode mode(false);
  discard_plan();
  std::unique_ptr<Plan> plan;
  try {
    plan = make_plan();
  } catch (const Error& error) {
    blame_inputs_for_plan(error);
    throw;
  }
  place_in_arena(*plan);
  plan_ = std::move(plan);
  for (size_t index = 0; index < outputs_.size(); ++index) {
    outputs_[index].keeper = nullptr;
    for (const Step& step : plan_->steps()) {
      if (step.session_op != nullptr && step.session_op->kept_output() != nullptr &&
          step.node->output() == plan_->graph().outputs[index]) {
        outputs_[index].keeper = step.session_op;
      }
    }
  }
  check_cancel();
}

// A caller's buffer is used where it lies if the kernels can, and else copied.
void Session::connect_inputs() {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (inputs_[index].decides_shapes) continue;
    const TensorId id = plan_->graph().inputs[index];
    const Tie* tie = inputs_[index].tie;
    if (tie != nullptr && tie->store != kAbsent) {
      plan_->view(id).shape[0] = tie->shape[tie->axis];
      plan_->redirect(tie->store, tie->current.data());
      continue;
    }
    if (plan_->graph()[id].dynamic) plan_->view(id).shape = *input_shape(index);
    if (tie != nullptr) {
      plan_->redirect(id, tie->current.data());
      continue;
    }
    void* data = const_cast<void*>(input_data(index));
    if (!inputs_[index].in_arena && (data == nullptr || plan_->needs_slack(id) ||
                                     !is_aligned(data, element_size(plain_[id].type)))) {
      copy_bytes(plan_->slot(id), data, input_bytes(index));
      data = plan_->slot(id);
    }
    plan_->redirect(id, data);
  }
}

void Session::connect_outputs() {
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const TensorId id = plan_->graph().outputs[index];
    const Output& output = outputs_[index];
    const bool in_place = output.tie != nullptr && output.tie->store != kAbsent;
    bool direct = output.bound != nullptr;
    if (direct) {
      const Tensor& planned = plan_->graph()[in_place ? output.tie->store : id];
      require_argument(
          output.capacity >= planned.bytes() || (output.tie && plan_->graph()[id].dynamic),
          "output ", Quoted{declared_output(index).name}, " needs ", planned.bytes(),
          " bytes, but its buffer has ", output.capacity);
      direct = is_aligned(output.bound, element_size(planned.type)) && !plan_->needs_slack(id) &&
               !plan_->is_conditional(index) && output.tie == nullptr;
    }
    for (size_t input = 0; direct && input < inputs_.size(); ++input) {
      direct = !overlap(output.bound, output.capacity, inputs_[input].bound, input_bytes(input));
    }
    for (size_t other = 0; output.bound != nullptr && other < index; ++other) {
      require_argument(
          !overlap(output.bound, output.capacity, outputs_[other].bound, outputs_[other].capacity),
          "the buffers of outputs ", other, " and ", index, " overlap");
    }
    void* own = output.tie != nullptr && !in_place ? output.tie->next.data() : plan_->slot(id);
    plan_->redirect(id, direct ? output.bound : own);
  }
}

// Nothing changes until all that can fail has been checked.
void Session::deliver_outputs() {
  const auto result_of = [&](size_t index) -> const TensorView& {
    return plan_->view(plan_->graph().outputs[index]);
  };
  for (const Tie& tie : state_.ties) {
    if (!plan_->was_produced(tie.output)) continue;
    const Shape shape = tie.shape_after(result_of(tie.output));
    tie.check_fits(shape);
    const Output& output = outputs_[tie.output];
    require_argument(output.bound == nullptr || output.capacity >= tie.bytes_of(shape), "output ",
                     Quoted{declared_output(tie.output).name}, " has grown to ", shape,
                     ", beyond the ", output.capacity, " bytes of its buffer");
  }
  state_.storage->commit();
  for (size_t index = 0; index < outputs_.size(); ++index) {
    if (!plan_->was_produced(index)) continue;
    const Output& output = outputs_[index];
    const TensorView& result = result_of(index);
    if (output.tie != nullptr) output.tie->advance(result);
    if (output.bound == nullptr || output.bound == result.data) continue;
    if (output.tie != nullptr) {
      output.tie->copy_to(output.bound);
    } else {
      copy_bytes(output.bound, result.data, result.bytes());
    }
  }
}

void Session::run(const Plan::Observer& after_step) {
  has_results_ = false;
  control_.begin(options_.deadline_ms);
  model_->check_file();
  if (!plan_ || !plan_fits_inputs()) replan();
  connect_inputs();
  connect_outputs();
  draws_are_used_ = drawn_.has_value();
  state_.storage->begin_run();
  const auto check_control = [this] { control_.check(); };
  const Interruptible::Check check(check_control);
  const Interruptible interruptible(&check);
  try {
    plan_->run(after_step);
  } catch (const Error& error) {
    blame_inputs_for_run(error);
    throw;
  }
  deliver_outputs();
  has_results_ = true;
}

TensorView Session::output_layout(size_t index) const {
  const Tie* tie = outputs_[index].tie;
  TensorId id = plan_->graph().outputs[index];
  if (tie != nullptr && was_produced(index)) return {nullptr, tie->declared.type, tie->shape};
  if (tie != nullptr && tie->store != kAbsent) id = tie->store;
  const Tensor& planned = plan_->graph()[id];
  return {nullptr, planned.type, was_produced(index) ? plan_->view(id).shape : planned.shape};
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
    view.data = plan_->view(plan_->graph().outputs[index]).data;
  }
  return view;
}

void Session::reset_state() {
  has_results_ = false;
  state_.reset();
}

void Session::restore_state(std::span<const std::byte> saved) {
  state_.restore(saved, module(), options_.limits);
  has_results_ = false;
}

void Session::share_storage(const Session& other) {
  require_argument(model_ == other.model_, "sessions of different models cannot share state");
  const bool was_prepared = plan_ != nullptr;
  discard_plan();
  const std::shared_ptr<Storage> own = std::exchange(state_.storage, other.state_.storage);
  try {
    if (was_prepared) prepare();
  } catch (...) {
    state_.storage = own;
    throw;
  }
}

}  // namespace skiff
