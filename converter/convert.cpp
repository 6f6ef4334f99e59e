#include "converter/convert.h"

#include <algorithm>

#include "converter/custom_nodes.h"
#include "converter/open_model.h"
#include "converter/probe.h"
#include "platform/file.h"
#include "runtime/format/writer.h"
#include "runtime/session/blame.h"
#include "runtime/session/declarations.h"

namespace skiff {
namespace {

void fix_shape(Graph& graph, const std::string& name, const Shape& shape) {
  require_argument(!name.empty() || graph.inputs.size() == 1,
                   "the model has several inputs, so a shape needs a name: NAME=1x3x224x224");
  std::string known;
  for (const TensorId id : graph.inputs) {
    Tensor& input = graph[id];
    known += text(known.empty() ? "" : ", ", Quoted{input.name});
    if (!name.empty() && input.name != name) continue;
    const auto fits = [](int64_t given, int64_t declared) {
      return given == declared || declared == kUnknownExtent;
    };
    require_argument(
        !input.has_shape ||
            std::equal(shape.begin(), shape.end(), input.shape.begin(), input.shape.end(), fits),
        "input ", Quoted{input.name}, " cannot be ", shape, ": the model takes ", input.shape);
    input.shape = shape;
    input.has_shape = true;
    input.extent_names.clear();
    return;
  }
  fail(Status::invalid_argument, "the model has no input ", Quoted{name}, "; it has ", known);
}

// Once shapes are fixed in a model, one that does not fit looks like the model's own fault. So they
// are tried again on the model that leaves them open.
void check_shapes_fit(const std::shared_ptr<const Model>& open, const Graph& fixed,
                      Options options) {
  options.largest_shapes.clear();
  Session session(open, std::move(options));
  for (size_t index = 0; index < session.input_count(); ++index) {
    const Tensor& input = fixed[fixed.inputs[index]];
    if (is_fixed(input)) session.set_input_shape(index, input.shape);
  }
  prepare_with_guesses(session);
}

void record_outputs(const Session& session, bool exact, Graph& graph) {
  const Plan& plan = *session.plan();
  for (size_t index = 0; index < graph.outputs.size(); ++index) {
    Tensor& output = graph[graph.outputs[index]];
    const Tensor& planned = plan.graph()[plan.graph().outputs[index]];
    if (!plan.symbols().failure) output.type = planned.type;
    if (!exact || planned.is_dynamic() || plan.symbols().failure) continue;
    output.shape = planned.shape;
    output.has_shape = true;
    output.extent_names.clear();
  }
}

void record_offsets(const Plan& plan, Graph& graph) {
  const MemoryPlan& memory = plan.memory();
  graph.recorded_arena_bytes = memory.arena_bytes;
  for (Tensor& tensor : graph.tensors) tensor.recorded_offset = -1;
  // Backwards, so that a tensor's own place overrules that of its copy in another layout.
  for (size_t id = memory.tensors.size(); id-- > 0;) {
    const Placement& placement = memory.tensors[id];
    const size_t plain =
        id < graph.tensors.size() ? id : static_cast<size_t>(plan.graph().tensors[id].origin);
    if (placement.block == kNoBlock || plain >= graph.tensors.size()) continue;
    const size_t offset = memory.blocks[static_cast<size_t>(placement.block)].offset;
    graph.tensors[plain].recorded_offset = static_cast<int64_t>(offset + placement.offset);
  }
}

void record_plan(const std::shared_ptr<const Model>& model, const Options& options, Graph& graph,
                 std::vector<SlowSteps>& slow) {
  Session session(model, options);
  bool exact = session.plan() != nullptr && options.largest_shapes.empty();
  for (const TensorId id : graph.inputs) exact = exact && is_fixed(graph[id]);
  if (!prepare_with_guesses(session)) return;
  record_outputs(session, exact, graph);
  // The file does not keep the precision, and its tensors would overlap at such offsets.
  const bool is_wide = session.options().precision == Precision::float32;
  if (exact && is_wide && session.plan()->symbols().empty()) record_offsets(*session.plan(), graph);
  for (SlowSteps& steps : find_slow_steps(session)) slow.push_back(std::move(steps));
}

// Prepares each entry, and notes in the module what that shows.
std::vector<SlowSteps> record_plans(const std::shared_ptr<const Model>& model, const Options& trial,
                                    size_t chosen, Module& module) {
  std::vector<SlowSteps> slow;
  for (size_t index = 0; index < module.entries.size(); ++index) {
    Graph& graph = module.entries[index];
    // An entry that no name leads to cannot be run either.
    if (&model->entry(graph.name) != &model->module().entries[index]) continue;
    Options for_entry = trial;
    for_entry.entry = graph.name;
    if (index != chosen) {
      for_entry.state.clear();
      for_entry.largest_shapes.clear();
      for_entry.largest_extents.clear();
    }
    try {
      record_plan(model, for_entry, graph, slow);
    } catch (const Error& error) {
      // As with shapes that no guess fits, the file then records no plan.
      if (!needs_real_operator(error)) throw;
    }
  }
  return slow;
}

}  // namespace

std::vector<SlowSteps> finish_module(Module& module, const Options& options,
                                     const NamedShapes& shapes) {
  if (options.memory_budget) module.memory_budget = *options.memory_budget;
  if (options.policy_flags) module.policy.flags = *options.policy_flags;
  if (options.workspace_limit) module.policy.workspace_limit = *options.workspace_limit;

  store_state(module, options);

  // The same source gives the same bytes, so nothing is timed and the threads do not count.
  Options trial = options;
  trial.policy_flags = (module.policy.flags | Policy::heuristic) & ~uint32_t{Policy::profile};
  trial.cache_directory.clear();
  trial.threads = 1;
  add_stand_ins(module, trial.operators);

  // The first model checks the graphs, before anything here relies on them.
  const auto model = std::make_shared<const Model>(module, trial);
  const auto chosen =
      static_cast<size_t>(&model->entry(options.entry) - model->module().entries.data());
  for (const auto& [name, shape] : shapes) fix_shape(module.entries[chosen], name, shape);
  if (shapes.empty()) return record_plans(model, trial, chosen, module);
  try {
    return record_plans(std::make_shared<const Model>(module, trial), trial, chosen, module);
  } catch (const Error& error) {
    if (breaks_rule(error)) check_shapes_fit(model, module.entries[chosen], trial);
    throw;
  }
}

Conversion convert(const std::string& source, const std::string& target, const Options& options,
                   const NamedShapes& shapes, const std::vector<std::string>& outputs,
                   const std::function<void(std::string_view)>& on_stage) {
  const auto begin = [&](const auto&... words) {
    if (on_stage) on_stage(text(words...));
  };
  begin("[1/3] reading the model");
  Module module = import_model(source, options.limits, {outputs, options.entry}, options.operators);
  size_t nodes = 0;
  for (const Graph& entry : module.entries) nodes += entry.nodes.size();
  begin("[2/3] preparing ", nodes, " nodes");
  std::vector<SlowSteps> slow = finish_module(module, options, shapes);
  begin("[3/3] writing the file");
  const std::vector<Blob> parts = file_parts(module);
  write_file(target, parts);
  return {total_size(parts), std::move(slow), custom_operators(module)};
}

}  // namespace skiff
