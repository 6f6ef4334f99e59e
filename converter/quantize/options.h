// What the user decides about quantization, and what is told of each layer.
#pragma once

#include "converter/quantize/calibration.h"
#include "runtime/passes/options.h"

namespace skiff {

enum class QuantizeMode { static_int8, dynamic_int8, int8_weights, int4_weights, float16_weights };
inline constexpr char kQuantizeModeWords[] = "static dynamic int8 int4 float16";

struct QuantizeOptions {
  QuantizeMode mode = QuantizeMode::dynamic_int8;
  RangeRule ranges = RangeRule::least_error;
  int64_t block_size = 32;
  std::vector<std::string> keep_float;  // names of nodes, in which * stands for any text
  std::optional<uint64_t> max_bytes;    // of the file
};

// What quantizing one layer alone does to its result.
struct LayerLoss {
  std::string name;
  std::string op;
  double signal = 0;  // sums of squares
  double noise = 0;
  // Only from the DecoderQuantizer.
  int bits = 0;
  std::optional<double> divergence = {};  // of the predictions, with this layer alone in 4 bits
};

// For the quantizers' own sessions, which may hold every activation at once, and whose results
// must not depend on timing: the same source gives the same bytes.
inline Options measuring_options(Options options) {
  options.memory_budget = 0;
  options.policy_flags = Policy::heuristic;
  options.precision = Precision::float32;
  options.kept_in_float32.clear();
  options.cache_type = DType::f32;
  options.cache_directory.clear();
  return options;
}

}  // namespace skiff
