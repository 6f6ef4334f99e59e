// What the float and the int8 candidates on XNNPACK share.
#pragma once

#include "kernels/window.h"
#include "runtime/schedule/candidate.h"

namespace skiff {

// For a node that XNNPACK can compute. An operator keeps the pads that it was created with, and
// "same" pads at a stride change with the extents, so each change would compile another plan.
inline Fit xnnpack_fit(const KernelRequest& request, const Window& window) {
  const auto strided = [](const WindowAxis& axis) { return axis.stride > 1 && axis.kernel > 1; };
  const bool pads_change = request.dynamic && (strided(window.height) || strided(window.width)) &&
                           request.node.attributes.word("pad_mode", "explicit") != "explicit";
  const bool on_arm = request.isa == Isa::neon || request.isa == Isa::neondot;
  return on_arm && !pads_change ? Fit::best : Fit::poor;
}

}  // namespace skiff
