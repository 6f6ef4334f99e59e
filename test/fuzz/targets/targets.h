// The fuzz targets. Each takes any bytes and returns whether they ran. A refusal is no finding; a
// crash, a hang, an internal error or any exception but an Error is one. So is a leak.
//
// AddressSanitizer sees a stray access to these kinds of memory:
//   A Buffer            is always on the heap, and its slack is poisoned.
//   The arena           is poisoned during a step, but for its operands and scratch (step_fence.h).
//   A file's constants  are each copied to an allocation of their own.
//   Inputs and outputs  end at a guard page.
// It misses an access that lands in another operand of the same step, or in another part of one
// kernel's scratch. XNNPACK is not instrumented, so only the guard pages check it.
#pragma once

#include <string_view>

#include "runtime/graph/graph.h"
#include "runtime/passes/options.h"

namespace skiff::fuzz {

// Limits so low that whatever passes runs in a moment, under the sanitizers too. The bytes' hash
// chooses the kernels, the threads and the way of planning.
Options options_for(const Blob& bytes);

using Target = bool (*)(const Blob& bytes, const Options& options);
inline constexpr char kTargetNames[] = "ms onnx tflite npy cache graph";
Target find_target(std::string_view name);

// A graph of any operators with extreme attributes and operands, as the bytes dictate. It has only
// nodes that the shape rules accept, so that the passes, the planner and the kernels see them.
Graph graph_from(const Blob& bytes, const Options& options);

// Runs a fixed model with the bytes as its cache file, which must not change its results. Returns
// whether the file had an entry that was whole.
bool run_with_cache(const Blob& bytes, const Options& options);
// What that model writes.
const Blob& genuine_cache();

}  // namespace skiff::fuzz
