#pragma once

#include <vector>

#include "kernels/elementwise_term.h"
#include "runtime/ops/operator.h"

namespace skiff {

// Several Unary, Binary, Select and Cast nodes as one. Inputs broadcast, and the last term is the
// result.
class Formula final : public Operator {
 public:
  using Term = ElementwiseTerm;

  // Also of a node of those four kinds, whose inputs have these types.
  static std::vector<Term> terms_of(const Node& node, std::span<const DType> input_types);
  static Attributes attributes(std::span<const Term> terms);
  // A walk over the output through all inputs.
  static LoopNest nest_of(const Call& call);

  explicit Formula(const Node& node) : terms_(terms_of(node, {})) {}
  void infer(const Call& call) override;
  void run(const Call& call) override;

 private:
  std::vector<Term> terms_;
};

}  // namespace skiff
