#include "kernels/compact_product.h"

#include <algorithm>

#include "kernels/packing.h"
#include "platform/error.h"

namespace skiff {
namespace {

struct alignas(kAlignment) Header {
  uint64_t bits, block, scales_at, zeros_at;
};

// Where element (column, position) lies in [panels, length, columns].
size_t place(size_t column, size_t position, size_t length, size_t columns) {
  return (column / columns * length + position) * columns + column % columns;
}

void for_each_column(size_t n, size_t columns, const Buffer& packed, const ThreadPool& pool,
                     FunctionRef<void(size_t)> pack) {
  pack_in_ranges(
      pool, (n + columns - 1) / columns, packed.size(), [&](size_t begin, size_t end, size_t) {
        for (size_t column = begin * columns; column < std::min(end * columns, n); ++column)
          pack(column);
      });
}

Buffer pack_halves(const TensorView& values, size_t columns, const ThreadPool& pool) {
  const auto n = static_cast<size_t>(values.shape[0]), k = static_cast<size_t>(values.shape[1]);
  Buffer packed = Buffer::zeroed(
      sizeof(Header) +
      checked_bytes(DType::f16, {static_cast<int64_t>(align_up(n, columns)), values.shape[1]}));
  *packed.as<Header>() = {16, k, 0, 0};
  for_each_column(n, columns, packed, pool, [&](size_t column) {
    uint16_t* to =
        reinterpret_cast<uint16_t*>(packed.data() + sizeof(Header)) + place(column, 0, k, columns);
    const uint16_t* from = values.as<uint16_t>() + column * k;
    for (size_t position = 0; position < k; ++position) to[position * columns] = from[position];
  });
  return packed;
}

void pack_column(const uint8_t* from, size_t k, size_t bits, int middle, uint32_t* to,
                 size_t stride) {
  const uint32_t mask = (1U << bits) - 1;
  for (const uint8_t* end = from + k; from != end; to += stride) {
    uint32_t word = 0;
    for (size_t shift = 0; shift < 32 && from != end; shift += bits) {
      word |= (static_cast<uint32_t>(*from++ - middle) & mask) << shift;
    }
    *to = word;
  }
}

}  // namespace

Buffer pack_compact(const TensorView& values, const TensorView* scales,
                    const TensorView* zero_points, size_t columns, const ThreadPool& pool) {
  if (scales == nullptr) return pack_halves(values, columns, pool);
  const auto n = static_cast<size_t>(values.shape[0]), k = static_cast<size_t>(values.shape[1]);
  const auto blocks = static_cast<size_t>(scales->shape[1]);
  const bool is_signed = values.type == DType::i8;
  const uint8_t* bytes = values.as<uint8_t>();
  const bool nibbles = std::all_of(bytes, bytes + n * k, [&](uint8_t byte) {
    return static_cast<uint8_t>(byte + (is_signed ? 8 : 0)) < 16;
  });
  const size_t bits = nibbles ? 4 : 8;
  const int middle = is_signed ? 0 : 1 << (bits - 1);
  const auto zero = [&](int64_t index) {
    return static_cast<float>((zero_points != nullptr ? zero_points->integer(index) : 0) - middle);
  };
  bool has_zeros = false;
  for (int64_t index = 0; index < scales->elements() && !has_zeros; ++index)
    has_zeros = zero(index) != 0;

  const size_t words = (k + 32 / bits - 1) / (32 / bits);
  const auto size_of = [&](size_t length) {
    return checked_bytes(
        DType::f32, {static_cast<int64_t>(align_up(n, columns)), static_cast<int64_t>(length)});
  };
  const size_t scales_at = sizeof(Header) + size_of(words), zeros_at = scales_at + size_of(blocks);
  Buffer packed = Buffer::zeroed(sizeof(Header) + size_of(words + (has_zeros ? 2 : 1) * blocks));
  *packed.as<Header>() = {bits, k / blocks, scales_at, has_zeros ? zeros_at : 0};
  for_each_column(n, columns, packed, pool, [&](size_t column) {
    pack_column(bytes + column * k, k, bits, middle,
                reinterpret_cast<uint32_t*>(packed.data() + sizeof(Header)) +
                    place(column, 0, words, columns),
                columns);
    for (size_t block = 0; block < blocks; ++block) {
      const auto index =
          static_cast<int64_t>((scales->shape[0] == 1 ? 0 : column * blocks) + block);
      const size_t at = place(column, block, blocks, columns);
      reinterpret_cast<float*>(packed.data() + scales_at)[at] =
          static_cast<float>(scales->real(index));
      if (has_zeros) reinterpret_cast<float*>(packed.data() + zeros_at)[at] = zero(index);
    }
  });
  return packed;
}

CompactMatrix compact_matrix(const std::byte* packed) {
  const Header& header = *reinterpret_cast<const Header*>(packed);
  const auto floats_at = [&](uint64_t at) {
    return at != 0 ? reinterpret_cast<const float*>(packed + at) : nullptr;
  };
  return {static_cast<size_t>(header.bits), static_cast<size_t>(header.block),
          packed + sizeof(Header), floats_at(header.scales_at), floats_at(header.zeros_at)};
}

}  // namespace skiff
