// Which files of an exporter's folder a generator needs.
#pragma once

#include <string>

namespace skiff {

struct GeneratorFiles {
  std::string decoder;
  std::string encoder;  // empty where there is none
};

// A path that is no folder is the decoder itself. A .ms file goes before the .onnx of its name.
GeneratorFiles find_generator_files(const std::string& path);

}  // namespace skiff
