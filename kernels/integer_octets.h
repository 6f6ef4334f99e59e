// Packs weights as the Octets of integer_linear.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace skiff {

struct OctetPanel {
  const uint8_t* bytes;  // [channels, depth]
  int32_t flip;
  std::span<const int32_t> zeros;  // for each channel
  size_t depth;
  size_t columns;  // the channels, padded
};

// Writes octets of [2, columns, 4] bytes over zeros, appends where the extra ones belong to
// `positions`, and gives each channel's sum. Gives up before `positions` would exceed
// `most_extras`.
bool write_octets(const OctetPanel& panel, size_t most_extras, int8_t* to,
                  std::vector<uint32_t>& positions, uint32_t* sums);

}  // namespace skiff
