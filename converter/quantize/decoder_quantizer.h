// Rounds a decoder's matrices to 4 bits against their real inputs, and gives 8 bits to those whose
// rounding moves the predictions most for their size.
#pragma once

#include "converter/quantize/options.h"
#include "converter/quantize/stages.h"
#include "converter/quantize/tokens.h"

namespace skiff {

class DecoderQuantizer {
 public:
  // Works on the entry that `options` names. Refuses a size that cannot be reached.
  DecoderQuantizer(const Model& model, const DecoderFeeds& feeds, Options options,
                   QuantizeOptions how);

  void calibrate(const DecoderFeeds& feeds, std::span<const Tokens> sequences,
                 const Progress& progress = {});

  size_t layer_count() const { return matrices_.size(); }
  size_t quantized_layer_count() const;
  // Both after calibrate(). The layer with the largest divergence comes first.
  Module result() const;
  std::vector<LayerLoss> layer_losses() const;

 private:
  enum class Form { float32, float16, int8_channels, blocks };

  // What becomes of a matrix.
  struct Choice {
    Form form = Form::blocks;
    std::optional<BlockMatrix> rounded;
    std::vector<BlockMatrix> rivals;  // other roundings, until they are measured
    std::optional<double> divergence;
    std::vector<float> inputs;  // a few rows, for the report
  };

  LoadedMatrix load(size_t index) const;
  void round(size_t index, int bits, const ErrorFeedback* feedback);
  uint64_t result_bytes() const;
  uint64_t least_bytes();
  uint64_t find_spare_bytes();
  StagedModel cut(const DecoderFeeds& feeds, size_t length) const;
  void choose_forms(const DecoderFeeds& feeds);
  void round_against(std::span<const size_t> indices, std::span<const MatrixView> inputs,
                     size_t probes);
  void round_products(const StagedModel& model, std::vector<LiveValues> runs, size_t probes,
                      const Progress& progress);
  void measure_divergences(const StagedModel& model, std::vector<LiveValues> exact,
                           const Progress& progress);
  void spend_spare_bytes();

  Module module_;
  size_t entry_;
  Options options_;
  QuantizeOptions how_;
  ThreadPool pool_;
  std::vector<Matrix> matrices_;
  std::vector<Choice> choices_;
  uint64_t spare_bytes_ = 0;
};

// Stores what a generator should know of a decoder in 4 bits.
void mark_as_small_decoder(Module& module);

}  // namespace skiff
