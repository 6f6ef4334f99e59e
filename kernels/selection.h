// How a selective build leaves code out.
//
// Code that few models need begins with use(). The whole library notes that call, so `skiff select`
// learns what its models reach by preparing them. It then writes selected.def, and the files that
// include this header are compiled again. There, using what was not reached is an error, so the
// compiler drops the code that follows, and the linker all that only this code has called.
//
// The device may choose other kernels than the CPU that selects. So whether a component is used
// must not depend on the CPU; where it has to, `skiff select` asks the same question itself. A .cpp
// file that depends on the selection includes this header itself, since CMake looks for it there.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <type_traits>

#include "kernels/selected.def"
#include "platform/isa.h"

namespace skiff {

enum class Component : uint8_t {
#define SKIFF_COMPONENT(name, when, description) name,
#include "kernels/components.def"
};

constexpr bool lists(std::string_view names, std::string_view name) {
  for (size_t end = 0; !names.empty(); names.remove_prefix(end)) {
    for (end = 0; end < names.size() && names[end] != ' ';) ++end;
    if (names.substr(0, end) == name) return true;
    if (end < names.size()) ++end;
  }
  return false;
}

// Ends the message that something is left out.
inline constexpr char kHowToKeep[] =
    "; give `skiff select` this model and the options that the app sets";

// Reading first keeps the flag in the cache of every core.
inline void note_use(std::atomic<bool>& flag) {
  if (!flag.load(std::memory_order_relaxed)) flag.store(true, std::memory_order_relaxed);
}

// ---- Components ----

inline constexpr uint64_t kLeftOutComponents =
#define SKIFF_COMPONENT(name, when, description) \
  uint64_t{lists(SKIFF_WITHOUT_COMPONENTS, #name)} << static_cast<int>(Component::name) |
#include "kernels/components.def"
    0;

[[gnu::always_inline]] constexpr bool has(Component component) {
  return (kLeftOutComponents >> static_cast<int>(component) & 1) == 0;
}

// Those that an app reaches by a call or an option, and that need no operators of their own.
constexpr bool may_be_kept_by_name(Component component) {
  return component == Component::frames || component == Component::saved_state ||
         component == Component::cache || component == Component::profile ||
         component == Component::budget || component == Component::custom_operators;
}

[[noreturn]] void refuse(Component component);
void note_use(Component component);
// By any thread, since the process began.
bool was_used(Component component);

[[gnu::always_inline]] inline void use(Component component) {
  if (!has(component)) refuse(component);
  if (kLeftOutComponents == 0) note_use(component);
}

// ---- Operators ----

constexpr bool has_operator(std::string_view op) { return !lists(SKIFF_WITHOUT_OPERATORS, op); }
constexpr bool has_steps_of(std::string_view op) {
  return has_operator(op) && !lists(SKIFF_WITHOUT_STEPS, op);
}

void require_steps_of(std::string_view op);

// Begins a large reference kernel. Where its operator is never a step, only folding can run it.
template <bool kHasSteps>
[[gnu::always_inline]] inline void use_reference() {
  if (!kHasSteps || kLeftOutComponents == 0) use(Component::folding);
}

// A row is an OpDef or a Candidate.
template <class Row>
constexpr bool is_kept(const Row& row) {
  if constexpr (requires { row.op; }) {
    return has_steps_of(row.op);
  } else {
    return has_operator(row.name);
  }
}

template <class Row>
constexpr Row trimmed(Row row) {
  // Only an internal operator applies its rule on expressions to fixed shapes too.
  if constexpr (requires { row.extents; }) {
    if (!has(Component::changing_shapes) && !row.internal) row.extents = nullptr;
  }
  return row;
}

// The rows of a family of operators or candidates that this build has. A family that returns its
// table as it is stays or goes as a whole. Without `static`, GCC 14 merges the results for tables
// of one name in different files.
template <const auto& kTable>
static auto kept_rows() {
  using Row = std::remove_cvref_t<decltype(kTable[0])>;
  constexpr size_t kCount = [] {
    size_t count = 0;
    for (const Row& row : kTable) count += is_kept(row) ? 1 : 0;
    return count;
  }();
  static constexpr auto kKept = [] {
    std::array<Row, kCount> kept{};
    size_t count = 0;
    for (const Row& row : kTable) {
      if (is_kept(row)) kept[count++] = trimmed(row);
    }
    return kept;
  }();
  return std::span<const Row>(kKept);
}

// ---- Instruction sets ----

inline constexpr std::initializer_list<Isa> kSelectedIsas = {SKIFF_NAMED_ISAS};

// Whether `needs_it` holds for a set that the library may run with.
template <class Test>
constexpr bool some_kept_isa(Test needs_it) {
  bool found = kSelectedIsas.size() == 0;
  for (const Isa set : kSelectedIsas) found = found || needs_it(set);
  return found;
}

// As cap_isa(), but refuses a set that is left out.
void choose_isa(Isa set);
// As active_isa(), but caps it first at the widest set that both the CPU and this build have.
Isa settle_isa();

}  // namespace skiff
