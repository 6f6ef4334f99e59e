// From a session's inputs and state to a plan.
#include <algorithm>

#include "runtime/api/blame.h"
#include "runtime/api/session.h"
#include "runtime/control/growth.h"
#include "runtime/passes/optimize.h"

namespace skiff {
namespace {

// A cache without a declared length starts with room for this many, and doubles when that is used.
constexpr int64_t kLeastRoom = 256;

// Whether other shapes or values could succeed where these have failed.
bool follows_from_inputs(const Error& error) {
  return breaks_rule(error) || error.status() == Status::unsupported;
}

// What steps keep outside the arena.
double kept_bytes(const Plan& plan) {
  double total = 0;
  for (const Step& step : plan.steps()) {
    if (step.session_op == nullptr) continue;
    if (const Plan* nested = step.session_op->nested_plan()) total += kept_bytes(*nested);
    if (step.session_op->kept_output() != nullptr) {
      total += static_cast<double>(step.call.in().bytes());
    }
  }
  return total;
}

// A state's shape with its open extents filled in: from the input that names the same extent, or
// else as the batch. `unnamed` receives the last axis of the second kind.
Shape suggested_shape(const Session& session, const Tensor& state, int& unnamed) {
  require_argument(state.has_shape, "the state ", Quoted{state.name},
                   " needs a shape: the model leaves it open");
  std::map<std::string_view, int64_t> named;
  std::optional<int64_t> batch;
  for (size_t index = 0; index < session.input_count(); ++index) {
    const Tensor& input = session.declared_input(index);
    const Shape* shape = session.input_shape(index);
    if (session.is_state(index) || shape == nullptr || input.shape.empty()) continue;
    if (!batch) batch = input.shape[0] == kUnknownExtent ? (*shape)[0] : 1;
    for (size_t axis = 0; axis < input.extent_names.size(); ++axis) {
      named.emplace(input.extent_names[axis], (*shape)[static_cast<int>(axis)]);
    }
  }
  named.erase("");
  Shape shape = state.shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != kUnknownExtent) continue;
    const auto same =
        state.extent_names.empty() ? named.end() : named.find(state.extent_names[axis]);
    shape[axis] = same != named.end() ? same->second : batch.value_or(1);
    if (same == named.end()) unnamed = axis;
  }
  return shape;
}

}  // namespace

std::vector<InputFacts> Session::input_facts() {
  std::vector<InputFacts> facts(inputs_.size());
  for (size_t index = 0; index < inputs_.size(); ++index) {
    Input& input = inputs_[index];
    require_argument(input_shape(index) != nullptr, "input ", Quoted{declared_input(index).name},
                     " needs a shape: the model leaves it open");
    facts[index].shape = input.least = input.most = *input_shape(index);
    if (!input.decides_shapes) continue;
    if (input.tie != nullptr) input.tie->lay_out(0, 0, 0);
    input.planned_value = Blob::copy_of(input_data(index), input_bytes(index));
    facts[index].value = Constant(input.planned_value);
  }
  return facts;
}

// A state that the caller has given no shape starts empty if it then grows, and else as zeros.
Graph Session::specialize_with_state() {
  struct Guess {
    Tie* tie;
    Shape shape;
    int open_axis;
  };
  std::vector<Guess> guesses;
  double bytes = 0;
  for (Tie& tie : state_.ties) {
    if (tie.has_shape && !tie.guessed) continue;
    int open_axis = -1;
    const Shape shape = suggested_shape(*this, tie.declared, open_axis);
    bytes += static_cast<double>(tie.bytes_of(shape));
    if (!tie.has_shape || *tie.guessed != shape) guesses.push_back({&tie, shape, open_axis});
  }
  check_state_bytes(bytes);
  const auto start = [&](const Guess& guess, bool empty) {
    Shape shape = guess.shape;
    if (empty && guess.open_axis >= 0) shape[guess.open_axis] = 0;
    check_input(guess.tie->input, guess.tie->declared.type, shape);
    guess.tie->start_as(shape);
    guess.tie->guessed = guess.shape;
  };
  const auto is_open = [](const Guess& guess) { return guess.open_axis >= 0; };
  if (std::none_of(guesses.begin(), guesses.end(), is_open)) {
    for (const Guess& guess : guesses) start(guess, true);
    return specialize(graph_to_plan(), input_facts(), options_);
  }
  try {
    for (const Guess& guess : guesses) start(guess, true);
    try {
      Graph graph = specialize(graph_to_plan(), input_facts(), options_);
      std::erase_if(guesses, [&](const Guess& guess) {
        return !is_open(guess) || graph[graph.outputs[guess.tie->output]].shape.elements() != 0;
      });
      if (guesses.empty()) return graph;
    } catch (const Error& error) {
      if (!follows_from_inputs(error)) throw;
    }
    for (const Guess& guess : guesses) start(guess, false);
    return specialize(graph_to_plan(), input_facts(), options_);
  } catch (...) {
    for (const Guess& guess : guesses) guess.tie->has_shape = false;
    throw;
  }
}

// Replaces the graph by one that serves until the caches are full, where the model allows that.
bool Session::make_room_to_grow(Graph& graph, std::vector<Cache>& caches, GrowingAxes& reshapes) {
  int64_t room = kMaxExtent;
  int64_t before = 0;
  int64_t after = 0;
  for (const Cache& cache : caches) {
    const Tie& tie = *inputs_[cache.input].tie;
    before = tie.shape[cache.axis];
    after = graph[graph.outputs[cache.output]].shape[cache.axis];
    room = std::min(room,
                    tie.largest ? (*tie.largest)[cache.axis] - after : std::max(after, kLeastRoom));
  }
  // A prompt comes once, and is faster with fixed shapes.
  if (caches.empty() || room == 0 || (before == 0 && after > 1)) return false;

  std::vector<InputFacts> facts = input_facts();
  for (const Cache& cache : caches) {
    facts[cache.input].shape[cache.axis] += room;
    facts[cache.input].dynamic = true;
  }
  // An input that is as long as the cache, such as an attention mask, will grow with it.
  for (size_t index = 0; before != 0 && index < inputs_.size(); ++index) {
    const Tensor& declared = declared_input(index);
    Shape& shape = facts[index].shape;
    for (int axis = shape.rank() == 1 ? 0 : 1; axis < shape.rank(); ++axis) {
      const bool open = !declared.has_shape || declared.shape[axis] == kUnknownExtent;
      if (!open || shape[axis] != after || is_state(index) || decides_shapes(index)) continue;
      shape[axis] += room;
      facts[index].dynamic = true;
    }
  }
  try {
    graph = specialize_growing(graph_to_plan(), graph, facts, options_, reshapes);
  } catch (const Error& error) {
    if (!follows_from_inputs(error)) throw;
    return false;
  }
  for (size_t index = 0; index < inputs_.size(); ++index) inputs_[index].most = facts[index].shape;
  return true;
}

std::unique_ptr<Plan> Session::plan_for_inputs() {
  Graph graph = specialize_with_state();
  std::vector<Cache> caches;
  for (Tie& tie : state_.ties) {
    const Tensor& result = graph[graph.outputs[tie.output]];
    require_argument(result.type == tie.declared.type, "output ",
                     Quoted{declared_output(tie.output).name}, " is ", result.type,
                     ", and cannot feed input ", Quoted{tie.declared.name}, ", which is ",
                     tie.declared.type);
    if (result.dynamic) continue;
    tie.check_fits(result.shape);
    const int axis = growing_axis(tie.shape, result.shape);
    tie.growing_axis = axis;
    if (axis < 0) continue;
    if (tie.initial.rank() == tie.shape.rank()) tie.initial[axis] = 0;
    if (!decides_shapes(tie.input)) caches.push_back({tie.input, tie.output, axis});
  }
  GrowingAxes reshapes;
  const bool grows = make_room_to_grow(graph, caches, reshapes);
  if (options_.optimize) optimize(graph, options_);
  if (grows) append_in_place(graph, caches, reshapes, options_);

  for (Tie& tie : state_.ties) tie.store = kAbsent;
  for (const Cache& cache : caches) {
    if (cache.store == kAbsent) continue;
    Tie& tie = *inputs_[cache.input].tie;
    tie.lay_out(cache.axis, graph[cache.store].shape[cache.axis], graph[cache.store].bytes());
    tie.store = cache.store;
    tie.next = {};
  }
  OutsideArena outside;
  for (size_t index = inputs_.size(); index < graph.inputs.size(); ++index) {
    outside.inputs.push_back(index);
  }
  for (Tie& tie : state_.ties) {
    if (tie.store != kAbsent) continue;
    const size_t bytes =
        std::max(graph[graph.inputs[tie.input]].bytes(), graph[graph.outputs[tie.output]].bytes());
    tie.lay_out(0, 0, bytes);
    if (tie.next.data() == nullptr || tie.next.size() < bytes) tie.next = Buffer(bytes);
    outside.inputs.push_back(tie.input);
    outside.outputs.push_back(tie.output);
  }
  const PlanContext context{options_, model_->policy(), model_->weights(),
                            pool_,    control_,         state_.storage.get()};
  std::unique_ptr<Plan> plan = plan_within_arena([&](Budget budget) {
    return plan_within(budget, graph, context, [&](Graph chosen) {
      return std::make_unique<Plan>(std::move(chosen), context, outside);
    });
  });
  check_state_bytes(static_cast<double>(state_.held_bytes()) + kept_bytes(*plan));
  return plan;
}

// What cannot be planned for every value of a flag may still be planned for each.
std::unique_ptr<Plan> Session::make_plan() {
  drawn_ = with_deciding_draws(plain_, control_);
  draws_are_used_ = false;
  try {
    return plan_for_inputs();
  } catch (const Error& error) {
    if (!follows_from_inputs(error)) throw;
    const std::vector<bool> deciding = inputs_that_decide_shapes(plain_, Deciding::with_settings);
    bool more = false;
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (deciding[index] && !std::exchange(inputs_[index].decides_shapes, true)) more = true;
    }
    if (!more) throw;
  }
  return plan_for_inputs();
}

}  // namespace skiff
