// Where a run's time goes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/session/session.h"
#include "tools/support/json.h"

namespace skiff {

class Profile {
 public:
  // Runs the session, whose inputs are set, `runs` times. It must outlive the profile.
  Profile(Session& session, int64_t runs, FunctionRef<void()> before_run);

  void print() const;
  void add_to(Json& report) const;
  // The last run, for chrome://tracing and Perfetto.
  void write_trace(const std::string& path) const;

 private:
  struct Event {
    size_t step;
    double start;
    double seconds;
  };
  // A step, or a layer inside one that is a chain.
  struct Layer {
    const Node* node;
    std::string kernel;
    std::optional<Shape> output;
    double multiply_adds;
    double seconds;  // the median
    std::vector<Layer> members;
  };

  static std::vector<Layer> members_of(const Step& step, double seconds,
                                       std::span<const double> by_slot);
  // Of the float32 peak of all the session's threads, so integer and Winograd kernels can pass 1.
  double share_of_peak(const Layer& layer) const;
  Json json_of(const Layer& layer) const;
  void print_steps(double total) const;
  void print_kernels(double total) const;

  double peak_;  // multiply-adds a second
  std::vector<Layer> steps_;
  std::vector<Event> last_run_;
};

// The value below which this fraction of the samples lies, interpolated.
double quantile(std::vector<double> samples, double fraction);

}  // namespace skiff
