#include "converter/open_model.h"

#include <algorithm>

#include "converter/model_format.h"
#include "converter/onnx/importer.h"
#include "converter/tflite/importer.h"
#include "platform/file.h"
#include "runtime/format/foreign_files.h"
#include "runtime/format/reader.h"
#include "runtime/format/state_metadata.h"
#include "runtime/session/operators.h"

namespace skiff {

Module import_model(const Blob& bytes, const std::string& path, const Limits& limits,
                    const OutputCut& cut, const Registrations& kept) {
  for (const std::string& name : cut.outputs) {
    require_argument(!name.empty(), "an output needs a name");
    require_argument(std::count(cut.outputs.begin(), cut.outputs.end(), name) == 1, "the output ",
                     Quoted{name}, " is named twice");
  }
  require(bytes.size != 0, "the model file is empty");
  refuse_foreign_model(bytes);
  const ModelFormat format = recognise_format(bytes);
  register_operators();
  Module module;
  if (format == ModelFormat::ms) {
    module = read_module(bytes, limits);
    if (cut) cut_module(module, cut, limits);
  } else {
    module = format == ModelFormat::onnx ? import_onnx(bytes, path, limits, cut, kept)
                                         : import_tflite(bytes, limits, cut, kept);
    module.shift_factor = 1;  // an arena of twice the need is given back
    read_state_metadata(module);
  }
  if (cut) forget_cut_names(module);
  return module;
}

Module import_model(const std::string& path, const Limits& limits, const OutputCut& cut,
                    const Registrations& kept) {
  return import_model(map_file(path, Guarded::no, limits.file_bytes), path, limits, cut, kept);
}

std::shared_ptr<const Model> open_model(const std::string& path, const Options& options) {
  const Blob file = map_file(path, Guarded::yes, options.limits.file_bytes);
  return std::make_shared<Model>(import_model(file, path, options.limits, {}, options.operators),
                                 options, file);
}

}  // namespace skiff
