#pragma once

#include "platform/memory.h"

namespace skiff {

enum class ModelFormat { ms, onnx, tflite };

// Judges by content alone. What is neither ONNX nor TFLite is left to the .ms reader to refuse.
ModelFormat recognise_format(const Blob& bytes);

}  // namespace skiff
