// Small networks whose extents change from run to run, written as exporters write them.
#pragma once

#include "test/support/harness.h"

namespace skiff::testing {

// "x" is [1, 3, height, width]. Convolutions, a pooling, and a pyramid that joins two scales.
Module pyramid_network();

// "x" is [batch, length, 32] and "mask" [batch, length]. Positions from a table, and attention.
Module encoder_network();

// "x" is [rows, 4]. The rows that begin with a positive number, "kept", each become a picture of
// 4 KiB, and the output is the sum of each after a convolution.
Module counting_network();

}  // namespace skiff::testing
