#include "tools/commands/bench_generator.h"

#include <random>

#include "converter/open_model.h"
#include "platform/clock.h"
#include "platform/cpu.h"
#include "runtime/generate/generator.h"
#include "tools/commands/model_folder.h"
#include "tools/commands/printing.h"
#include "tools/commands/profile.h"

namespace skiff {
namespace {

// From --input, or else made up at the shape of --shape.
OwnedTensor encoder_input(const std::shared_ptr<const Model>& encoder, const Generator& generator,
                          const ModelArguments& model, const InputArguments& inputs) {
  Session session(encoder, {});
  model.apply_shapes(session);
  const size_t index = input_of_shape(session, generator.encoder_input()->name);
  const std::optional<OwnedTensor> given = inputs.read(session)[index];
  return given ? *given : made_up_input(session, index);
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
      encoder_model ? encoder_input(encoder_model, generator, model, inputs) : OwnedTensor();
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
    if (encoder_model) report.set("encode_ms", encode_ms);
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
