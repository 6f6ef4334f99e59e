#include <algorithm>
#include <numeric>
#include <set>

#include "platform/clock.h"
#include "platform/cpu.h"
#include "tools/commands/bench_generator.h"
#include "tools/commands/model_arguments.h"
#include "tools/commands/printing.h"
#include "tools/commands/profile.h"

namespace skiff {
namespace {

constexpr char kHelp[] = R"(
Timing:
  Inputs that are not given are made up, with an open batch as 1. --profile compares each step with
  the float32 multiply-add peak that it measures on the spot, so integer and Winograd kernels can
  pass 100%. The layers of a stream stand indented below it, and divide its time. Long names are
  shortened, except in JSON. Perfetto and chrome://tracing open the file of --trace.

Ranges of shapes:
  In --shape, 5..60 includes both ends, and 160..640:32 goes in steps of 32. Each run draws its
  extents evenly. The draws are the same each time, and --seed gives others. Axes that the model
  names alike share one draw and cannot have different ranges, but "?" is no name. An input needs
  no --shape if its open axes have extents elsewhere. An input whose shape changes cannot come from
  a file. A run's time includes any compiling and binding, so rare compiles show in the mean and
  not in the median. --profile and --trace use the largest shapes.

JSON keys:
  median_ms, p90_ms, min_ms, mean_ms, runs
                          Of the timed runs.
  load_ms, first_run_ms   Loading and preparing, and the run after that.
  distinct_shapes         How many different sets of input shapes the timed runs had.
  compiles                The plans compiled, from loading to the last timed run.
  bind_ms                 The mean time that a timed run spent binding its plan to its shapes.
  arena_bytes, weight_bytes, threads, isa
                          Of the session. The arena is the largest that a run needed.
  peak_multiply_adds_per_second, steps
                          With --profile. A step has name, op, kernel, output_shape, ms,
                          multiply_adds and share_of_peak. A stream has members with the same keys.

Timing a decoder:
  With --prompt or --generate, each run empties the context, feeds a seeded prompt, and then feeds
  the likeliest tokens one by one. The figures are medians, by default after one untimed run.
  --shape and --input are for the encoder. Without them its input is as long as the prompt (at
  least 8), or has the extents that its weights fix, such as Whisper's 80 by 3,000. The keys are:
  prompt_tokens_per_second, generated_tokens_per_second
                          Picking the tokens is included.
  prompt_tokens, generated_tokens, context, runs
                          As they were measured.
  encode_ms, encoder_shape
                          With an encoder.
  load_ms, compiles       Loading and creating the generator, and all its plans.
  arena_bytes, weight_bytes, threads, isa
                          Of the decoder's session.
)";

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
    flags.footer(kHelp);
    inputs_.declare(flags);
    generator_.declare(flags);
    model_.declare(flags, &ranges_);
  }

  void run() override {
    if (generator_.is_wanted()) {
      require_argument(!profile_ && trace_.empty() && ranges_.size() == model_.shapes.size(),
                       "--profile, --trace and ranges of shapes do not go with --prompt");
      return generator_.run(model_, inputs_, runs_, warmup_ < 0 ? 1 : warmup_, json_);
    }
    require_argument(generator_.context == 0 && generator_.encoder.empty(),
                     "--context and --encoder need --prompt");
    if (warmup_ < 0) warmup_ = 2;
    std::unique_ptr<Session> session;
    load_ms_ = milliseconds_of(
        [&] { session = std::make_unique<Session>(model_.open(), model_.options); });
    model_.apply_shapes(*session);
    set_first_inputs(*session);
    load_ms_ += milliseconds_of([&] { session->prepare(); });
    measure(*session);

    std::optional<Profile> profile;
    constexpr int64_t kMostProfiledRuns = 200;
    if (profile_ || !trace_.empty()) {
      // From one state and at one shape, so that the plan stays the same.
      make_changing_inputs(*session, draws_.largest());
      const auto restart = [&] {
        session->restore_state(first_state_);
        bind_changing_inputs(*session);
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

  void set_first_inputs(Session& session) {
    const std::vector<bool> given = inputs_.apply(session, letterboxes_);
    std::vector<const ShapeRange*> by_input(given.size());
    for (const ShapeRange& range : ranges_) by_input[input_of_shape(session, range.name)] = &range;
    draws_ = ShapeDraws(session, by_input, given, model_.options.seed.value_or(0));
    // The session refuses a range that is too wide now, and not in whichever run draws its end.
    for (const auto& [index, shape] : draws_.smallest()) session.set_input_shape(index, shape);
    for (const auto& [index, shape] : draws_.largest()) session.set_input_shape(index, shape);
    for (size_t index = 0; index < given.size(); ++index) {
      if (given[index] || session.is_state(index) || draws_.changes(index)) continue;
      session.set_input(index, made_up_input(session, index));
    }
    make_changing_inputs(session, draws_.next());
    bind_changing_inputs(session);
  }

  void make_changing_inputs(const Session& session, const InputShapes& shapes) {
    changing_.clear();
    for (const auto& [index, shape] : shapes) {
      if (draws_.changes(index)) changing_.emplace(index, made_up_input(session, index, shape));
    }
  }

  void bind_changing_inputs(Session& session) const {
    for (const auto& [index, tensor] : changing_) session.bind_input(index, tensor);
  }

  // A state that grows goes back to its first length, so that every run does the same work.
  void rewind(Session& session) const {
    if (session.saved_state_bytes() != first_state_.size()) session.restore_state(first_state_);
  }

  // The time includes all that new shapes make the session do, but not making up the values.
  double time_next_run(Session& session) {
    rewind(session);
    make_changing_inputs(session, draws_.next());
    const double ms = milliseconds_of([&] {
      bind_changing_inputs(session);
      session.run();
    });
    arena_bytes_ = std::max<size_t>(arena_bytes_, session.plan()->memory().arena_bytes);
    return ms;
  }

  void measure(Session& session) {
    first_state_.resize(session.saved_state_bytes());
    session.save_state(first_state_.data());
    first_run_ms_ = milliseconds_of([&] { session.run(); });
    for (int64_t count = 0; count < warmup_; ++count) time_next_run(session);
    const double bind_start = session.bind_seconds();
    const double end = monotonic_seconds() + 1;
    const auto wants_more = [&] {
      if (runs_ != 0) return std::ssize(times_) < runs_;
      return times_.size() < 5 || (times_.size() < 10'000 && monotonic_seconds() < end);
    };
    times_.reserve(static_cast<size_t>(runs_));
    while (wants_more()) {
      times_.push_back(time_next_run(session));
      timed_draws_.insert(draws_.latest());
    }
    const auto runs = static_cast<double>(times_.size());
    mean_ms_ = std::accumulate(times_.begin(), times_.end(), 0.0) / runs;
    bind_ms_ = (session.bind_seconds() - bind_start) * 1e3 / runs;
    compiles_ = session.compiles();
    weight_bytes_ = session.weight_bytes();
    rewind(session);
  }

  void print_json(const Session& session, const Profile* profile) const {
    Json report = Json::object();
    report.set("median_ms", quantile(times_, 0.5))
        .set("p90_ms", quantile(times_, 0.9))
        .set("min_ms", quantile(times_, 0))
        .set("mean_ms", mean_ms_)
        .set("load_ms", load_ms_)
        .set("first_run_ms", first_run_ms_)
        .set("runs", times_.size())
        .set("distinct_shapes", timed_draws_.size())
        .set("compiles", compiles_)
        .set("bind_ms", bind_ms_)
        .set("arena_bytes", arena_bytes_)
        .set("weight_bytes", weight_bytes_)
        .set("threads", session.threads())
        .set("isa", isa_name(active_isa()));
    add_letterboxes(report, letterboxes_);
    if (profile != nullptr) profile->add_to(report);
    write_out(report.dump());
  }

  void print_text(const Session& session, const Profile* profile) const {
    const auto ms = [](double value) { return with_decimals(value, 3) + " ms"; };
    for (size_t index = 0; index < session.input_count(); ++index) {
      const Tensor& input = session.declared_input(index);
      print_line(
          "input     ", Quoted{input.name}, " ", input.type, " ",
          draws_.changes(index) ? draws_.describe(index) : text(*session.input_shape(index)));
    }
    print_letterboxes(letterboxes_);
    print_line("latency   median ", ms(quantile(times_, 0.5)), ", p90 ", ms(quantile(times_, 0.9)),
               ", min ", ms(quantile(times_, 0)), ", mean ", ms(mean_ms_), " in ", times_.size(),
               " runs");
    print_line("shapes    ", timed_draws_.size(), " distinct, ", compiles_,
               compiles_ == 1 ? " compile" : " compiles", ", bind ", ms(bind_ms_), " a run");
    print_line("start     load ", ms(load_ms_), ", first run ", ms(first_run_ms_));
    print_line("memory    arena ", readable_bytes(arena_bytes_), ", weights ",
               readable_bytes(weight_bytes_));
    print_line("cpu       ", isa_name(active_isa()), ", ", session.threads(),
               session.threads() == 1 ? " thread" : " threads");
    if (profile != nullptr) profile->print();
  }

  ModelArguments model_;
  std::vector<ShapeRange> ranges_;
  InputArguments inputs_;
  GeneratorBench generator_;
  int64_t runs_ = 0;
  int64_t warmup_ = -1;
  bool profile_ = false;
  bool json_ = false;
  std::string trace_;

  Letterboxes letterboxes_;
  ShapeDraws draws_;
  std::map<size_t, OwnedTensor> changing_;  // by input; the session reads them where they lie

  double load_ms_ = 0;
  double first_run_ms_ = 0;
  double mean_ms_ = 0;
  double bind_ms_ = 0;
  int64_t compiles_ = 0;
  size_t arena_bytes_ = 0;  // the largest of any run
  size_t weight_bytes_ = 0;
  std::vector<double> times_;
  std::set<std::vector<int64_t>> timed_draws_;
  std::vector<std::byte> first_state_;
};

}  // namespace

SubcommandDef bench_subcommand() {
  return {"bench", "Times a model, on made-up inputs where none are given",
          &make_subcommand<BenchCommand>};
}

}  // namespace skiff
