#pragma once

#include "kernels/stored_types.h"
#include "runtime/schedule/candidate.h"

namespace skiff {

// Whether the float kernels may take tensors of this type. Those for 16 bits round more than the
// reference does, so the caller must have asked for them.
inline bool is_kernel_type(const KernelRequest& request, DType type) {
  return type == DType::f32 ||
         (type == storage_type(request.options.precision) && has_narrow_kernels());
}

// The same for all operands, which must be of one type.
inline bool has_one_kernel_type(const KernelRequest& request) {
  const DType type = request.call.in().type;
  return is_kernel_type(request, type) && request.all_are(type);
}

}  // namespace skiff
