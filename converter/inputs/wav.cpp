#include "converter/inputs/wav.h"

#include <miniaudio.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "platform/error.h"

namespace skiff {
namespace {

constexpr uint64_t kMostSamples = uint64_t{1} << 28;
constexpr uint32_t kLeastUnknownSize = 0x7fff0000;

// The file's length less 8. A writer that could not know it, as into a pipe, leaves a number near
// 2^31 or 2^32.
uint32_t stated_size(const Blob& bytes) {
  uint32_t size = 0;
  if (std::memcmp(bytes.data, "RIFF", 4) == 0) std::memcpy(&size, bytes.data + 4, sizeof size);
  return size;
}

// miniaudio's own conversion to float would put 8-bit silence beside zero.
void widen(const Buffer& pcm, ma_format format, const TensorView& samples) {
  const auto count = static_cast<size_t>(samples.elements());
  ma_pcm_convert(samples.data, ma_format_s32, pcm.data(), format, count, ma_dither_mode_none);
  for (size_t i = 0; i < count; ++i) {
    int32_t level = 0;
    std::memcpy(&level, samples.as<float>() + i, sizeof level);
    samples.as<float>()[i] = static_cast<float>(level) * 0x1p-31F;
  }
}

}  // namespace

bool is_wav(const Blob& bytes) {
  const std::string_view file(bytes.as<char>(), bytes.size);
  return file.size() >= 12 && file.substr(8, 4) == "WAVE" &&
         (file.starts_with("RIFF") || file.starts_with("RIFX") || file.starts_with("RF64"));
}

Recording decode_wav(const Blob& bytes) {
  require_argument(is_wav(bytes), "it is not a WAV recording");
  const bool is_open_ended = stated_size(bytes) >= kLeastUnknownSize;
  require_argument(is_open_ended || stated_size(bytes) <= bytes.size, "the recording is truncated");
  ma_decoder_config config = ma_decoder_config_init_default();
  config.encodingFormat = ma_encoding_format_wav;
  ma_decoder decoder;
  require_argument(ma_decoder_init_memory(bytes.data, bytes.size, &config, &decoder) == MA_SUCCESS,
                   "the recording's header is damaged");
  const std::unique_ptr<ma_decoder, ma_result (*)(ma_decoder*)> closer(&decoder,
                                                                       &ma_decoder_uninit);
  ma_uint64 frames = 0;
  ma_decoder_get_length_in_pcm_frames(&decoder, &frames);
  // A header's claim takes no memory: no encoding has more than two samples in a byte.
  frames = std::min<ma_uint64>(frames, 2 * uint64_t{bytes.size} / decoder.outputChannels);
  require_argument(frames != 0, "the recording has no samples");
  if (frames > kMostSamples / decoder.outputChannels) {
    fail(Status::limit_exceeded, "the recording has more than the limit of ", kMostSamples,
         " samples");
  }

  const ma_format format = decoder.outputFormat;
  OwnedTensor samples(DType::f32, {static_cast<int64_t>(frames), decoder.outputChannels});
  const Buffer pcm = format == ma_format_f32 ? samples.storage : Buffer(samples.bytes());
  ma_uint64 decoded = 0;
  ma_decoder_read_pcm_frames(&decoder, pcm.data(), frames, &decoded);
  require_argument(decoded == frames || (is_open_ended && decoded != 0),
                   "the recording is damaged or compressed; convert it to PCM or float samples");
  samples.shape[0] = static_cast<int64_t>(decoded);
  if (format != ma_format_f32) widen(pcm, format, samples);
  return {decoder.outputSampleRate, samples};
}

}  // namespace skiff
