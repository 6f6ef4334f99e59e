#pragma once

#include <span>

#include "kernels/resize_axis.h"
#include "kernels/tensor_view.h"

namespace skiff::reference {

// `axes` has one entry for each axis of x. Interpolated integers are rounded and saturate.
size_t resize_scratch_bytes(std::span<const ResizeAxis> axes);
void resize(std::span<const ResizeAxis> axes, const TensorView& x, const TensorView& y,
            std::byte* scratch);

}  // namespace skiff::reference
