#include "runtime/schedule/plan_cache.h"
#include "platform/error.h"

#include <algorithm>

#include "kernels/selection.h"

namespace skiff {
namespace {

constexpr size_t kMostPlans = 8;
// Each further plan in one run knows at least one more count.
constexpr int kMostCompilesInRun = 64;
constexpr size_t kOutgrownBy = 16;
constexpr size_t kSmallInputBytes = 16 << 10;

}  // namespace

void PlanCache::adopt(std::unique_ptr<Plan> plan) {
  with_symbols_ = true;
  insert({std::move(plan)});
}

void PlanCache::clear() {
  current_ = nullptr;
  entries_.clear();
}

void PlanCache::insert(Entry entry) {
  // One that is cut short knows no outputs, and so comes last.
  const Symbols& symbols = entry.plan->symbols();
  entry.symbols = symbols.failure ? SIZE_MAX : symbols.open_symbols().size();
  entry.last_use = ++uses_;
  entries_.reserve(kMostPlans);
  if (entries_.size() == kMostPlans) {
    entries_.erase(std::min_element(entries_.begin(), entries_.end(),
                                    [](auto& a, auto& b) { return a.last_use < b.last_use; }));
  }
  const auto is_later = [&](const Entry& other) { return other.symbols >= entry.symbols; };
  current_ = entry.plan.get();
  entries_.insert(std::find_if(entries_.begin(), entries_.end(), is_later), std::move(entry));
}

bool PlanCache::bind_known(const Request& request) {
  current_ = nullptr;
  for (Entry& entry : entries_) {
    if (entry.is_refuted) continue;
    if (request.input_bytes / kOutgrownBy > std::max(entry.input_bytes, kSmallInputBytes)) {
      entry.is_provisional = true;
    } else if (entry.plan->bind(request.inputs, request.arena_limit)) {
      entry.last_use = ++uses_;
      current_ = entry.plan.get();
      return true;
    }
  }
  return false;
}

// The plans that it replaces stay until it is there, so that it finds their weights.
void PlanCache::compile(const Request& request, const KnownCounts& counts) {
  control_.check_unplanned("compile a plan");
  std::unique_ptr<Plan> plan;
  while (!plan) {
    try {
      plan = request.compile(with_symbols_, counts);
    } catch (const Error& error) {
      // What other plans have packed must not keep this one out.
      if (entries_.empty() || error.option() != "max_weight_bytes") throw;
      clear();
    }
  }
  ++control_.compiles;
  if (!plan->bind(request.inputs, request.arena_limit))
    fail(Status::internal, "a plan does not fit the inputs that it was made for");
  const bool is_cut_short = plan->graph().symbols->failure.has_value();
  std::erase_if(entries_, [&](const Entry& entry) {
    return entry.is_provisional && (with_symbols_ || entry.plan->graph().symbols->failure);
  });
  // A plan with caches has symbols from the start.
  const bool is_general = with_symbols_ || (!plan->caches().empty() && !plan->symbols().empty());
  insert({std::move(plan), request.input_bytes, 0, 0, !is_general || is_cut_short});
}

void PlanCache::bind(const Request& request) {
  for (Entry& entry : entries_) entry.is_refuted = false;
  if (bind_known(request)) return;
  const bool before = std::exchange(with_symbols_, with_symbols_ || !entries_.empty());
  try {
    compile(request, {});
  } catch (...) {
    // Inputs that the model refuses say nothing of those to come.
    with_symbols_ = before;
    throw;
  }
}

void PlanCache::run(const Request& request, FunctionRef<void(bool)> attempt) {
  const uint64_t draws = control_.draws();
  KnownCounts counts;
  bool has_news = true;
  for (int tries = 0, compiles = 0;; ++tries) {
    try {
      return attempt(tries != 0);
    } catch (const Mispredicted& cause) {
      const Error error(cause.status(), current_->describe_latest_count() + cause.what());
      if (current_->ran_at_examples()) throw Error(error);
      use(Component::changing_shapes);
      has_news = current_->learn_counts(counts) || has_news;
      for (Entry& entry : entries_)
        entry.is_refuted = (tries != 0 && entry.is_refuted) || entry.plan.get() == current_;
      control_.rewind(draws);
      if (bind_known(request)) continue;
      if (!std::exchange(has_news, false)) throw Error(error);
      require_supported(++compiles <= kMostCompilesInRun, "over ", kMostCompilesInRun,
                        " of the model's counts each need a plan of their own");
      try {
        compile(request, counts);
      } catch (const Error& second) {
        // Only the first names the count.
        if (second.status() == Status::limit_exceeded && error.status() == second.status())
          throw Error(error);
        throw;
      }
    }
  }
}

void PlanCache::for_each(FunctionRef<void(const Plan&)> visit) const {
  for (const Entry& entry : entries_) visit(*entry.plan);
}

}  // namespace skiff
