#pragma once

#include "converter/tflite/file.h"

namespace skiff::tflite {

// Spreads the stored values of a sparse constant over a dense one of zeros.
Blob densify(File& file, const fb::Sparsity& sparsity, DType type, const Shape& shape,
             const Blob& values);

}  // namespace skiff::tflite
