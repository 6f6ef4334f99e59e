// The few plans that one graph has. It finds the one whose guards hold, and else has one compiled.
//
// The first plan is made for the first shapes. Once those change, it gives way to plans whose open
// axes are symbols.
#pragma once

#include "runtime/schedule/plan.h"

namespace skiff {

class PlanCache {
 public:
  struct Request {
    std::span<const TensorView> inputs;  // data may be null where it is not known yet
    uint64_t arena_limit;
    // Kernels that were chosen for much smaller inputs are worth choosing again.
    size_t input_bytes;
    FunctionRef<std::unique_ptr<Plan>(bool with_symbols, const KnownCounts& counts)> compile;
  };

  explicit PlanCache(const RunControl& control) : control_(control) {}

  // The plan that was bound last; null if that failed.
  Plan* current() const { return current_; }
  void adopt(std::unique_ptr<Plan> plan);
  void clear();

  void bind(const Request& request);

  // Calls `attempt` to run the current plan, and again with another plan for as long as the counts
  // turn out otherwise than planned.
  void run(const Request& request, FunctionRef<void(bool is_new_plan)> attempt);

  void for_each(FunctionRef<void(const Plan&)> visit) const;

 private:
  struct Entry {
    std::unique_ptr<Plan> plan;
    size_t input_bytes = 0;
    size_t symbols = 0;  // among those that fit, the one with the fewest is the fastest
    uint64_t last_use = 0;
    bool is_provisional = false;  // it goes once there is another
    bool is_refuted = false;      // in this run
  };

  bool bind_known(const Request& request);
  void compile(const Request& request, const KnownCounts& counts);
  void insert(Entry entry);

  const RunControl& control_;
  std::vector<Entry> entries_;
  Plan* current_ = nullptr;
  uint64_t uses_ = 0;
  bool with_symbols_ = false;
};

}  // namespace skiff
