#pragma once

#include "converter/cut.h"
#include "platform/memory.h"
#include "runtime/graph/graph.h"
#include "runtime/passes/options.h"

namespace skiff {

// Translates a TFLite file into a checked plain graph for each signature. Weights stay in `file`.
// Fails with one message that lists every unsupported node.
Module import_tflite(Blob file, const Limits& limits, const OutputCut& cut = {},
                     const Registrations& kept = {});

}  // namespace skiff
