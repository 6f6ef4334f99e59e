#pragma once

#include <optional>

#include "runtime/passes/options.h"
#include "test/support/harness.h"

namespace skiff::testing {

// The elements of each output, or nothing where it was not produced.
using Results = std::vector<std::optional<std::vector<double>>>;

inline Results results_of(const Session& session) {
  Results results(session.output_count());
  for (size_t index = 0; index < results.size(); ++index) {
    if (session.was_produced(index))
      results[index] = Array::copy_of(session.output(index)).values();
  }
  return results;
}

class ConditionalGraph : public TestGraph {
 public:
  std::vector<TensorId> test(std::string_view mode, const std::vector<double>& keys,
                             TensorId value) {
    const DType type = (*this)[value].type == DType::unknown ? DType::f32 : (*this)[value].type;
    std::vector<TensorId> operands;
    for (const double key : keys) operands.push_back(weights(Array(type, {1}, {key})));
    operands.push_back(value);
    return op_n("CondExecPred", operands, keys.size() + (mode == "case" ? 0 : 1), {{"mode", mode}});
  }
  TensorId logical(std::string_view mode, const std::vector<TensorId>& masks) {
    return op("CondExecPredLogical", masks, {{"mode", mode}});
  }
  TensorId mark(TensorId x, TensorId mask) { return op("CondExecMark", {x, mask}); }
  TensorId merge(std::string_view mode, const std::vector<TensorId>& values) {
    return op("CondExecMerge", values, {{"mode", mode}});
  }
  void output_bits(const std::vector<TensorId>& masks) {
    for (const TensorId mask : masks) output(mark(scalar(1), mask));
  }

  Results results(const Options& options = {}) {
    Session session(std::make_shared<Model>(module(), options), options);
    for (size_t index = 0; index < fed().size(); ++index) session.bind_input(index, fed()[index]);
    steps_run_.clear();
    session.run([&](const Step& step) { steps_run_.push_back(step.node->op.str()); });
    return results_of(session);
  }
  const std::vector<std::string>& steps_run() const { return steps_run_; }
  // Which outputs a run produces.
  std::string bits() {
    std::string text;
    for (const auto& result : results()) text += result ? '1' : '0';
    return text;
  }

 private:
  std::vector<std::string> steps_run_;
};

}  // namespace skiff::testing
