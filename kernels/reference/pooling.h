#pragma once

#include "kernels/tensor_view.h"
#include "kernels/window.h"

namespace skiff::reference {

// `indices`, if given, receives each maximum's position in x as if x were channels-first.
void pool(const PoolGeometry& geometry, const TensorView& x, const TensorView& y,
          const TensorView* indices);

}  // namespace skiff::reference
