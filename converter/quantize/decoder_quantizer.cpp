#include "converter/quantize/decoder_quantizer.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "converter/quantize/allocation.h"
#include "converter/quantize/divergence.h"
#include "converter/quantize/quantizer.h"
#include "converter/quantize/weights.h"
#include "platform/cores.h"

namespace skiff {
namespace {

constexpr float kDamping = 0.15F;
// A tied embedding's rows are also read as they are, so they may have to stay nearer their values
// than its product would have them. Only a run shows how much.
constexpr float kDampingsOfTied[] = {1.5F, 15, 1000};
// Each layer costs a run of these, from that layer on.
constexpr size_t kProbes = 2;
// Tokens less than e^-10 times as likely as the best say little about a layer, and are most.
constexpr float kProbeSpan = 10;
constexpr size_t kRowsForReport = 32;

MatrixView rows_of(const OwnedTensor& tensor) {
  const auto depth = static_cast<size_t>(tensor.shape.back());
  return dense(tensor.as<float>(), static_cast<size_t>(tensor.elements()) / depth, depth);
}

// Every run that goes with one matrix in 4 bits.
struct Trial {
  size_t matrix;
  BlockMatrix rounded;
  std::vector<LiveValues> runs;
  Divergence divergence = {};
};

const ModelStage::Use* use_of(const ModelStage& stage, size_t matrix) {
  const auto found = std::find_if(stage.uses.begin(), stage.uses.end(),
                                  [&](const auto& use) { return use.matrix == matrix; });
  return found != stage.uses.end() ? &*found : nullptr;
}

// The sum of squares of `weights` times the inputs, or of themselves where there are none.
double squared_result(const MatrixView& weights, const std::vector<float>& inputs) {
  const size_t count = inputs.size() / weights.columns;
  std::vector<float> results(weights.rows * count), scratch;
  add_product(weights, dense(inputs.data(), count, weights.columns).transposed(), results.data(),
              count, scratch);
  const MatrixView values = count != 0 ? dense(results.data(), weights.rows, count) : weights;
  double sum = 0;
  for (size_t row = 0; row < values.rows; ++row) {
    for (size_t i = 0; i < values.columns; ++i) sum += double{values(row, i)} * values(row, i);
  }
  return sum;
}

}  // namespace

DecoderQuantizer::DecoderQuantizer(const Model& model, const DecoderFeeds& feeds, Options options,
                                   QuantizeOptions how)
    : module_(model.module()),
      entry_(static_cast<size_t>(&model.entry(options.entry) - model.module().entries.data())),
      options_(measuring_options(std::move(options))),
      how_(std::move(how)),
      pool_(options_.threads == 0 ? fast_core_count() : options_.threads, true) {
  // A stage is a model of its own.
  options_.entry.clear();
  options_.state.clear();
  options_.largest_shapes.clear();
  options_.largest_extents.clear();
  options_.share_threads = true;
  options_.quantize_activations = false;

  Graph& graph = module_.entries[entry_];
  require_quantizable(graph, how_);
  matrices_ = share_matrices(graph, options_.limits);
  choose_forms(feeds);
  spare_bytes_ = find_spare_bytes();
}

LoadedMatrix DecoderQuantizer::load(size_t index) const {
  return {module_.entries[entry_][matrices_[index].id], matrices_[index].channel_axis};
}

void DecoderQuantizer::round(size_t index, int bits, const ErrorFeedback* feedback) {
  choices_[index].rounded =
      round_in_blocks(load(index), static_cast<size_t>(how_.block_size), bits, feedback, pool_);
}

size_t DecoderQuantizer::quantized_layer_count() const {
  return static_cast<size_t>(std::count_if(choices_.begin(), choices_.end(), [](const auto& each) {
    return each.form != Form::float32;
  }));
}

uint64_t DecoderQuantizer::result_bytes() const {
  constexpr uint64_t kForOutputs = 1024;  // whose types and shapes are yet to be recorded
  return file_bytes(result()) + kForOutputs;
}

// From a file with blocks of any content. Equal ones would be stored once.
uint64_t DecoderQuantizer::least_bytes() {
  for (size_t index = 0; index < matrices_.size(); ++index) {
    if (choices_[index].form != Form::blocks) continue;
    const BlockMatrix& blank = choices_[index].rounded.emplace(
        matrices_[index].channels, matrices_[index].depth, static_cast<size_t>(how_.block_size), 4);
    for (const Buffer& part : {blank.values, blank.scales}) {
      std::memset(part.data(), 0, part.size());
      std::memcpy(part.data(), &index, std::min(sizeof index, part.size()));
    }
  }
  const uint64_t bytes = result_bytes();
  for (Choice& choice : choices_) choice.rounded.reset();
  return bytes;
}

StagedModel DecoderQuantizer::cut(const DecoderFeeds& feeds, size_t length) const {
  return cut_into_stages(module_.entries[entry_], matrices_, feeds.sample(Tokens(length)).load(),
                         feeds.ports().find(Role::ids), feeds.ports().logits, options_);
}

void DecoderQuantizer::choose_forms(const DecoderFeeds& feeds) {
  std::vector<bool> follows_tokens(matrices_.size());
  for (const ModelStage& stage : cut(feeds, feeds.length()).stages) {
    for (const ModelStage::Use& use : stage.uses) follows_tokens[use.matrix] = true;
  }
  for (size_t index = 0; index < matrices_.size(); ++index) {
    const Matrix& matrix = matrices_[index];
    Form& form = choices_.emplace_back().form;
    if (matches_any(how_.keep_float, matrix.readers)) {
      form = Form::float32;
    } else if (!matrix.is_multiplied && !follows_tokens[index]) {
      form = Form::float16;  // of positions, whose later rows no calibration reaches
    } else if (matrix.depth % static_cast<size_t>(how_.block_size) != 0) {
      form = Form::int8_channels;
    } else {
      require_within_float16(module_.entries[entry_][matrix.id]);
    }
  }
}

// The default is never more than what the usual 4-bit formats spend on their output layer.
uint64_t DecoderQuantizer::find_spare_bytes() {
  if (!how_.max_bytes) {
    size_t largest = 0;
    for (const Matrix& matrix : matrices_) largest = std::max(largest, matrix.elements());
    return largest / 4;
  }
  const uint64_t least = least_bytes();
  require_argument(least <= *how_.max_bytes, "the model takes ", least,
                   " bytes with every layer in 4 bits, and the largest size is ", *how_.max_bytes,
                   "; allow more, or try a larger block size");
  return *how_.max_bytes - least;
}

void DecoderQuantizer::calibrate(const DecoderFeeds& feeds, std::span<const Tokens> sequences,
                                 const Progress& progress) {
  const size_t ids = feeds.ports().find(Role::ids);
  const StagedModel model = cut(feeds, sequences[0].size());
  std::vector<LiveValues> runs;
  for (const Tokens& tokens : sequences) {
    runs.push_back({{model.input, feeds.sample(tokens).load()[ids]}});
  }
  // Rounding fits the inputs that it has seen, so its cost shows best on others.
  const size_t probes = std::min(kProbes, runs.size());
  round_products(model, runs, runs.size() >= 4 * probes ? probes : 0, progress);
  for (size_t index = 0; index < matrices_.size(); ++index) {
    if (choices_[index].form == Form::blocks && !choices_[index].rounded) round(index, 4, nullptr);
  }
  runs.resize(probes);
  measure_divergences(model, std::move(runs), progress);
  spend_spare_bytes();
}

// These matrices share an input. The first `probes` runs of it are left out of the moments.
void DecoderQuantizer::round_against(std::span<const size_t> indices,
                                     std::span<const MatrixView> inputs, size_t probes) {
  const MatrixView& first = inputs[0];
  const auto block = static_cast<size_t>(how_.block_size);
  SecondMoments moments(first.columns);
  for (const MatrixView& rows : inputs.subspan(probes)) moments.add(rows, pool_);
  const ErrorFeedback feedback = moments.feedback(block, kDamping, pool_);
  for (const size_t index : indices) {
    Choice& choice = choices_[index];
    if (choice.rounded) continue;
    round(index, 4, &feedback);
    const float* const end = first.data + first.rows * first.columns;
    choice.inputs.assign(end - std::min(kRowsForReport, first.rows) * first.columns, end);
    if (!matrices_[index].is_table) continue;
    for (const float damping : kDampingsOfTied) {
      const ErrorFeedback other = moments.feedback(block, damping, pool_);
      choice.rivals.push_back(round_in_blocks(load(index), block, 4, &other, pool_));
    }
  }
}

void DecoderQuantizer::round_products(const StagedModel& model, std::vector<LiveValues> runs,
                                      size_t probes, const Progress& progress) {
  for (size_t done = 0; done < model.stages.size(); ++done) {
    const ModelStage& stage = model.stages[done];
    std::map<TensorId, std::vector<size_t>> by_input;
    for (const ModelStage::Use& use : stage.uses) {
      if (use.input != kAbsent && choices_[use.matrix].form == Form::blocks)
        by_input[use.input].push_back(use.matrix);
    }
    for (const auto& [input, indices] : by_input) {
      std::vector<MatrixView> inputs;
      for (const LiveValues& values : runs) inputs.push_back(rows_of(values.at(input)));
      try {
        round_against(indices, inputs, probes);
      } catch (Error& error) {
        error.locate(describe(matrices_[indices[0]].readers.back(), "MatMul"));
        throw;
      }
    }
    if (done + 1 != model.stages.size()) {
      StageRunner runner(stage, options_);
      for (LiveValues& values : runs) runner.run(values);
    }
    if (progress) progress("rounding", done + 1, model.stages.size());
  }
}

void DecoderQuantizer::measure_divergences(const StagedModel& model, std::vector<LiveValues> exact,
                                           const Progress& progress) {
  std::vector<Trial> trials;
  std::set<size_t> tried;
  std::vector<Predictions> expected;
  for (size_t done = 0; done < model.stages.size(); ++done) {
    const ModelStage& stage = model.stages[done];
    const bool is_last = done + 1 == model.stages.size();
    for (const ModelStage::Use& use : stage.uses) {
      Choice& choice = choices_[use.matrix];
      if (!choice.rounded || (spare_bytes_ == 0 && choice.rivals.empty()) ||
          !tried.insert(use.matrix).second) {
        continue;
      }
      trials.push_back({use.matrix, *choice.rounded, exact});
      for (const BlockMatrix& rival : std::exchange(choice.rivals, {})) {
        trials.push_back({use.matrix, rival, exact});
      }
    }
    StageRunner in_float(stage, options_);
    for (LiveValues& values : exact) {
      in_float.run(values);
      if (is_last) expected.emplace_back(values.at(model.output), kProbeSpan);
    }
    for (Trial& trial : trials) {
      std::optional<StageRunner> own;
      if (const ModelStage::Use* use = use_of(stage, trial.matrix)) {
        own.emplace(stage, options_).replace(use->weights, trial.rounded);
      }
      for (size_t run = 0; run < exact.size(); ++run) {
        (own ? *own : in_float).run(trial.runs[run]);
        if (!is_last) continue;
        expected[run].compare(trial.runs[run].at(model.output), trial.divergence);
        trial.runs[run].clear();
      }
    }
    if (progress) progress("measuring layers", done + 1, model.stages.size());
  }
  for (const Trial& trial : trials) {
    constexpr double kRuined = 1e6;
    const double mean = trial.divergence.mean();
    const double divergence = std::isfinite(mean) ? std::max(mean, 0.0) : kRuined;
    Choice& choice = choices_[trial.matrix];
    if (divergence >= choice.divergence.value_or(INFINITY)) continue;
    choice.divergence = divergence;
    choice.rounded = trial.rounded;
  }
}

// The layers' divergences add up, nearly, and 8 bits leave a hundredth of one.
void DecoderQuantizer::spend_spare_bytes() {
  std::vector<Upgrade> upgrades;
  for (size_t index = 0; index < matrices_.size(); ++index) {
    upgrades.push_back({matrices_[index].elements() / 2, choices_[index].divergence.value_or(0)});
  }
  const std::vector<Choice> in_4_bits = choices_;
  for (uint64_t budget = spare_bytes_; budget != 0; choices_ = in_4_bits) {
    const std::vector<bool> chosen = choose_upgrades(upgrades, budget);
    uint64_t spent = 0;
    for (size_t index = 0; index < matrices_.size(); ++index) {
      if (!chosen[index]) continue;
      round(index, 8, nullptr);
      spent += upgrades[index].bytes;
    }
    if (!how_.max_bytes) return;
    // Larger constants may need more padding.
    const uint64_t bytes = result_bytes();
    if (bytes <= *how_.max_bytes) return;
    budget = spent - std::min(spent, bytes - *how_.max_bytes);
  }
}

Module DecoderQuantizer::result() const {
  Module module = module_;
  Graph& graph = module.entries[entry_];
  std::vector<TensorId> ids;
  for (const Matrix& matrix : matrices_) ids.push_back(matrix.id);
  edit_readers(graph, ids, [&](GraphBuilder&, Node& reader, size_t index) {
    if (choices_[index].rounded) read_in_blocks(reader, choices_[index].rounded->block);
  });
  GraphBuilder builder(graph);
  std::vector<TensorId> kept;
  for (size_t index = 0; index < matrices_.size(); ++index) {
    const Choice& choice = choices_[index];
    const TensorId id = ids[index];
    builder.begin_node(matrices_[index].readers.back());
    if (choice.rounded) {
      redirect(graph, id, block_weights(builder, id, *choice.rounded));
    } else if (choice.form == Form::int8_channels) {
      redirect(graph, id,
               as_argument(builder, int8_weights(builder, id, matrices_[index].channel_axis, {})));
    } else if (choice.form == Form::float32) {
      kept.push_back(id);
    }
  }
  halve_tables(graph, kept, options_.limits);
  mark_as_small_decoder(module);
  return module;
}

std::vector<LayerLoss> DecoderQuantizer::layer_losses() const {
  std::vector<LayerLoss> losses;
  std::vector<float> errors;
  for (size_t index = 0; index < matrices_.size(); ++index) {
    const Matrix& matrix = matrices_[index];
    const Choice& choice = choices_[index];
    if (!choice.rounded) continue;
    LayerLoss loss{matrix.readers.back(), matrix.is_multiplied ? "MatMul" : "Gather"};
    loss.bits = choice.rounded->bits;
    loss.divergence = choice.divergence;
    const LoadedMatrix weights = load(index);
    constexpr size_t kRowsAtOnce = 64;
    errors.resize(kRowsAtOnce * matrix.depth);
    for (size_t first = 0; first < matrix.channels; first += kRowsAtOnce) {
      const MatrixView part =
          weights.part(first, std::min(kRowsAtOnce, matrix.channels - first), 0, matrix.depth);
      for (size_t row = 0; row < part.rows; ++row) {
        float* const error = &errors[row * matrix.depth];
        choice.rounded->expand_row(first + row, error);
        for (size_t i = 0; i < matrix.depth; ++i) error[i] -= part(row, i);
      }
      loss.signal += squared_result(part, choice.inputs);
      loss.noise += squared_result(dense(errors.data(), part.rows, matrix.depth), choice.inputs);
    }
    losses.push_back(std::move(loss));
  }
  std::stable_sort(losses.begin(), losses.end(), [](const LayerLoss& a, const LayerLoss& b) {
    return a.divergence > b.divergence;
  });
  return losses;
}

void mark_as_small_decoder(Module& module) {
  module.metadata.try_emplace("skiff.cache_type", "float16");
}

}  // namespace skiff
