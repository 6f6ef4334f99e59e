// From the plain graph of a model to the graph that runs for one set of input shapes.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/ops/operator.h"

namespace skiff {

struct InputFacts {
  Shape shape;
  Constant value;        // for an input that decides a shape
  bool dynamic = false;  // the shape is a capacity
};

// With settings, single integers that steer an If or a Loop count too. That is the last resort,
// since each new value then prepares again.
enum class Deciding { needed, with_settings };

// For each input, whether some shape depends on its values.
std::vector<bool> inputs_that_decide_shapes(const Graph& plain, Deciding extent = Deciding::needed);

// Where a shape depends on random numbers: a copy in which those are drawn now, and so can be
// folded.
std::optional<Graph> with_deciding_draws(const Graph& plain, const RunControl& control);

// The first half of specialize(): a copy with these inputs, whose nodes a Rewriter can take.
Graph ready_to_specialize(const Graph& plain, std::span<const InputFacts> inputs,
                          const Options& options);

// Lowers, infers every shape and folds constants, which include all arithmetic on shapes.
Graph specialize(const Graph& plain, std::span<const InputFacts> inputs, const Options& options);

}  // namespace skiff
