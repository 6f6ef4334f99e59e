// Packs a matrix that is_encoded_matrix() has accepted, once for all the steps that read it.
#pragma once

#include "kernels/encoded_matrix.h"
#include "runtime/schedule/candidate.h"

namespace skiff {

// With `by_columns` the input is [N, K], else [K, N].
EncodedMatrix packed_encoded_weights(const KernelRequest& request, size_t input, bool by_columns);

}  // namespace skiff
