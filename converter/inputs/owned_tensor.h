#pragma once

#include "kernels/tensor_view.h"
#include "platform/memory.h"

namespace skiff {

// A tensor with its elements, which start out uninitialized. Copies share them.
struct OwnedTensor : TensorView {
  OwnedTensor() = default;
  OwnedTensor(DType element_type, const Shape& extents)
      : TensorView{nullptr, element_type, extents}, storage(checked_bytes(element_type, extents)) {
    data = storage.data();
  }

  Buffer storage;
};

}  // namespace skiff
