#pragma once

#include <vector>

#include "runtime/ops/operator.h"

namespace skiff {

// A node's operands outside any plan. The views start without type, shape and data.
class OwnedCall : public Call {
 public:
  OwnedCall(const Node& node, const ThreadPool& threads, const RunControl* run_control);
  OwnedCall(const OwnedCall&) = delete;
  OwnedCall& operator=(const OwnedCall&) = delete;

  // Gives each view the type and the example shape of its tensor.
  void describe(const Graph& graph, const Node& node);

  std::vector<TensorView> views;  // inputs, then outputs; those of absent operands are unused

 private:
  std::vector<TensorView*> operands_;
};

}  // namespace skiff
