// A shape rule that fails says only that a node's operands do not fit. Where the model leaves
// shapes open, the cause is usually what the caller gave, and they should be told so.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/passes/options.h"
#include "runtime/passes/specialize.h"

namespace skiff {

// Inputs that the model cannot take. It has a type of its own because Python raises a class for it
// that is also an InvalidModel.
class InputMismatch : public Error {
 public:
  explicit InputMismatch(std::string message)
      : Error(Status::invalid_argument, std::move(message)) {}
};

// For inputs that specialize() refuses: the positions of those whose open shapes or whose values
// reach the node that fails. None if that node would fail for all inputs. That cannot be known in
// general, and in doubt the inputs are blamed.
std::vector<size_t> inputs_to_blame(const Graph& plain, std::span<const InputFacts> inputs,
                                    const Options& options);

}  // namespace skiff
