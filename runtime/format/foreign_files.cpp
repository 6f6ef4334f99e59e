#include "runtime/format/foreign_files.h"

#include <algorithm>

#include "platform/error.h"

namespace skiff {
namespace {

// A row is "pattern|kind name", and the first that matches counts. In a pattern, ? is any byte, and
// what follows ~ may stand anywhere in the first 512. One string takes the least room in libskiff.
constexpr char kRows[] =
    "version https://git-lfs|L a Git LFS pointer\n"
    "??\0\0ORTM|O an ONNX Runtime .ort model\n"
    "????\0\0\0\0{\"|M a safetensors file\n"
    "GGUF|M a GGUF model\n"
    "PK\3\4~data.pkl|M a PyTorch checkpoint (a ZIP archive)\n"
    "PK\3\4~keras_version|M a Keras model (a ZIP archive)\n"
    "PK\3\4~.npy|N a NumPy .npz file\n"
    "PK\3\4|Z a ZIP archive\n"
    "\x80\2\x8a|M a PyTorch checkpoint\n"
    "\x80?\x95????\0\0\0\0|M a Python pickle\n"
    "\x89HDF|M an HDF5 file, as Keras saves\n"
    "??\0\0ET12|M an ExecuTorch program\n"
    "7767517|M an ncnn model\n"
    "\x1f\x8b\x08|Z a gzip archive\n"
    "BZh?1AY|Z a bzip2 archive\n"
    "\3757zXZ|Z an xz archive\n"
    "(\xb5/\xfd|Z a Zstandard archive\n"
    "7z\xbc\xaf|Z a 7-Zip archive\n"
    "Rar!|Z a RAR archive\n"
    "~\0\0\0\0ustar|Z a tar archive\n"
    "\x93NUMPY|I a NumPy .npy file\n"
    "\x89PNG|I a PNG picture\n"
    "\xff\xd8\xff|I a JPEG picture\n"
    "BM????\0\0\0\0|I a BMP picture\n"
    "GIF8|P a GIF picture\n"
    "RIFF????WEBP|P a WebP picture\n"
    "II*\0|P a TIFF picture\n"
    "MM\0*|P a TIFF picture\n"
    "\0\0??ftypavi|P an AVIF picture\n"
    "\0\0??ftyphe|P a HEIC picture\n"
    "\0\0??ftypmif1|P a HEIF picture\n"
    "\0\0??JXL |P a JPEG XL picture\n"
    "\0\0??ftyp|S an MP4 or M4A recording\n"
    "\x1a\x45\xdf\xa3|S a WebM or Matroska recording\n"
    "R???????WAVE|I a WAV recording\n"
    "FORM????AIF|S an AIFF recording\n"
    "fLaC|S a FLAC recording\n"
    "OggS|S an Ogg recording\n"
    "ID3|S an MP3 recording\n"
    "\xff\xfb|S an MP3 recording\n"
    "\xff\xf3|S an MP3 recording\n"
    "%PDF|X a PDF document\n"
    "<!doctype|H an HTML page\n"
    "<!--~<html|H an HTML page\n"
    "<?xml~<html|H an HTML page\n"
    "<html|H an HTML page\n"
    "<head>|H an HTML page\n"
    "<body|H an HTML page\n"
    "<?xml|X an XML file\n"
    "{~\":|X a JSON file\n";

bool matches(std::string_view bytes, std::string_view pattern) {
  size_t at = 0;
  for (; at < pattern.size() && pattern[at] != '~'; ++at) {
    if (at == bytes.size() || (pattern[at] != '?' && pattern[at] != bytes[at])) return false;
  }
  return at == pattern.size() || bytes.find(pattern.substr(at + 1)) != std::string_view::npos;
}

}  // namespace

ForeignFile identify_foreign_file(const Blob& bytes) {
  const std::string_view start(bytes.as<char>(), std::min<size_t>(bytes.size, 512));
  // Text may begin with a byte-order mark and blank lines, and HTML's tags have either case.
  std::string trimmed(
      start.substr(std::min(start.size(), start.find_first_not_of("\xef\xbb\xbf \t\r\n"))));
  for (char& letter : trimmed) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  for (std::string_view rows(kRows, sizeof kRows - 1); !rows.empty();) {
    const size_t bar = rows.find('|'), end = rows.find('\n');
    const std::string_view pattern = rows.substr(0, bar);
    const bool is_text = pattern[0] == '<' || pattern[0] == '{';
    if (matches(is_text ? std::string_view(trimmed) : start, pattern)) {
      return {static_cast<ForeignFile::Kind>(rows[bar + 1]), rows.substr(bar + 3, end - bar - 3),
              pattern.size() > 2 && pattern[0] != '{'};
    }
    rows.remove_prefix(end + 1);
  }
  return {};
}

const char* ForeignFile::remedy() const {
  switch (kind) {
    case Kind::pointer: return "fetch the real file with `git lfs pull`";
    case Kind::page: return "download the raw file, not the page that shows it";
    case Kind::ort: return "use the .onnx file that it was made from";
    case Kind::model: return "export the model to ONNX or TFLite";
    case Kind::archive: return "unpack it, or export the model to ONNX or TFLite";
    default: return "a model is a .ms, .onnx or .tflite file";
  }
}

void refuse_foreign_model(const Blob& bytes) {
  const ForeignFile file = identify_foreign_file(bytes);
  require(!file, "the file is ", file.name, "; ", file.remedy());
}

}  // namespace skiff
