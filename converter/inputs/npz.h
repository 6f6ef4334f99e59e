// NumPy's .npz files: ZIP archives of .npy files.
#pragma once

#include <string>
#include <vector>

#include "converter/inputs/owned_tensor.h"

namespace skiff {

// In the archive's order, without ".npy". Unpacks nothing, and refuses an archive that has too many
// members or would unpack to too much.
std::vector<std::string> npz_names(const Blob& bytes);

// `position` counts as in npz_names().
OwnedTensor read_npz(const Blob& bytes, size_t position);

}  // namespace skiff
