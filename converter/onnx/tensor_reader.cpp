#include "converter/onnx/tensor_reader.h"

#include <cstring>

#include "platform/limit.h"

namespace skiff::onnx {
namespace {

constexpr int64_t kUint4 = 21, kInt4 = 22, kUint2 = 25, kInt2 = 26;
// In the order of TensorProto.DataType.
constexpr char kTypeNames[] =
    "undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 "
    "uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz "
    "uint4 int4 float4e2m1 float8e8m0 uint2 int2";

Tensor constant_tensor(DType type, const Shape& shape, Blob bytes) {
  return {.type = type, .shape = shape, .has_shape = true, .value = Constant(std::move(bytes))};
}

size_t total_size(const std::vector<std::string_view>& runs) {
  size_t total = 0;
  for (const std::string_view run : runs) total += run.size();
  return total;
}

// Each number holds one element's bits, float16 included.
Blob decode_varints(const std::vector<std::string_view>& runs, size_t width, size_t bytes) {
  require(bytes / width <= total_size(runs), "it holds fewer elements than its shape takes");
  const Buffer buffer(bytes);
  size_t offset = 0;
  for (std::string_view run : runs) {
    for (; !run.empty(); offset += width) {
      require(offset < bytes, "it holds more elements than its shape takes");
      const int64_t value = take_varint(run);
      std::memcpy(buffer.data() + offset, &value, width);
    }
  }
  require(offset == bytes, "it holds fewer elements than its shape takes");
  return buffer;
}

Blob unpack(const Blob& packed, size_t count, int bits, bool is_signed) {
  const Buffer buffer(count);
  const auto per_byte = static_cast<size_t>(8 / bits);
  const int sign = is_signed ? 1 << (bits - 1) : 0;
  for (size_t i = 0; i < count; ++i) {
    const int value = packed.as<uint8_t>()[i / per_byte] >> (i % per_byte * bits);
    buffer.as<int8_t>()[i] = static_cast<int8_t>(((value & ((1 << bits) - 1)) ^ sign) - sign);
  }
  return buffer;
}

}  // namespace

DType element_type(int64_t data_type) {
  switch (data_type) {
    case 1: return DType::f32;
    case 2: return DType::u8;
    case 3: return DType::i8;
    case 4: return DType::u16;
    case 5: return DType::i16;
    case 6: return DType::i32;
    case 7: return DType::i64;
    case 9: return DType::boolean;
    case 10: return DType::f16;
    case 11: return DType::f64;
    case 12: return DType::u32;
    case 13: return DType::u64;
    case 16: return DType::bf16;
    default: break;
  }
  require(data_type > 0, "an element type is missing");
  require_supported(data_type <= kInt2, "element type ", data_type, " is not supported");
  fail(Status::unsupported, "element type ", word_at(kTypeNames, static_cast<int>(data_type)),
       " is not supported");
}

int packed_bits(int64_t data_type) {
  if (data_type == kUint4 || data_type == kInt4) return 4;
  return data_type == kUint2 || data_type == kInt2 ? 2 : 0;
}

bool is_packed_signed(int64_t data_type) { return data_type == kInt4 || data_type == kInt2; }

TensorReader::TensorReader(Blob file, std::string path, Ledger& ledger)
    : file_(std::move(file)),
      external_(std::move(path)),
      ledger_(ledger),
      bytes_left_(static_cast<uint64_t>(ledger.limits().file_bytes) - file_.size) {}

// Any number of tensors may name the same external bytes, and each counts.
void TensorReader::count_beyond_file(size_t bytes) {
  if (bytes > bytes_left_) {
    fail_at_limit(
        "max_file_bytes",
        "with its external data and its sparse tensors in full, the model is above the limit of ",
        ledger_.limits().file_bytes, " bytes");
  }
  bytes_left_ -= bytes;
}

Tensor TensorReader::read(const TensorProto& proto, bool widen) {
  const Shape shape(proto.dims);
  const int bits = widen ? packed_bits(proto.data_type) : 0;
  if (bits == 0) {
    const DType type = element_type(proto.data_type);
    return constant_tensor(type, shape, data_of(proto, type, checked_bytes(type, shape)));
  }
  const bool is_signed = is_packed_signed(proto.data_type);
  const size_t count = ledger_.dense_bytes(DType::u8, shape);
  const auto per_byte = static_cast<size_t>(8 / bits);
  const Blob packed = data_of(proto, DType::u8, (count + per_byte - 1) / per_byte);
  return constant_tensor(is_signed ? DType::i8 : DType::u8, shape,
                         unpack(packed, count, bits, is_signed));
}

Tensor TensorReader::read(const SparseTensorProto& proto) {
  const LoadedConstant values(read(proto.values));
  const LoadedConstant indices(read(proto.indices));
  const Shape shape(proto.dims);
  const size_t bytes = ledger_.dense_bytes(values.type, shape);
  count_beyond_file(bytes);

  // An index is a position among all elements, or one position for each axis.
  const int64_t count = values.elements();
  const Shape extents = indices.rank() == 1 ? Shape{shape.elements()} : shape;
  require(indices.type == DType::i64 && indices.elements() == count * extents.rank(),
          "its indices ", indices.shape, " do not fit its ", count, " values");
  const Buffer dense = Buffer::zeroed(bytes);
  const TensorView target{dense.data(), values.type, shape};
  for (int64_t i = 0; i < count; ++i) {
    int64_t place = 0;
    for (int axis = 0; axis < extents.rank(); ++axis) {
      const int64_t index = indices.integer(i * extents.rank() + axis);
      require(index >= 0 && index < extents[axis], "index ", index, " lies outside ", shape);
      place = place * extents[axis] + index;
    }
    std::memcpy(target.address(place), values.address(i), element_size(values.type));
  }
  return constant_tensor(values.type, shape, dense);
}

Blob TensorReader::data_of(const TensorProto& proto, DType type, size_t bytes) {
  if (proto.external) {
    Blob data = external_.read(proto.external_data, bytes);
    count_beyond_file(bytes);
    return data;
  }
  const size_t held = total_size(proto.bytes);
  if (held == 0) return decode_varints(proto.varints, element_size(type), bytes);
  require(held == bytes, "it holds ", held, " bytes, but its type and shape take ", bytes);
  if (proto.bytes.size() == 1) return file_.slice(proto.bytes[0].data(), bytes);
  const Buffer joined(bytes);
  std::byte* next = joined.data();
  for (const std::string_view run : proto.bytes) {
    std::memcpy(next, run.data(), run.size());
    next += run.size();
  }
  return joined;
}

}  // namespace skiff::onnx
