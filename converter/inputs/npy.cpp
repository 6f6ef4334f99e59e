#include "converter/inputs/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>

#include "platform/error.h"
#include "platform/file.h"

namespace skiff {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr struct {
  std::string_view code;
  DType type;
} kTypes[] = {{"f4", DType::f32},    {"f2", DType::f16}, {"f8", DType::f64}, {"i1", DType::i8},
              {"i2", DType::i16},    {"i4", DType::i32}, {"i8", DType::i64}, {"u1", DType::u8},
              {"u2", DType::u16},    {"u4", DType::u32}, {"u8", DType::u64}, {"V2", DType::bf16},
              {"b1", DType::boolean}};

struct Header {
  DType type = DType::unknown;
  bool big_endian = false;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

// The header is a Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view source) : rest_(source) {}

  Header parse() {
    Header header;
    check(accept("{"));
    while (!accept("}")) {
      const std::string_view key = quoted();
      check(accept(":"));
      if (key == "descr") {
        read_type(header);
      } else if (key == "fortran_order") {
        header.fortran_order = accept("True");
        check(*header.fortran_order || accept("False"));
      } else {
        check(key == "shape");
        header.shape = shape();
      }
      accept(",");
    }
    check(header.type != DType::unknown && header.fortran_order && header.shape);
    return header;
  }

 private:
  static void check(bool condition) { require_argument(condition, "its .npy header is damaged"); }

  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view quoted() {
    const char* quote = accept("'") ? "'" : "\"";
    check(*quote == '\'' || accept(quote));
    const std::string_view value = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(value.size());
    check(accept(quote));
    return value;
  }

  void read_type(Header& header) {
    require_argument(!accept("["), "it holds records, not numbers");
    const std::string_view descr = quoted();
    const bool has_order = descr.find_first_of("<>|=") == 0;
    header.big_endian = descr.starts_with('>');
    for (const auto& [code, type] : kTypes) {
      if (code == descr.substr(has_order ? 1 : 0)) header.type = type;
    }
    require_argument(header.type != DType::unknown, "its element type ", Quoted{descr},
                     " is not a real number, an integer or a bool");
  }

  Shape shape() {
    Shape extents;
    check(accept("("));
    while (!accept(")")) {
      int64_t extent = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      check(error == std::errc() && extent >= 0);
      rest_.remove_prefix(static_cast<size_t>(end - rest_.data()));
      extents.push_back(extent);
      accept("L");  // from Python 2
      accept(",");
    }
    return extents;
  }

  std::string_view rest_;
};

void copy_from_fortran_order(const char* from, const TensorView& to) {
  Shape strides = to.shape;
  for (int axis = 0; axis < to.rank(); ++axis) strides[axis] = to.shape.product(0, axis);
  const size_t size = element_size(to.type);
  Shape position = Shape::filled(to.rank(), 0);
  int64_t index = 0;
  do {
    std::memcpy(to.address(index++), from + static_cast<size_t>(dot(position, strides)) * size,
                size);
  } while (advance(position, to.shape));
}

}  // namespace

bool is_npy(const Blob& bytes) {
  return std::string_view(bytes.as<char>(), bytes.size).starts_with(kMagic);
}

OwnedTensor read_npy(const Blob& bytes) {
  require_argument(is_npy(bytes), "it is not a .npy file");
  std::string_view rest(bytes.as<char>() + kMagic.size(), bytes.size - kMagic.size());
  const auto take = [&](size_t count) {
    require_argument(count <= rest.size(), "it ends within its .npy header");
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  };
  const int version = static_cast<unsigned char>(take(2)[0]);
  require_argument(version >= 1 && version <= 3, "its .npy version ", version, " is not known");
  uint32_t header_size = 0;
  const std::string_view size_field = take(version == 1 ? 2 : 4);
  std::memcpy(&header_size, size_field.data(), size_field.size());
  const Header header = HeaderParser(take(header_size)).parse();

  const size_t size = checked_bytes(header.type, *header.shape);
  require_argument(rest.size() == size, "it has ", rest.size(), " bytes of data, but ", header.type,
                   " ", *header.shape, " takes ", size);
  OwnedTensor tensor(header.type, *header.shape);
  if (size == 0) return tensor;
  if (*header.fortran_order) {
    copy_from_fortran_order(rest.data(), tensor);
  } else {
    std::memcpy(tensor.data, rest.data(), size);
  }
  for (int64_t i = 0; header.big_endian && i < tensor.elements(); ++i) {
    std::reverse(tensor.address(i), tensor.address(i + 1));
  }
  return tensor;
}

void write_npy(const std::string& path, const TensorView& tensor) {
  std::string header = element_size(tensor.type) == 1 ? "{'descr': '|" : "{'descr': '<";
  for (const auto& [code, type] : kTypes) {
    if (type == tensor.type) header += code;
  }
  header += "', 'fortran_order': False, 'shape': (";
  for (const int64_t extent : tensor.shape) header += text(extent, ", ");
  header += "), }";
  constexpr size_t kPrefix = kMagic.size() + 4;
  header.resize(align_up(kPrefix + header.size() + 1, 64) - kPrefix, ' ');
  header.back() = '\n';
  const std::string start = std::string(kMagic) + '\1' + '\0' +
                            static_cast<char>(header.size() % 256) +
                            static_cast<char>(header.size() / 256) + header;
  const Blob parts[] = {Blob().slice(start.data(), start.size()),
                        Blob().slice(tensor.data, tensor.bytes())};
  write_file(path, parts);
}

}  // namespace skiff
