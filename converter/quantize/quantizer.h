// Post-training quantization of one entry of a float model.
#pragma once

#include "converter/quantize/matrices.h"
#include "converter/quantize/options.h"

namespace skiff {

// Fails on a graph that is quantized already, and on options that do not fit it.
void require_quantizable(const Graph& graph, const QuantizeOptions& how);

uint64_t file_bytes(const Module& module);

class Quantizer {
 public:
  // Works on the entry that `options` names. The first sample gives types and ranks, and only
  // static quantization runs on them all.
  Quantizer(const Module& module, Options options, QuantizeOptions how,
            const std::vector<Sample>& samples, const Progress& progress = {});

  size_t layer_count() const;
  size_t quantized_layer_count() const;
  // The module with that entry quantized.
  Module result() const;
  // Of the layers outside branches, the largest share of noise first.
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
  std::vector<Matrix> matrices_;  // none in the static mode
  std::vector<bool> chosen_;      // by node
  Regions regions_;
  std::map<TensorId, Calibrated> ranges_;
};

}  // namespace skiff
