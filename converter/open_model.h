// Any of the three formats as a model in memory.
#pragma once

#include <memory>
#include <string>

#include "converter/cut.h"
#include "runtime/passes/options.h"
#include "runtime/session/model.h"

namespace skiff {

// `path` is the file that held the bytes, or empty. An ONNX model's external data lies beside it.
// The nodes of the `kept` operators become Custom ones.
Module import_model(const Blob& bytes, const std::string& path, const Limits& limits,
                    const OutputCut& cut = {}, const Registrations& kept = {});
Module import_model(const std::string& path, const Limits& limits, const OutputCut& cut = {},
                    const Registrations& kept = {});

std::shared_ptr<const Model> open_model(const std::string& path, const Options& options);

}  // namespace skiff
