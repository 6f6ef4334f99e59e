// The fuzz targets. Each takes any bytes and returns whether they ran. A refusal is no finding; a
// crash, a hang, an internal error or any exception but an Error is one.
#pragma once

#include <string_view>

#include "runtime/graph/graph.h"

namespace skiff::fuzz {

// Low enough that whatever passes runs in a moment, under the sanitizers too.
Options small_limits();

using Target = bool (*)(const Blob& bytes, const Options& options);
// "ms", "onnx", "tflite", "npy" or "graph".
Target find_target(std::string_view name);

// A graph of any operators with extreme attributes and operands, as the bytes dictate. It has only
// nodes that the shape rules accept, so that the passes, the planner and the kernels see them.
Graph graph_from(const Blob& bytes, const Options& options);

}  // namespace skiff::fuzz
