#include "converter/open_model.h"

#include "converter/model_format.h"
#include "converter/onnx/importer.h"
#include "converter/tflite/importer.h"
#include "platform/file.h"
#include "runtime/format/reader.h"

namespace skiff {
namespace {

std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash == 0 ? 1 : slash);
}

}  // namespace

Module import_model(const Blob& bytes, const std::string& folder, const Limits& limits) {
  require(bytes.size != 0, "the model file is empty");
  const std::string_view content(bytes.as<char>(), bytes.size);
  require(!content.starts_with("version https://git-lfs"),
          "the file is a Git LFS pointer, not the model; fetch the model with `git lfs pull`");
  require(
      !content.starts_with("PK\3\4"),
      "the file is a ZIP archive, as PyTorch and Keras save; export the model to ONNX or TFLite");
  const ModelFormat format = recognise_format(bytes);
  if (format == ModelFormat::ms) return read_module(bytes, limits);
  Module module = format == ModelFormat::onnx ? import_onnx(bytes, folder, limits)
                                              : import_tflite(bytes, limits);
  module.shift_factor = 1;  // an arena of twice the need is given back
  return module;
}

Module import_model(const std::string& path, const Limits& limits) {
  return import_model(map_file(path, Guarded::no, limits.file_bytes), folder_of(path), limits);
}

std::shared_ptr<const Model> open_model(const std::string& path, const Options& options) {
  const Blob file = map_file(path, Guarded::yes, options.limits.file_bytes);
  return std::make_shared<Model>(import_model(file, folder_of(path), options.limits), options,
                                 file);
}

}  // namespace skiff
