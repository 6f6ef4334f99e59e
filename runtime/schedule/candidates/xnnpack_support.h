// What the float and the int8 candidates on XNNPACK share.
#pragma once

#include "kernels/window.h"
#include "runtime/schedule/candidate.h"

namespace skiff {

// An operator keeps the pads that it was created with, and "same" pads at a stride change with the
// extents, so each change would compile another plan.
inline bool pads_change(const KernelRequest& request, const Window& window) {
  const auto strided = [](const WindowAxis& axis) { return axis.stride > 1 && axis.kernel > 1; };
  return request.dynamic && (strided(window.height) || strided(window.width)) &&
         request.node.attributes.word("pad_mode", "explicit") != "explicit";
}

// For a node that XNNPACK can compute.
inline Fit xnnpack_fit(const KernelRequest& request, const ConvGeometry& g) {
  if (!includes(request.isa, Isa::neon) || pads_change(request, g)) return Fit::poor;
  // Nothing models armv7's cycles, and XNNPACK has been tuned there on devices.
  if (sizeof(void*) < 8) return Fit::best;
  // By modelled cycles, it wins where float groups are too narrow to repay gathering their patches.
  const bool is_depthwise = g.group_inputs() == 1 && g.group_outputs() == 1;
  const bool has_narrow_groups = g.groups > 1 && !is_depthwise && g.group_outputs() <= 8;
  return has_narrow_groups && is_float(request.call.in().type) ? Fit::best : Fit::poor;
}

}  // namespace skiff
