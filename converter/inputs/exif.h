// The orientation that a camera records, in place of turning its pixels.
#pragma once

#include "platform/memory.h"

namespace skiff {

// EXIF's number from 1 to 8, for a JPEG or PNG file. It is 1, upright, where the tag is absent or
// damaged, as in picture viewers.
int exif_orientation(const Blob& picture);

}  // namespace skiff
