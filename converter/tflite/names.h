// Callers find an entry's inputs and outputs by name, but TFLite knows a tensor only by its index.
// Names may be equal or empty, and a signature may give one tensor the name of another.
#pragma once

#include "converter/tflite/selection.h"
#include "runtime/graph/graph.h"

namespace skiff::tflite {

// Renames the inputs and outputs whose names would lead to another tensor, and records in
// `metadata` what the signature calls them. There may be no signature.
void name_inputs_and_outputs(File& file, const fb::Signature* signature, const Selection& selection,
                             Graph& entry, std::map<std::string, std::string>& metadata);

}  // namespace skiff::tflite
