// From a session's inputs and state to a plan.
#include <algorithm>
#include <bit>

#include "kernels/selection.h"
#include "platform/float_mode.h"
#include "platform/interruption.h"
#include "runtime/graph/structure.h"
#include "runtime/ops/extents.h"
#include "runtime/passes/caches.h"
#include "runtime/session/blame.h"
#include "runtime/session/session.h"

namespace skiff {
namespace {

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

std::string_view name_of_axis(const Tensor& tensor, int axis) {
  return axis < std::ssize(tensor.extent_names) ? std::string_view(tensor.extent_names[axis]) : "";
}

// What an input that is no state has on an axis of this name; -1 if none has it.
int64_t extent_named(const Session& session, std::string_view name) {
  for (size_t index = 0; index < session.input_count() && !name.empty(); ++index) {
    const Shape* shape = session.input_shape(index);
    if (session.is_state(index) || shape == nullptr) continue;
    for (int axis = 0; axis < shape->rank(); ++axis) {
      if (name_of_axis(session.declared_input(index), axis) == name) return (*shape)[axis];
    }
  }
  return -1;
}

int64_t batch_of(const Session& session) {
  for (size_t index = 0; index < session.input_count(); ++index) {
    const Tensor& input = session.declared_input(index);
    const Shape* shape = session.input_shape(index);
    if (session.is_state(index) || shape == nullptr || input.shape.empty()) continue;
    return input.shape[0] == kUnknownExtent ? (*shape)[0] : 1;
  }
  return 1;
}

// A state's shape with its open extents filled in: from the input that names the same extent, or
// else as the batch. Of the second kind, one may grow: that whose name its output does not keep, or
// else the last. An axis that keeps its name beside one that does not has its declared extent.
Shape suggested_shape(const Session& session, Tie& tie) {
  const Tensor& state = tie.declared;
  require_argument(state.has_shape, "the state ", Quoted{state.name},
                   " needs a shape: the model leaves it open");
  const Tensor& output = session.declared_output(tie.output);
  Shape shape = state.shape;
  uint32_t unnamed = 0, renamed = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != kUnknownExtent) continue;
    const std::string_view name = name_of_axis(state, axis), later = name_of_axis(output, axis);
    shape[axis] = extent_named(session, name);
    if (shape[axis] >= 0) continue;
    shape[axis] = batch_of(session);
    unnamed |= uint32_t{1} << axis;
    if (!name.empty() && !later.empty() && name != later) renamed |= uint32_t{1} << axis;
  }
  tie.open_axis = static_cast<int>(std::bit_width(renamed != 0 ? renamed : unnamed)) - 1;
  for (int axis = 1; renamed != 0 && axis < shape.rank(); ++axis) {
    if (((unnamed & ~renamed) >> axis & 1) == 0) continue;
    if (tie.largest) shape[axis] = (*tie.largest)[axis];
    if (axis < output.shape.rank() && output.shape[axis] >= 0) shape[axis] = output.shape[axis];
  }
  return shape;
}

void start_as_guessed(Tie& tie, const Shape& guess) {
  Shape shape = guess;
  if (tie.open_axis >= 0 && tie.starts_empty.value_or(true)) shape[tie.open_axis] = 0;
  tie.start_as(shape);
  tie.guessed = guess;
}

bool is_joined_along(const Graph& graph, TensorId id, int axis) {
  return std::any_of(graph.nodes.begin(), graph.nodes.end(), [&](const Node& node) {
    return node.op == "Concat" && std::count(node.inputs.begin(), node.inputs.end(), id) != 0 &&
           resolve_axis(node.attributes.integer("axis", 0), graph[id].shape.rank()) == axis;
  });
}

// The axis along which a state grows, if a run gives it the shape `after`, or -1. A cache stays one
// through a run that does not lengthen it, as when its window is full.
int cache_axis(const Graph& graph, const Tie& tie, const Shape& after) {
  const bool stays = after == tie.shape;
  const int axis = growing_axis(stays ? tie.initial : tie.shape, after);
  if (axis >= 0) return axis;
  // A cache that the caller has replaced starts at the given length, so only earlier runs can tell.
  // The Concat sets it apart from a state that grew because it was broadcast.
  const int earlier = tie.growing_axis;
  const bool keeps_others = stays || growing_axis(after, tie.shape) == earlier;
  return keeps_others && is_joined_along(graph, graph.inputs[tie.input], earlier) ? earlier : -1;
}

bool is_on_trial(const Tie& tie) { return tie.guessed && tie.open_axis >= 0 && !tie.starts_empty; }

}  // namespace

void Session::guess_state_shapes() {
  double bytes = 0;
  for (Tie& tie : state_.ties) {
    use(Component::state);
    if (tie.has_shape && !tie.guessed) continue;
    Shape guess = suggested_shape(*this, tie);
    // An input may share the name of the axis that grows, and then grows itself.
    if (tie.has_shape && tie.growing_axis >= 0)
      guess[tie.growing_axis] = (*tie.guessed)[tie.growing_axis];
    if (tie.has_shape && *tie.guessed == guess) continue;
    check_state_bytes(bytes += static_cast<double>(tie.bytes_of(guess)));
    check_input(tie.input, tie.declared.type, guess);
    start_as_guessed(tie, guess);
  }
}

// A cache of cross-attention also grows from nothing, but only once. Until a plan shows that, the
// sign is that its output keeps the name of the axis, where that of the other caches does not.
bool Session::seems_filled_once(const Tie& tie, int axis) const {
  const auto is_renamed = [&](const Tie& each) {
    return name_of_axis(each.declared, axis) != name_of_axis(declared_output(each.output), axis);
  };
  return !name_of_axis(tie.declared, axis).empty() && !is_renamed(tie) &&
         std::any_of(state_.ties.begin(), state_.ties.end(), is_renamed);
}

// The axis along which runs lengthen a state, or -1.
int Session::length_axis(const Tie& tie) const {
  use(Component::state);
  if (!tie.has_shape || tie.is_filled_once) return -1;
  if (tie.pitch != 0) return tie.axis;
  // A restored state may have grown in another session.
  const int axis = tie.growing_axis >= 0 ? tie.growing_axis : growing_axis(tie.initial, tie.shape);
  return axis < 0 || axis >= tie.shape.rank() || seems_filled_once(tie, axis) ? -1 : axis;
}

// An extent of 0 or 1 stays fixed unless it has a bound: such plans are simpler, and a batch of one
// or a single token is common.
Example Session::example_for(bool with_symbols, const KnownCounts& counts) {
  describe_inputs();
  Example example{.open_values = with_symbols,
                  .branches = branches_,
                  .apart = branches_apart_,
                  .counts = &counts};
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Tensor& declared = declared_input(index);
    const Input& input = inputs_[index];
    const Shape& shape = views_[index].shape;
    InputFacts& facts = example.inputs.emplace_back(InputFacts{shape, views_[index].data});
    for (int axis = 0; with_symbols && axis < shape.rank(); ++axis) {
      if (declared.has_shape && declared.shape[axis] != kUnknownExtent) continue;
      use(Component::changing_shapes);
      const bool is_bounded = input.largest && (state_.ties.empty() || options_.prepared_only);
      const int64_t largest = is_bounded ? (*input.largest)[axis] : shape[axis];
      const bool grows = input.tie != nullptr && input.tie->growing_axis == axis &&
                         (shape[axis] != 0 || !input.tie->takes_prompt);
      // Or there might be a plan for each set of axes that are 1 together.
      bool stays_open = false;
      plans_.for_each([&](const Plan& plan) {
        const Shape& planned = plan.graph()[plan.graph().inputs[index]].shape;
        stays_open = stays_open || (compiles() > 2 && shape[axis] == 1 && axis < planned.rank() &&
                                    is_symbolic(planned[axis]));
      });
      if (largest > 1 || grows || stays_open) facts.open_axes |= uint32_t{1} << axis;
    }
  }
  return example;
}

Graph Session::specialize_for(Example& example) {
  const auto note_findings = [&] {
    branches_apart_ = example.apart;
    for (size_t index = 0; index < inputs_.size(); ++index)
      inputs_[index].decides_shapes =
          inputs_[index].decides_shapes || example.inputs[index].was_read;
  };
  try {
    Graph graph = specialize(plain_, example, options_);
    note_findings();
    return graph;
  } catch (const Error&) {
    note_findings();
    throw;
  }
}

// An empty input lets no state grow, so this tries one element on each empty open axis. Nothing if
// there is none, or if the model refuses that.
std::optional<Graph> Session::specialize_without_empty_inputs() {
  const KnownCounts none;
  Example example = example_for(false, none);
  bool has_filled = false;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Tensor& declared = declared_input(index);
    const Tie* const tie = inputs_[index].tie;
    InputFacts& facts = example.inputs[index];
    for (int axis = 0; axis < facts.shape.rank(); ++axis) {
      if (facts.shape[axis] != 0 || (declared.has_shape && declared.shape[axis] == 0) ||
          (tie != nullptr && axis == tie->open_axis)) {
        continue;
      }
      facts.shape[axis] = 1;
      facts.data = nullptr;
      has_filled = true;
    }
  }
  try {
    if (has_filled) return specialize(plain_, example, options_);
  } catch (const Error& error) {
    rethrow_if_cancelled(error);
  }
  return {};
}

// A state that the caller has given no shape starts empty if it then grows, and else as zeros.
Graph Session::specialize_with_state(bool with_symbols, const KnownCounts& counts) {
  const auto specialize_now = [&] {
    Example example = example_for(with_symbols, counts);
    return specialize_for(example);
  };
  std::vector<Tie*> tried;
  for (Tie& tie : state_.ties) {
    if (is_on_trial(tie)) tried.push_back(&tie);
  }
  if (tried.empty()) return specialize_now();
  use(Component::state);
  try {
    std::optional<Graph> graph;
    try {
      graph = specialize_now();
    } catch (const Error& error) {
      if (!follows_from_inputs(error)) throw;
    }
    bool all_grow = true;
    const auto grows = [](const Graph& tried_graph, const Tie& tie) {
      return tried_graph.symbols->failure ||
             tried_graph[tried_graph.outputs[tie.output]].bytes() != 0;
    };
    const std::optional<Graph> filled = graph ? specialize_without_empty_inputs() : std::nullopt;
    for (Tie* tie : tried) {
      tie->starts_empty = graph && (grows(*graph, *tie) || (filled && grows(*filled, *tie)));
      if (*tie->starts_empty) continue;
      all_grow = false;
      start_as_guessed(*tie, Shape(*tie->guessed));
    }
    return all_grow ? std::move(*graph) : specialize_now();
  } catch (...) {
    for (Tie* tie : tried) {
      tie->has_shape = false;
      tie->starts_empty.reset();
    }
    throw;
  }
}

// Notes along which axis each state grows.
std::vector<Cache> Session::find_caches(const Graph& graph) {
  std::vector<Cache> caches;
  for (Tie& tie : state_.ties) {
    use(Component::state);
    if (graph.symbols->failure) break;
    const TensorView result = example_of(graph, graph.outputs[tie.output]);
    require_argument(result.type == tie.declared.type, "output ",
                     Quoted{declared_output(tie.output).name}, " is ", result.type,
                     ", and cannot feed input ", Quoted{tie.declared.name}, ", which is ",
                     tie.declared.type);
    const Shape& shape = graph[graph.outputs[tie.output]].shape;
    const auto is_counted = [&](Extent x) { return graph.symbols->stage_of(x) > 0; };
    if (std::any_of(shape.begin(), shape.end(), is_counted)) continue;
    const bool has_heads = tie.shape.rank() == kCacheRank && !decides_shapes(tie.input);
    Cache cache{tie.input, tie.output, kCacheLengthAxis, false};
    const bool is_passed_on = graph.outputs[tie.output] == graph.inputs[tie.input];
    // A merged decoder gives an empty batch for a cache that it has not changed.
    cache.is_kept = has_heads && (is_passed_on || (graph[graph.outputs[tie.output]].has_value() &&
                                                   shape.rank() == kCacheRank && shape[0] == 0 &&
                                                   tie.shape[0] != 0));
    if (cache.is_kept) {
      caches.push_back(cache);
      continue;
    }
    tie.check_fits(result.shape);
    const bool stays = result.shape == tie.shape;
    const int axis = tie.growing_axis = cache_axis(graph, tie, result.shape);
    // A cache of cross-attention may have another rank, and must not be truncated either.
    if (axis >= 0 && is_passed_on && !decides_shapes(tie.input)) {
      caches.push_back({tie.input, tie.output, axis, false, true});
      continue;
    }
    const Node* writer = writer_of(graph, graph.outputs[tie.output]);
    if (stays && !(has_heads && writer != nullptr && writer->op == "TensorScatter")) continue;
    if (axis < 0) {
      // A run that outgrows the caller's buffer needs another plan, with room to spare.
      if (stays && graph.symbols->assume_equal(shape, graph[graph.inputs[tie.input]].shape))
        caches.push_back(cache);
      continue;
    }
    if (tie.initial.rank() == tie.shape.rank()) tie.initial[axis] = 0;
    // With symbols, the rounding would depend on the length of the session's first prompt.
    tie.takes_prompt = tie.shape[axis] == 0 && result.shape[axis] > 1 && !options_.prepared_only &&
                       model_->policy().has(Policy::reproducible);
    if (!tie.takes_prompt && !decides_shapes(tie.input))
      caches.push_back({tie.input, tie.output, axis, true, false, seems_filled_once(tie, axis)});
  }
  return caches;
}

// The arena is made for caches that are full, and for as many new rows as the inputs' bounds allow.
// An input that is as long as the caches, such as an attention mask, will grow with them.
void Session::reserve_for_growth(Plan& plan) {
  if (plan.caches().empty() || !plan.bind(views_, budget().bytes)) return;
  use(Component::state);
  const Symbols& symbols = plan.symbols();
  int64_t more = kMaxExtent, length = 0, past = 0;
  Extent fresh = 0;
  for (const Cache& cache : plan.caches()) {
    if (!cache.grows) continue;
    const Tie& tie = *inputs_[cache.input].tie;
    past = tie.shape[cache.axis];
    length = cache.store != kAbsent ? symbols.value(cache.length)
                                    : plan.planned_output(cache.output)[cache.axis];
    if (cache.store != kAbsent) fresh = symbols.simplest(cache.fresh);
    more = std::min(more, tie.largest ? (*tie.largest)[cache.axis] - length
                                      : std::max(length, kLeastCacheRoom - length));
  }
  // In a first prompt, only its symbol tells the new rows from the mask.
  if (length == 0 || (fresh == 0 && past == 0 && length > 1)) return;
  std::vector<TensorView> full = views_;
  std::vector<int64_t*> rows;
  int64_t more_rows = 0;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Shape& planned = plan.graph()[plan.graph().inputs[index]].shape;
    const std::optional<Shape>& largest = inputs_[index].largest;
    Shape& shape = full[index].shape;
    for (int axis = shape.rank() == 1 ? 0 : 1; axis < shape.rank() && !is_state(index); ++axis) {
      if (!is_symbolic(planned[axis])) continue;
      if (symbols.simplest(planned[axis]) == fresh) {
        rows.push_back(&shape[axis]);
        if (largest) more_rows = std::min((*largest)[axis] - shape[axis], past + more);
      } else if (shape[axis] == length) {
        shape[axis] += more;
      }
    }
  }
  for (int64_t* extent : rows) *extent += more_rows;
  for (const Cache& cache : plan.caches()) {
    int64_t& extent = full[cache.input].shape[cache.axis];
    if (cache.grows) extent = std::max<int64_t>(extent + more - more_rows, 0);
  }
  plan.reserve(full, budget().bytes);
}

std::unique_ptr<Plan> Session::make_plan(bool with_symbols, const KnownCounts& counts,
                                         bool is_tight) {
  Graph graph = specialize_with_state(with_symbols, counts);
  OutsideArena outside{.caches = find_caches(graph)};
  std::vector<Cache>& caches = outside.caches;
  const auto has_open_length = [&](const Cache& cache) {
    return !cache.grows || is_symbolic(graph[graph.inputs[cache.input]].shape[cache.axis]);
  };
  if (!std::all_of(caches.begin(), caches.end(), has_open_length)) {
    use(Component::state);
    try {
      Example example = example_for(true, counts);
      Graph growing = specialize_for(example);
      if (!growing.symbols->failure) graph = std::move(growing);
    } catch (const Error& error) {
      if (!follows_from_inputs(error)) throw;
    }
  }
  for (Cache& cache : caches) {
    use(Component::state);
    const Tie& tie = *inputs_[cache.input].tie;
    const auto room_input = inputs_.size() + static_cast<size_t>(&tie - state_.ties.data());
    cache.is_bounded = tie.largest.has_value();
    cache.room = tie.largest ? (*tie.largest)[cache.axis]
                             : graph.symbols->input_axis(room_input, 0, tie.pitch, "");
  }

  optimize_with_caches(graph, caches, options_);

  for (size_t index = inputs_.size(); index < graph.inputs.size(); ++index)
    outside.inputs.push_back(index);
  for (const Tie& tie : state_.ties) {
    outside.inputs.push_back(tie.input);
    outside.outputs.push_back(tie.output);
  }
  const PlanContext context{options_, model_->policy(), model_->weights(),
                            pool_,    control_,         state_.storage.get()};
  const auto make = [&](Graph chosen) {
    return std::make_unique<Plan>(std::move(chosen), context, outside);
  };
  std::unique_ptr<Plan> plan;
  const uint64_t limit = budget().bytes;
  const bool has_budget =
      arena_is_for_largest_ || limit < static_cast<uint64_t>(options_.limits.arena_bytes);
  if (is_tight || (has_budget && has(Component::budget))) {
    plan =
        plan_within_arena([&](Budget budget) { return plan_within(budget, graph, context, make); });
  } else {
    // Without a budget the first plan all but always fits, so the graph is not kept for another.
    plan = fastest_plan(std::move(graph), context, make);
    if (plan->memory().arena_bytes > limit) return make_plan(with_symbols, counts, true);
  }
  check_state_bytes(static_cast<double>(state_.held_bytes()) + kept_bytes(*plan));
  reserve_for_growth(*plan);
  return plan;
}

// The deadline does not end this, or a run that has to compile might never get further.
std::unique_ptr<Plan> Session::compile(bool with_symbols, const KnownCounts& counts) {
  const auto check_cancel = [this] { control_.check_cancel(); };
  const Interruptible::Check check(check_cancel);
  const Interruptible interruptible(&check);
  // Folding must not depend on how the caller treats denormals.
  const FloatMode mode(false);
  const auto is_bounded = [](const Input& input) { return input.largest.has_value(); };
  const bool has_bounds = std::any_of(inputs_.begin(), inputs_.end(), is_bounded);
  // Kernels are chosen for the shapes of the moment, so with symbols the rounding depends on those.
  // The largest shapes are the same in every session.
  if (model_->policy().has(Policy::reproducible)) {
    with_symbols =
        has_bounds && (options_.prepared_only || (state_.ties.empty() && inputs_are_largest()));
  } else {
    with_symbols = with_symbols || has_bounds;
  }
  with_symbols = with_symbols || options_.starts_with_symbols;
  std::unique_ptr<Plan> plan;
  // Without symbols an error shows every extent, and a selective build needs fewer operators.
  for (; !plan; with_symbols = false) {
    try {
      plan = make_plan(with_symbols, counts);
    } catch (const Error& error) {
      if (with_symbols && follows_from_inputs(error)) continue;
      if (counts.empty()) blame_inputs_for_plan(error);
      throw;
    }
  }
  check_cancel();
  return plan;
}

}  // namespace skiff
