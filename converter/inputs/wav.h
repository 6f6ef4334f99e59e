// Decoding WAV files, through miniaudio.
#pragma once

#include <cstdint>

#include "converter/inputs/owned_tensor.h"

namespace skiff {

struct Recording {
  int64_t sample_rate = 0;
  OwnedTensor samples;  // float32 [frames, channels]; integers are scaled to [-1, 1)

  int64_t frames() const { return samples.shape[0]; }
  int64_t channels() const { return samples.shape[1]; }
};

bool is_wav(const Blob& bytes);
Recording decode_wav(const Blob& bytes);

}  // namespace skiff
