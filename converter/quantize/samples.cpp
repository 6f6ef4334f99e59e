#include "converter/quantize/samples.h"

#include <algorithm>
#include <cmath>

#include "converter/inputs/folder.h"
#include "platform/directory.h"
#include "platform/paths.h"

namespace skiff {
namespace {

// The samples of one input. Keeps the last file, which may hold the next sample too.
class InputFiles {
 public:
  InputFiles(const std::string& folder, const Session& session, size_t index, InputOptions options,
             bool shares_files)
      : session_(session),
        index_(index),
        input_(session.declared_input(index)),
        options_(std::move(options)),
        shares_files_(shares_files),
        paths_(files_below(folder)) {
    for (size_t file = 0; file < paths_.size(); ++file) {
      const Shape& shape = open(file).shape;
      const int64_t count = holds_several(shape) ? shape[0] : 1;
      for (int64_t row = 0; row < count; ++row) places_.push_back({file, row});
    }
  }

  size_t size() const { return places_.size(); }
  const std::string& path(size_t sample) const { return paths_[places_[sample].file]; }

  // Where inputs share their files, each sample has to come from one of them.
  void check_pairs(const InputFiles& first) const {
    for (size_t sample = 0, end = paths_ == first.paths_ ? size() : 0; sample < end; ++sample) {
      require_argument(path(sample) == first.path(sample),
                       std::min(path(sample), first.path(sample)),
                       " holds unequal numbers of samples for inputs ", Quoted{first.input_.name},
                       " and ", Quoted{input_.name});
    }
  }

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

  // numpy.savez(file, *samples) names them arr_0, arr_1, as it would one sample's inputs.
  void require_no_spare_samples(const InputFile& source) const {
    if (source.arrays().size() == 1) return;
    std::vector<std::string> spare = source.spare_arrays(session_);
    if (!shares_files_) {
      spare = source.arrays();
      if (const auto own = source.array_for(session_, index_))
        std::erase(spare, source.arrays()[*own]);
    }
    for (const std::string& name : spare) {
      require_argument(!name.starts_with("arr_"), "array ", Quoted{name}, " of ", source.path(),
                       " feeds no input; join each input's samples in one array with numpy.stack, "
                       "or save a file for each sample");
    }
  }

  const OwnedTensor& open(size_t file) {
    if (open_file_ == file) return content_;
    InputFile source(paths_[file]);
    require_no_spare_samples(source);
    content_ = source.read(session_, index_, input_, options_);
    if (const int64_t rate = source.unchecked_sample_rate()) {
      require_argument(sample_rate_ == 0 || rate == sample_rate_, paths_[file], " has ", rate,
                       " Hz, but the recordings before it have ", sample_rate_,
                       "; resample them to the model's rate");
      sample_rate_ = rate;
    }
    require_argument(content_.elements() != 0, paths_[file], " has no elements");
    for (int64_t i = 0, end = is_float(content_.type) ? content_.elements() : 0; i < end; ++i) {
      require_argument(std::isfinite(content_.real(i)), paths_[file],
                       " holds a value that is not finite");
    }
    open_file_ = file;
    return content_;
  }

  const Session& session_;
  size_t index_;
  Tensor input_;
  InputOptions options_;
  bool shares_files_;  // with the other inputs
  int64_t sample_rate_ = 0;
  std::vector<std::string> paths_;
  std::vector<Place> places_;
  size_t open_file_ = SIZE_MAX;
  OwnedTensor content_;
};

std::string folder_of_input(const std::string& folder, const Session& session, size_t index) {
  if (session.input_count() == 1) return folder;
  const std::string& name = session.declared_input(index).name;
  if (std::string own = subfolder_of_input(folder, session, index); !own.empty()) return own;
  for (const std::string& path : files_below(folder)) {
    const InputFile file(path);
    require_argument(
        !file.arrays().empty(), "the model has several inputs, so the calibration folder ", folder,
        " needs a subfolder ", Quoted{name}, " or \"", index, "\", or only .npz files");
    require_argument(file.array_for(session, index).has_value(), path, " has no array for input ",
                     Quoted{name}, ", only ", file.listed_arrays());
  }
  return folder;
}

}  // namespace

std::string subfolder_of_input(const std::string& folder, const Session& session, size_t index) {
  const std::string& name = session.declared_input(index).name;
  // A model's names must not lead out of the folder.
  const bool is_plain =
      !name.empty() && name[0] != '.' && to_name(to_path(name).filename()) == name;
  for (const std::string& own : {is_plain ? name : text(index), text(index)}) {
    if (std::string path = to_name(to_path(folder) / to_path(own)); is_folder(path)) return path;
  }
  return "";
}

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
                                      const InputOptions& options) {
  require_argument(session.input_count() != 0, "the model has no input to calibrate");
  const auto inputs = std::make_shared<std::vector<InputFiles>>();
  for (size_t index = 0; index < session.input_count(); ++index) {
    const std::string own = folder_of_input(folder, session, index);
    inputs->emplace_back(own, session, index, options, own == folder);
    require_argument(inputs->back().size() == inputs->front().size(), "input ",
                     Quoted{session.declared_input(index).name}, " has ", inputs->back().size(),
                     " samples, but the first has ", inputs->front().size());
    inputs->back().check_pairs(inputs->front());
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
