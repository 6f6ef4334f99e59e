#include "converter/inputs/audio_input.h"

#include <algorithm>
#include <cmath>

#include "converter/inputs/input_values.h"

namespace skiff {
namespace {

// A longer axis counts time or features, unless the recording has that many channels.
constexpr int64_t kMostChannels = 8;

// The input as one recording.
struct Layout {
  Shape shape;
  int time_axis = 0;
  int channel_axis = -1;  // none for one channel
};

// The longest axis if it is too long for channels, else the last open one.
int time_axis_of(const Shape& shape, int64_t channels) {
  int longest = 0, open = -1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] >= shape[longest]) longest = axis;
    if (shape[axis] == kUnknownExtent) open = axis;
  }
  const bool is_long = shape[longest] > kMostChannels && shape[longest] != channels;
  return is_long || open < 0 ? longest : open;
}

Layout layout_of(const Tensor& input, int64_t frames, int64_t channels) {
  require_argument(input.has_shape, "the model leaves the input's axes open; give --shape");
  const auto require_waveform = [&](bool condition) {
    require_argument(condition, "the shape ", input.shape,
                     " is not that of one recording's samples; if the model takes features such as "
                     "a spectrogram, give those as a .npy file");
  };
  require_waveform(!input.shape.empty());
  Layout layout{input.shape, time_axis_of(input.shape, channels)};
  Shape& shape = layout.shape;
  int64_t& length = shape[layout.time_axis];
  if (length == kUnknownExtent) length = frames;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis == layout.time_axis || shape[axis] == 1) continue;
    if (shape[axis] == kUnknownExtent && axis == 0) {
      shape[axis] = 1;  // the batch
      continue;
    }
    // An open axis beside another length is the time of features: [1, 80, frames].
    require_waveform(layout.channel_axis < 0 &&
                     (shape[axis] == kUnknownExtent
                          ? length == frames
                          : shape[axis] <= std::max(kMostChannels, channels)));
    if (shape[axis] == kUnknownExtent) shape[axis] = channels;
    layout.channel_axis = axis;
  }
  return layout;
}

double sample_of(const Recording& recording, int64_t frame, int64_t channel) {
  if (frame >= recording.frames()) return 0;
  const float* samples = recording.samples.as<float>() + frame * recording.channels();
  if (channel != AudioOptions::kMean) return samples[channel];
  double sum = 0;
  for (int64_t i = 0; i < recording.channels(); ++i) sum += samples[i];
  return sum / static_cast<double>(recording.channels());
}

}  // namespace

OwnedTensor audio_input(const Recording& recording, const Tensor& input,
                        const AudioOptions& options) {
  const bool takes_reals = is_float(input.type) || input.quantization;
  require_argument(takes_reals || input.type == DType::i16, "the input is ", input.type,
                   ", and a recording feeds only float, quantized and int16 inputs");
  require_argument(options.channel.value_or(0) < recording.channels(), "the recording has ",
                   recording.channels(), " channel(s), which --channel counts from 0");
  const int64_t channels = options.channel ? 1 : recording.channels();
  const Layout layout = layout_of(input, recording.frames(), channels);
  const int64_t wanted = layout.channel_axis < 0 ? 1 : layout.shape[layout.channel_axis];
  require_argument(channels == wanted, "the recording gives ", channels,
                   " channel(s), but the shape ", input.shape, " takes ", wanted,
                   wanted == 1 ? "; choose with --channel 0 or --channel mean" : "");
  const int64_t length = layout.shape[layout.time_axis];
  require_argument(length == recording.frames() || options.fit_length, "the recording is ",
                   recording.frames(), " samples long at ", recording.sample_rate,
                   " Hz, but the shape ", input.shape, " takes ", length,
                   "; if that is the model's rate, --fit-length cuts or pads the end");

  OwnedTensor tensor(input.type, layout.shape);
  const Shape strides = layout.shape.strides();
  for (int64_t channel = 0; channel < channels; ++channel) {
    const int64_t start = channel == 0 ? 0 : channel * strides[layout.channel_axis];
    for (int64_t frame = 0; frame < length; ++frame) {
      const double sample = sample_of(recording, frame, options.channel.value_or(channel));
      tensor.set_real(start + frame * strides[layout.time_axis],
                      stored_value(takes_reals ? sample : sample * 32768, input));
    }
  }
  return tensor;
}

}  // namespace skiff
