// Element types, and conversion between them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace skiff {

// The values are those of the schema's DataType and of skiff_type.
enum class DType : int32_t {
  f32 = 0,
  f16 = 1,
  i8 = 2,
  i32 = 3,
  u8 = 4,
  u32 = 8,
  unknown = 16,  // not inferred yet
  i64 = 17,
  boolean = 18,  // one byte; anything but 0 is true
  i16 = 19,
  u16 = 20,
  u64 = 21,
  f64 = 22,
  bf16 = 23,
};

// 0 for a value that is no element type.
size_t element_size(DType type);
bool is_float(DType type);
bool is_integer(DType type);
bool is_unsigned(DType type);

// As NumPy names them: "float32", "int64", "bool", and "bfloat16".
const char* type_name(DType type);
DType parse_type(std::string_view name);
void append_text(std::string& out, DType type);

inline constexpr float kLargestHalf = 65504;
float half_to_float(uint16_t bits);
uint16_t float_to_half(float value);

// Reference kernels compute in double or in int64_t, and these move elements in and out. Floats
// become integers by truncation, saturating at 64 bits, with NaN as 0; integers wrap.
void load_elements(DType type, const void* from, size_t count, double* to);
void load_elements(DType type, const void* from, size_t count, int64_t* to);
void store_elements(DType type, const double* from, size_t count, void* to);
void store_elements(DType type, const int64_t* from, size_t count, void* to);
void convert_elements(DType from_type, const void* from, DType to_type, void* to, size_t count);

}  // namespace skiff
