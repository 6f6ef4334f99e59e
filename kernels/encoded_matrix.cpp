#include "kernels/encoded_matrix.h"

#include <algorithm>
#include <cstring>

#include "kernels/packing.h"
#include "platform/error.h"

namespace skiff {
namespace {

// Without a pointer, since it goes to the cache file.
struct alignas(kAlignment) Header {
  uint64_t bits, k, columns, block, scale_bytes, zero_bytes;
};

bool fits_nibbles(const TensorView& values) {
  const int offset = values.type == DType::i8 ? 8 : 0;
  const uint8_t* bytes = values.as<uint8_t>();
  return std::all_of(bytes, bytes + values.elements(),
                     [&](uint8_t byte) { return static_cast<uint8_t>(byte + offset) < 16; });
}

bool fits_halves(const TensorView& scales) {
  return std::all_of(scales.as<float>(), scales.as<float>() + scales.elements(),
                     [](float scale) { return half_to_float(float_to_half(scale)) == scale; });
}

class Packer {
 public:
  Packer(const MatrixEncoding& given, size_t columns) : given_(given) {
    matrix.k = matrix.block = static_cast<size_t>(given.values.shape[1]);
    matrix.columns = columns;
    if (given.scales == nullptr) return;
    matrix.bits = given.has_nibbles || fits_nibbles(given.values) ? 4 : 8;
    matrix.block /= static_cast<size_t>(given.scales->shape[1]);
    matrix.scale_bytes = fits_halves(*given.scales) ? 2 : 4;
    middle_ = given.values.type == DType::i8 ? 0 : 1 << (matrix.bits - 1);
    for (size_t index = 0, count = static_cast<size_t>(given.scales->elements());
         index < count && matrix.zero_bytes == 0; ++index) {
      if (zero(index) != 0) matrix.zero_bytes = 2;
    }
  }

  void pack_column(size_t column, std::byte* panels) const {
    const size_t columns = matrix.columns, lane = column % columns,
                 blocks = matrix.k / matrix.block;
    std::byte* to = panels + column / columns * matrix.panel_bytes();
    if (matrix.bits == 16) {
      const uint16_t* from = given_.values.as<uint16_t>() + column * matrix.k;
      for (size_t at = 0; at < matrix.k; ++at)
        reinterpret_cast<uint16_t*>(to)[at * columns + lane] = from[at];
      return;
    }
    for (size_t block = 0; block < blocks; ++block, to += matrix.block_bytes()) {
      const size_t index = (given_.scales->shape[0] == 1 ? 0 : column * blocks) + block;
      const float scale = given_.scales->as<float>()[index];
      if (matrix.scale_bytes == 2) {
        reinterpret_cast<uint16_t*>(to)[lane] = float_to_half(scale);
      } else {
        reinterpret_cast<float*>(to)[lane] = scale;
      }
      if (matrix.zero_bytes != 0) {
        reinterpret_cast<uint16_t*>(to + matrix.scale_bytes * columns)[lane] =
            float_to_half(static_cast<float>(zero(index)));
      }
      pack_values(column * matrix.k + block * matrix.block,
                  reinterpret_cast<uint32_t*>(to + matrix.header_bytes()) + lane);
    }
  }

  EncodedMatrix matrix;

 private:
  int zero(size_t index) const {
    const TensorView* points = given_.zero_points;
    if (points == nullptr) return -middle_;
    return (points->type == DType::i8 ? points->as<int8_t>()[index]
                                      : points->as<uint8_t>()[index]) -
           middle_;
  }

  void pack_values(size_t first, uint32_t* to) const {
    const uint8_t* const values = given_.values.as<uint8_t>();
    const size_t columns = matrix.columns;
    for (const size_t end = first + matrix.block; first < end;
         first += 8, to += matrix.bits / 4 * columns) {
      if (given_.has_nibbles) {
        std::memcpy(to, values + first / 2, sizeof *to);
        *to ^= static_cast<uint32_t>(middle_) * 0x11111111U;
        continue;
      }
      uint32_t halves[2] = {};  // of the even and the odd neighbours
      for (size_t member = 0; member < std::min<size_t>(8, end - first); ++member) {
        halves[member % 2] |= uint32_t{static_cast<uint8_t>(values[first + member] - middle_)}
                              << member / 2 * 8;
      }
      constexpr uint32_t kLowNibbles = 0x0f0f0f0f;
      if (matrix.bits == 4) {
        *to = (halves[0] & kLowNibbles) | (halves[1] & kLowNibbles) << 4;
      } else {
        to[0] = halves[0];
        to[columns] = halves[1];
      }
    }
  }

  const MatrixEncoding& given_;
  int middle_ = 0;  // what makes a value signed
};

}  // namespace

Blob pack_encoded(const MatrixEncoding& given, size_t columns, const ThreadPool& pool,
                  FunctionRef<Blob(size_t)> allocate) {
  const Packer packer(given, columns);
  const EncodedMatrix& m = packer.matrix;
  const auto n = static_cast<size_t>(given.values.shape[0]);
  const size_t panels = align_up(n, 2 * columns) / columns;
  const size_t bytes = checked_bytes(
      DType::u8, {static_cast<int64_t>(panels), static_cast<int64_t>(m.k / m.block),
                  static_cast<int64_t>(columns), static_cast<int64_t>(m.block_bytes() / columns)});
  Blob packed = allocate(sizeof(Header) + bytes);
  auto* const start = const_cast<std::byte*>(packed.data);
  *reinterpret_cast<Header*>(start) = {m.bits, m.k, columns, m.block, m.scale_bytes, m.zero_bytes};
  pack_in_ranges(pool, panels, bytes, [&](size_t begin, size_t end, size_t) {
    for (size_t column = begin * columns; column < std::min(end * columns, n); ++column)
      packer.pack_column(column, start + sizeof(Header));
  });
  return packed;
}

EncodedMatrix encoded_matrix(const std::byte* packed) {
  const Header& header = *reinterpret_cast<const Header*>(packed);
  const auto size = [](uint64_t value) { return static_cast<size_t>(value); };
  return {size(header.bits),      size(header.k),           size(header.columns),
          size(header.block),     size(header.scale_bytes), size(header.zero_bytes),
          packed + sizeof(Header)};
}

void decode_column(const EncodedMatrix& matrix, size_t column, float* to) {
  const size_t columns = matrix.columns, lane = column % columns;
  const std::byte* from = matrix.panels + column / columns * matrix.panel_bytes();
  const auto half_at = [lane](const std::byte* row) {
    return half_to_float(reinterpret_cast<const uint16_t*>(row)[lane]);
  };
  if (matrix.bits == 16) {
    for (size_t at = 0; at < matrix.k; ++at) to[at] = half_at(from + 2 * at * columns);
    return;
  }
  for (const float* end = to + matrix.k; to != end; from += matrix.block_bytes()) {
    const float scale =
        matrix.scale_bytes == 2 ? half_at(from) : reinterpret_cast<const float*>(from)[lane];
    const float zero = matrix.zero_bytes != 0 ? half_at(from + matrix.scale_bytes * columns) : 0;
    const auto* words = reinterpret_cast<const uint32_t*>(from + matrix.header_bytes()) + lane;
    for (size_t at = 0; at < matrix.block; ++at) {
      const size_t member = at % 8;
      const uint32_t highest = matrix.bits == 4 ? words[at / 8 * columns] << (28 - 4 * member)
                                                : words[(at / 8 * 2 + at % 2) * columns]
                                                      << (24 - member / 2 * 8);
      *to++ =
          (static_cast<float>(static_cast<int32_t>(highest) >> (32 - matrix.bits)) - zero) * scale;
    }
  }
}

}  // namespace skiff
