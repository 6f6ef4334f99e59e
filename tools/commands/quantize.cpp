#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "converter/open_model.h"
#include "converter/probe.h"
#include "converter/quantize/comparison.h"
#include "converter/quantize/quantizer.h"
#include "platform/file.h"
#include "runtime/format/writer.h"
#include "tools/commands/model_arguments.h"
#include "tools/commands/printing.h"
#include "tools/support/json.h"

namespace skiff {
namespace {

// A log gets only the finished bar.
void draw_progress(std::string_view stage, size_t done, size_t total) {
  constexpr size_t kWidth = 30;
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  if (!is_terminal && done != total) return;
  std::string bar(done * kWidth / total, '#');
  bar.resize(kWidth, '.');
  const std::string line = text(is_terminal ? "\r" : "", "[", bar, "] ", done * 100 / total, "% ",
                                stage, done == total ? "\n" : "");
  std::fputs(line.c_str(), stderr);
}

// The root of the noise's share of the signal.
double relative_error(double noise, double signal) {
  return noise == 0 ? 0 : std::sqrt(noise / signal);
}

std::string percent(double share) { return with_decimals(100 * share, 2) + "%"; }

template <class Enum>
Flags::Take choice_of(const char* words, Enum& target, bool* given = nullptr) {
  return [words, &target, given](const std::string& value) {
    const int index = word_index(words, value);
    require_argument(index >= 0, Quoted{value}, " is none of: ", words);
    target = static_cast<Enum>(index);
    if (given != nullptr) *given = true;
  };
}

class QuantizeCommand : public Subcommand {
 public:
  void declare(Flags& flags) override {
    flags.text("-o,--output", "OUT.ms", "The file to write", target_, Flags::Count::required);
    flags.text("--calibration", "DIR", "A folder of typical input files, or one .npz file",
               folder_);
    flags.value("--mode", "static|dynamic|int8|int4|float16",
                "By default static with --calibration, and dynamic without",
                choice_of(kQuantizeModeWords, how_.mode, &has_mode_), Flags::Count::optional);
    flags.list("--keep-float", "NODE", "Leaves this layer in float; * stands for any text",
               how_.keep_float);
    flags.value("--ranges", "mse|minmax", "How static ranges are chosen (default mse)",
                choice_of("mse minmax", how_.ranges), Flags::Count::optional);
    flags.number("--block-size", "int4 weights for each scale (default 32)", how_.block_size, 16,
                 4096);
    flags.toggle("--json", "Prints JSON, with every layer", json_);
    inputs_.declare(flags);
    model_.declare(flags);
  }

  void run() override {
    if (!has_mode_ && !folder_.empty()) how_.mode = QuantizeMode::static_int8;
    require_argument(how_.mode != QuantizeMode::static_int8 || !folder_.empty(),
                     "static quantization needs --calibration DIR");
    require_argument(folder_.empty() || inputs_.files.empty(),
                     "give --calibration or --input, not both");
    model_.apply_isa();
    // The same samples give the same bytes, and both models are judged on the same random numbers.
    model_.options.seed = model_.options.seed.value_or(0);
    const Options& options = model_.options;
    Module source = import_model(model_.path, options.limits);
    // The budget is the quantized model's.
    Options unbounded = options;
    unbounded.memory_budget = 0;
    const uint64_t budget = source.memory_budget;
    finish_module(source, unbounded, model_.shapes);
    source.memory_budget = budget;
    Session original(std::make_shared<const Model>(source, unbounded), unbounded);
    const std::vector<Sample> samples = read_samples(original);

    const Quantizer quantizer(source, options, how_, samples, draw_progress);
    layers_ = quantizer.layer_count();
    quantized_layers_ = quantizer.quantized_layer_count();
    require_argument(layers_ != 0,
                     "the model has no convolution, matrix product or table with float32 weights "
                     "outside control flow, so there is nothing to quantize");
    Module result = quantizer.result();
    finish_module(result, options);
    const Blob bytes = write_module(result);
    float_bytes_ = write_module(source).size;
    quantized_bytes_ = bytes.size;

    // The report judges the very bytes that are written.
    Session quantized(
        std::make_shared<const Model>(import_model(bytes, "", options.limits), options), options);
    const std::vector<Sample> judged = spread(samples, kMostJudged);
    judged_ = judged.size();
    comparison_ = compare_models(original, quantized, judged, draw_progress);
    losses_ = quantizer.layer_losses(spread(samples, kMostForLayers), draw_progress);
    write_file(target_, bytes);
    json_ ? print_json() : print_text();
  }

 private:
  static constexpr size_t kMostJudged = 100, kMostForLayers = 8, kMostListed = 8;

  // Evenly, since a folder may be sorted by class.
  static std::vector<Sample> spread(const std::vector<Sample>& samples, size_t most) {
    const size_t count = std::min(most, samples.size());
    std::vector<Sample> some;
    for (size_t i = 0; i < count; ++i) some.push_back(samples[i * samples.size() / count]);
    return some;
  }

  std::vector<Sample> read_samples(Session& session) {
    if (!folder_.empty()) return samples_in_folder(folder_, session, inputs_.options);
    const std::vector<std::optional<OwnedTensor>> given = inputs_.read(session);
    const std::vector<bool> has_value = set_inputs(session, given);
    made_up_ = std::count(has_value.begin(), has_value.end(), false) != 0;
    prepare_with_guesses(session, has_value);
    std::vector<OwnedTensor> tensors;
    for (size_t index = 0; index < given.size(); ++index) {
      tensors.push_back(given[index] ? *given[index] : made_up_input(session, index));
    }
    return {{made_up_ ? "with made-up inputs (--input gives real ones)" : "--input",
             [tensors] { return tensors; }}};
  }

  std::string_view mode_name() const {
    return word_at(kQuantizeModeWords, static_cast<int>(how_.mode));
  }

  void print_json() const {
    Json outputs = Json::array();
    for (const OutputError& error : comparison_.outputs) {
      Json entry = Json::object();
      entry.set("name", error.name)
          .set("relative_error", relative_error(error.noise, error.signal))
          .set("largest_error", error.largest)
          .set("cosine", error.cosine())
          .set("other_shapes", error.other_shapes);
      if (error.rows != 0) entry.set("rows", error.rows).set("same_best", error.same_best);
      outputs.push(entry);
    }
    Json layers = Json::array();
    for (const LayerLoss& loss : losses_) {
      layers.push(Json::object()
                      .set("name", loss.name)
                      .set("op", loss.op)
                      .set("relative_error", relative_error(loss.noise, loss.signal)));
    }
    write_out(Json::object()
                  .set("mode", mode_name())
                  .set("samples", made_up_ ? 0 : judged_)
                  .set("float_bytes", float_bytes_)
                  .set("quantized_bytes", quantized_bytes_)
                  .set("float_ms", comparison_.float_ms)
                  .set("quantized_ms", comparison_.quantized_ms)
                  .set("outputs", outputs)
                  .set("layers", layers)
                  .dump());
  }

  void print_text() const {
    print_line("wrote     ", printable(target_), " (", mode_name(), "), with ", quantized_layers_,
               " of ", layers_, " layers quantized");
    print_line("size      ", readable_bytes(float_bytes_), " -> ",
               readable_bytes(quantized_bytes_));
    print_line("speed     ", with_decimals(comparison_.float_ms, 3), " ms -> ",
               with_decimals(comparison_.quantized_ms, 3), " ms");
    print_line("\nError against the float model, on ",
               made_up_ ? "made-up inputs (--input or --calibration gives real ones)"
                        : text(judged_, judged_ == 1 ? " sample" : " samples"),
               ":");
    std::vector<std::vector<std::string>> rows{
        {"output", "error", "largest", "cosine", "same best class"}};
    for (const OutputError& error : comparison_.outputs) {
      const std::string note =
          error.other_shapes == 0 ? "" : text(" (", error.other_shapes, " of another shape)");
      rows.push_back({printable(error.name) + note,
                      percent(relative_error(error.noise, error.signal)),
                      with_decimals(error.largest, 4), with_decimals(error.cosine(), 5),
                      error.rows != 0 ? text(error.same_best, " of ", error.rows) : "-"});
    }
    print_table(rows, "lrrrr");
    if (losses_.empty()) return;
    print_line("\nThe layers that lose most, each on its own (--keep-float leaves one in float):");
    rows = {{"error", "operator", "layer"}};
    for (const LayerLoss& loss : std::span(losses_).first(std::min(kMostListed, losses_.size()))) {
      rows.push_back(
          {percent(relative_error(loss.noise, loss.signal)), loss.op, printable(loss.name)});
    }
    print_table(rows, "rll");
  }

  ModelArguments model_;
  InputArguments inputs_;
  QuantizeOptions how_;
  std::string target_, folder_;
  bool has_mode_ = false;
  bool json_ = false;

  bool made_up_ = false;
  size_t layers_ = 0, quantized_layers_ = 0, judged_ = 0, float_bytes_ = 0, quantized_bytes_ = 0;
  Comparison comparison_;
  std::vector<LayerLoss> losses_;
};

}  // namespace

SubcommandDef quantize_subcommand() {
  return {"quantize", "Writes a smaller and faster .ms file, and reports what that loses",
          &make_subcommand<QuantizeCommand>};
}

}  // namespace skiff
