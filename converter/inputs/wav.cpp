#include "converter/inputs/wav.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string_view>

#include "platform/error.h"

// Only its WAV reader is used, which is declared with the implementation. Its general decoder frees
// a wrong pointer on a header with over 254 channels.
#define MINIAUDIO_IMPLEMENTATION
#define MA_API static inline
#define MA_NO_DEVICE_IO
#define MA_NO_THREADING
#define MA_NO_RUNTIME_LINKING
#define MA_NO_ENCODING
#define MA_NO_FLAC
#define MA_NO_MP3
#define MA_NO_GENERATION
#define MA_NO_RESOURCE_MANAGER
#define MA_NO_NODE_GRAPH
#define MA_NO_ENGINE
#define MA_NO_AVX2
#define MA_NO_NEON
#pragma GCC diagnostic ignored "-Wunused-function"
#include <miniaudio.h>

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

bool is_plain(const ma_dr_wav& wav) {
  const int bits = wav.bitsPerSample;
  switch (wav.translatedFormatTag) {
    case MA_DR_WAVE_FORMAT_PCM: return bits <= 32;
    case MA_DR_WAVE_FORMAT_IEEE_FLOAT: return bits == 32 || bits == 64;
    case MA_DR_WAVE_FORMAT_ALAW:
    case MA_DR_WAVE_FORMAT_MULAW: return true;
    default: return false;
  }
}

// A writer fills in the sizes when it closes the file.
bool is_unfinished(const ma_dr_wav& wav, const Blob& bytes) {
  if (wav.dataChunkDataSize != 0 || wav.dataChunkDataPos >= bytes.size) return false;
  // Another chunk, with a name in ASCII and a size that fits, may follow one that is truly empty.
  const std::string_view rest = std::string_view(bytes.as<char>(), bytes.size)
                                    .substr(static_cast<size_t>(wav.dataChunkDataPos));
  uint32_t size = 0;
  if (rest.size() < 8) return true;
  std::memcpy(&size, rest.data() + 4, sizeof size);
  return size > rest.size() - 8 ||
         std::any_of(rest.begin(), rest.begin() + 4, [](char c) { return c < ' ' || c > '~'; });
}

// Returns how many frames there were.
uint64_t read_frames(ma_dr_wav& wav, uint64_t frames, float* samples) {
  const uint64_t count = ma_dr_wav_read_pcm_frames_f32(&wav, frames, samples);
  if (wav.translatedFormatTag == MA_DR_WAVE_FORMAT_PCM && wav.bitsPerSample <= 8) {
    // miniaudio spreads these levels from -1 to 1, which puts silence, 128, beside zero.
    std::for_each(samples, samples + count * wav.channels,
                  [](float& sample) { sample = std::round((sample + 1) * 127.5F) / 128 - 1; });
  }
  return count;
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
  ma_dr_wav wav;
  require_argument(ma_dr_wav_init_memory(&wav, bytes.data, bytes.size, nullptr) != 0,
                   "the recording is compressed or its header is damaged; convert it to PCM");
  const std::unique_ptr<ma_dr_wav, ma_result (*)(ma_dr_wav*)> closer(&wav, &ma_dr_wav_uninit);
  require_argument(is_plain(wav), "the recording has ", wav.bitsPerSample,
                   "-bit samples of encoding ", wav.translatedFormatTag, "; convert it to PCM");
  const int frame_bytes = (wav.bitsPerSample + 7) / 8 * wav.channels;
  require_argument(wav.fmt.blockAlign == frame_bytes, "the recording's header gives ",
                   wav.fmt.blockAlign, " bytes to a frame, but ", wav.channels, " channel(s) of ",
                   wav.bitsPerSample, " bits take ", frame_bytes, "; convert it to plain PCM");
  require_argument(!is_unfinished(wav, bytes),
                   "the recording's header was never finished, and counts no samples; close the "
                   "file that is being written, or convert it again");
  // A header's claim takes no memory, since each sample has a byte at least.
  const uint64_t frames = std::min<uint64_t>(wav.totalPCMFrameCount, bytes.size / wav.channels);
  if (frames * wav.channels > kMostSamples) {
    fail(Status::limit_exceeded, "the recording has more than the limit of ", kMostSamples,
         " samples");
  }
  OwnedTensor samples(DType::f32, {static_cast<int64_t>(frames), wav.channels});
  const uint64_t count = read_frames(wav, frames, samples.as<float>());
  require_argument(is_open_ended || count == wav.totalPCMFrameCount, "the recording is truncated");
  require_argument(count != 0, "the recording has no samples");
  samples.shape[0] = static_cast<int64_t>(count);
  return {wav.sampleRate, samples};
}

}  // namespace skiff
