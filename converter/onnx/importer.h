#pragma once

#include <string>

#include "converter/cut.h"
#include "runtime/graph/graph.h"
#include "runtime/passes/options.h"

namespace skiff {

// Translates an ONNX file into a plain graph whose weights still lie in `file`. External data is
// read only from beside `path`, and not at all if that is empty. Where nodes are unsupported,
// the error lists them all, one a line.
Module import_onnx(Blob file, const std::string& path, const Limits& limits,
                   const OutputCut& cut = {}, const Registrations& kept = {});

}  // namespace skiff
