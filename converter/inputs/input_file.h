// The one place where a file becomes a model's input.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "converter/inputs/audio_input.h"
#include "converter/inputs/image_input.h"
#include "runtime/session/session.h"

namespace skiff {

struct InputOptions {
  ImageOptions image;
  AudioOptions audio;
};

// Opens its file once, since that may be a pipe. Errors name the file.
class InputFile {
 public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }

  // The names in a .npz file. Empty for any other.
  const std::vector<std::string>& arrays() const { return arrays_; }
  // Which of them is the input's: by its name, or by position where NumPy named them arr_0, arr_1.
  std::optional<size_t> array_for(const Session& session, size_t index) const;
  // The names of those that are no input's.
  std::vector<std::string> spare_arrays(const Session& session) const;
  // For a message: the first few, quoted.
  std::string listed_arrays() const;

  // Reads an array as it is, or a picture, a recording or raw elements as `input` takes them. It is
  // the session's input `index`, perhaps with more of its shape known. Raw elements settle one
  // unknown extent by their number. A .npz file gives the input's array, or its only one.
  OwnedTensor read(const Session& session, size_t index, const Tensor& input,
                   const InputOptions& options);

  // After read(): a recording's sample rate, if the model states none to check it against. Else 0.
  int64_t unchecked_sample_rate() const { return unchecked_sample_rate_; }
  // After read(), of a picture.
  const std::optional<Letterbox>& letterbox() const { return letterbox_; }
  const std::string& normalization_note() const { return normalization_note_; }

 private:
  OwnedTensor read_array(const Session& session, size_t index) const;
  OwnedTensor read_picture(const Session& session, const Tensor& input,
                           const ImageOptions& options);
  OwnedTensor read_recording(const Session& session, const Tensor& input,
                             const AudioOptions& options);
  bool is_named_raw() const { return extension_ == "bin" || extension_ == "raw"; }

  std::string path_;
  std::string extension_;  // in lower case
  Blob bytes_;
  std::vector<std::string> arrays_;
  int64_t unchecked_sample_rate_ = 0;
  std::optional<Letterbox> letterbox_;
  std::string normalization_note_;
};

}  // namespace skiff
