// Holds the optimized graph on its fast kernels against the plain graph on reference kernels.
//
// After each step is compared, its result is replaced by the plain one. So every step is judged on
// its own, and a last bit that flips a comparison or a rounding does not spoil all that follows.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/passes/options.h"
#include "runtime/session/session.h"

namespace skiff {

// The element that differs most.
struct Difference {
  std::string place;   // the node or the output
  std::string detail;  // in words
  double error = 0;    // as a share of the largest plain magnitude
};

// A node whose result is finite in the plain graph, but not in 16 bits.
struct Overflow {
  std::string node, place;
  double magnitude = 0;  // of the plain result
};

struct Verification {
  size_t steps = 0;
  size_t compared_steps = 0;        // the others make nothing that the plain graph has
  std::vector<Overflow> overflows;  // the first, and the later ones whose own result is too large
  std::optional<Difference> first_failure;
  std::optional<Difference> largest_passed;  // among steps that do not round to integers
  // From a further run in which nothing is replaced. They show how the errors add up.
  std::vector<Difference> outputs;
};

struct Verifications {
  Verification as_run;
  // With a precision of 16 bits: each node as a step of its own, and with sums in float16 where a
  // CPU that has that arithmetic would take them so.
  std::optional<Verification> by_node;
};

inline constexpr double kVerifyTolerance = 1e-4;

// `give_inputs` is called for each session. A step may be off by `tolerance` times the
// largest plain magnitude; by more where it works in 16 bits, or by a few units where it quantizes.
Verifications verify(const std::shared_ptr<const Model>& model, const Options& options,
                     FunctionRef<void(Session&)> give_inputs, double tolerance = kVerifyTolerance);

}  // namespace skiff
