// What a Plan has found in a run that it was not made for.
#include <utility>

#include "runtime/schedule/plan.h"

namespace skiff {

bool Plan::learn_counts(KnownCounts& known) const {
  bool is_news = false;
  for (int number = 1; number <= latest_stage_; ++number) {
    if (!stages_[number].has_begun) continue;
    const Stage& stage = symbols().stages()[static_cast<size_t>(number) - 1];
    Counts counts = stage.extents;
    for (std::vector<int64_t>& list : counts) {
      for (int64_t& count : list) count = symbols().value(count);
    }
    if (number == latest_stage_ && !unplanned_counts_.empty()) counts = unplanned_counts_;
    is_news = std::exchange(known[stage.key], counts) != counts || is_news;
  }
  return is_news;
}

bool Plan::ran_at_examples() const {
  return unplanned_counts_.empty() && symbols().is_at_examples();
}

std::string Plan::describe_latest_count() const {
  if (latest_stage_ == 0) return {};
  const Stage& stage = symbols().stages()[static_cast<size_t>(latest_stage_) - 1];
  for (const std::vector<Extent>& list : stage.extents) {
    for (const Extent extent : list) {
      if (symbols().stage_of(extent) == latest_stage_)
        return text("with ", Quoted{stage.name}, " at an extent of ", symbols().value(extent),
                    ": ");
    }
  }
  return {};
}

}  // namespace skiff
