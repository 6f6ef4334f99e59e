// The labels and the normalization in a TFLite file's metadata: a flatbuffer in the buffer named
// TFLITE_METADATA, which refers to files in a ZIP archive at the end of the model.
#pragma once

#include "converter/tensor_metadata.h"
#include "converter/tflite/selection.h"

namespace skiff::tflite {

// Adds what is said of the entry's inputs and outputs. What is damaged is passed over.
void read_metadata(const File& file, const Selection& selection, const Graph& entry,
                   Metadata& metadata);

}  // namespace skiff::tflite
