// Tells the caller which inputs a prepare or a run has failed on.
#include <algorithm>

#include "kernels/selection.h"
#include "runtime/session/blame.h"
#include "runtime/session/session.h"

namespace skiff {
namespace {

// A decoder has dozens of inputs, and the node's own message must still fit after them.
constexpr size_t kMostNamedInputs = 6;
constexpr int64_t kMostShownValues = kMaxRank;

std::string describe_values(const TensorView& view) {
  std::string values;
  for (int64_t i = 0; i < std::min(view.elements(), kMostShownValues); ++i) {
    values += text(i == 0 ? " holding " : ",",
                   is_float(view.type) ? text(view.real(i)) : text(view.integer(i)));
  }
  return view.elements() > kMostShownValues ? values + ",..." : values;
}

}  // namespace

void Session::fail_on_inputs(const std::vector<size_t>& blamed, const Error& error) const {
  const bool several = blamed.size() > 1;
  std::string named = several ? "inputs " : "input ";
  for (size_t count = 0; count < std::min(blamed.size(), kMostNamedInputs); ++count) {
    const Input& input = inputs_[blamed[count]];
    const Tensor& declared = declared_input(blamed[count]);
    const Shape& shape = input.tie != nullptr ? input.tie->shape : input.shape;
    const char* separator = count + 1 == blamed.size() ? " and " : ", ";
    named += text(count == 0 ? "" : separator, Quoted{declared.name}, " ", shape);
    if (input.largest == shape) named += " (its max_shape)";
    const TensorView& view = views_[blamed[count]];
    if (!input.decides_shapes || view.data == nullptr || view.elements() == 0) continue;
    const Blob aligned = Blob::copy_of(view.data, view.bytes());
    named += describe_values({const_cast<std::byte*>(aligned.data), view.type, view.shape});
  }
  if (blamed.size() > kMostNamedInputs)
    named += text(" and ", blamed.size() - kMostNamedInputs, " more");
  if (error.status() == Status::run_failed)
    fail(Status::run_failed, error.what(), ", with ", named);
  throw InputMismatch(text("the model cannot take ", named, ": ", error.what()));
}

void Session::blame_inputs_for_plan(const Error& error) const {
  // Fixed shapes are the model's own.
  if (!has(Component::changing_shapes) || !breaks_rule(error)) return;
  std::vector<InputFacts> facts;
  for (size_t index = 0; index < inputs_.size(); ++index)
    facts.push_back({views_[index].shape, decides_shapes(index) ? views_[index].data : nullptr});
  const std::vector<size_t> blamed = inputs_to_blame(plain_, facts, options_);
  if (!blamed.empty()) fail_on_inputs(blamed, error);
}

// Every shape rule has passed in prepare, so one that fails in a run fails on this run's inputs.
void Session::blame_inputs_for_run(const Error& error) const {
  if (!breaks_rule(error) || inputs_.empty()) return;
  std::vector<size_t> blamed;
  for (const bool state : {false, true}) {
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (is_state(index) == state) blamed.push_back(index);
    }
  }
  fail_on_inputs(blamed, error);
}

}  // namespace skiff
