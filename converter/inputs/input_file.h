// The one place where a file becomes a model's input.
#pragma once

#include <string>

#include "converter/inputs/image_input.h"

namespace skiff {

// Reads a .npy file as it is, or a picture or raw elements as `input` takes them. Raw elements
// settle one unknown extent by their number. Errors name the file.
OwnedTensor read_input_file(const std::string& path, const Tensor& input,
                            const ImageOptions& options);

}  // namespace skiff
