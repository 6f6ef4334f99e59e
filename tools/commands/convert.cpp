#include <cstdio>

#include "tools/commands/model_arguments.h"
#include "tools/commands/printing.h"
#include "tools/commands/progress.h"

namespace skiff {
namespace {

class ConvertCommand : public Subcommand {
 public:
  void declare(Flags& flags) override {
    flags.text("-o,--output", "OUT.ms", "The file to write", target_, Flags::Count::required);
    flags.list("--outputs", "TENSOR",
               "Makes these the outputs, and cuts away what they do not need", outputs_);
    model_.declare(flags);
  }

  void run() override {
    model_.apply_isa();
    const Conversion made = convert_in_view();
    for (const SlowSteps& steps : made.slow_steps) print_warning(steps.warning());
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
