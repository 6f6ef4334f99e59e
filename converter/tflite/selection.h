// What of a TFLite subgraph becomes an entry: all of it, or what lies before a cut.
#pragma once

#include <optional>
#include <span>

#include "converter/tflite/file.h"

namespace skiff::tflite {

struct Selection {
  int64_t subgraph = 0;
  std::vector<int32_t> inputs, outputs;        // indices of tensors
  std::optional<std::vector<bool>> operators;  // only for a cut
};

// Both take the signature's subgraph, or without one subgraph 0.
Selection select_whole(File& file, const fb::Signature* signature);
// A name is a tensor's, perhaps with "#" and its index, or one that the signature gives an output.
Selection select_before(File& file, const fb::Signature* signature,
                        std::span<const std::string> outputs);

}  // namespace skiff::tflite
