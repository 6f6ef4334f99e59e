#include "converter/inputs/input_file.h"

#include <algorithm>
#include <cctype>
#include <cstring>

#include "converter/inputs/npy.h"
#include "converter/inputs/picture.h"
#include "platform/file.h"

namespace skiff {
namespace {

std::string extension_of(const std::string& path) {
  const size_t dot = path.find_last_of("./");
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

}  // namespace

OwnedTensor read_input_file(const std::string& path, const Tensor& input,
                            const ImageOptions& options) {
  const Blob bytes = map_file(path);
  const std::string extension = extension_of(path);
  try {
    if (is_npy(bytes) || extension == "npy") return read_npy(bytes);
    // Raw elements can begin like a picture, so here the name decides.
    if (extension == "bin" || extension == "raw") return read_raw(bytes, input);
    if (is_picture(bytes)) return read_image_input(bytes, input, options);
    require_argument(extension.empty(),
                     "it is not a .npy file or a JPEG, PNG or BMP picture; name raw elements .bin");
    return read_raw(bytes, input);
  } catch (Error& error) {
    error.locate(text("file ", Quoted{path}, " for input ", Quoted{input.name}));
    throw;
  }
}

}  // namespace skiff
