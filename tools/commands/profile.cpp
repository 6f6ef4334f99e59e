#include "tools/commands/profile.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "kernels/peak.h"
#include "platform/clock.h"
#include "platform/file.h"
#include "tools/commands/printing.h"

namespace skiff {
namespace {

std::string percent(double fraction) { return with_decimals(100 * fraction, 1) + "%"; }

}  // namespace

double quantile(std::vector<double> samples, double fraction) {
  std::sort(samples.begin(), samples.end());
  const double position = fraction * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<size_t>(position);
  const double above = samples[std::min(below + 1, samples.size() - 1)];
  return samples[below] + (above - samples[below]) * (position - static_cast<double>(below));
}

Profile::Profile(Session& session, int64_t runs, FunctionRef<void()> before_run)
    : steps_(session.plan()->steps()), peak_(measure_core_peak() * session.threads()) {
  std::vector<std::vector<double>> samples(steps_.size(),
                                           std::vector<double>(static_cast<size_t>(runs)));
  last_run_.reserve(steps_.size());
  for (size_t run = 0; run < static_cast<size_t>(runs); ++run) {
    before_run();
    last_run_.clear();
    const double start = monotonic_seconds();
    double previous = 0;
    session.run([&](const Step& step) {
      const double now = monotonic_seconds() - start;
      last_run_.push_back({static_cast<size_t>(&step - steps_.data()), previous, now - previous});
      previous = now;
    });
    for (const Event& event : last_run_) samples.at(event.step)[run] += event.seconds;
  }
  for (std::vector<double>& times : samples) seconds_.push_back(quantile(std::move(times), 0.5));
}

double Profile::share_of_peak(size_t step) const {
  return seconds_[step] > 0 ? steps_[step].multiply_adds / seconds_[step] / peak_ : 0;
}

void Profile::print() const {
  const double total = std::max(std::accumulate(seconds_.begin(), seconds_.end(), 0.0), 1e-12);
  std::vector<std::vector<std::string>> rows{{"ms", "of run", "of peak", "op", "kernel", "name"}};
  std::map<std::string, std::pair<double, size_t>> by_kernel;
  for (size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index];
    rows.push_back({with_decimals(seconds_[index] * 1e3, 4), percent(seconds_[index] / total),
                    step.multiply_adds > 0 ? percent(share_of_peak(index)) : "",
                    step.node->op.str(), step.kernel_name, printable(step.node->name)});
    by_kernel[step.kernel_name].first += seconds_[index];
    by_kernel[step.kernel_name].second += 1;
  }
  print_line("\nsteps, against a measured float32 peak of ", with_decimals(peak_ / 1e9, 1),
             " G multiply-adds a second");
  print_table(rows, "rrrlll");

  std::multimap<double, std::string, std::greater<>> slowest_first;
  for (const auto& [kernel, sum] : by_kernel) slowest_first.emplace(sum.first, kernel);
  rows = {{"ms", "of run", "steps", "kernel"}};
  for (const auto& [seconds, kernel] : slowest_first) {
    rows.push_back({with_decimals(seconds * 1e3, 4), percent(seconds / total),
                    text(by_kernel[kernel].second), kernel});
  }
  print_line("\nkernels");
  print_table(rows, "rrrl");
}

void Profile::add_to(Json& report) const {
  Json steps = Json::array();
  for (size_t index = 0; index < steps_.size(); ++index) {
    const Step& step = steps_[index];
    steps.push(Json::object()
                   .set("name", step.node->name)
                   .set("op", step.node->op.str())
                   .set("kernel", step.kernel_name)
                   .set("ms", seconds_[index] * 1e3)
                   .set("multiply_adds", step.multiply_adds)
                   .set("share_of_peak", share_of_peak(index)));
  }
  report.set("peak_multiply_adds_per_second", peak_).set("steps", steps);
}

void Profile::write_trace(const std::string& path) const {
  Json events = Json::array();
  for (const Event& event : last_run_) {
    const Step& step = steps_[event.step];
    events.push(Json::object()
                    .set("name", step.node->name.empty() ? step.node->op.str() : step.node->name)
                    .set("cat", step.node->op.str())
                    .set("ph", "X")
                    .set("ts", event.start * 1e6)
                    .set("dur", event.seconds * 1e6)
                    .set("pid", 0)
                    .set("tid", 0)
                    .set("args", Json::object().set("kernel", step.kernel_name)));
  }
  const std::string trace = Json::object().set("traceEvents", events).dump();
  write_file(path, Blob().slice(trace.data(), trace.size()));
}

}  // namespace skiff
