#include "tools/commands/profile.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "kernels/peak.h"
#include "platform/clock.h"
#include "platform/cpu.h"
#include "platform/file.h"
#include "runtime/schedule/chain_kernel.h"
#include "tools/commands/printing.h"

namespace skiff {
namespace {

std::string percent(double fraction) { return with_decimals(100 * fraction, 1) + "%"; }

// Has a plan's chains time their members for as long as it lives.
class ChainTimers {
 public:
  ChainTimers(const std::vector<Step>& steps, size_t threads)
      : steps_(steps), seconds_(steps.size()) {
    for (size_t index = 0; index < steps.size(); ++index) {
      if (ChainKernel* chain = chain_of(steps[index])) {
        seconds_[index].resize(threads * chain->member_count());
        chain->time_members(seconds_[index].data());
      }
    }
  }
  ChainTimers(const ChainTimers&) = delete;
  ChainTimers& operator=(const ChainTimers&) = delete;
  ~ChainTimers() {
    for (const Step& step : steps_) {
      if (ChainKernel* chain = chain_of(step)) chain->time_members(nullptr);
    }
  }

  std::span<const double> of(size_t step) const { return seconds_[step]; }

 private:
  const std::vector<Step>& steps_;
  std::vector<std::vector<double>> seconds_;
};

// "1x3x224x224", as --shape takes it.
std::string compact(const Shape& shape) {
  std::string extents;
  for (const int64_t extent : shape) extents += text(extents.empty() ? "" : "x", extent);
  return shape.empty() ? "scalar" : extents;
}

}  // namespace

double quantile(std::vector<double> samples, double fraction) {
  std::sort(samples.begin(), samples.end());
  const double position = fraction * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<size_t>(position);
  const double above = samples[std::min(below + 1, samples.size() - 1)];
  return samples[below] + (above - samples[below]) * (position - static_cast<double>(below));
}

Profile::Profile(Session& session, int64_t runs, FunctionRef<void()> before_run)
    : peak_(measure_core_peak() * session.threads()) {
  const std::vector<Step>& steps = session.plan()->steps();
  const ChainTimers timers(steps, static_cast<size_t>(session.threads()));
  std::vector<std::vector<double>> samples(steps.size(),
                                           std::vector<double>(static_cast<size_t>(runs)));
  last_run_.reserve(steps.size());
  for (size_t run = 0; run < static_cast<size_t>(runs); ++run) {
    before_run();
    last_run_.clear();
    const double start = monotonic_seconds();
    double previous = 0;
    session.run([&](const Step& step) {
      const double now = monotonic_seconds() - start;
      last_run_.push_back({static_cast<size_t>(&step - steps.data()), previous, now - previous});
      previous = now;
    });
    for (const Event& event : last_run_) samples.at(event.step)[run] += event.seconds;
  }
  for (size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    const double seconds = quantile(std::move(samples[index]), 0.5);
    steps_.push_back({step.node,
                      step.kernel_name,
                      {},
                      step.multiply_adds,
                      seconds,
                      members_of(step, seconds, timers.of(index))});
    if (step.call.has_output(0)) steps_.back().output = step.call.out().shape;
  }
}

// Threads run different members at once, so the members divide the step's time in proportion.
std::vector<Profile::Layer> Profile::members_of(const Step& step, double seconds,
                                                std::span<const double> by_slot) {
  std::vector<Layer> members;
  const ChainKernel* chain = chain_of(step);
  const double total = std::accumulate(by_slot.begin(), by_slot.end(), 0.0);
  for (size_t index = 0; chain != nullptr && index < chain->member_count(); ++index) {
    double own = 0;
    for (size_t at = index; at < by_slot.size(); at += chain->member_count()) own += by_slot[at];
    const ChainMember& member = chain->member(index);
    members.push_back({&member.node(), kernel_name(member.candidate(), active_isa()),
                       member.output().shape, member.multiply_adds(),
                       total > 0 ? seconds * own / total : 0});
  }
  return members;
}

double Profile::share_of_peak(const Layer& layer) const {
  return layer.seconds > 0 ? layer.multiply_adds / layer.seconds / peak_ : 0;
}

void Profile::print() const {
  double total = 1e-12;
  for (const Layer& step : steps_) total += step.seconds;
  print_steps(total);
  print_kernels(total);
}

void Profile::print_steps(double total) const {
  // These leave a name at least a dozen columns.
  constexpr size_t kLineWidth = 120, kOpWidth = 20, kKernelWidth = 28, kShapeWidth = 22;
  std::vector<std::vector<std::string>> rows{
      {"ms", "of run", "of peak", "op", "kernel", "output", "name"}};
  const auto add_row = [&](const Layer& layer, const char* indent) {
    rows.push_back({with_decimals(layer.seconds * 1e3, 4), percent(layer.seconds / total),
                    layer.multiply_adds > 0 ? percent(share_of_peak(layer)) : "",
                    shortened(indent + layer.node->op.str(), kOpWidth),
                    shortened(layer.kernel.substr(0, layer.kernel.find('(')), kKernelWidth),
                    layer.output ? shortened(compact(*layer.output), kShapeWidth) : "",
                    printable(layer.node->name)});
  };
  for (const Layer& step : steps_) {
    add_row(step, "");
    for (const Layer& member : step.members) add_row(member, "  ");
  }
  print_line("\nsteps, against a measured float32 peak of ", with_decimals(peak_ / 1e9, 1),
             " G multiply-adds a second");
  print_table(rows, "rrrllll", kLineWidth);
}

void Profile::print_kernels(double total) const {
  std::map<std::string, std::pair<double, size_t>> by_kernel;
  for (const Layer& step : steps_) {
    for (const Layer& layer : step.members.empty() ? std::span(&step, 1) : step.members) {
      by_kernel[layer.kernel].first += layer.seconds;
      by_kernel[layer.kernel].second += 1;
    }
  }
  std::multimap<double, std::string, std::greater<>> slowest_first;
  for (const auto& [kernel, sum] : by_kernel) slowest_first.emplace(sum.first, kernel);
  std::vector<std::vector<std::string>> rows{{"ms", "of run", "layers", "kernel"}};
  for (const auto& [seconds, kernel] : slowest_first) {
    rows.push_back({with_decimals(seconds * 1e3, 4), percent(seconds / total),
                    text(by_kernel[kernel].second), kernel});
  }
  print_line("\nkernels");
  print_table(rows, "rrrl");
}

Json Profile::json_of(const Layer& layer) const {
  Json result = Json::object();
  result.set("name", layer.node->name)
      .set("op", layer.node->op.str())
      .set("kernel", layer.kernel)
      .set("output_shape", layer.output ? Json::array_of(*layer.output) : Json())
      .set("ms", layer.seconds * 1e3)
      .set("multiply_adds", layer.multiply_adds)
      .set("share_of_peak", share_of_peak(layer));
  if (layer.members.empty()) return result;
  Json members = Json::array();
  for (const Layer& member : layer.members) members.push(json_of(member));
  result.set("members", members);
  return result;
}

void Profile::add_to(Json& report) const {
  Json steps = Json::array();
  for (const Layer& step : steps_) steps.push(json_of(step));
  report.set("peak_multiply_adds_per_second", peak_).set("steps", steps);
}

void Profile::write_trace(const std::string& path) const {
  Json events = Json::array();
  for (const Event& event : last_run_) {
    const Layer& step = steps_[event.step];
    events.push(Json::object()
                    .set("name", step.node->name.empty() ? step.node->op.str() : step.node->name)
                    .set("cat", step.node->op.str())
                    .set("ph", "X")
                    .set("ts", event.start * 1e6)
                    .set("dur", event.seconds * 1e6)
                    .set("pid", 0)
                    .set("tid", 0)
                    .set("args", Json::object().set("kernel", step.kernel)));
  }
  const std::string trace = Json::object().set("traceEvents", events).dump();
  write_file(path, Blob().slice(trace.data(), trace.size()));
}

}  // namespace skiff
