#include "converter/inputs/input_file.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>

#include "converter/inputs/npy.h"
#include "converter/inputs/npz.h"
#include "converter/inputs/picture.h"
#include "platform/file.h"
#include "runtime/api/lookup.h"
#include "runtime/format/foreign_files.h"

namespace skiff {
namespace {

using Kind = ForeignFile::Kind;

std::string extension_of(const std::string& path) {
  const size_t dot = path.find_last_of("./\\");
  std::string extension = dot != std::string::npos && path[dot] == '.' ? path.substr(dot + 1) : "";
  for (char& letter : extension) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return extension;
}

OwnedTensor read_raw(const Blob& bytes, const Tensor& input) {
  Shape shape = input.shape;
  require_argument(
      input.has_shape && std::count(shape.begin(), shape.end(), kUnknownExtent) <= 1,
      "raw bytes do not tell their shape, and the model leaves it open; give the shape");
  int64_t* open = std::find(shape.begin(), shape.end(), kUnknownExtent);
  if (open != shape.end()) {
    *open = 1;
    const size_t unit = std::max<size_t>(checked_bytes(input.type, shape), 1);
    require_argument(bytes.size % unit == 0, "it has ", bytes.size, " bytes, but ", input.type, " ",
                     input.shape, " takes a multiple of ", unit);
    *open = static_cast<int64_t>(bytes.size / unit);
  }
  const size_t size = checked_bytes(input.type, shape);
  require_argument(bytes.size == size, "it has ", bytes.size, " bytes, but ", input.type, " ",
                   shape, " takes ", size);
  OwnedTensor tensor(input.type, shape);
  if (size != 0) std::memcpy(tensor.data, bytes.data, size);
  return tensor;
}

// Whether the size is exactly that of an input with no open extent but its batch.
bool fills(const Blob& bytes, const Tensor& input) {
  Shape shape = input.shape;
  if (!shape.empty() && shape[0] == kUnknownExtent) shape[0] = 1;
  return input.has_shape && std::count(shape.begin(), shape.end(), kUnknownExtent) == 0 &&
         bytes.size == checked_bytes(input.type, shape);
}

constexpr char kInputFormats[] =
    "an input is a .npy or .npz file, a JPEG, PNG or BMP picture, a WAV recording, or raw elements "
    "named .bin";

const char* remedy_as_input(const ForeignFile& file) {
  switch (file.kind) {
    case Kind::pointer:
    case Kind::page: return file.remedy();
    case Kind::archive: return "unpack it";
    case Kind::input: return "this one is damaged, too large or of a rare kind, so save it again";
    case Kind::picture: return "convert it to PNG or JPEG";
    case Kind::sound: return "convert it to WAV";
    default: return kInputFormats;
  }
}

// Raw elements can begin like anything, so their start counts only if they do not fit.
OwnedTensor read_raw_or_name(const Blob& bytes, const Tensor& input, const ForeignFile& foreign) {
  try {
    return read_raw(bytes, input);
  } catch (const Error& error) {
    if (!foreign) throw;
    fail(error.status(), error.what(), ". It begins like ", foreign.name, "; ",
         foreign.kind == Kind::input || foreign.kind == Kind::npz ? "give it the extension of one"
                                                                  : remedy_as_input(foreign));
  }
}

std::optional<size_t> input_named(const Session& session, const std::string& name) {
  try {
    return find_input(session, name);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

InputFile::InputFile(std::string path)
    : path_(std::move(path)), extension_(extension_of(path_)), bytes_(map_file(path_)) {
  const std::string_view content(bytes_.as<char>(), bytes_.size);
  if (is_named_raw() || !content.starts_with("PK")) return;
  const Kind kind = identify_foreign_file(bytes_).kind;
  if (kind != Kind::npz && (extension_ != "npz" || kind == Kind::model)) return;
  try {
    arrays_ = npz_names(bytes_);
  } catch (Error& error) {
    error.locate(text("file ", Quoted{path_}));
    throw;
  }
}

std::optional<size_t> InputFile::array_for(const Session& session, size_t index) const {
  const auto position_of = [&](const std::string& name) -> std::optional<size_t> {
    const auto found = std::find(arrays_.begin(), arrays_.end(), name);
    if (found == arrays_.end()) return {};
    return static_cast<size_t>(found - arrays_.begin());
  };
  if (const auto position = position_of(session.declared_input(index).name)) return position;
  // A TFLite signature has names of its own.
  for (size_t position = 0; position < arrays_.size(); ++position) {
    if (input_named(session, arrays_[position]) == index) return position;
  }
  // As with files, the state is passed over unless there is an array for every input.
  const bool skips_state = arrays_.size() < session.input_count();
  if (skips_state && session.is_state(index)) return {};
  size_t number = 0;
  for (size_t before = 0; before < index; ++before) {
    number += skips_state && session.is_state(before) ? 0 : 1;
  }
  const std::string name = text("arr_", number);
  return input_named(session, name) ? std::nullopt : position_of(name);
}

std::vector<std::string> InputFile::spare_arrays(const Session& session) const {
  std::vector<std::string> spare = arrays_;
  for (size_t index = 0; index < session.input_count() && !spare.empty(); ++index) {
    if (const auto position = array_for(session, index)) std::erase(spare, arrays_[*position]);
  }
  return spare;
}

std::string InputFile::listed_arrays() const {
  constexpr size_t kMostListed = 12;
  std::string list;
  for (size_t position = 0; position < std::min(arrays_.size(), kMostListed); ++position) {
    list += text(position == 0 ? "" : ", ", Quoted{arrays_[position]});
  }
  return arrays_.size() > kMostListed ? list + " and more" : list;
}

OwnedTensor InputFile::read(const Session& session, size_t index, const Tensor& input,
                            const InputOptions& options) {
  try {
    if (!arrays_.empty()) return read_array(session, index);
    if (is_npy(bytes_)) return read_npy(bytes_);
    if (!is_named_raw() && is_picture(bytes_)) return read_picture(session, input, options.image);
    if (!is_named_raw() && is_wav(bytes_)) return read_recording(session, input, options.audio);
    const ForeignFile foreign = identify_foreign_file(bytes_);
    const bool may_be_raw =
        (is_named_raw() || (extension_.empty() && (!foreign.is_certain || fills(bytes_, input)))) &&
        !foreign.is_failed_download();
    if (may_be_raw) return read_raw_or_name(bytes_, input, foreign);
    require_argument(!foreign, "it is ", foreign.name, "; ", remedy_as_input(foreign));
    fail(Status::invalid_argument,
         extension_ == "npy" ? "it is not a .npy file; " : "its format is not known; ",
         kInputFormats);
  } catch (Error& error) {
    error.locate(text("file ", Quoted{path_}, " for input ", Quoted{input.name}));
    throw;
  }
}

OwnedTensor InputFile::read_array(const Session& session, size_t index) const {
  const std::optional<size_t> position = array_for(session, index);
  require_argument(position || arrays_.size() == 1, "it has no array of that name, only ",
                   listed_arrays());
  return read_npz(bytes_, position.value_or(0));
}

OwnedTensor InputFile::read_picture(const Session& session, const Tensor& input,
                                    const ImageOptions& options) {
  InputNormalization stated;
  std::string damage;
  try {
    stated = stated_normalization(session.module().metadata, input.name);
  } catch (const Error& error) {
    damage = text("has a normalization in its metadata that is passed over: ", error.what());
  }
  const ImageInput read = read_image_input(bytes_, input, options, stated);
  letterbox_ = read.letterbox;
  normalization_note_ = damage.empty() ? read.note : damage;
  return read.tensor;
}

OwnedTensor InputFile::read_recording(const Session& session, const Tensor& input,
                                      const AudioOptions& options) {
  const Recording recording = decode_wav(bytes_);
  const auto& metadata = session.module().metadata;
  const auto stated = metadata.find("sample_rate");
  const int64_t rate =
      stated == metadata.end() ? 0 : std::strtoll(stated->second.c_str(), nullptr, 10);
  require_argument(rate <= 0 || rate == recording.sample_rate, "the recording has ",
                   recording.sample_rate, " Hz, but the model's metadata says ", rate,
                   "; resample it");
  if (rate <= 0) unchecked_sample_rate_ = recording.sample_rate;
  return audio_input(recording, input, options);
}

}  // namespace skiff
