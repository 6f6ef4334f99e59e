#include "kernels/selection.h"

#include <algorithm>
#include <atomic>

#include "platform/cpu.h"
#include "platform/error.h"

namespace skiff {
namespace {

constinit std::atomic<bool> used[sizeof kLeftOutComponents * 8];
constinit std::atomic<bool> is_isa_chosen{false};

bool has_isa(Isa set) {
  return some_kept_isa([set](Isa kept) { return kept == set; });
}

}  // namespace

void refuse(Component component) {
  const char *flag = "", *what = "";
#define SKIFF_COMPONENT(name, when, description) \
  if (!has(Component::name) && component == Component::name) flag = #name, what = description;
#include "kernels/components.def"
  fail(Status::unsupported, "this build of Skiff leaves out ", what, kHowToKeep,
       may_be_kept_by_name(component) ? text(", or --keep=", flag) : "");
}

void note_use(Component component) { note_use(used[static_cast<size_t>(component)]); }

bool was_used(Component component) { return used[static_cast<size_t>(component)]; }

void require_steps_of(std::string_view op) {
  require_supported(!lists(SKIFF_WITHOUT_STEPS, op), "this build of Skiff has no kernel for ",
                    Quoted{op}, kHowToKeep);
}

void choose_isa(Isa set) {
  require_supported(has_isa(set), "this build of Skiff has no kernels for ", isa_name(set),
                    "; give `skiff select` --isa=", isa_name(set));
  cap_isa(set);
  is_isa_chosen = true;
}

Isa settle_isa() {
  if (kSelectedIsas.size() != 0 && !is_isa_chosen) {
    const std::vector<Isa> sets = supported_isas();
    const auto widest = std::find_if(sets.rbegin(), sets.rend(), has_isa);
    choose_isa(widest != sets.rend() ? *widest : sets.back());
  }
  return active_isa();
}

}  // namespace skiff
