#pragma once

#include <cstddef>

namespace skiff {

// A rotary embedding turns `half` pairs at the start of a row, and copies the rest.
struct Rotation {
  size_t depth = 0, half = 0;
  size_t second = 0;         // where a pair's second element finds its angles: 0 or `half`
  bool interleaved = false;  // a pair is two neighbours, not one element of each half
};

struct RotationKernels {
  void (*rotate)(const Rotation& rotation, const float* x, const float* cos, const float* sin,
                 float* y);
};

}  // namespace skiff
