#pragma once

#include "converter/tflite/node.h"

namespace skiff::tflite {

// Writes the node as a Custom one, whose operator the handler's variant names.
void import_custom(TfliteNode& node);

}  // namespace skiff::tflite
