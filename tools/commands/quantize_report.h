// What `skiff quantize` has found, as text or as JSON.
#pragma once

#include "converter/quantize/comparison.h"
#include "converter/quantize/divergence.h"
#include "converter/quantize/options.h"

namespace skiff {

struct QuantizeReport {
  struct Decoding {
    size_t calibration_tokens = 0;
    bool is_own_text = false;
    Divergence divergence = {};
  };

  std::string target;
  QuantizeMode mode = {};
  size_t samples = 0;  // 0 for made-up inputs
  size_t layers = 0, quantized_layers = 0;
  uint64_t float_bytes = 0, quantized_bytes = 0;
  Comparison comparison;
  bool is_measured = true;    // a model with custom operators cannot be run here
  bool shows_outputs = true;  // in the text; a decoder's are mostly caches
  std::vector<LayerLoss> losses;
  std::optional<Decoding> decoding;
  std::optional<double> dynamic_error;  // where that mode would do far better

  void print_json() const;
  void print_text() const;
};

}  // namespace skiff
