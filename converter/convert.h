// From an imported module to a .ms file that is known to run.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "converter/slow_steps.h"
#include "runtime/graph/graph.h"
#include "runtime/passes/options.h"

namespace skiff {

// By input name. An empty name stands for the only input.
using NamedShapes = std::vector<std::pair<std::string, Shape>>;

// Fixes the given input shapes in the chosen entry, stores the options that a file can hold,
// prepares every entry once, and records what that shows: the outputs' types and, where no extent
// had to be guessed, their shapes and the plan. Returns the slow steps of all entries.
std::vector<SlowSteps> finish_module(Module& module, const Options& options,
                                     const NamedShapes& shapes = {});

struct Conversion {
  uint64_t file_bytes;
  std::vector<SlowSteps> slow_steps;
  std::vector<std::string> custom_operators;  // that an app must register
};

// The file is written whole or not at all. With `outputs`, it holds only what those tensors of the
// chosen entry depend on. `on_stage` is told in a few words what begins.
Conversion convert(const std::string& source, const std::string& target, const Options& options,
                   const NamedShapes& shapes = {}, const std::vector<std::string>& outputs = {},
                   const std::function<void(std::string_view)>& on_stage = {});

}  // namespace skiff
