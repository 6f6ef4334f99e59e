#include "tools/commands/quantize_report.h"

#include <algorithm>

#include "tools/commands/printing.h"
#include "tools/support/json.h"

namespace skiff {
namespace {

using Table = std::vector<std::vector<std::string>>;

std::string percent(double share) { return with_decimals(100 * share, 2) + "%"; }

std::string_view name_of(QuantizeMode mode) {
  return word_at(kQuantizeModeWords, static_cast<int>(mode));
}

Json json_of(const OutputError& error) {
  Json entry = Json::object();
  entry.set("name", error.name)
      .set("relative_error", relative_error(error.noise, error.signal))
      .set("largest_error", error.largest)
      .set("cosine", error.cosine())
      .set("other_shapes", error.other_shapes);
  if (error.rows != 0) entry.set("rows", error.rows).set("same_best", error.same_best);
  if (const std::optional<ChannelErrors> channels = error.channel_errors()) {
    entry.set("channels", Json::object()
                              .set("axis", channels->axis)
                              .set("worst", channels->worst)
                              .set("worst_error", channels->worst_error)
                              .set("median_error", channels->median_error));
  }
  return entry;
}

Json json_of(const LayerLoss& loss) {
  Json entry = Json::object();
  entry.set("name", loss.name)
      .set("op", loss.op)
      .set("relative_error", relative_error(loss.noise, loss.signal));
  if (loss.bits != 0) entry.set("bits", loss.bits);
  if (loss.divergence) entry.set("kl_divergence", *loss.divergence);
  return entry;
}

void print_predictions(const QuantizeReport::Decoding& decoding) {
  const Divergence& divergence = decoding.divergence;
  print_line("\nPredictions against the float model's, on ", divergence.positions, " tokens",
             decoding.is_own_text ? " of its own text" : "",
             decoding.calibration_tokens == 0
                 ? ""
                 : text(" (", decoding.calibration_tokens, " others calibrated it)"),
             ":");
  print_line("KL divergence    ", with_decimals(divergence.mean(), 4));
  print_line("same best token  ", percent(static_cast<double>(divergence.same_best) /
                                          static_cast<double>(divergence.positions)));
}

void print_outputs(std::span<const OutputError> outputs, size_t samples) {
  print_line("\nError against the float model, on ",
             samples == 0 ? "made-up inputs (--input or --calibration gives real ones)"
                          : text(samples, samples == 1 ? " sample" : " samples"),
             ":");
  Table rows{{"output", "error", "median channel", "worst channel", "largest", "cosine",
              "same best class"}};
  for (const OutputError& error : outputs) {
    const std::string note =
        error.other_shapes == 0 ? "" : text(" (", error.other_shapes, " of another shape)");
    const std::optional<ChannelErrors> channels = error.channel_errors();
    rows.push_back({printable(error.name) + note,
                    percent(relative_error(error.noise, error.signal)),
                    channels ? percent(channels->median_error) : "-",
                    channels ? text(percent(channels->worst_error), " (", channels->worst,
                                    " of axis ", channels->axis, ")")
                             : "-",
                    with_decimals(error.largest, 4), with_decimals(error.cosine(), 5),
                    error.rows != 0 ? text(error.same_best, " of ", error.rows) : "-"});
  }
  print_table(rows, "lrrrrrr");
}

void print_layers(std::span<const LayerLoss> losses) {
  constexpr size_t kMostListed = 8;
  if (losses.empty()) return;
  const bool has_divergences = losses[0].divergence.has_value();
  print_line("\nThe layers that lose most, each on its own (",
             has_divergences ? "a larger --max-size gives more of them 8 bits"
                             : "--keep-float leaves one in float",
             "):");
  Table rows{
      {has_divergences ? "KL in 4 bits" : "error", has_divergences ? "bits" : "operator", "layer"}};
  for (const LayerLoss& loss : losses.first(std::min(kMostListed, losses.size()))) {
    if (!has_divergences) {
      rows.push_back(
          {percent(relative_error(loss.noise, loss.signal)), loss.op, printable(loss.name)});
    } else if (loss.divergence) {
      rows.push_back({with_decimals(*loss.divergence, 4), text(loss.bits), printable(loss.name)});
    }
  }
  print_table(rows, "rll");
}

}  // namespace

void QuantizeReport::print_json() const {
  Json outputs = Json::array(), entries = Json::array(), report = Json::object();
  for (const OutputError& error : comparison.outputs) outputs.push(json_of(error));
  for (const LayerLoss& loss : losses) entries.push(json_of(loss));
  report.set("mode", name_of(mode))
      .set("samples", samples)
      .set("float_bytes", float_bytes)
      .set("quantized_bytes", quantized_bytes)
      .set("float_ms", is_measured ? Json(comparison.float_ms) : Json())
      .set("quantized_ms", is_measured ? Json(comparison.quantized_ms) : Json())
      .set("outputs", outputs)
      .set("layers", entries);
  if (decoding) {
    report.set("decoder", Json::object()
                              .set("kl_divergence", decoding->divergence.mean())
                              .set("tokens", decoding->divergence.positions)
                              .set("same_best", decoding->divergence.same_best)
                              .set("calibration_tokens", decoding->calibration_tokens)
                              .set("own_text", decoding->is_own_text));
  }
  if (dynamic_error) {
    report.set("suggestion", Json::object()
                                 .set("mode", name_of(QuantizeMode::dynamic_int8))
                                 .set("relative_error", *dynamic_error));
  }
  write_out(report.dump());
}

void QuantizeReport::print_text() const {
  const auto wide = std::count_if(losses.begin(), losses.end(),
                                  [](const LayerLoss& loss) { return loss.bits == 8; });
  print_line("wrote     ", printable(target), " (", name_of(mode), "), with ", quantized_layers,
             " of ", layers, " layers quantized", wide != 0 ? text(", ", wide, " in 8 bits") : "");
  print_line("size      ", readable_bytes(float_bytes), " -> ", readable_bytes(quantized_bytes));
  if (!is_measured)
    return print_line("Its error is not measured: only your program can run its custom operators.");
  print_line("speed     ", with_decimals(comparison.float_ms, 3), " ms -> ",
             with_decimals(comparison.quantized_ms, 3), " ms");
  if (decoding) print_predictions(*decoding);
  if (shows_outputs) print_outputs(comparison.outputs, samples);
  if (dynamic_error) {
    print_line("\n--mode dynamic suits this model better: on the same samples its error is ",
               percent(*dynamic_error), ", against ", percent(comparison.largest_relative_error()),
               ".");
  }
  print_layers(losses);
}

}  // namespace skiff
