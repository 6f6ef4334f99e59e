// To AddressSanitizer an arena is one allocation, within which a kernel could stray unseen. While a
// fence stands, a step can touch nothing of the arena but its operands and its scratch.
#pragma once

#include "runtime/schedule/plan.h"

#ifdef SKIFF_SANITIZED
#include <sanitizer/asan_interface.h>
#endif

namespace skiff {

class StepFence {
 public:
  StepFence(const StepFence&) = delete;
  StepFence& operator=(const StepFence&) = delete;

#ifdef SKIFF_SANITIZED
  StepFence(std::span<std::byte> arena, const Graph& graph, const Step& step) : arena_(arena) {
    ASAN_POISON_MEMORY_REGION(arena_.data(), arena_.size());
    open(step.call.scratch, step.scratch_bytes);
    for (size_t index = 0; index < step.call.inputs.size(); ++index) {
      if (step.call.has_input(index) && !graph[step.node->inputs[index]].has_value())
        open(step.call.in(index).data, step.call.in(index).bytes());
    }
    for (size_t index = 0; index < step.call.outputs.size(); ++index) {
      if (step.call.has_output(index)) open(step.call.out(index).data, output_bytes(step, index));
    }
  }
  ~StepFence() { open(arena_.data(), arena_.size()); }

 private:
  void open(const void* data, size_t bytes) const {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(arena_.data());
    if (offset < arena_.size()) ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  }

  std::span<std::byte> arena_;
#else
  StepFence(std::span<std::byte> /*arena*/, const Graph& /*graph*/, const Step& /*step*/) {}
#endif
};

}  // namespace skiff
