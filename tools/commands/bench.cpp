#include <algorithm>

#include "platform/clock.h"
#include "platform/cpu.h"
#include "tools/commands/model_arguments.h"
#include "tools/commands/printing.h"
#include "tools/commands/profile.h"

namespace skiff {
namespace {

double milliseconds_of(FunctionRef<void()> action) {
  const double start = monotonic_seconds();
  action();
  return (monotonic_seconds() - start) * 1e3;
}

class BenchCommand : public Subcommand {
 public:
  void declare(Flags& flags) override {
    flags.number("--runs", "Timed runs (by default as many as fit in a second)", runs_, 1,
                 kMostRuns);
    flags.number("--warmup", "Untimed runs after the first (default 2)", warmup_, 0, kMostRuns);
    flags.toggle("--profile", "Shows each step's kernel, time and share of the peak", profile_);
    flags.text("--trace", "FILE", "Writes one run as a Chrome trace", trace_);
    flags.toggle("--json", "Prints JSON", json_);
    inputs_.declare(flags);
    model_.declare(flags);
  }

  void run() override {
    std::unique_ptr<Session> session;
    load_ms_ = milliseconds_of(
        [&] { session = std::make_unique<Session>(model_.open(), model_.options); });
    model_.apply_shapes(*session);
    const std::vector<bool> given = inputs_.apply(*session);
    for (size_t index = 0; index < given.size(); ++index) {
      if (given[index] || session->is_state(index)) continue;
      session->set_input(index, made_up_input(*session, index));
    }
    load_ms_ += milliseconds_of([&] { session->prepare(); });
    measure(*session);

    std::optional<Profile> profile;
    constexpr int64_t kMostProfiledRuns = 200;
    if (profile_ || !trace_.empty()) {
      // From one state, so that the plan stays the same.
      const auto restart = [&] {
        session->restore_state(first_state_);
        session->prepare();
      };
      restart();
      profile.emplace(*session, std::min<int64_t>(std::ssize(times_), kMostProfiledRuns), restart);
      if (!trace_.empty()) profile->write_trace(trace_);
    }
    const Profile* shown = profile && profile_ ? &*profile : nullptr;
    json_ ? print_json(*session, shown) : print_text(*session, shown);
  }

 private:
  static constexpr int64_t kMostRuns = 10'000'000;

  // A state that grows goes back to its first length, so that every run does the same work.
  void rewind(Session& session) const {
    if (session.saved_state_bytes() != first_state_.size()) session.restore_state(first_state_);
  }

  void measure(Session& session) {
    const auto run_once = [&] { session.run(); };
    first_state_.resize(session.saved_state_bytes());
    session.save_state(first_state_.data());
    first_run_ms_ = milliseconds_of(run_once);
    for (int64_t count = 0; count < warmup_; ++count) {
      rewind(session);
      session.run();
    }
    const double end = monotonic_seconds() + 1;
    const auto wants_more = [&] {
      if (runs_ != 0) return std::ssize(times_) < runs_;
      return times_.size() < 5 || (times_.size() < 10'000 && monotonic_seconds() < end);
    };
    times_.reserve(static_cast<size_t>(runs_));
    while (wants_more()) {
      rewind(session);
      times_.push_back(milliseconds_of(run_once));
    }
    rewind(session);
  }

  void print_json(const Session& session, const Profile* profile) const {
    Json report = Json::object();
    report.set("median_ms", quantile(times_, 0.5))
        .set("p90_ms", quantile(times_, 0.9))
        .set("min_ms", quantile(times_, 0))
        .set("load_ms", load_ms_)
        .set("first_run_ms", first_run_ms_)
        .set("runs", times_.size())
        .set("arena_bytes", session.plan()->memory().arena_bytes)
        .set("weight_bytes", session.plan()->weight_bytes())
        .set("threads", session.threads())
        .set("isa", isa_name(active_isa()));
    if (profile != nullptr) profile->add_to(report);
    write_out(report.dump());
  }

  void print_text(const Session& session, const Profile* profile) const {
    const auto ms = [](double value) { return with_decimals(value, 3) + " ms"; };
    for (size_t index = 0; index < session.input_count(); ++index) {
      const Tensor& input = session.declared_input(index);
      print_line("input     ", Quoted{input.name}, " ", input.type, " ",
                 *session.input_shape(index));
    }
    print_line("latency   median ", ms(quantile(times_, 0.5)), ", p90 ", ms(quantile(times_, 0.9)),
               ", min ", ms(quantile(times_, 0)), " in ", times_.size(), " runs");
    print_line("start     load ", ms(load_ms_), ", first run ", ms(first_run_ms_));
    print_line("memory    arena ", readable_bytes(session.plan()->memory().arena_bytes),
               ", weights ", readable_bytes(session.plan()->weight_bytes()));
    print_line("cpu       ", isa_name(active_isa()), ", ", session.threads(),
               session.threads() == 1 ? " thread" : " threads");
    if (profile != nullptr) profile->print();
  }

  ModelArguments model_;
  InputArguments inputs_;
  int64_t runs_ = 0;
  int64_t warmup_ = 2;
  bool profile_ = false;
  bool json_ = false;
  std::string trace_;

  double load_ms_ = 0;
  double first_run_ms_ = 0;
  std::vector<double> times_;
  std::vector<std::byte> first_state_;
};

}  // namespace

SubcommandDef bench_subcommand() {
  return {"bench", "Times a model, on made-up inputs where none are given",
          &make_subcommand<BenchCommand>};
}

}  // namespace skiff
