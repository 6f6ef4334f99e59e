#include <algorithm>
#include <cstdio>

#include "tools/commands/custom_flag.h"
#include "tools/commands/model_arguments.h"
#include "tools/commands/printing.h"
#include "tools/commands/progress.h"

namespace skiff {
namespace {

constexpr char kHelp[] = R"(
The trial:
  The model is prepared once, with common sizes for its open extents. If none fits, it is still
  converted, and is checked when it gets its shapes. The file stores --shape, --memory-budget,
  --policy, --workspace-limit, --state, --max-shape and --max-extent. With --entry, those bounds are
  for that entry alone. The other options serve only the trial.
)";

class ConvertCommand : public Subcommand {
 public:
  void declare(Flags& flags) override {
    flags.text("-o,--output", "OUT.ms", "The file to write", target_, Flags::Count::required);
    flags.list("--outputs", "TENSOR",
               "Makes these the outputs, and cuts away what they do not need", outputs_);
    declare_custom_flag(flags, model_.options.operators);
    model_.declare(flags);
    flags.footer(kHelp);
  }

  void run() override {
    model_.apply_isa();
    const Conversion made = convert_in_view();
    for (const SlowSteps& steps : made.slow_steps) print_warning(steps.warning());
    const std::vector<std::string>& kept = made.custom_operators;
    for (const std::string& name : kept)
      print_note("the program that loads this file must register ", Quoted{name});
    for (const auto& named : model_.options.operators) {
      if (std::count(kept.begin(), kept.end(), named->name) != 0) continue;
      print_warning(text("--custom ", Quoted{named->name}, " matches no node; it takes an ",
                         "operator as an ONNX or TFLite file spells it"));
    }
    // The model itself may be going to the standard output.
    std::fprintf(stderr, "wrote %s (%s)\n", printable(target_).c_str(),
                 readable_bytes(made.file_bytes).c_str());
  }

 private:
  Conversion convert_in_view() const {
    StatusLine status;
    return convert(model_.path, target_, model_.options, model_.shapes, outputs_,
                   [&](std::string_view stage) { status.show(stage); });
  }

  ModelArguments model_;
  std::string target_;
  std::vector<std::string> outputs_;
};

}  // namespace

SubcommandDef convert_subcommand() {
  return {"convert", "Writes a .ms file, which the library loads",
          &make_subcommand<ConvertCommand>};
}

}  // namespace skiff
