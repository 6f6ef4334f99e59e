#include "converter/verify.h"

#include <cstdlib>

#include "tools/commands/model_arguments.h"
#include "tools/commands/printing.h"

namespace skiff {
namespace {

constexpr char kHelp[] = R"(
What counts as a difference:
  Inputs that are not given are made up. After a step is compared, its result is replaced by the
  plain one, so each step is judged alone. A result may be off by:
  float32, float64        --tolerance times its largest magnitude, or times 0.01 if that is more.
  float16, bfloat16       2% of that magnitude, as may any float under a --precision of 16 bits.
                          There a chain of n nodes gets sqrt(n) times as much, since each node is
                          also judged alone.
  Quantized integers      3 units, and from 64 elements on half a unit on average.
  Floats from a step that quantizes inside
                          3/255 of the largest magnitude.
  Other integers, bool    Nothing.
  A step without a counterpart in the plain graph is judged with the next that has one. A stream and
  the body of a branch or a loop each count as one step. The lines for the outputs come from a
  further run in which nothing is replaced. They show how the errors add up, and fail nothing.
)";

void print_outputs(const Verification& result, const char* condition) {
  for (const Difference& output : result.outputs) {
    print_line(
        output.place, condition, ": ",
        output.error == 0 ? output.detail : text("off by ", output.error, " of its largest value"));
  }
}

// A message cuts a long name short, so the advice gives its beginning and a star.
std::string pattern_for(const std::string& name) {
  constexpr size_t kLongestWhole = 160;
  size_t length = kLongestWhole;
  while (length < name.size() && (name[length] & 0xc0) == 0x80) ++length;  // of one character
  return length >= name.size() ? name : name.substr(0, length) + "*";
}

void fail_on_overflow(const std::vector<Overflow>& overflows) {
  if (overflows.empty()) return;
  const Overflow& first = overflows.front();
  std::string flags;
  for (const Overflow& each : overflows)
    flags += text(" --keep-float32 ", Quoted{pattern_for(each.node)});
  fail(Status::run_failed, first.place, " overflows float16, which ends at ", kLargestHalf, ": ",
       first.magnitude > kLargestHalf ? text("its result reaches ", first.magnitude)
                                      : "an input or a partial sum is larger",
       "; try again with", flags);
}

void fail_on_difference(const Verification& result, const char* advice) {
  if (const std::optional<Difference>& failure = result.first_failure) {
    fail(Status::run_failed, "the first difference is at ", failure->place, ": ", failure->detail,
         " (off by ", failure->error, " of the largest value)", advice);
  }
}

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
    flags.footer(kHelp);
    inputs_.declare(flags);
    model_.declare(flags);
  }

  void run() override {
    const std::shared_ptr<const Model> model = model_.open();
    const auto [result, by_node] = verify(
        model, model_.options, [&](Session& session) { give_inputs(session); }, tolerance_);
    if (by_node) {
      const bool is_float16 = model->options().precision == Precision::float16;
      if (is_float16) print_outputs(*by_node, " with sums in float16, as on ARM");
      print_outputs(result, is_float16 ? " on this CPU" : "");
      fail_on_overflow(by_node->overflows);
      fail_on_difference(*by_node, "; --keep-float32 keeps a node in float32");
    }
    fail_on_difference(result, "");
    const std::optional<Difference>& largest = (by_node ? *by_node : result).largest_passed;
    if (largest && largest->error > 0)
      print_line("largest error of a step: ", largest->error, " at ", largest->place);
    if (!by_node) print_outputs(result, "");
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
