// Times models with Skiff's own kernels and with XNNPACK's, for the owner of a device to send back.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <map>
#include <numeric>

#include "converter/open_model.h"
#include "platform/clock.h"
#include "platform/cores.h"
#include "platform/cpu.h"
#include "platform/paths.h"
#include "platform/process.h"
#include "runtime/schedule/cache_file.h"
#include "skiff.h"
#include "tools/commands/machine.h"
#include "tools/commands/model_arguments.h"
#include "tools/commands/printing.h"
#include "tools/commands/profile.h"

namespace skiff {
namespace {

namespace fs = std::filesystem;

constexpr char kHelp[] = R"(
The report:
  A folder stands for its .ms, .onnx and .tflite files. Inputs are made up, so fix open shapes first
  with `skiff convert --shape`. A model that fails gets a line with the reason, and the exit status
  is 1 only if none could be timed. The columns are:
  skiff ms, xnnpack ms    The median times with --kernels skiff and with --kernels xnnpack, which
                          take five turns each.
  ratio                   XNNPACK's time over Skiff's. Below the table is the geometric mean.
  skiff arena, xnnpack arena
                          The memory for the tensors of a run.
  difference              The Euclidean distance between the two results, relative to the length of
                          XNNPACK's. Rounding gives about 1e-6 in float32, and far more in 8 bits.
)";

// A device slows down as it warms up. Short turns let both sides meet the same conditions.
constexpr int kTurns = 5;

using Row = std::array<std::string, 8>;
// Each column but the first is as wide as its heading.
const Row kHeadings{"model", "threads",     "  skiff ms",    "xnnpack ms",
                    "ratio", "skiff arena", "xnnpack arena", "difference"};

// The paths, with each folder replaced by the models in it.
std::vector<fs::path> list_models(const std::vector<std::string>& paths) {
  std::vector<fs::path> models;
  for (const std::string& path : paths) {
    std::error_code error;
    const fs::directory_iterator folder(to_path(path), error);
    if (error) {
      models.push_back(to_path(path));  // opening it will say what is wrong, if anything
      continue;
    }
    const auto first = std::ssize(models);
    for (const fs::directory_entry& entry : folder) {
      const fs::path ending = entry.path().extension();
      if (ending == ".ms" || ending == ".onnx" || ending == ".tflite") models.push_back(entry);
    }
    require_argument(std::ssize(models) > first, "the folder ", Quoted{path},
                     " has no .ms, .onnx or .tflite file");
    std::sort(models.begin() + first, models.end());
  }
  return models;
}

// A model on one set of kernels.
class Contender {
 public:
  Contender(const fs::path& path, const Options& options)
      : session_(open_model(to_name(path), options), options) {
    for (size_t index = 0; index < session_.input_count(); ++index) {
      if (!session_.is_state(index)) session_.set_input(index, input(index));
    }
    session_.prepare();
    first_state_.resize(session_.saved_state_bytes());
    session_.save_state(first_state_.data());
    session_.run();
  }

  const Session& session() const { return session_; }
  double median_ms() const { return quantile(times_, 0.5); }
  uint64_t arena_bytes() const { return session_.plan()->memory().arena_bytes; }

  void take_turn(double seconds) {
    time_run();  // the other side has had the caches
    const double end = monotonic_seconds() + seconds;
    do {
      times_.push_back(time_run());
    } while (monotonic_seconds() < end);
  }

 private:
  OwnedTensor input(size_t index) const {
    try {
      return made_up_input(session_, index);
    } catch (const Error& error) {
      if (error.status() != Status::invalid_argument) throw;
      fail(error.status(), "the shape of input ", Quoted{session_.declared_input(index).name},
           " is open; fix it with `skiff convert --shape`");
    }
  }

  double time_run() {
    // A state that grows would make each run longer than the last.
    if (session_.saved_state_bytes() != first_state_.size()) session_.restore_state(first_state_);
    const double start = monotonic_seconds();
    session_.run();
    return (monotonic_seconds() - start) * 1e3;
  }

  Session session_;
  std::vector<std::byte> first_state_;
  std::vector<double> times_;
};

// The Euclidean distance between the outputs, relative to the length of the second's. It shows a
// kernel that is wrong on a real core.
double output_difference(const Session& first, const Session& second) {
  double distance = 0;
  double length = 0;
  for (size_t index = 0; index < first.output_count(); ++index) {
    if (first.was_produced(index) != second.was_produced(index)) return INFINITY;
    if (!first.was_produced(index)) continue;
    const TensorView a = first.output(index);
    const TensorView b = second.output(index);
    if (a.shape != b.shape) return INFINITY;
    for (int64_t i = 0, count = a.elements(); i < count; ++i) {
      distance += std::pow(a.real(i) - b.real(i), 2);
      length += std::pow(b.real(i), 2);
    }
  }
  return distance == 0 ? 0 : std::sqrt(distance / length);
}

class ReportCommand : public Subcommand {
 public:
  void declare(Flags& flags) override {
    flags.list("MODEL", "FILE|DIR", "Models, or folders of them", paths_);
    flags.number("--threads", "By default both 1 and one for each fast core", threads_, 1, 1024);
    flags.number("--milliseconds", "How long each side is timed for each line (default 1000)",
                 milliseconds_, 1, 3'600'000);
    flags.footer(kHelp);
  }

  void run() override {
    require_argument(!paths_.empty(), "name at least one model, or a folder of them");
    const std::vector<fs::path> models = list_models(paths_);
    print_machine();
    for (const fs::path& path : models) name_width_ = std::max(name_width_, name_of(path).size());
    print_line();
    print_row(kHeadings);
    for (const fs::path& path : models) {
      const std::string name = name_of(path);
      print_note("timing ", name);
      try {
        for (const int threads : thread_counts()) measure(path, name, threads);
      } catch (const std::bad_alloc&) {
        print_failure(name, "out of memory");
      } catch (const std::exception& error) {
        print_failure(name, error.what());
      }
    }
    print_means();
    require_argument(!log_ratios_.empty(), "no model could be timed");
  }

 private:
  std::vector<int> thread_counts() const {
    if (threads_ != 0) return {static_cast<int>(threads_)};
    const int fast = fast_core_count();
    return fast == 1 ? std::vector{1} : std::vector{1, fast};
  }

  void measure(const fs::path& path, const std::string& name, int threads) {
    Options options;
    options.threads = threads;
    options.seed = 0;
    options.kernels = "skiff";
    Contender ours(path, options);
    options.kernels = "xnnpack";
    Contender theirs(path, options);
    const double difference = output_difference(ours.session(), theirs.session());
    const double seconds = static_cast<double>(milliseconds_) / 1e3 / kTurns;
    for (int turn = 0; turn < kTurns; ++turn) {
      ours.take_turn(seconds);
      theirs.take_turn(seconds);
    }
    const double ratio = theirs.median_ms() / ours.median_ms();
    log_ratios_[threads].push_back(std::log(ratio));
    print_row({name, text(threads), with_decimals(ours.median_ms(), 3),
               with_decimals(theirs.median_ms(), 3), with_decimals(ratio, 2),
               readable_bytes(ours.arena_bytes()), readable_bytes(theirs.arena_bytes()),
               with_decimals(difference, 6)});
  }

  // Before any timing, so that a crash on an untried core still leaves this much.
  static void print_machine() {
    print_line("skiff     ", skiff_version(), ", kernels ",
               std::string_view(kernel_version()).substr(0, 12));
    print_line("system    ", system_description());
    print_line("cpu       ", processor_description());
    for (const std::string& cluster : cluster_descriptions()) print_line("cores     ", cluster);
    print_line("isa       ", isa_name(active_isa()));
    std::fflush(stdout);
  }

  static std::string name_of(const fs::path& path) { return printable(to_name(path.filename())); }

  // Each line is flushed too, so its columns cannot wait to see the later ones.
  void print_row(const Row& row) const {
    std::printf("  %-*s", static_cast<int>(name_width_), row[0].c_str());
    for (size_t column = 1; column < row.size(); ++column)
      std::printf("  %*s", static_cast<int>(kHeadings[column].size()), row[column].c_str());
    print_line();
    std::fflush(stdout);
  }

  static void print_failure(const std::string& name, const char* reason) {
    print_line("failed    ", name, ": ", reason);
    std::fflush(stdout);
  }

  void print_means() const {
    if (!log_ratios_.empty()) print_line("\nA ratio is XNNPACK's median time over Skiff's.");
    for (const auto& [threads, logs] : log_ratios_) {
      const double mean =
          std::accumulate(logs.begin(), logs.end(), 0.0) / static_cast<double>(logs.size());
      print_line("mean      ", with_decimals(std::exp(mean), 2), ", geometric, on ", threads,
                 threads == 1 ? " thread" : " threads");
    }
  }

  std::vector<std::string> paths_;
  int64_t threads_ = 0;
  int64_t milliseconds_ = 1000;

  size_t name_width_ = kHeadings[0].size();
  std::map<int, std::vector<double>> log_ratios_;  // by the number of threads
};

}  // namespace

SubcommandDef report_subcommand() {
  return {"report",
          "Times models with Skiff's kernels and with XNNPACK's, and describes the device",
          &make_subcommand<ReportCommand>};
}

}  // namespace skiff
