#include "runtime/schedule/candidate.h"

#include "kernels/dispatch.h"
#include "platform/cpu.h"
#include "platform/fork.h"

namespace skiff {

#define SKIFF_CANDIDATE_FAMILY(family) std::span<const Candidate> family##_candidates();
#include "runtime/schedule/candidates/families.def"
#undef SKIFF_CANDIDATE_FAMILY

namespace {

std::vector<const Candidate*> collect_candidates() {
  std::vector<const Candidate*> found;
#define SKIFF_CANDIDATE_FAMILY(family) \
  for (const Candidate& candidate : family##_candidates()) found.push_back(&candidate);
#include "runtime/schedule/candidates/families.def"
#undef SKIFF_CANDIDATE_FAMILY
  return found;
}

}  // namespace

const std::vector<const Candidate*>& all_candidates() { return made_once<collect_candidates>(); }

std::string kernel_name(const Candidate& candidate, Isa isa) {
  if (candidate.source == Candidate::Source::xnnpack) return text("xnnpack/", candidate.name);
  // The extensions belong to the kernel's name, so that the prefix stays one of a few.
  const char* extension = "";
  if (candidate.source == Candidate::Source::simd_integer && has_dot_product(isa))
    extension = includes(isa, Isa::neon) ? "_dot" : "_vnni";
  return text(isa_name(vector_isa(isa)), "/", candidate.name, extension);
}

bool KernelRequest::all_are(DType type) const {
  for (const std::span<TensorView* const> operands : {call.inputs, call.outputs}) {
    for (const TensorView* operand : operands) {
      if (operand != nullptr && operand->type != type) return false;
    }
  }
  return true;
}

Blob KernelRequest::pack(Key method, std::initializer_list<TensorId> sources,
                         FunctionRef<Blob()> make) const {
  Key key = method.with(isa);
  bool transient = false;
  for (const TensorId id : sources) {
    key = id == kAbsent ? key.with(id)
                        : key.with(graph[id].value.key(), graph[id].type, graph[id].shape);
    transient = transient || (id != kAbsent && graph[id].value.is_transient());
  }
  held.push_back(weights.get(key, transient, [&] {
    Blob packed = make();
    for (const TensorId id : sources) {
      if (id != kAbsent) graph[id].value.drop_source_pages();
    }
    return packed;
  }));
  return held.back();
}

}  // namespace skiff
