#include "converter/verify.h"

#include <cstdlib>

#include "tools/commands/model_arguments.h"
#include "tools/commands/printing.h"

namespace skiff {
namespace {

class VerifyCommand : public Subcommand {
 public:
  void declare(Flags& flags) override {
    flags.value(
        "--tolerance", "SHARE",
        "How far a step may be off, as a share of its largest value (default 1e-4)",
        [this](const std::string& given) {
          char* end = nullptr;
          tolerance_ = std::strtod(given.c_str(), &end);
          require_argument(!given.empty() && *end == '\0' && tolerance_ >= 0, Quoted{given},
                           " is not a tolerance");
        },
        Flags::Count::optional);
    inputs_.declare(flags);
    model_.declare(flags);
  }

  void run() override {
    const Verification result = verify(
        model_.open(), model_.options, [&](Session& session) { give_inputs(session); }, tolerance_);
    if (const std::optional<Difference>& failure = result.first_failure) {
      fail(Status::run_failed, "the first difference is at ", failure->place, ": ", failure->detail,
           " (off by ", failure->error, " of the largest value)");
    }
    if (result.largest_passed && result.largest_passed->error > 0) {
      print_line("largest error of a step: ", result.largest_passed->error, " at ",
                 result.largest_passed->place);
    }
    for (const Difference& output : result.outputs) {
      print_line(output.place, ": ",
                 output.error == 0 ? output.detail
                                   : text("off by ", output.error, " of its largest value"));
    }
    print_line("ok: ", result.compared_steps, " of ", result.steps,
               " steps were compared, and match the plain graph");
  }

 private:
  void give_inputs(Session& session) {
    model_.apply_shapes(session);
    // A file may be a pipe, which can be read only once.
    if (!values_) values_ = inputs_.read(session);
    for (size_t index = 0; index < values_->size(); ++index) {
      const std::optional<OwnedTensor>& value = (*values_)[index];
      session.set_input(index, value ? *value : made_up_input(session, index));
    }
  }

  ModelArguments model_;
  InputArguments inputs_;
  std::optional<std::vector<std::optional<OwnedTensor>>> values_;
  double tolerance_ = kVerifyTolerance;
};

}  // namespace

SubcommandDef verify_subcommand() {
  return {"verify", "Compares the optimized graph with the plain one, step by step",
          &make_subcommand<VerifyCommand>};
}

}  // namespace skiff
