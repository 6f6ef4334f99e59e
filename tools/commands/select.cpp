// Finds out what some models need, and writes that for a selective build; see kernels/selection.h.
#include <algorithm>
#include <set>
#include <utility>

#include "converter/custom_nodes.h"
#include "converter/open_model.h"
#include "converter/probe.h"
#include "kernels/integer_packing.h"
#include "kernels/selection.h"
#include "platform/cpu.h"
#include "platform/directory.h"
#include "platform/file.h"
#include "runtime/api/named_options.h"
#include "runtime/generate/decoder.h"
#include "runtime/ops/integer.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/kept_nodes.h"
#include "tools/commands/printing.h"
#include "tools/support/flags.h"

namespace skiff {

#define SKIFF_OP_FAMILY(family) std::span<const OpDef> family##_ops();
#include "runtime/ops/families.def"
#undef SKIFF_OP_FAMILY
#define SKIFF_CANDIDATE_FAMILY(family) std::span<const Candidate> family##_candidates();
#include "runtime/schedule/candidates/families.def"
#undef SKIFF_CANDIDATE_FAMILY

namespace {

std::set<std::string, std::less<>> running_ops;
// Whether other shapes, values or CPUs could lead to plans that look different from those seen.
bool has_unseen_plans = false;
bool has_bodies = false;

void keep_steps_of(const char* op) { running_ops.emplace(op_def(op).name); }

// On some ARM cores, such weights multiply in int16.
void note_lowest_weights(const Tensor& weights) {
  if (!weights.is_constant() || weights.bytes() == 0) return;
  const LoadedConstant values(weights);
  if (has_two_lowest({values.as<uint8_t>(), values.bytes()}, ByteCoding::of(values.type, 0).flip,
                     static_cast<size_t>(values.elements() / values.shape[0]))) {
    note_use(Component::int16_products);
  }
}

// Bodies and chains count with all that they hold.
void note_running_ops(const Graph& graph, const std::vector<Node>& nodes) {
  for (const Node& node : nodes) {
    running_ops.insert(node.op.str());
    if (node.op == "IntegerConv" || node.op == "IntegerMatMul")
      note_lowest_weights(graph[node.input(IntegerLinear::kWeights)]);
    // Only the app knows its shapes.
    if (node.op == "Custom") has_unseen_plans = true;
    // Which of the two a product becomes depends on the device's CPU.
    if (node.op == "BlockMatMul" || node.attributes.has("quantize_activations")) {
      keep_steps_of("MatMul");
      keep_steps_of("BlockMatMul");
      has_unseen_plans = true;
    }
    for (const Attribute& attribute : node.attributes) {
      if (!attribute.graph) continue;
      // A chain's tensors are those of the graph around it.
      const bool is_chain = node.op == "Stream";
      note_running_ops(is_chain ? graph : *attribute.graph, attribute.graph->nodes);
      if (!is_chain) has_bodies = has_unseen_plans = true;
    }
  }
}

void note_running_ops(const Plan& plan) { note_running_ops(plan.graph(), plan.graph().nodes); }

// Returns whether a generator can drive the model.
bool prepare_decoder(const std::shared_ptr<const Model>& model, const Options& options) {
  if (!is_decoder(model->module())) return false;
  constexpr int64_t kContext = 8, kSourceLength = 3;
  Decoder decoder(model, options, kContext);
  if (decoder.ports().has(Role::source)) {
    Tensor source = decoder.session().declared_input(decoder.ports().find(Role::source));
    std::replace(source.shape.begin(), source.shape.end(), kUnknownExtent, kSourceLength);
    HeldTensor states;
    states.fill_with_ones(source.type, source.shape);
    decoder.set_source(states);
  }
  const Token tokens[] = {0, 0};
  for (const size_t count : {1, 2}) {
    decoder.truncate(0);
    for (const size_t next : {count, size_t{2}, size_t{1}}) {
      decoder.feed({tokens, next});
      note_running_ops(*decoder.session().plan());
    }
  }
  return true;
}

// Returns whether it is a decoder.
bool prepare_each_entry(const std::string& path, Options options) {
  const std::shared_ptr<const Model> model = open_model(path, options);
  add_stand_ins(model->module(), options.operators, OpenExtents::guess);
  // A name may be meant for another of the models.
  std::erase_if(options.kept_in_float32,
                [&](const std::string& name) { return !has_node(model->module(), name); });
  const bool decodes = prepare_decoder(model, options);
  for (const Graph& entry : model->module().entries) {
    options.entry = entry.name;
    // What a plan for one shape folds, one for changing shapes has to run.
    for (const bool with_symbols : {false, true}) {
      options.starts_with_symbols = with_symbols;
      Session session(model, options);
      const bool fits = prepare_with_guesses(session);
      require_argument(fits || decodes, "no guess at the input shapes of ", Quoted{path},
                       " fits; fix them with `skiff convert --shape` first");
      if (!fits) continue;
      session.find_output_extents();
      note_running_ops(*session.plan());
    }
  }
  return decodes;
}

bool has_used_op(std::span<const OpDef> family) {
  return std::any_of(family.begin(), family.end(), [](const OpDef& def) { return was_used(def); });
}

// The two lists of operators in selected.def.
struct LeftOut {
  std::string operators, steps;
};

// Unless `is_exact`, a family stays or goes as a whole.
std::string op_families(bool is_exact, LeftOut& left_out) {
  std::string list;
  const auto add = [&](const char* family, std::span<const OpDef> ops) {
    const bool stays = has_used_op(ops);
    if (stays) list += text("SKIFF_OP_FAMILY(", family, ")\n");
    for (const OpDef& def : ops) {
      if (!stays || (is_exact && !was_used(def))) {
        left_out.operators += text(def.name, " ");
      } else if (is_exact && !running_ops.contains(def.name)) {
        left_out.steps += text(def.name, " ");
      }
    }
  };
#define SKIFF_OP_FAMILY(family) add(#family, family##_ops());
#include "runtime/ops/families.def"
#undef SKIFF_OP_FAMILY
  return list;
}

// The device may choose otherwise than this CPU, so every candidate for an operator that runs
// stays.
std::string candidate_families(bool with_xnnpack) {
  std::string list;
  const auto add = [&](const char* family, std::span<const Candidate> candidates) {
    const auto is_used = [&](const Candidate& candidate) {
      return running_ops.contains(candidate.op) &&
             (with_xnnpack || candidate.source != Candidate::Source::xnnpack);
    };
    if (std::any_of(candidates.begin(), candidates.end(), is_used)) {
      list += text("SKIFF_CANDIDATE_FAMILY(", family, ")\n");
    }
  };
#define SKIFF_CANDIDATE_FAMILY(family) add(#family, family##_candidates());
#include "runtime/schedule/candidates/families.def"
#undef SKIFF_CANDIDATE_FAMILY
  return list;
}

// When an unused component goes; components.def explains them.
enum class When { always, minimal, fixed };

struct NamedComponent {
  Component component;
  const char* name;
  When goes;
};

constexpr NamedComponent kComponents[] = {
#define SKIFF_COMPONENT(name, when, description) {Component::name, #name, When::when},
#include "kernels/components.def"
};

Component parse_component(std::string_view name) {
  std::string names;
  for (const NamedComponent& each : kComponents) {
    if (!may_be_kept_by_name(each.component)) continue;
    if (each.name == name) return each.component;
    names += text(names.empty() ? "" : ", ", each.name);
  }
  fail(Status::invalid_argument, "it takes ", names, ", but not ", Quoted{name},
       "; all else follows from the models and from --option");
}

// Those that go at `limit` or before.
std::string unused_components(When limit) {
  std::string names;
  for (const NamedComponent& each : kComponents) {
    if (each.goes <= limit && !was_used(each.component)) names += text(each.name, " ");
  }
  return names;
}

class SelectCommand : public Subcommand {
 public:
  void declare(Flags& flags) override {
    flags.list("MODEL", "FILE", "The models that the library must run", models_);
    flags.text("-o,--output-dir", "DIR", "Where the lists go", folder_, Flags::Count::required);
    flags.toggle("--no-xnnpack", "Keeps only Skiff's own kernels", without_xnnpack_);
    const auto set = [this](const std::string& value) {
      const size_t equals = value.find('=');
      set_option(options_, value.substr(0, equals), value.substr(equals + 1));
    };
    flags.value("--option", "NAME=VALUE", "An option that the app will set", set,
                Flags::Count::repeated);
    flags.toggle("--minimal", "Keeps only what the models use with those options", is_minimal_);
    const auto keep = [](const std::string& name) { note_use(parse_component(name)); };
    flags.value("--keep", "NAME", "A component to keep all the same, such as frames", keep,
                Flags::Count::repeated);
    const auto add_isa = [this](const std::string& name) {
      isas_ += text(" Isa::", isa_name(parse_isa(name)), ",");
    };
    flags.value("--isa", "NAME", "An instruction set to keep; by default, all", add_isa,
                Flags::Count::repeated);
  }

  void run() override {
    require_argument(!models_.empty(), "no model is given");
    bool has_decoder = false;
    // What a cache already holds would hide the work of making it.
    if (!std::exchange(options_.cache_directory, {}).empty()) note_use(Component::cache);
    // Which passes apply depends on whose kernels the device prefers.
    std::set<std::string> preferences{"skiff", without_xnnpack_ ? "" : "xnnpack"};
    if (is_minimal_) preferences.insert(options_.kernels);
    for (const std::string& kernels : preferences) {
      options_.kernels = kernels;
      for (const std::string& path : models_)
        has_decoder = prepare_each_entry(path, options_) || has_decoder;
    }
    // A body is optimized apart, so any operator that was seen may run in it.
    for (const OpDef* def : all_ops()) {
      if (has_bodies && was_used(*def)) running_ops.emplace(def->name);
    }
    // A budget or a smaller cache can make chains where this CPU has none.
    keep_steps_of("Stream");
    write_lists(has_decoder);
  }

 private:
  void write_lists(bool has_decoder) const {
    if (has_used_op(conditional_ops())) note_use(Component::masks);
    const bool is_exact = is_minimal_ && !has_unseen_plans && !has_decoder &&
                          !was_used(Component::changing_shapes) && !was_used(Component::masks);
    LeftOut left_out;
    const std::string families = op_families(is_exact, left_out);
    const When limit = is_exact ? When::fixed : (is_minimal_ ? When::minimal : When::always);
    const bool has_16_bits = options_.precision != Precision::float32;
    save("runtime/ops", "families.def", families);
    save("runtime/schedule/candidates", "families.def", candidate_families(!without_xnnpack_));
    save("kernels", "selected.def",
         text("#define SKIFF_WITH_16_BITS ", has_16_bits ? 1 : 0, "\n#define SKIFF_WITH_GENERATOR ",
              has_decoder ? 1 : 0, "\n#define SKIFF_WITH_XNNPACK ", without_xnnpack_ ? 0 : 1,
              "\n#define SKIFF_WITHOUT_COMPONENTS \"", unused_components(limit),
              "\"\n#define SKIFF_WITHOUT_OPERATORS \"", left_out.operators,
              "\"\n#define SKIFF_WITHOUT_STEPS \"", left_out.steps, "\"\n#define SKIFF_NAMED_ISAS",
              isas_, "\n"));
  }

  void save(const char* subfolder, const char* name, const std::string& list) const {
    const std::string folder = text(folder_, "/", subfolder);
    make_directories(folder);
    write_file(text(folder, "/", name), Blob().slice(list.data(), list.size()));
    write_out(list);
  }

  std::vector<std::string> models_;
  std::string folder_, isas_;
  bool without_xnnpack_ = false, is_minimal_ = false;
  Options options_;
};

}  // namespace

SubcommandDef select_subcommand() {
  return {"select", "Lists the operators and kernels that models need, for a selective build",
          &make_subcommand<SelectCommand>};
}

}  // namespace skiff
