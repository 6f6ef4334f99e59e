// One node with operands of its own, outside any plan.
#pragma once

#include "platform/thread_pool.h"
#include "runtime/ops/owned_call.h"

namespace skiff {

class Evaluation {
 public:
  // `inputs` has the type and shape of each input, and type `unknown` for an absent one.
  Evaluation(const Node& node, const OpDef& def, std::span<const TensorView> inputs,
             const Symbols* symbols = nullptr);

  TensorView& input(size_t index) { return call.views[index]; }
  const TensorView& output(size_t index) const { return call.out(index); }
  void give(size_t input, Blob value);

  void infer() { op->infer(call); }
  // The outputs' elements. Their buffers and the scratch stay, so that op->run() can be repeated.
  std::vector<Blob> run();

 private:
  ThreadPool pool_;
  std::vector<Blob> held_;

 public:
  std::unique_ptr<Operator> op;
  OwnedCall call;
};

// The types and example shapes of the node's inputs.
std::vector<TensorView> example_inputs(const Graph& graph, const Node& node);

// Of a tensor that has a value.
Blob example_value(const Graph& graph, TensorId id);

inline bool reads_data(const Node& node, const OpDef& def, size_t input) {
  return node.inputs[input] != kAbsent && !contains(def.metadata_only, input);
}

}  // namespace skiff
