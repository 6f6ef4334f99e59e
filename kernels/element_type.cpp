#include "kernels/element_type.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "platform/error.h"

namespace skiff {
namespace {

struct TypeFacts {
  DType type;
  const char* name;
};

constexpr TypeFacts kTypes[] = {
    {DType::f32, "float32"},   {DType::i64, "int64"},   {DType::i32, "int32"},
    {DType::i8, "int8"},       {DType::u8, "uint8"},    {DType::boolean, "bool"},
    {DType::f16, "float16"},   {DType::f64, "float64"}, {DType::i16, "int16"},
    {DType::u16, "uint16"},    {DType::u32, "uint32"},  {DType::u64, "uint64"},
    {DType::bf16, "bfloat16"},
};

struct Half {
  uint16_t bits;
};
struct BrainFloat {
  uint16_t bits;
};
struct Boolean {
  uint8_t byte;
};

template <class Visitor>
void visit_type(DType type, const Visitor& visit) {
  switch (type) {
    case DType::f32: return visit(float{});
    case DType::f16: return visit(Half{});
    case DType::bf16: return visit(BrainFloat{});
    case DType::f64: return visit(double{});
    case DType::i8: return visit(int8_t{});
    case DType::i16: return visit(int16_t{});
    case DType::i32: return visit(int32_t{});
    case DType::i64: return visit(int64_t{});
    case DType::u8: return visit(uint8_t{});
    case DType::u16: return visit(uint16_t{});
    case DType::u32: return visit(uint32_t{});
    case DType::u64: return visit(uint64_t{});
    case DType::boolean: return visit(Boolean{});
    case DType::unknown: return;
  }
}

int64_t truncate(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return INT64_MAX;
  return value <= -0x1p63 ? INT64_MIN : static_cast<int64_t>(value);
}

uint16_t float_to_brain_float(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<From, Half>) {
    return convert<To>(half_to_float(value.bits));
  } else if constexpr (std::is_same_v<From, BrainFloat>) {
    return convert<To>(std::bit_cast<float>(uint32_t{value.bits} << 16));
  } else if constexpr (std::is_same_v<From, Boolean>) {
    return value.byte != 0;
  } else if constexpr (std::is_same_v<To, Half>) {
    return {float_to_half(static_cast<float>(value))};
  } else if constexpr (std::is_same_v<To, BrainFloat>) {
    return {float_to_brain_float(static_cast<float>(value))};
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return {value != 0};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    if (std::is_same_v<To, uint64_t> && value >= 0x1p63 && value < 0x1p64) {
      return static_cast<To>(value);
    }
    return static_cast<To>(truncate(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class Wide>
void load(DType type, const void* from, size_t count, Wide* to) {
  visit_type(type, [&](auto element) {
    const auto* bytes = static_cast<const std::byte*>(from);
    for (size_t i = 0; i < count; ++i) {
      std::memcpy(&element, bytes + i * sizeof element, sizeof element);
      to[i] = convert<Wide>(element);
    }
  });
}

template <class Wide>
void store(DType type, const Wide* from, size_t count, void* to) {
  visit_type(type, [&](auto element) {
    using Element = decltype(element);
    for (size_t i = 0; i < count; ++i) static_cast<Element*>(to)[i] = convert<Element>(from[i]);
  });
}

template <class Wide>
void convert_through(DType from_type, const void* from, DType to_type, void* to, size_t count) {
  constexpr size_t kChunk = 256;
  Wide chunk[kChunk];
  const size_t from_size = element_size(from_type);
  const size_t to_size = element_size(to_type);
  for (size_t done = 0; done < count; done += kChunk) {
    const size_t part = std::min(kChunk, count - done);
    load(from_type, static_cast<const std::byte*>(from) + done * from_size, part, chunk);
    store(to_type, chunk, part, static_cast<std::byte*>(to) + done * to_size);
  }
}

}  // namespace

size_t element_size(DType type) {
  size_t size = 0;
  visit_type(type, [&](auto element) { size = sizeof element; });
  return size;
}

bool is_float(DType type) {
  return type == DType::f32 || type == DType::f16 || type == DType::bf16 || type == DType::f64;
}

bool is_integer(DType type) {
  return element_size(type) != 0 && !is_float(type) && type != DType::boolean;
}

bool is_unsigned(DType type) {
  return type == DType::u8 || type == DType::u16 || type == DType::u32 || type == DType::u64;
}

const char* type_name(DType type) {
  for (const TypeFacts& facts : kTypes) {
    if (facts.type == type) return facts.name;
  }
  return "unknown";
}

DType parse_type(std::string_view name) {
  for (const TypeFacts& facts : kTypes) {
    if (facts.name == name) return facts.type;
  }
  fail(Status::unsupported, "element type ", Quoted{name}, " is not supported");
}

void append_text(std::string& out, DType type) { out += type_name(type); }

float half_to_float(uint16_t bits) {
  const uint32_t sign = (uint32_t{bits} & 0x8000) << 16;
  const uint32_t magnitude = bits & 0x7fff;
  if (magnitude < 0x400) {
    const float subnormal = static_cast<float>(magnitude) * 0x1p-24F;
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(subnormal));
  }
  const uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  return std::bit_cast<float>(sign | ((magnitude << 13) + (rebias << 23)));
}

uint16_t float_to_half(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  uint32_t half = 0;
  if (std::isnan(value)) {
    half = 0x7e00;
  } else if (std::fabs(value) < 0x1p-14F) {
    half = static_cast<uint32_t>(std::nearbyint(std::fabs(value) * 0x1p24F));
  } else {
    const uint32_t rounded = magnitude + 0xfff + ((magnitude >> 13) & 1);
    half = std::min<uint32_t>((rounded >> 13) - ((127 - 15) << 10), 0x7c00);
  }
  return static_cast<uint16_t>(((bits >> 16) & 0x8000) | half);
}

void load_elements(DType type, const void* from, size_t count, double* to) {
  load(type, from, count, to);
}

void load_elements(DType type, const void* from, size_t count, int64_t* to) {
  load(type, from, count, to);
}

void store_elements(DType type, const double* from, size_t count, void* to) {
  store(type, from, count, to);
}

void store_elements(DType type, const int64_t* from, size_t count, void* to) {
  store(type, from, count, to);
}

void convert_elements(DType from_type, const void* from, DType to_type, void* to, size_t count) {
  if (is_float(from_type) || is_float(to_type)) {
    convert_through<double>(from_type, from, to_type, to, count);
  } else {
    convert_through<int64_t>(from_type, from, to_type, to, count);
  }
}

}  // namespace skiff
