// Version 1 has no table for ties and bounds. It keeps those that hold for all entries as metadata:
//
//   skiff.state.OUTPUT    the input that it feeds
//   skiff.largest.INPUT   a shape, as 1x3x512x512
//   skiff.extent.TENSOR   a number
#pragma once

#include "runtime/graph/graph.h"

namespace skiff {

// Adds what the module's metadata says to its declarations.
void read_state_metadata(Module& module);

// The module's metadata, with keys of those three kinds for `declared` and for nothing else.
std::map<std::string, std::string> metadata_with(const Module& module,
                                                 const Declarations& declared);

// Fails unless the extent can be one.
void add_largest_extent(Declarations& declared, const std::string& tensor, int64_t extent);

}  // namespace skiff
