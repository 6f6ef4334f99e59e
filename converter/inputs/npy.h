// NumPy's .npy files.
#pragma once

#include <string>

#include "converter/inputs/owned_tensor.h"

namespace skiff {

bool is_npy(const Blob& bytes);

// Reads versions 1 to 3, in either byte order and either axis order. Two-byte void elements, as
// which NumPy saves bfloat16, are read as that.
OwnedTensor read_npy(const Blob& bytes);

void write_npy(const std::string& path, const TensorView& tensor);

}  // namespace skiff
