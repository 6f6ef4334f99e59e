#include "tools/commands/bench_generator.h"

#include <algorithm>
#include <random>
#include <set>

#include "converter/open_model.h"
#include "platform/clock.h"
#include "platform/cpu.h"
#include "runtime/generate/generator.h"
#include "runtime/passes/specialize.h"
#include "tools/commands/model_folder.h"
#include "tools/commands/printing.h"
#include "tools/commands/profile.h"

namespace skiff {
namespace {

// A stride could bring a smaller extent down to 1, which broadcasts and so fits any weight.
constexpr int64_t kLeastExtent = 8;

// Whether the encoder's shapes work out for this input. Any other input is its mask.
bool takes(const Session& encoder, size_t input, const Shape& shape) {
  Example example;
  for (size_t index = 0; index < encoder.input_count(); ++index)
    example.inputs.push_back({index == input ? shape : shape.slice(0, 2)});
  try {
    specialize(encoder.entry(), example, encoder.options());
    return true;
  } catch (const Error&) {
    return false;
  }
}

// A batch of one whose open extents are `length`, if the encoder takes that. Exports also leave
// extents open that the weights fix, such as the bands and frames of a spectrogram. So next it
// tries the weights' extents, and their multiples by the usual strides of a convolution.
std::optional<Shape> find_shape(const Session& encoder, size_t input, int64_t length) {
  Shape shape = encoder.declared_input(input).shape;
  if (shape.rank() < 2) return {};
  shape[0] = 1;
  std::vector<int> open;
  for (int axis = 1; axis < shape.rank(); ++axis) {
    if (shape[axis] == kUnknownExtent) open.push_back(axis);
  }
  if (open.empty()) return shape;
  if (open.size() > 2) return {};
  std::set<int64_t> of_weights;
  for (const Tensor& tensor : encoder.entry().tensors) {
    if (!tensor.is_constant() || tensor.shape.rank() < 2) continue;
    for (const int64_t extent : tensor.shape) {
      if (extent >= kLeastExtent && extent <= kMaxExtent / 4)
        of_weights.insert({extent, 2 * extent, 4 * extent});
    }
  }
  std::vector<int64_t> extents{std::max(length, kLeastExtent)};
  extents.insert(extents.end(), of_weights.begin(), of_weights.end());
  for (const int64_t last : extents) {
    for (const int64_t first : std::span(extents).first(open.size() == 2 ? extents.size() : 1)) {
      shape[open.front()] = first;
      shape[open.back()] = last;
      if (takes(encoder, input, shape)) return shape;
    }
  }
  return {};
}

// From --input, or else made up, at the shape of --shape if there is one.
OwnedTensor encoder_input(const std::shared_ptr<const Model>& encoder, const Generator& generator,
                          const ModelArguments& model, const InputArguments& inputs,
                          int64_t length) {
  Session session(encoder, {});
  model.apply_shapes(session);
  const size_t index = input_of_shape(session, generator.encoder_input()->name);
  const std::optional<OwnedTensor> given = inputs.read(session)[index];
  if (given) return *given;
  const std::optional<Shape> found =
      session.input_shape(index) == nullptr ? find_shape(session, index, length) : std::nullopt;
  return found ? made_up_input(session, index, *found) : made_up_input(session, index);
}

}  // namespace

void GeneratorBench::declare(Flags& flags) {
  flags.group("Decoders");
  flags.number("--prompt", "Times a prompt of this many tokens; MODEL may be a folder", prompt, 1,
               kMaxExtent / 2);
  flags.number("--generate", "Times this many tokens after the prompt", generate, 0,
               kMaxExtent / 2);
  flags.number("--context", "The tokens that the caches have room for (by default just those)",
               context, 1, kMaxExtent);
  flags.text("--encoder", "FILE", "The decoder's encoder, where MODEL is no folder", encoder);
}

void GeneratorBench::run(const ModelArguments& model, const InputArguments& inputs, int64_t runs,
                         int64_t warmup, bool json) const {
  model.apply_isa();
  GeneratorFiles files = find_generator_files(model.path);
  if (!encoder.empty()) files.encoder = encoder;
  require_argument(!files.encoder.empty() || (inputs.files.empty() && model.shapes.empty()),
                   "with --prompt, --input and --shape are for an encoder, and there is none");
  std::vector<Token> tokens(static_cast<size_t>(std::max<int64_t>(prompt, 1)));
  const int64_t total = std::ssize(tokens) + generate;

  double mark = monotonic_seconds();
  // Since it was last called.
  const auto seconds = [&mark] {
    const double before = std::exchange(mark, monotonic_seconds());
    return mark - before;
  };
  const auto encoder_model =
      files.encoder.empty() ? nullptr : open_model(files.encoder, model.options);
  // The prompt's logits give a token without a run, so one more is picked than is timed.
  Generator generator(open_model(files.decoder, model.options), encoder_model, model.options,
                      context != 0 ? context : total + 1);
  const double load_seconds = seconds();
  const OwnedTensor source =
      encoder_model ? encoder_input(encoder_model, generator, model, inputs, std::ssize(tokens))
                    : OwnedTensor();
  std::minstd_rand random(1);
  for (Token& token : tokens)
    token = static_cast<Token>(static_cast<int64_t>(random()) % generator.decoder().vocabulary());

  std::vector<double> encoding, prompting, generating;
  double end = 0;
  for (int64_t round = -warmup; runs != 0 ? round < runs : round < 3 || mark < end; ++round) {
    generator.truncate(0);
    seconds();
    if (round == 0) end = mark + 1;
    if (encoder_model) generator.encode(source);
    const double encode_seconds = seconds();
    generator.start(tokens, {}, {}, generate + 1);
    generator.next();
    const double prompt_seconds = seconds();
    while (generator.next()) continue;
    const double generate_seconds = seconds();
    if (round < 0) continue;
    encoding.push_back(encode_seconds);
    prompting.push_back(prompt_seconds);
    generating.push_back(generate_seconds);
  }

  const auto rate = [](int64_t count, const std::vector<double>& times) {
    return count == 0 ? 0 : static_cast<double>(count) / quantile(times, 0.5);
  };
  const double prompt_rate = rate(std::ssize(tokens), prompting);
  const double generate_rate = rate(generate, generating);
  const double encode_ms = quantile(encoding, 0.5) * 1e3;
  const Session& session = generator.decoder().session();
  if (json) {
    Json report = Json::object();
    report.set("prompt_tokens_per_second", prompt_rate)
        .set("generated_tokens_per_second", generate_rate)
        .set("prompt_tokens", tokens.size())
        .set("generated_tokens", generate)
        .set("context", generator.decoder().context())
        .set("load_ms", load_seconds * 1e3)
        .set("runs", prompting.size())
        .set("compiles", generator.compiles())
        .set("arena_bytes", session.own_arena_bytes())
        .set("weight_bytes", session.weight_bytes())
        .set("threads", session.threads())
        .set("isa", isa_name(active_isa()));
    if (encoder_model) report.set("encode_ms", encode_ms).set("encoder_shape", text(source.shape));
    return write_out(report.dump());
  }
  if (encoder_model)
    print_line("encode    ", source.shape, " in ", with_decimals(encode_ms, 1), " ms");
  print_line("prompt    ", tokens.size(), " tokens at ", with_decimals(prompt_rate, 1),
             " a second, the median of ", prompting.size(), " runs");
  if (generate != 0)
    print_line("generate  ", generate, " tokens at ", with_decimals(generate_rate, 1), " a second");
  print_line("start     load ", with_decimals(load_seconds * 1e3, 1), " ms, ", generator.compiles(),
             " compiles");
  print_line("memory    arena ", readable_bytes(session.own_arena_bytes()), ", weights ",
             readable_bytes(session.weight_bytes()));
  print_line("cpu       ", isa_name(active_isa()), ", ", session.threads(),
             session.threads() == 1 ? " thread" : " threads");
}

}  // namespace skiff
