// Where a letterbox puts a picture, axis by axis. The frame helper and the command's picture flags
// both ask here, so that a model is calibrated on what the app will give it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace skiff {

// A side of the picture, and the input's pixels along it.
struct LetterboxSide {
  size_t length;
  size_t room;
};

// The side's length once the picture is as large as fits, to the nearest pixel. A half rounds up.
inline size_t letterbox_length(LetterboxSide side, LetterboxSide other) {
  const double length =
      std::round(static_cast<double>(side.length) * static_cast<double>(other.room) /
                 static_cast<double>(other.length));
  return length < static_cast<double>(side.room) ? std::max<size_t>(static_cast<size_t>(length), 1)
                                                 : side.room;
}

// The padding before a side that has been scaled. An odd pixel of it goes behind.
inline size_t letterbox_offset(LetterboxSide scaled, bool is_centred) {
  return is_centred ? (scaled.room - scaled.length) / 2 : 0;
}

}  // namespace skiff
