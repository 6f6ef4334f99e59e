#include "tools/commands/model_folder.h"

#include <filesystem>
#include <set>

#include "platform/directory.h"
#include "platform/error.h"
#include "platform/paths.h"

namespace skiff {
namespace {

namespace fs = std::filesystem;

// Without their extensions.
std::set<std::string> models_in(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path extension = entry.path().extension();
    if (extension == ".ms" || extension == ".onnx") names.insert(to_name(entry.path().stem()));
  }
  return names;
}

}  // namespace

GeneratorFiles find_generator_files(const std::string& path) {
  if (!is_folder(path)) return {path, ""};
  fs::path folder = to_path(path);
  if (models_in(folder).empty()) folder /= "onnx";  // as Hugging Face's repositories have it
  std::set<std::string> names = models_in(folder);
  const auto file = [&](const std::string& name) {
    const std::string stem = to_name(folder / to_path(name));
    return stem + (exists(stem + ".ms") ? ".ms" : ".onnx");
  };
  const std::string encoder = names.erase("encoder_model") != 0 ? file("encoder_model") : "";
  for (const char* name : {"model", "decoder_model_merged"}) {
    if (names.contains(name)) return {file(name), encoder};
  }
  if (names.size() == 1) return {file(*names.begin()), encoder};
  require_supported(!names.contains("decoder_model") || !names.contains("decoder_with_past_model"),
                    "the folder ", Quoted{path}, " has decoder_model and decoder_with_past_model, ",
                    "but the generator takes them as one decoder_model_merged; export without ",
                    "--no-post-process, or call optimum.onnx.merge_decoders with strict=False");
  std::string listed;
  for (const std::string& name : names) listed += text(listed.empty() ? "" : ", ", Quoted{name});
  fail(Status::invalid_argument, "the folder ", Quoted{path},
       " has no model or decoder_model_merged, as .ms or .onnx",
       names.empty() ? "" : "; name the file of one of ", listed);
}

}  // namespace skiff
