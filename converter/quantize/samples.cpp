#include "converter/quantize/samples.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "converter/inputs/input_file.h"

namespace skiff {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> files_below(const fs::path& folder) {
  std::vector<std::string> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    std::error_code ignored;
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory(ignored)) {
      files.push_back(entry->path().string());
      require_argument(entry->is_regular_file(ignored), "cannot read ", files.back(),
                       ": it is no ordinary file");
    }
  }
  if (error) {
    fail(Status::io_error, "cannot read the calibration folder ", folder.string(), ": ",
         error.message());
  }
  require_argument(!files.empty(), "the calibration folder ", folder.string(), " is empty");
  std::sort(files.begin(), files.end());
  return files;
}

// The samples of one input. Keeps the last file, which may hold the next sample too.
class InputFiles {
 public:
  InputFiles(const fs::path& folder, Tensor input, ImageOptions image)
      : input_(std::move(input)), image_(std::move(image)), paths_(files_below(folder)) {
    for (size_t file = 0; file < paths_.size(); ++file) {
      const Shape& shape = open(file).shape;
      const int64_t count = holds_several(shape) ? shape[0] : 1;
      for (int64_t row = 0; row < count; ++row) places_.push_back({file, row});
    }
  }

  size_t size() const { return places_.size(); }
  const std::string& path(size_t sample) const { return paths_[places_[sample].file]; }

  OwnedTensor load(size_t sample) {
    OwnedTensor tensor = open(places_[sample].file);
    const int missing = input_.shape.rank() - tensor.rank();
    if (holds_several(tensor.shape)) {
      tensor.shape = tensor.shape.slice(1, tensor.rank());
      tensor.data = tensor.address(places_[sample].row * tensor.elements());
      if (missing != 0) return tensor;
    } else if (missing != 1 || !has_batch()) {
      return tensor;
    }
    Shape shape{1};
    shape.append(tensor.shape);
    tensor.shape = shape;
    return tensor;
  }

 private:
  struct Place {
    size_t file;
    int64_t row;
  };

  bool has_batch() const {
    return !input_.shape.empty() && (input_.shape[0] == 1 || input_.shape[0] == kUnknownExtent);
  }

  bool holds_several(const Shape& shape) const {
    if (!input_.has_shape || shape.empty()) return false;
    return shape.rank() == input_.shape.rank() + 1 ||
           (shape.rank() == input_.shape.rank() && has_batch());
  }

  const OwnedTensor& open(size_t file) {
    if (open_file_ == file) return content_;
    content_ = read_input_file(paths_[file], input_, image_);
    require_argument(content_.elements() != 0, paths_[file], " has no elements");
    for (int64_t i = 0, end = is_float(content_.type) ? content_.elements() : 0; i < end; ++i) {
      require_argument(std::isfinite(content_.real(i)), paths_[file],
                       " holds a value that is not finite");
    }
    open_file_ = file;
    return content_;
  }

  Tensor input_;
  ImageOptions image_;
  std::vector<std::string> paths_;
  std::vector<Place> places_;
  size_t open_file_ = SIZE_MAX;
  OwnedTensor content_;
};

fs::path folder_of_input(const fs::path& folder, const Session& session, size_t index) {
  if (session.input_count() == 1) return folder;
  const std::string& name = session.declared_input(index).name;
  std::error_code error;
  // A model's names must not lead out of the folder.
  const bool is_plain = !name.empty() && name[0] != '.' && name.find('/') == std::string::npos;
  if (is_plain && fs::is_directory(folder / name, error)) return folder / name;
  require_argument(fs::is_directory(folder / text(index), error),
                   "the model has several inputs, so the calibration folder ", folder.string(),
                   " needs a subfolder ", Quoted{name}, " or \"", index, "\"");
  return folder / text(index);
}

}  // namespace

void Sample::feed(Session& session) const {
  const std::vector<OwnedTensor> tensors = load();
  try {
    for (size_t index = 0; index < tensors.size(); ++index)
      session.set_input(index, tensors[index]);
    session.prepare();
  } catch (const Error& error) {
    fail(error.status(), name, ": ", error.what());
  }
}

std::vector<Sample> samples_in_folder(const std::string& folder, const Session& session,
                                      const ImageOptions& image) {
  require_argument(session.input_count() != 0, "the model has no input to calibrate");
  const auto inputs = std::make_shared<std::vector<InputFiles>>();
  for (size_t index = 0; index < session.input_count(); ++index) {
    inputs->emplace_back(folder_of_input(folder, session, index), session.declared_input(index),
                         image);
    require_argument(inputs->back().size() == inputs->front().size(), "input ",
                     Quoted{session.declared_input(index).name}, " has ", inputs->back().size(),
                     " samples, but the first has ", inputs->front().size());
  }
  std::vector<Sample> samples;
  for (size_t sample = 0; sample < inputs->front().size(); ++sample) {
    const auto load = [inputs, sample] {
      std::vector<OwnedTensor> tensors;
      for (InputFiles& files : *inputs) tensors.push_back(files.load(sample));
      return tensors;
    };
    samples.push_back({inputs->front().path(sample), load});
  }
  return samples;
}

}  // namespace skiff
