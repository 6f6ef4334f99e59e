// Integer and double arithmetic, comparisons, conversions and selection. Each is written for one
// element, and applied to blocks of a fixed size. The compiler vectorizes those, and knows the
// instructions that pack and unpack lanes where the sizes of elements differ.
#include <type_traits>

#include "kernels/elementwise_loops.h"
#include "kernels/simd/halves.h"

#ifdef SKIFF_ISA_AVX512

// These loops wait for memory, so wider vectors would not pay for their code.
template <>
const skiff::TypedLoops& skiff::kernel_table<skiff::TypedLoops, skiff::Isa::avx512>() {
  return kernel_table<TypedLoops, Isa::avx2>();
}

#else

#ifdef __clang__
#define SKIFF_SCALAR_LOOP _Pragma("clang loop vectorize(disable) unroll(disable)")
#else
#define SKIFF_SCALAR_LOOP _Pragma("GCC unroll 1")
#endif

namespace skiff::SKIFF_ISA {
namespace {

using Kind = BinaryKind;
using Bool = uint8_t;

// The baseline serves few CPUs, and keeps only the plain loops, which are half the code.
constexpr bool kUsesBlocks = Isa::SKIFF_ISA != Isa::portable;

template <class T>
struct VectorOf {
  using Type [[gnu::vector_size(sizeof(Vec))]] = T;
};

template <class T>
struct Cursor {
  SKIFF_INLINE explicit Cursor(const LoopOperand& x)
      : at(static_cast<const T*>(x.data)), step(x.step) {}
  const T* at;
  size_t step;
};

template <class Y, class Function, class... X>
SKIFF_INLINE void map_singly(Y* y, size_t count, Function function, Cursor<X>... x) {
  SKIFF_SCALAR_LOOP
  for (size_t i = 0; i < count; ++i) y[i] = static_cast<Y>(function(x.at[i * x.step]...));
}

// A block is one vector of the narrowest type. It is read before it is written, so the compiler
// need not know whether y is an operand.
template <class Y, class Function, class... X>
SKIFF_INLINE void map_blocks(Y* y, size_t count, Function function, Cursor<X>... x) {
  constexpr size_t kSizes = (sizeof(Y) | ... | sizeof(X));
  constexpr size_t kBlock = sizeof(Vec) >> __builtin_ctz(kSizes);
  // A vector has so few 8-byte elements that counting would take longer than the memory does.
  constexpr size_t kTurn = (kSizes == 8 ? 2 : 1) * kBlock;
  static_assert(kTurn <= kLoopBlock);
  for (; kUsesBlocks && count >= kTurn; count -= kTurn, y += kTurn) {
    SKIFF_UNROLL
    for (size_t first = 0; first < kTurn; first += kBlock) {
      Y block[kBlock];
      for (size_t i = 0; i < kBlock; ++i) block[i] = static_cast<Y>(function(x.at[first + i]...));
      SKIFF_UNROLL
      for (size_t i = 0; i < kBlock; i += sizeof(Vec) / sizeof(Y))
        store_as(y + first + i, load_as<typename VectorOf<Y>::Type>(block + i));
    }
    ((x.at += x.step * kTurn), ...);
  }
  map_singly(y, count, function, x...);
}

// Whether `test` gives anything but 0 for some element. It takes both a T and a vector of them.
template <class T, class Test>
SKIFF_INLINE bool any_of(const LoopOperand& x, size_t count, Test test) {
  using Vector = typename VectorOf<T>::Type;
  constexpr size_t kBlock = sizeof(Vec) / sizeof(T), kTurn = (kUsesBlocks ? 4 : 1) * kBlock;
  const T* at = static_cast<const T*>(x.data);
  if (x.step == 0) count = 1;
  using Words = VectorOf<uint64_t>::Type;
  Words words{};
  for (; count >= kTurn; count -= kTurn, at += kTurn) {
    SKIFF_UNROLL
    for (size_t i = 0; i < kTurn; i += kBlock)
      words |= __builtin_bit_cast(Words, test(load_as<Vector>(at + i)));
  }
  uint64_t found = 0;
  SKIFF_UNROLL
  for (size_t i = 0; i < sizeof(Words) / sizeof found; ++i) found |= words[i];
  SKIFF_SCALAR_LOOP
  for (size_t i = 0; i < count; ++i) found |= static_cast<uint64_t>(test(load_as<T>(at + i)));
  return found != 0;
}

template <class Y, class X, class Function>
ElementLoop map(Function) {
  return [](const LoopOperand* x, void* y, size_t count) {
    map_blocks(static_cast<Y*>(y), count, Function{}, Cursor<X>(x[0]));
  };
}

template <class Y, class X = Y, class Function>
ElementLoop zip(Function) {
  return [](const LoopOperand* x, void* y, size_t count) {
    map_blocks(static_cast<Y*>(y), count, Function{}, Cursor<X>(x[0]), Cursor<X>(x[1]));
  };
}

// For what no instruction set has in vectors.
template <class T, class Function>
ElementLoop zip_singly(Function) {
  return [](const LoopOperand* x, void* y, size_t count) {
    map_singly(static_cast<T*>(y), count, Function{}, Cursor<T>(x[0]), Cursor<T>(x[1]));
  };
}

// Unary operations.

template <class T>
ElementLoop magnitude() {
  using Bits = std::make_unsigned_t<T>;
  return map<T, T>([](T x) { return x < 0 ? 0 - static_cast<Bits>(x) : static_cast<Bits>(x); });
}

ElementLoop unary(UnaryKind kind, DType type) {
  if (kind == UnaryKind::abs && type == DType::i32) return magnitude<int32_t>();
  if (kind == UnaryKind::abs && type == DType::i64) return magnitude<int64_t>();
  if (type != DType::f64) return nullptr;
  switch (kind) {
    case UnaryKind::abs: return map<double, double>([](double x) { return __builtin_fabs(x); });
    case UnaryKind::sqrt: return map<double, double>([](double x) { return __builtin_sqrt(x); });
    case UnaryKind::floor: return map<double, double>([](double x) { return __builtin_floor(x); });
    case UnaryKind::ceil: return map<double, double>([](double x) { return __builtin_ceil(x); });
    default: return nullptr;
  }
}

// Binary operations.

// T is unsigned, so that it wraps, or double.
template <class T>
ElementLoop arithmetic(Kind kind) {
  switch (kind) {
    case Kind::add: return zip<T>([](T a, T b) { return a + b; });
    case Kind::sub: return zip<T>([](T a, T b) { return a - b; });
    case Kind::mul: return zip<T>([](T a, T b) { return a * b; });
    default: return nullptr;
  }
}

template <class T>
ElementLoop bitwise(Kind kind) {
  switch (kind) {
    case Kind::bit_and: return zip<T>([](T a, T b) { return a & b; });
    case Kind::bit_or: return zip<T>([](T a, T b) { return a | b; });
    case Kind::bit_xor: return zip<T>([](T a, T b) { return a ^ b; });
    default: return nullptr;
  }
}

template <class T>
ElementLoop equality(Kind kind) {
  if (kind == Kind::equal) return zip<Bool, T>([](T a, T b) { return a == b; });
  return kind == Kind::not_equal ? zip<Bool, T>([](T a, T b) { return a != b; }) : nullptr;
}

template <class T>
ElementLoop order(Kind kind) {
  if (kind == Kind::less) return zip<Bool, T>([](T a, T b) { return a < b; });
  return kind == Kind::less_equal ? zip<Bool, T>([](T a, T b) { return a <= b; }) : nullptr;
}

template <class T>
ElementLoop extreme(Kind kind) {
  if (kind == Kind::max) return zip<T>([](T a, T b) { return a > b ? a : b; });
  return kind == Kind::min ? zip<T>([](T a, T b) { return a < b ? a : b; }) : nullptr;
}

// Truncates. The least value divided by -1 wraps.
template <class T>
SKIFF_INLINE T quotient(T a, T b) {
  using Bits = std::make_unsigned_t<T>;
  const Bits negates = b == -1 ? ~Bits{0} : 0;
  const auto divisor = static_cast<T>(static_cast<Bits>(b) ^ (negates << 1));  // 1 for -1
  // A double tells the quotient of 32-bit integers exactly, and vectors can divide doubles.
  using Wide = std::conditional_t<sizeof(T) == 4, double, T>;
  const auto whole = static_cast<T>(static_cast<Wide>(a) / static_cast<Wide>(divisor));
  return static_cast<T>((static_cast<Bits>(whole) ^ negates) - negates);
}

template <class T, Kind kKind>
void divide(const LoopOperand* x, void* y, size_t count) {
  using Bits = std::make_unsigned_t<T>;
  const auto function = [](T a, T b) __attribute__((always_inline))->T {
    const T whole = quotient(a, b);
    const auto rest =
        static_cast<T>(static_cast<Bits>(a) - static_cast<Bits>(whole) * static_cast<Bits>(b));
    const T rounded_up = (rest != 0 ? -1 : 0) & ((a ^ b) < 0 ? -1 : 0);
    if (kKind == Kind::floor_div) return whole + rounded_up;
    if (kKind == Kind::floor_mod) return rest + (b & rounded_up);
    return kKind == Kind::div ? whole : rest;
  };
  if constexpr (kUsesBlocks && sizeof(T) == 4) {
    if (any_of<T>(x[1], count, [](auto b) { return b == 0; })) fail_on_zero_divisor();
    map_blocks(static_cast<T*>(y), count, function, Cursor<T>(x[0]), Cursor<T>(x[1]));
  } else {
    const auto checked = [function](T a, T b) __attribute__((always_inline)) {
      if (b == 0) fail_on_zero_divisor();
      return function(a, b);
    };
    map_singly(static_cast<T*>(y), count, checked, Cursor<T>(x[0]), Cursor<T>(x[1]));
  }
}

template <class T>
SKIFF_INLINE T power(T base, T exponent) {
  using Bits = std::make_unsigned_t<T>;
  if (exponent < 0 && base != 1 && base != -1) return 0;
  Bits result = 1;
  for (auto factor = static_cast<Bits>(base), rest = static_cast<Bits>(exponent); rest != 0;
       rest >>= 1, factor *= factor) {
    if ((rest & 1) != 0) result *= factor;
  }
  return static_cast<T>(result);
}

// What only the compute types of integers have.
template <class T>
ElementLoop wide_integer(Kind kind) {
  using Bits = std::make_unsigned_t<T>;
  constexpr Bits kLastBit = 8 * sizeof(T) - 1;
  switch (kind) {
    case Kind::div: return divide<T, Kind::div>;
    case Kind::floor_div: return divide<T, Kind::floor_div>;
    case Kind::floor_mod: return divide<T, Kind::floor_mod>;
    case Kind::trunc_mod: return divide<T, Kind::trunc_mod>;
    case Kind::pow: return zip_singly<T>([](T a, T b) { return power(a, b); });
    case Kind::shift_left:
      return zip<Bits>([](Bits a, Bits b) { return (b > kLastBit ? 0 : a) << (b & kLastBit); });
    case Kind::shift_right:
      return zip<T>([](T a, T b) { return a >> smaller(static_cast<Bits>(b), Bits{kLastBit}); });
    default: return nullptr;
  }
}

template <class T>
ElementLoop signed_integer(Kind kind) {
  using Bits = std::make_unsigned_t<T>;
  if (kind <= Kind::mul) return arithmetic<Bits>(kind);
  if (kind == Kind::max || kind == Kind::min) return extreme<T>(kind);
  if (kind >= Kind::bit_and && kind <= Kind::bit_xor) return bitwise<Bits>(kind);
  if (kind >= Kind::equal) return kind >= Kind::less ? order<T>(kind) : equality<T>(kind);
  if constexpr (sizeof(T) >= 4) return wide_integer<T>(kind);
  return nullptr;
}

ElementLoop logical(Kind kind) {
  switch (kind) {
    case Kind::bit_and: return zip<Bool>([](Bool a, Bool b) { return smaller(a, b) != 0; });
    case Kind::bit_or: return zip<Bool>([](Bool a, Bool b) { return (a | b) != 0; });
    case Kind::bit_xor:
    case Kind::not_equal: return zip<Bool>([](Bool a, Bool b) { return (a == 0) != (b == 0); });
    case Kind::equal: return zip<Bool>([](Bool a, Bool b) { return (a == 0) == (b == 0); });
    default: return nullptr;
  }
}

ElementLoop double_precision(Kind kind) {
  using T = double;
  switch (kind) {
    case Kind::div: return zip<T>([](T a, T b) { return a / b; });
    case Kind::max: return zip<T>([](T a, T b) { return a != a ? a : larger(b, a); });
    case Kind::min: return zip<T>([](T a, T b) { return a != a ? a : smaller(b, a); });
    case Kind::pow: return zip_singly<T>([](T a, T b) { return __builtin_pow(a, b); });
    default: break;
  }
  if (kind < Kind::equal) return arithmetic<T>(kind);
  return kind >= Kind::less ? order<T>(kind) : equality<T>(kind);
}

// Where the sign makes no difference, only the signed type has a loop.
ElementLoop binary(Kind kind, DType type) {
  switch (type) {
    case DType::boolean: return logical(kind);
    case DType::u8: return kind >= Kind::less ? order<uint8_t>(kind) : extreme<uint8_t>(kind);
    case DType::i8: return signed_integer<int8_t>(kind);
    case DType::i32: return signed_integer<int32_t>(kind);
    case DType::i64: return signed_integer<int64_t>(kind);
    case DType::f32: return kind >= Kind::less ? order<float>(kind) : equality<float>(kind);
    case DType::f64: return double_precision(kind);
    default: return nullptr;
  }
}

// Conversions.

template <class From, class To>
ElementLoop cast() {
  return map<To, From>([](From x) { return x; });
}

SKIFF_INLINE int64_t saturate(double x) {
  if (x > -0x1p63 && x < 0x1p63) return static_cast<int64_t>(x);
  return x > 0 ? INT64_MAX : (x < 0 ? INT64_MIN : 0);
}

constexpr int32_t kBitsOfLimit = __builtin_bit_cast(int32_t, 0x1p31F);

// Vectors convert only between float and int32, so a first pass sees whether that range is enough.
// The second reads from the cache, so memory can deliver the next turn meanwhile.
template <class To>
void truncate_floats(const LoopOperand* x, void* y, size_t count) {
  constexpr size_t kTurn = 256, kFloatsInLine = 16;
  for (size_t at = 0; at < count; at += kTurn) {
    const LoopOperand part{static_cast<const float*>(x[0].data) + at};
    const Cursor<float> from(part);
    To* const to = static_cast<To*>(y) + at;
    const size_t length = smaller(kTurn, count - at);
    if (any_of<int32_t>(part, length,
                        [](auto bits) { return (bits & INT32_MAX) >= kBitsOfLimit; })) {
      map_singly(
          to, length, [](float v) { return saturate(v); }, from);
    } else {
      if (at + 2 * kTurn <= count) {
        SKIFF_UNROLL
        for (size_t next = kTurn; next < 2 * kTurn; next += kFloatsInLine)
          __builtin_prefetch(from.at + next);
      }
      map_blocks(
          to, length, [](float v) { return static_cast<int32_t>(v); }, from);
    }
  }
}

void int64_to_floats(const LoopOperand* x, void* y, size_t count) {
  const Cursor<int64_t> from(x[0]);
  auto* to = static_cast<float*>(y);
  if (any_of<uint64_t>(x[0], count, [](auto v) { return (v + 0x80000000U) >> 32; })) {
    map_singly(
        to, count, [](int64_t v) { return static_cast<double>(v); }, from);
  } else {
    map_blocks(
        to, count, [](int64_t v) { return static_cast<int32_t>(v); }, from);
  }
}

void truncate_doubles(const LoopOperand* x, void* y, size_t count) {
  map_singly(
      static_cast<int64_t*>(y), count, [](double v) { return saturate(v); }, Cursor<double>(x[0]));
}

void load_halves(const LoopOperand* x, void* y, size_t count) {
  const auto* from = static_cast<const uint16_t*>(x[0].data);
  auto* to = static_cast<float*>(y);
  size_t at = 0;
  for (; at + kLanes <= count; at += kLanes) store(to + at, widen_halves(from + at));
  for (; at < count; ++at) to[at] = half_to_float(from[at]);
}

void store_halves(const LoopOperand* x, void* y, size_t count) {
  const auto* from = static_cast<const float*>(x[0].data);
  auto* to = static_cast<uint16_t*>(y);
  size_t at = 0;
  for (; at + kLanes <= count; at += kLanes) store_as(to + at, narrow_to_halves(load(from + at)));
  for (; at < count; ++at) to[at] = float_to_half(from[at]);
}

SKIFF_INLINE uint32_t round_to_bfloat16(float x) {
  const auto bits = __builtin_bit_cast(uint32_t, x);
  const uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  return (bits & 0x7fffffff) > 0x7f800000 ? 0x7fc0 : rounded;
}

constexpr int both(DType from, DType to) {
  return static_cast<int>(from) << 8 | static_cast<int>(to);
}

// Integer targets go by their signed type. Every type converts to and from its compute type, and
// the compute types to each other. Images get the direct way between bytes and floats.
ElementLoop convert(DType from, DType to) {
  using D = DType;
  switch (both(from, to)) {
    case both(D::i8, D::i32): return cast<int8_t, int32_t>();
    case both(D::u8, D::i32): return cast<uint8_t, int32_t>();
    case both(D::i16, D::i32): return cast<int16_t, int32_t>();
    case both(D::u16, D::i32): return cast<uint16_t, int32_t>();
    case both(D::u32, D::i64): return cast<uint32_t, int64_t>();
    case both(D::i32, D::i8): return cast<int32_t, int8_t>();
    case both(D::i32, D::i16): return cast<int32_t, int16_t>();
    case both(D::f16, D::f32): return load_halves;
    case both(D::f32, D::f16): return store_halves;
    case both(D::bf16, D::f32):
      return map<float, uint16_t>(
          [](uint16_t x) { return __builtin_bit_cast(float, uint32_t{x} << 16); });
    case both(D::f32, D::bf16):
      return map<uint16_t, float>([](float x) { return round_to_bfloat16(x); });

    case both(D::i32, D::i64): return cast<int32_t, int64_t>();
    case both(D::i32, D::f32): return cast<int32_t, float>();
    case both(D::i32, D::f64): return cast<int32_t, double>();
    case both(D::i64, D::i32): return cast<int64_t, int32_t>();
    case both(D::i64, D::f32): return int64_to_floats;
    case both(D::i64, D::f64): return cast<int64_t, double>();
    case both(D::f32, D::i32): return truncate_floats<int32_t>;
    case both(D::f32, D::i64): return truncate_floats<int64_t>;
    case both(D::f32, D::f64): return cast<float, double>();
    case both(D::f64, D::i64): return truncate_doubles;
    case both(D::f64, D::f32): return cast<double, float>();

    case both(D::u8, D::f32): return cast<uint8_t, float>();
    case both(D::f32, D::i8): return truncate_floats<int8_t>;
    default: return nullptr;
  }
}

// Moves of elements, by their size.

template <class T>
void choose(const LoopOperand* x, void* y, size_t count) {
  map_blocks(
      static_cast<T*>(y), count, [](Bool condition, T a, T b) { return condition != 0 ? a : b; },
      Cursor<Bool>(x[0]), Cursor<T>(x[1]), Cursor<T>(x[2]));
}

ElementLoop select(size_t size) {
  if (size <= 2) return size == 1 ? choose<uint8_t> : choose<uint16_t>;
  return size == 4 ? choose<uint32_t> : choose<uint64_t>;
}

template <class T>
void fill_rows_of(const void* x, size_t rows, size_t length, void* y) {
  static_assert(sizeof(Vec) <= kFillSlack);
  for (size_t row = 0; row < rows; ++row) {
    const auto value = typename VectorOf<T>::Type{} + load_as<T>(static_cast<const T*>(x) + row);
    for (size_t at = 0; at < length; at += sizeof(Vec) / sizeof(T))
      store_as(static_cast<T*>(y) + row * length + at, value);
  }
}

void fill_rows(size_t size, const void* x, size_t rows, size_t length, void* y) {
  switch (size) {
    case 1: return fill_rows_of<uint8_t>(x, rows, length, y);
    case 2: return fill_rows_of<uint16_t>(x, rows, length, y);
    case 4: return fill_rows_of<uint32_t>(x, rows, length, y);
    default: return fill_rows_of<uint64_t>(x, rows, length, y);
  }
}

constexpr TypedLoops kLoops{unary, binary, convert, select, fill_rows};

}  // namespace
}  // namespace skiff::SKIFF_ISA

SKIFF_KERNEL_TABLE(TypedLoops, kLoops)

#endif
