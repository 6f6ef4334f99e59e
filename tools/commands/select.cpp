// Writes the lists of families from which a selective build makes its tables.
#include <algorithm>
#include <set>

#include "converter/open_model.h"
#include "converter/probe.h"
#include "platform/directory.h"
#include "platform/file.h"
#include "runtime/api/named_options.h"
#include "runtime/ops/usage.h"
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
    for (const Attribute& attribute : node.attributes) {
      if (!attribute.graph) continue;
      note_running_ops(*attribute.graph);
      // A body is optimized apart, so any operator that was seen may run in it.
      if (node.op == "Stream") continue;
      for (const std::string_view op : used_ops) running_ops.emplace(op);
    }
  }
}

void prepare_each_entry(const std::string& path, Options options) {
  const std::shared_ptr<const Model> model = open_model(path, options);
  for (const Graph& entry : model->module().entries) {
    options.entry = entry.name;
    // What a plan for one shape folds, one for changing shapes has to run.
    for (const bool with_symbols : {false, true}) {
      options.starts_with_symbols = with_symbols;
      Session session(model, options);
      require_argument(prepare_with_guesses(session), "no guess at the input shapes of ",
                       Quoted{path}, " fits; fix them with `skiff convert --shape` first");
      session.find_output_extents();
      note_running_ops(session.plan()->graph());
    }
  }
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
    // Which passes apply depends on whose kernels the device prefers.
    for (const char* kernels : {"skiff", without_xnnpack_ ? "" : "xnnpack"}) {
      options_.kernels = kernels;
      for (const std::string& path : models_) prepare_each_entry(path, options_);
    }
    operator_usage_observer = nullptr;
    // A budget or a smaller cache can make chains where this CPU has none.
    used_ops.insert("Stream");
    running_ops.insert("Stream");
    save("runtime/ops", op_families());
    save("runtime/schedule/candidates", candidate_families(!without_xnnpack_));
  }

 private:
  void save(const char* subfolder, const std::string& list) const {
    const std::string folder = text(folder_, "/", subfolder);
    make_directories(folder);
    write_file(folder + "/families.def", Blob().slice(list.data(), list.size()));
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
