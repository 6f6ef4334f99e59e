#include <algorithm>

#include "converter/probe.h"
#include "converter/slow_steps.h"
#include "platform/file.h"
#include "tools/commands/custom_flag.h"
#include "tools/commands/model_arguments.h"
#include "tools/commands/plan_plot.h"
#include "tools/commands/precision_summary.h"
#include "tools/commands/printing.h"
#include "tools/support/json.h"

namespace skiff {
namespace {

constexpr char kHelp[] = R"(
The plan:
  Where neither --shape nor --input settles a shape, the plan is for a guess, and the steps show
  their shapes in symbols. One such as #12 is an extent that an operator's shape rule finds.
  A kernel named reference/... is slow, and one named copy/... only moves bytes. A warning tells
  where the slow steps of one operator may take a tenth of a run, and at least 0.1 ms. That is
  estimated from sizes, with a loop's body counted once. --kernels reference turns it off.

JSON keys:
  inputs, outputs         Each has name, type and shape (-1 where open, null without a rank), and
                          where they apply dim_names, guessed_shape, scales, zero_points and
                          quantized_axis.
  entries, metadata       Of the file.
  custom_operators        The names that your program must register.
  arena_bytes, lower_bound_bytes, weight_bytes
                          Null or absent without a plan. No placement of the plan's tensors can
                          need less than the lower bound.
  steps                   Each has name, op, kernel, multiply_adds and scratch_bytes.
  shapes                  Has symbols, the number of guards, stages and caches. A stage has name,
                          after and max_extent. A cache has name, in_place, type and obstacle.
  precision               With a --precision of 16 bits: the types of storage, products and sums on
                          this CPU, and how many of the nodes are narrow_nodes.
  slow_steps              One for each warning, with op, the name of its slowest node, count and
                          estimated_share.
  recorded_plan           The arena_bytes at conversion, and tensors, each with name and offset.
                          The loader plans afresh.
)";

// What is known of a model. Where shapes had to be guessed, its inputs and outputs are shown as it
// declares them, and the plan is one for the guess.
struct Findings {
  const Module& module;
  const Graph& entry;
  const Session* session;  // null where only the app can plan the model
  const Plan* plan;
  bool guessed = false;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
};

void describe_interface(Findings& found, const std::vector<bool>& open) {
  const Session& session = *found.session;
  for (size_t index = 0; index < session.input_count(); ++index) {
    Tensor& input = found.inputs.emplace_back(session.declared_input(index));
    found.guessed = found.guessed || open[index];
    if (open[index]) continue;
    input.shape = *session.input_shape(index);
    input.has_shape = true;
  }
  for (size_t index = 0; index < session.output_count(); ++index) {
    Tensor& output = found.outputs.emplace_back(session.declared_output(index));
    if (found.plan == nullptr) continue;
    if (found.plan->symbols().failure) continue;
    output.type = session.output(index).type;
    if (found.guessed) continue;
    output.shape = session.output(index).shape;
    output.has_shape = true;
  }
}

Json tensor_json(const Tensor& tensor) {
  Json result = Json::object();
  result.set("name", tensor.name)
      .set("type", type_name(tensor.type))
      .set("shape", tensor.has_shape ? Json::array_of(tensor.shape) : Json());
  if (!tensor.extent_names.empty()) result.set("dim_names", Json::array_of(tensor.extent_names));
  if (const Quantization& quantization = tensor.quantization) {
    result.set("scales", Json::array_of(quantization.scales))
        .set("zero_points", Json::array_of(quantization.zero_points))
        .set("quantized_axis", quantization.axis);
  }
  return result;
}

Json recorded_plan_json(const Graph& graph) {
  Json offsets = Json::array();
  for (const Tensor& tensor : graph.tensors) {
    if (tensor.recorded_offset < 0) continue;
    offsets.push(Json::object().set("name", tensor.name).set("offset", tensor.recorded_offset));
  }
  return Json::object().set("arena_bytes", graph.recorded_arena_bytes).set("tensors", offsets);
}

// "[1,sequence,384]"
std::string extents_text(const Plan& plan, std::span<const Extent> extents) {
  std::string list;
  for (const Extent extent : extents)
    list += text(list.empty() ? "" : ",", printable(plan.symbols().describe(extent)));
  return "[" + list + "]";
}

std::string counting_step(const Plan& plan, int stage) {
  const auto begins = [&](const Step& step) { return step.node->begins_stage == stage; };
  const Node& node = *std::find_if(plan.steps().begin(), plan.steps().end(), begins)->node;
  return describe(node.name, node.op);
}

DType stored_type(const Findings& found, const Cache& cache) {
  return cache.store != kAbsent ? found.plan->view(cache.store).type
                                : found.session->declared_input(cache.input).type;
}

Json shapes_json(const Findings& found) {
  const Plan& plan = *found.plan;
  Json stages = Json::array();
  int number = 0;
  for (const Stage& stage : plan.symbols().stages()) {
    stages.push(Json::object()
                    .set("name", stage.name)
                    .set("after", counting_step(plan, ++number))
                    .set("max_extent", stage.bound != INT64_MAX ? Json(stage.bound) : Json()));
  }
  Json caches = Json::array();
  for (const Cache& cache : plan.caches()) {
    caches.push(Json::object()
                    .set("name", found.session->declared_input(cache.input).name)
                    .set("in_place", cache.store != kAbsent)
                    .set("type", type_name(stored_type(found, cache)))
                    .set("obstacle", cache.obstacle));
  }
  return Json::object()
      .set("symbols", Json::array_of(plan.symbols().open_symbols()))
      .set("guards", plan.symbols().guard_count())
      .set("stages", stages)
      .set("caches", caches);
}

void print_shapes(const Findings& found) {
  const Plan& plan = *found.plan;
  const Symbols& symbols = plan.symbols();
  std::string names;
  for (const std::string& name : symbols.open_symbols())
    names += text(names.empty() ? "" : ", ", Quoted{name});
  if (!names.empty()) print_line("symbols   ", names, "; ", symbols.guard_count(), " guards");
  int number = 0;
  for (const Stage& stage : symbols.stages()) {
    ++number;
    print_line("stage     ", number, " begins when ", counting_step(plan, number), " has found ",
               Quoted{stage.name}, stage.bound != INT64_MAX ? text(", at most ", stage.bound) : "");
  }
  if (symbols.failure) print_line("stage     the rest is planned once a run has found these");
  for (const Cache& cache : plan.caches()) {
    const DType type = stored_type(found, cache);
    const char* const how = cache.store == kAbsent ? " is copied in each run: "
                            : cache.is_kept        ? " is read in place"
                            : cache.grows          ? " grows in place"
                                                   : " is written in place";
    const bool is_refused =
        cache.store != kAbsent && type == DType::f32 && type != found.session->options().cache_type;
    print_line("cache     ", Quoted{found.session->declared_input(cache.input).name}, how,
               cache.obstacle, "; ", type, is_refused ? ", since not only attention reads it" : "");
  }
}

Json steps_json(const Plan& plan) {
  Json steps = Json::array();
  for (const Step& step : plan.steps()) {
    steps.push(Json::object()
                   .set("name", step.node->name)
                   .set("op", step.node->op.str())
                   .set("kernel", step.kernel_name)
                   .set("multiply_adds", step.multiply_adds)
                   .set("scratch_bytes", step.scratch_bytes));
  }
  return steps;
}

Json slow_steps_json(const Session& session) {
  Json list = Json::array();
  for (const SlowSteps& steps : find_slow_steps(session)) {
    list.push(Json::object()
                  .set("op", steps.op)
                  .set("name", steps.slowest)
                  .set("count", steps.count)
                  .set("estimated_share", steps.share));
  }
  return list;
}

Json findings_json(const Findings& found) {
  Json inputs = Json::array();
  for (size_t index = 0; index < found.inputs.size(); ++index) {
    Json input = tensor_json(found.inputs[index]);
    if (found.guessed && found.plan != nullptr) {
      input.set("guessed_shape", Json::array_of(*found.session->input_shape(index)));
    }
    inputs.push(input);
  }
  Json outputs = Json::array();
  for (const Tensor& output : found.outputs) outputs.push(tensor_json(output));
  Json entries = Json::array();
  for (const Graph& entry : found.module.entries) entries.push(entry.name);
  Json metadata = Json::object();
  for (const auto& [key, value] : found.module.metadata) metadata.set(key, value);

  const Plan* plan = found.plan;
  Json report = Json::object();
  report.set("entries", entries)
      .set("metadata", metadata)
      .set("inputs", inputs)
      .set("outputs", outputs)
      .set("custom_operators", Json::array_of(custom_operators(found.module)))
      .set("arena_bytes", plan != nullptr ? Json(plan->memory().arena_bytes) : Json())
      .set("weight_bytes", plan != nullptr ? Json(plan->weight_bytes()) : Json())
      .set("steps", plan != nullptr ? steps_json(*plan) : Json::array());
  if (plan != nullptr) {
    report.set("lower_bound_bytes", find_peak(plan->memory().blocks).bytes)
        .set("shapes", shapes_json(found))
        .set("slow_steps", slow_steps_json(*found.session));
    if (const Precision precision = found.session->options().precision;
        precision != Precision::float32)
      report.set("precision", PrecisionSummary(*plan, precision).json());
  }
  if (found.entry.recorded_arena_bytes != 0) {
    report.set("recorded_plan", recorded_plan_json(found.entry));
  }
  return report;
}

// `"image" uint8 [batch,224,224,3], scale 0.0078 and zero point 128`
std::string tensor_text(const Tensor& tensor) {
  std::string extents;
  for (int axis = 0; axis < tensor.shape.rank(); ++axis) {
    const auto index = static_cast<size_t>(axis);
    const bool named = index < tensor.extent_names.size() && !tensor.extent_names[index].empty();
    const std::string open = named ? printable(tensor.extent_names[index]) : "?";
    extents += text(axis == 0 ? "" : ",",
                    tensor.shape[axis] == kUnknownExtent ? open : text(tensor.shape[axis]));
  }
  std::string result = text(Quoted{tensor.name}, " ", tensor.type,
                            tensor.has_shape ? " [" + extents + "]" : " of any shape");
  const Quantization& quantization = tensor.quantization;
  if (quantization.scales.size() > 1) result += text(", quantized along axis ", quantization.axis);
  if (quantization.scales.size() == 1) {
    result +=
        text(", scale ", quantization.scales[0], " and zero point ", quantization.zero_points[0]);
  }
  return result;
}

void print_steps(const Plan& plan) {
  std::vector<std::vector<std::string>> rows{{"op", "kernel", "output", "name"}};
  for (const Step& step : plan.steps()) {
    const TensorId id = step.node->output();
    std::string output;
    if (id != kAbsent) {
      const Tensor& tensor = plan.graph()[id];
      output =
          text(tensor.type, " ", extents_text(plan, {tensor.shape.begin(), tensor.shape.end()}));
    }
    rows.push_back({step.node->op.str(), step.kernel_name, output, printable(step.node->name)});
  }
  print_line("steps     ", plan.steps().size());
  if (!plan.steps().empty()) print_table(rows, "llll");
}

void print_findings(const Findings& found) {
  if (found.module.entries.size() > 1) {
    for (const Graph& entry : found.module.entries) {
      print_line("entry     ", Quoted{entry.name}, &entry == &found.entry ? " (shown)" : "");
    }
  }
  for (const auto& [key, value] : found.module.metadata) {
    print_line("metadata  ", Quoted{key}, ": ", Quoted{value});
  }
  for (const Tensor& input : found.inputs) print_line("input     ", tensor_text(input));
  for (const Tensor& output : found.outputs) print_line("output    ", tensor_text(output));
  for (const std::string& name : custom_operators(found.module))
    print_line("custom    ", Quoted{name}, " must be registered; its scratch is not counted here");
  if (found.session == nullptr) {
    print_line("The plan depends on what the custom operators give.");
    return;
  }
  if (found.plan == nullptr) {
    print_line("The plan depends on the inputs: give them with --shape or --input.");
    return;
  }
  for (size_t index = 0; found.guessed && index < found.inputs.size(); ++index) {
    print_line("guessing  ", Quoted{found.inputs[index].name}, " ",
               *found.session->input_shape(index), index == 0 ? " (choose with --shape)" : "");
  }
  if (const Precision precision = found.session->options().precision;
      precision != Precision::float32)
    print_line("precision ", PrecisionSummary(*found.plan, precision).line());
  const MemoryPlan& memory = found.plan->memory();
  print_line("arena     ", memory.arena_bytes, " bytes; the lower bound is ",
             find_peak(memory.blocks).bytes);
  if (found.entry.recorded_arena_bytes != 0) {
    print_line("recorded  ", found.entry.recorded_arena_bytes, " bytes of arena at conversion");
  }
  print_line("weights   ", found.plan->weight_bytes(), " bytes");
  print_shapes(found);
  print_steps(*found.plan);
  std::fflush(stdout);  // so that the warnings come last
  for (const SlowSteps& steps : find_slow_steps(*found.session)) print_warning(steps.warning());
}

class InspectCommand : public Subcommand {
 public:
  void declare(Flags& flags) override {
    flags.toggle("--json", "Prints JSON", json_);
    flags.text("--plot", "FILE.svg", "Draws each buffer by lifetime and offset", plot_);
    declare_custom_flag(flags, model_.options.operators);
    flags.footer(kHelp);
    inputs_.declare(flags);
    model_.declare(flags);
  }

  void run() override {
    const std::shared_ptr<const Model> model = model_.open();
    try {
      show_with_plan(model);
    } catch (const Error& error) {
      if (!needs_real_operator(error) || !plot_.empty()) throw;
      show_declarations(*model);
    }
  }

 private:
  void show_declarations(const Model& model) const {
    const Graph& entry = model.entry(model_.options.entry);
    Findings found{model.module(), entry, nullptr, nullptr};
    for (const TensorId id : entry.inputs) found.inputs.push_back(entry[id]);
    for (const TensorId id : entry.outputs) found.outputs.push_back(entry[id]);
    json_ ? write_out(findings_json(found).dump()) : print_findings(found);
  }

  void show_with_plan(const std::shared_ptr<const Model>& model) {
    Options options = model_.options;
    add_stand_ins(model->module(), options.operators);
    // Without given shapes, the plan that matters is the one for any.
    options.starts_with_symbols = model_.shapes.empty() && inputs_.files.empty();
    Session session(model, options);
    model_.apply_shapes(session);
    Letterboxes letterboxes;
    const std::vector<bool> given = inputs_.apply(session, letterboxes);
    std::vector<bool> open;
    for (size_t index = 0; index < session.input_count(); ++index) {
      open.push_back(session.input_shape(index) == nullptr);
    }
    const bool has_all = std::count(given.begin(), given.end(), true) == std::ssize(given);
    if (prepare_with_guesses(session, given) && has_all) session.find_output_extents();

    if (!plot_.empty()) {
      require_argument(session.plan() != nullptr,
                       "the plan depends on the inputs: give them with --shape or --input");
      const std::string picture = plot_plan(*session.plan());
      write_file(plot_, Blob{reinterpret_cast<const std::byte*>(picture.data()), picture.size()});
    }

    Findings found{model->module(), model->entry(model_.options.entry), &session, session.plan()};
    describe_interface(found, open);
    if (json_) {
      Json report = findings_json(found);
      add_letterboxes(report, letterboxes);
      write_out(report.dump());
    } else {
      print_letterboxes(letterboxes);
      print_findings(found);
    }
  }

  ModelArguments model_;
  InputArguments inputs_;
  bool json_ = false;
  std::string plot_;
};

}  // namespace

SubcommandDef inspect_subcommand() {
  return {"inspect", "Shows a model's inputs, outputs, memory and kernels",
          &make_subcommand<InspectCommand>};
}

}  // namespace skiff
