// Post-training quantization of one entry of a float model.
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
};

// What quantizing one layer alone does to its result.
struct LayerLoss {
  std::string name;
  std::string op;
  double signal = 0;  // sums of squares
  double noise = 0;
};

class Quantizer {
 public:
  // Works on the entry that `options` names. The first sample gives types and ranks, and only
  // static quantization runs on them all.
  Quantizer(const Module& module, Options options, QuantizeOptions how,
            const std::vector<Sample>& samples, const Progress& progress = {});

  size_t layer_count() const { return model_.layers.size(); }
  size_t quantized_layer_count() const;
  // The module with that entry quantized.
  Module result() const;
  // Largest share of noise first.
  std::vector<LayerLoss> layer_losses(std::span<const Sample> samples,
                                      const Progress& progress = {}) const;

 private:
  class Writer;

  Module module_with(Graph graph) const;
  Session observe(Graph graph) const;
  void choose_layers(const std::vector<bool>& kept_in_float);

  Module module_;
  size_t entry_ = 0;
  Options options_;
  QuantizeOptions how_;
  FloatGraph model_;
  std::vector<bool> chosen_;  // by node
  Regions regions_;
  std::map<TensorId, Calibrated> ranges_;
};

}  // namespace skiff
