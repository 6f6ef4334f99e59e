#include <algorithm>
#include <cctype>

#include "converter/open_model.h"
#include "converter/probe.h"
#include "converter/quantize/decoder_quantizer.h"
#include "converter/quantize/quantizer.h"
#include "platform/directory.h"
#include "platform/file.h"
#include "platform/paths.h"
#include "runtime/api/named_options.h"
#include "runtime/format/writer.h"
#include "tools/commands/custom_flag.h"
#include "tools/commands/model_arguments.h"
#include "tools/commands/printing.h"
#include "tools/commands/progress.h"
#include "tools/commands/quantize_report.h"

namespace skiff {
namespace {

constexpr char kHelp[] = R"(
Calibration data:
  Every file in and below the folder is read, except hidden ones. Recordings must have one sample
  rate. An array may leave out a batch axis of 1, or hold many samples along it. For a model with
  several inputs, make a subfolder for each, named by the input's name or its position from 0.
  Samples are paired in the order of their file names. Or give .npz files with one array for each
  input, and join samples with numpy.stack. One such file may stand for the folder. An empty folder
  is an error, as is a file that cannot be read, does not fit, or holds a value that is not finite.
  --ranges mse picks the range with the least squared error, but never cuts the results of the last
  layers. Both it and minmax leave out values over which the next activation is flat.

Tokens for a decoder:
  Give a .npy or .npz file of integers of any shape, or a folder of such files. Of a tokenizer's
  result, in a .npz file or a folder with input_ids.npy, input_ids count where attention_mask is
  not 0. In a .npz file without input_ids, every array counts. All rows are joined and cut into
  sequences of 128. The last eighth, but at most 1,024 tokens, is kept for the report. Without
  tokens the model writes its own, from random first tokens that --seed changes.
  By default an int4 decoder may take 4 bits for each weight, and as many bytes again as 2 more bits
  for its largest matrix would. A --max-size that 4 bits cannot reach is refused at once. In other
  modes and for other models, --max-size only refuses a result that is too large.
  --block-size is a multiple of 16, and the fast kernels need a multiple of 32.

The report:
  An output's error is the root of the summed squared differences over the summed squared float
  values, on up to 100 samples. Its channels lie along the second axis or the last, whichever has
  the more uneven values, and each needs at least 8 values. An infinity that both models give
  counts for nothing. A NaN makes the errors nan or inf, which are null in JSON.

JSON keys:
  mode, float_bytes, quantized_bytes, float_ms, quantized_ms
                          The times are medians, and null for a model with custom operators.
  samples                 How many were compared, or 0 for made-up inputs.
  outputs                 Each has name, relative_error, largest_error, cosine and other_shapes (the
                          samples that could not be compared). One of [1, classes] also has rows and
                          same_best. channels has axis, worst, worst_error and median_error.
  layers                  Each has name, op and relative_error. In an int4 decoder it also has bits,
                          and kl_divergence with this layer alone in 4 bits. In other models, layers
                          inside an If are not listed.
  decoder                 Has kl_divergence (in nats for each token), tokens, same_best (of those
                          tokens), calibration_tokens and own_text.
  suggestion              Has mode and relative_error. It appears where static gives a model of
                          mostly matrix products an error above 3%, and dynamic halves that.
)";

// Other tools go by the name, and it is often that of the source.
void check_target(const std::string& path) {
  std::string extension = path.substr(std::min(path.rfind('.'), path.size()));
  for (char& letter : extension)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  require_argument(extension != ".onnx", Quoted{path},
                   " would not be an ONNX file: the result is in Skiff's format, so name it .ms");
}

// Evenly, since a folder may be sorted by class.
std::vector<Sample> spread(const std::vector<Sample>& samples, size_t most) {
  const size_t count = std::min(most, samples.size());
  std::vector<Sample> some;
  for (size_t i = 0; i < count; ++i) some.push_back(samples[i * samples.size() / count]);
  return some;
}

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
    const auto set_target = [this](const std::string& path) {
      check_target(report_.target = path);
    };
    flags.value("-o,--output", "OUT.ms", "The file to write", set_target, Flags::Count::required);
    flags.text("--calibration", "DIR",
               "A folder of typical input files, one .npz file, or a decoder's token ids", folder_);
    flags.value("--mode", "static|dynamic|int8|int4|float16",
                "By default static with --calibration, and dynamic without",
                choice_of(kQuantizeModeWords, how_.mode, &has_mode_), Flags::Count::optional);
    flags.list("--keep-float", "NODE", "Leaves this layer in float; * stands for any text",
               how_.keep_float);
    flags.value("--ranges", "mse|minmax", "How static ranges are chosen (default mse)",
                choice_of("mse minmax", how_.ranges), Flags::Count::optional);
    flags.number("--block-size", "int4 weights for each scale (default 32)", how_.block_size, 16,
                 4096);
    flags.value(
        "--max-size", "BYTES", "Of the file, such as 100MiB; an int4 decoder fills it",
        [this](const std::string& value) { how_.max_bytes = parse_bytes(value); },
        Flags::Count::optional);
    flags.number("--calibration-tokens",
                 "For a decoder: how many it writes (8192) or reads (32768)", token_count_, 32,
                 INT32_MAX);
    flags.toggle("--json", "Prints JSON, with every layer", json_);
    declare_custom_flag(flags, model_.options.operators);
    flags.footer(kHelp);
    inputs_.declare(flags);
    model_.declare(flags);
  }

  void run() override {
    if (!has_mode_ && !folder_.empty()) how_.mode = QuantizeMode::static_int8;
    require_argument(how_.mode != QuantizeMode::static_int8 || !folder_.empty(),
                     "static quantization needs --calibration DIR");
    require_argument(folder_.empty() || inputs_.files.empty(),
                     "give --calibration or --input, not both");
    inputs_.check();
    require_target_folder();
    model_.apply_isa();
    // The same samples give the same bytes, and both models are judged on the same random numbers.
    model_.options.seed = model_.options.seed.value_or(0);
    report_.mode = how_.mode;
    open_source();
    if (report_.is_measured) find_decoder();
    Session original(float_model_, float_options_);

    const Blob bytes = decoder_ && is_calibrated_on_tokens() ? quantize_decoder(*decoder_, original)
                                                             : quantize(original);
    require_argument(bytes.size <= how_.max_bytes.value_or(UINT64_MAX), "the result takes ",
                     bytes.size, " bytes, which is above --max-size; only a decoder in the int4 ",
                     "mode is made to fit");
    report_.float_bytes = file_bytes(source_);
    report_.quantized_bytes = bytes.size;

    // The report judges the very bytes that are written.
    const std::shared_ptr<const Model> quantized = load(bytes);
    if (report_.decoding) {
      report_.decoding->divergence = compare_decoders(float_model_, float_options_, quantized,
                                                      model_.options, held_out_, draw_progress);
    }
    if (report_.is_measured) report_.comparison = compare(original, quantized);
    report_.samples = made_up_ || !report_.is_measured ? 0 : judged_.size();
    if (how_.mode == QuantizeMode::static_int8) try_dynamic(original);
    write_file(report_.target, bytes);
    json_ ? report_.print_json() : report_.print_text();
  }

 private:
  static constexpr size_t kMostJudged = 100, kMostForLayers = 8;

  // A large model takes too long to find this out at the end.
  void require_target_folder() const {
    const std::string folder = to_name(to_path(report_.target).parent_path());
    if (!folder.empty() && !is_folder(folder))
      fail(Status::io_error, "cannot write ", report_.target, ": there is no folder ", folder);
  }

  void open_source() {
    StatusLine status;
    status.show("reading the model");
    source_ = import_model(model_.path, model_.options.limits, {}, model_.options.operators);
    add_stand_ins(source_, model_.options.operators);
    report_.is_measured = custom_operators(source_).empty();
    require_supported(report_.is_measured || how_.mode != QuantizeMode::static_int8,
                      "the static mode would have to run the model's custom operators; choose "
                      "another --mode");
    // The budget is the quantized model's.
    float_options_ = model_.options;
    float_options_.memory_budget = 0;
    const uint64_t budget = source_.memory_budget;
    status.show("preparing the float model");
    finish_module(source_, float_options_, model_.shapes);
    source_.memory_budget = budget;
    float_options_.cache_type = DType::f32;
    float_model_ = std::make_shared<const Model>(source_, float_options_);
  }

  // One that cannot be fed tokens is quantized as any other model is.
  void find_decoder() {
    const Options measuring = measuring_options(model_.options);
    try {
      decoder_.emplace(std::make_shared<const Model>(source_, measuring), measuring);
    } catch (const Error& error) {
      const Graph& graph = float_model_->entry(measuring.entry);
      const auto is_cache = [&](TensorId id) { return graph[id].name.starts_with("past"); };
      if (std::any_of(graph.inputs.begin(), graph.inputs.end(), is_cache))
        print_note("the model is not quantized as a decoder: ", error.what());
    }
  }

  // A decoder's data may also be whole sets of inputs, with its caches, as any other model's is.
  std::vector<Sample> whole_inputs(Session& session) {
    if (folder_.empty())
      return inputs_.files.empty() ? std::vector<Sample>() : read_samples(session);
    try {
      std::vector<Sample> samples = read_samples(session);
      samples[0].feed(session);
      return samples;
    } catch (const Error&) {
      return {};
    }
  }

  bool is_calibrated_on_tokens() const {
    return decoder_ && !decoder_->has_source() && how_.mode == QuantizeMode::int4_weights;
  }

  // Keeps those that judge the result, and returns those that calibrate it.
  std::vector<Tokens> find_tokens(const DecoderFeeds& feeds, const Session& session) {
    const bool calibrates = is_calibrated_on_tokens() || how_.mode == QuantizeMode::static_int8;
    const auto count_or = [&](size_t usual) {
      return token_count_ != 0 ? static_cast<size_t>(token_count_) : usual;
    };
    TokenSet tokens;
    try {
      if (!folder_.empty())
        tokens = read_tokens(folder_, feeds, session, count_or(kUsualGivenTokens));
    } catch (const Error& error) {
      if (samples_.empty()) throw;
      print_note("the samples serve only for the report: ", error.what());
    }
    const bool is_own_text = tokens.held_out.empty();
    if (is_own_text)
      tokens = write_tokens(feeds, calibrates ? count_or(kUsualWrittenTokens) : 0, draw_progress);
    held_out_ = std::move(tokens.held_out);
    judged_ =
        samples_.empty() ? std::vector{feeds.sample(held_out_[0])} : spread(samples_, kMostJudged);
    report_.shows_outputs = !samples_.empty();
    report_.decoding = {calibrates ? tokens.calibrating.size() * held_out_[0].size() : 0,
                        is_own_text};
    return calibrates ? tokens.calibrating : held_out_;
  }

  Blob quantize_decoder(const DecoderFeeds& feeds, Session& original) {
    DecoderQuantizer quantizer(*float_model_, feeds, model_.options, how_);
    count_layers(quantizer);
    samples_ = whole_inputs(original);
    quantizer.calibrate(feeds, find_tokens(feeds, original), draw_progress);
    report_.losses = quantizer.layer_losses();
    return finish(quantizer.result());
  }

  void find_samples(Session& session) {
    if (!decoder_ || (decoder_->has_source() && !(folder_.empty() && inputs_.files.empty()))) {
      samples_ = read_samples(session);
    } else if (decoder_->has_source()) {
      made_up_ = true;
      samples_ = {decoder_->sample(Tokens(decoder_->length()))};
    } else if (samples_ = whole_inputs(session); samples_.empty()) {
      for (const Tokens& tokens : find_tokens(*decoder_, session)) {
        samples_.push_back(decoder_->sample(tokens));
      }
      return;
    }
    judged_ = spread(samples_, kMostJudged);
  }

  Blob quantize(Session& original) {
    find_samples(original);
    const Quantizer quantizer(source_, model_.options, how_, samples_, draw_progress);
    count_layers(quantizer);
    if (report_.is_measured)
      report_.losses = quantizer.layer_losses(spread(samples_, kMostForLayers), draw_progress);
    Module result = quantizer.result();
    if (decoder_ && how_.mode == QuantizeMode::int4_weights) mark_as_small_decoder(result);
    return finish(std::move(result));
  }

  void count_layers(const auto& quantizer) {
    report_.layers = quantizer.layer_count();
    report_.quantized_layers = quantizer.quantized_layer_count();
    require_argument(report_.layers != 0,
                     "the model has no convolution, matrix product or table with float32 weights "
                     "that this mode reaches, so there is nothing to quantize");
  }

  Blob finish(Module result) const {
    finish_module(result, model_.options);
    return write_module(result);
  }

  std::shared_ptr<const Model> load(const Blob& bytes) const {
    return std::make_shared<const Model>(import_model(bytes, "", model_.options.limits),
                                         model_.options);
  }

  Comparison compare(Session& original, const std::shared_ptr<const Model>& model) const {
    Session quantized(model, model_.options);
    return compare_models(original, quantized, judged_, draw_progress);
  }

  // That mode leaves convolutions in float, so it is a way out only for a model of matrix products.
  void try_dynamic(Session& original) {
    constexpr double kTolerableError = 0.03;
    const auto count = [&](std::string_view op) {
      return std::count_if(report_.losses.begin(), report_.losses.end(),
                           [&](const LayerLoss& loss) { return loss.op == op; });
    };
    const double error = report_.comparison.largest_relative_error();
    if (error <= kTolerableError || count("MatMul") <= count("Conv") + count("ConvTranspose"))
      return;
    QuantizeOptions how = how_;
    how.mode = QuantizeMode::dynamic_int8;
    const Blob bytes = finish(Quantizer(source_, model_.options, how, samples_).result());
    const double other = compare(original, load(bytes)).largest_relative_error();
    if (other < error / 2) report_.dynamic_error = other;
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

  ModelArguments model_;
  InputArguments inputs_;
  QuantizeOptions how_;
  std::string folder_;
  int64_t token_count_ = 0;
  bool has_mode_ = false;
  bool json_ = false;

  Module source_;
  Options float_options_;
  std::shared_ptr<const Model> float_model_;
  std::optional<DecoderFeeds> decoder_;
  std::vector<Sample> samples_, judged_;
  std::vector<Tokens> held_out_;
  bool made_up_ = false;
  QuantizeReport report_;
};

}  // namespace

SubcommandDef quantize_subcommand() {
  return {"quantize", "Writes a smaller and faster .ms file, and reports what that loses",
          &make_subcommand<QuantizeCommand>};
}

}  // namespace skiff
