// Writes the lists of families from which a selective build makes its tables.
#include <algorithm>
#include <set>

#include "converter/open_model.h"
#include "converter/probe.h"
#include "platform/directory.h"
#include "platform/file.h"
#include "runtime/api/named_options.h"
#include "runtime/generate/decoder.h"
#include "runtime/ops/usage.h"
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

std::set<std::string_view> used_ops;  // at any stage
std::set<std::string, std::less<>> running_ops;

// Bodies and chains count with all that they hold.
void note_running_ops(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    running_ops.insert(node.op.str());
    // Which of the two a product becomes depends on the device's CPU.
    if (node.op == "BlockMatMul" || node.attributes.has("quantize_activations")) {
      for (const char* op : {"MatMul", "BlockMatMul"})
        running_ops.emplace(*used_ops.insert(op).first);
    }
    for (const Attribute& attribute : node.attributes) {
      if (!attribute.graph) continue;
      note_running_ops(*attribute.graph);
      // A body is optimized apart, so any operator that was seen may run in it.
      if (node.op == "Stream") continue;
      for (const std::string_view op : used_ops) running_ops.emplace(op);
    }
  }
}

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
      note_running_ops(decoder.session().plan()->graph());
    }
  }
  return true;
}

// Returns whether it is a decoder.
bool prepare_each_entry(const std::string& path, Options options) {
  const std::shared_ptr<const Model> model = open_model(path, options);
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
      note_running_ops(session.plan()->graph());
    }
  }
  return decodes;
}

std::string op_families() {
  std::string list;
  const auto add = [&](const char* family, std::span<const OpDef> ops) {
    const auto is_used = [](const OpDef& def) { return used_ops.contains(def.name); };
    if (std::any_of(ops.begin(), ops.end(), is_used))
      list += text("SKIFF_OP_FAMILY(", family, ")\n");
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
  }

  void run() override {
    require_argument(!models_.empty(), "no model is given");
    operator_usage_observer = [](std::string_view name) { used_ops.insert(name); };
    bool has_decoder = false;
    // Which passes apply depends on whose kernels the device prefers.
    for (const char* kernels : {"skiff", without_xnnpack_ ? "" : "xnnpack"}) {
      options_.kernels = kernels;
      for (const std::string& path : models_)
        has_decoder = prepare_each_entry(path, options_) || has_decoder;
    }
    operator_usage_observer = nullptr;
    // A budget or a smaller cache can make chains where this CPU has none.
    used_ops.insert("Stream");
    running_ops.insert("Stream");
    save("runtime/ops", "families.def", op_families());
    save("runtime/schedule/candidates", "families.def", candidate_families(!without_xnnpack_));
    save("kernels", "selected.def",
         text("#define SKIFF_WITH_16_BITS ", options_.precision != Precision::float32 ? 1 : 0,
              "\n"));
    save("runtime/generate", "selected.def",
         text("#define SKIFF_WITH_GENERATOR ", has_decoder ? 1 : 0, "\n"));
  }

 private:
  void save(const char* subfolder, const char* name, const std::string& list) const {
    const std::string folder = text(folder_, "/", subfolder);
    make_directories(folder);
    write_file(text(folder, "/", name), Blob().slice(list.data(), list.size()));
    write_out(list);
  }

  std::vector<std::string> models_;
  std::string folder_;
  bool without_xnnpack_ = false;
  Options options_;
};

}  // namespace

SubcommandDef select_subcommand() {
  return {"select", "Lists the operators and kernels that models need, for a selective build",
          &make_subcommand<SelectCommand>};
}

}  // namespace skiff
