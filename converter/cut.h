// Cutting a graph: other tensors become its outputs, and what they do not depend on goes.
//
// The importers cut before they translate, so that nothing behind the cut has to be supported. A
// .ms file is cut as a graph. This header has what the three share.
#pragma once

#include <compare>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"

namespace skiff {

struct OutputCut {
  std::vector<std::string> outputs;  // none leaves the model whole
  std::string entry;                 // the one that stays; empty for the first

  explicit operator bool() const { return !outputs.empty(); }
};

// Leaves one entry in a module that was read from a .ms file.
void cut_module(Module& module, const OutputCut& cut, const Limits& limits);

// After any cut: removes the bounds and the metadata that speak of what has gone.
void forget_cut_names(Module& module);

// What a node reads or writes. A variable outlasts the run, so its writers count in any order.
struct CutValue {
  bool is_variable;
  int64_t number;

  auto operator<=>(const CutValue&) const = default;
};
struct Accesses {
  std::vector<CutValue> reads, writes;
};
// Which of the nodes `wanted` depends on.
std::vector<bool> nodes_before_cut(std::span<const Accesses> nodes, std::vector<CutValue> wanted);

// The position of the entry that a cut is for.
size_t entry_position(std::span<const std::string_view> entries, const OutputCut& cut);

// Suggests those of the known names that are most like it.
[[noreturn]] void fail_on_unknown_tensor(std::string_view name,
                                         std::span<const std::string_view> known);
// A tensor of a branch or a loop has no value outside it.
[[noreturn]] void fail_on_inner_tensor(std::string_view name);
// `skiff inspect` shows the names of nodes, so they are a likely mistake.
[[noreturn]] void fail_on_node_name(std::string_view name, std::string_view output);

}  // namespace skiff
