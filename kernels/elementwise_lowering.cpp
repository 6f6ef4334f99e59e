#include "kernels/elementwise_lowering.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/stored_types.h"
#include "platform/error.h"

namespace skiff {
namespace {

using Instruction = ElementwiseCode::Instruction;
using Form = Instruction::Form;
using Source = ElementwiseCode::Operand::Source;
using Term = ElementwiseTerm;
using Kind = BinaryKind;

struct Value {
  DType type = DType::unknown;
  Source source = Source::none;
  size_t index = 0;
  double number = 0;  // of a constant
};

Value constant(DType type, double number) { return {type, Source::constant, 0, number}; }

// The next wider type, which holds every value. The widest ones stay.
DType widened(DType type) {
  if (is_float(type)) return element_size(type) < 4 ? DType::f32 : DType::f64;
  return element_size(type) < 4 ? DType::i32 : (type == DType::u64 ? type : DType::i64);
}

bool ignores_sign(Kind kind) {
  return kind <= Kind::mul || (kind >= Kind::bit_and && kind <= Kind::shift_left) ||
         kind == Kind::equal || kind == Kind::not_equal;
}

DType signed_type(DType type) {
  switch (type) {
    case DType::u8: return DType::i8;
    case DType::u16: return DType::i16;
    case DType::u32: return DType::i32;
    case DType::u64: return DType::i64;
    default: return type;
  }
}

Value viewed_as(DType type, Value x) {
  x.type = type;
  return x;
}

class Lowering {
 public:
  Lowering(Isa isa, DType narrow_type)
      : isa_(isa),
        narrow_type_(narrow_type),
        typed_(vector_kernels<TypedLoops>(isa)),
        math_(vector_kernels<MathLoops>(isa)) {}

  Value lower(const Term& term, const Value* x) {
    switch (term.op) {
      case Term::Op::unary: return unary(term.function(), x[0]);
      case Term::Op::binary: return binary(term.binary_kind(), x[0], x[1]);
      case Term::Op::select: return select(x[0], x[1], x[2]);
      case Term::Op::cast: break;
    }
    return convert(x[0], term.type);
  }

  std::optional<ElementwiseCode> finish(Value y) {
    if (y.source != Source::result || y.index + 1 != code_.instructions.size())
      select(constant(DType::boolean, 1), y, y);
    if (!is_supported_) return {};
    return std::move(code_);
  }

 private:
  bool has_kernels(DType type) const { return type == DType::f32 || type == narrow_type_; }

  Value emit(Instruction instruction, DType type, std::initializer_list<Value> operands) {
    const bool is_loop = instruction.form == Form::loop;
    if (is_loop && instruction.loop == nullptr) return unsupported(type);
    if (!is_loop) {
      instruction.unary = &fastest_kernels<UnaryKernels>(isa_, type);
      instruction.binary = &fastest_kernels<BinaryKernels>(isa_, type);
    }
    ElementwiseCode::Operand* next = instruction.operands.data();
    for (const Value& x : operands) {
      *next++ = {x.source,
                 x.source == Source::constant ? store(x, is_loop ? kLoopBlock : 1) : x.index};
    }
    instruction.result_size = element_size(type);
    code_.instructions.push_back(instruction);
    return {type, Source::result, code_.instructions.size() - 1};
  }

  Value call(ElementLoop loop, DType type, std::initializer_list<Value> operands) {
    return emit({.loop = loop}, type, operands);
  }

  Value unsupported(DType type) {
    is_supported_ = false;
    return {type};
  }

  size_t store(const Value& x, size_t copies) {
    const size_t first = code_.constants.size(), size = element_size(x.type);
    code_.constants.resize(first + (copies * size + sizeof(uint64_t) - 1) / sizeof(uint64_t));
    auto* bytes = reinterpret_cast<std::byte*>(&code_.constants[first]);
    uint64_t element = 0;
    store_elements(x.type, &x.number, 1, &element);
    for (size_t copy = 0; copy < copies; ++copy) std::memcpy(bytes + copy * size, &element, size);
    return first;
  }

  Value select(Value condition, Value a, Value b) {
    return call(typed_.select(element_size(a.type)), a.type, {condition, a, b});
  }

  Value convert(Value x, DType to) {
    const DType from = x.type;
    // Constants are only ever widened.
    if (from == to || x.source == Source::constant) return viewed_as(to, x);
    if (from == DType::boolean) return select(x, constant(to, 1), constant(to, 0));
    if (to == DType::boolean) return binary(Kind::not_equal, x, constant(from, 0));
    if (!is_float(from) && !is_float(to)) {
      if (signed_type(from) == signed_type(to)) return viewed_as(to, x);
      if (from == DType::u64) return convert(viewed_as(DType::i64, x), to);
    } else if (from == DType::u64 || to == DType::u64) {
      return unsupported(to);
    }
    // Integers wrap, so the sign of the target changes no bit.
    const DType target = signed_type(to);
    if (const ElementLoop loop = typed_.convert(from, target)) return call(loop, to, {x});
    // Neither detour rounds or wraps more than the direct way would.
    const bool widens_first = element_size(from) < 4 || from == DType::u32;
    return convert(convert(x, widened(widens_first ? from : target)), to);
  }

  Value binary(Kind kind, Value a, Value b) {
    const DType type = a.type;
    const DType result = kind >= Kind::equal ? DType::boolean : type;
    if (b.type != type) return mixed_power(a, b);
    if (has_kernels(type) && has_fast_kernel(kind))
      return emit({.form = Form::float_binary, .kind = kind}, type, {a, b});
    if (kind == Kind::greater) return binary(Kind::less, b, a);
    if (kind == Kind::greater_equal) return binary(Kind::less_equal, b, a);

    ElementLoop loop = typed_.binary(kind, ignores_sign(kind) ? signed_type(type) : type);
    if (loop == nullptr && type == DType::f32) loop = math_.binary(kind);
    if (loop != nullptr) return call(loop, result, {a, b});

    const DType wide = widened(type);
    if (wide != type) {
      const Value left = convert(a, wide);
      return convert(binary(kind, left, convert(b, wide)), result);
    }
    if (kind == Kind::squared_difference) {
      const Value difference = binary(Kind::sub, a, b);
      return binary(Kind::mul, difference, difference);
    }
    if (kind != Kind::prelu) return unsupported(result);
    const Value product = binary(Kind::mul, a, b);
    return select(binary(Kind::less, constant(type, 0), a), a, product);
  }

  // Where the exponent has another type than the base.
  Value mixed_power(Value base, Value exponent) {
    if (base.type == DType::u64 || exponent.type == DType::u64) return unsupported(base.type);
    const bool has_float = is_float(base.type) || is_float(exponent.type);
    // The reference reads a negative exponent of an unsigned base as a large one.
    if (!has_float && is_unsigned(base.type)) return unsupported(base.type);
    const DType wide = has_float ? DType::f64 : DType::i64;
    const Value left = convert(base, wide);
    return convert(binary(Kind::pow, left, convert(exponent, wide)), base.type);
  }

  Value unary(const UnaryFunction& function, Value x) {
    const DType type = x.type;
    if (function.kind == UnaryKind::logical_not) return binary(Kind::equal, x, constant(type, 0));
    if (type == DType::boolean) return unsupported(type);
    if (function.kind == UnaryKind::is_nan) return binary(Kind::not_equal, x, x);
    if (function.kind == UnaryKind::is_inf) {
      if (!is_float(type)) return binary(Kind::not_equal, x, x);
      return binary(Kind::equal, unary({UnaryKind::abs}, x),
                    constant(type, std::numeric_limits<double>::infinity()));
    }
    if (const ElementLoop loop = typed_.unary(function.kind, type)) return call(loop, type, {x});
    if (!is_float(type)) return integer_unary(function, x);
    if (type == DType::f64) return double_unary(function, x);
    if (has_kernels(type) && has_fast_kernel(function.kind))
      return emit({.form = Form::float_unary, .function = Activation::of(function)}, type, {x});
    if (type != DType::f32) return convert(unary(function, convert(x, DType::f32)), type);
    return call(math_.unary(function.kind), type, {x});
  }

  Value integer_unary(const UnaryFunction& function, Value x) {
    switch (function.kind) {
      case UnaryKind::identity:
      case UnaryKind::ceil:
      case UnaryKind::floor:
      case UnaryKind::round: return x;
      case UnaryKind::clamp: return integer_clamp(x, function.alpha, function.beta);
      case UnaryKind::sign: return integer_clamp(x, -1, 1);
      case UnaryKind::neg: return binary(Kind::sub, constant(x.type, 0), x);
      case UnaryKind::abs:
        return is_unsigned(x.type) ? x : binary(Kind::max, x, unary({UnaryKind::neg}, x));
      case UnaryKind::square: return binary(Kind::mul, x, x);
      case UnaryKind::bit_not: return binary(Kind::bit_xor, x, constant(x.type, -1));
      default: return unsupported(x.type);
    }
  }

  Value integer_clamp(Value x, double low, double high) {
    const bool has_sign = !is_unsigned(x.type);
    const double end =
        std::ldexp(1, static_cast<int>(8 * element_size(x.type)) - (has_sign ? 1 : 0));
    const double least = has_sign ? -end : 0, most = end - 1;
    const auto apply = [&](Kind kind, double bound) {
      // The reference wraps a bound beyond the type, and compares in double.
      const bool is_exact = bound >= least && bound <= most && std::abs(bound) < 0x1p53;
      x = is_exact ? binary(kind, x, constant(x.type, bound)) : unsupported(x.type);
    };
    if (!(low <= least)) apply(Kind::max, low);
    if (!(high >= most)) apply(Kind::min, high);
    return x;
  }

  // The other functions would call the C library for each element, as the reference does.
  Value double_unary(const UnaryFunction& function, Value x) {
    const auto number = [](double value) { return constant(DType::f64, value); };
    switch (function.kind) {
      case UnaryKind::identity: return x;
      case UnaryKind::neg: return binary(Kind::mul, x, number(-1));
      case UnaryKind::square: return binary(Kind::mul, x, x);
      case UnaryKind::reciprocal: return binary(Kind::div, number(1), x);
      case UnaryKind::clamp:
        if (std::isnan(function.alpha) || std::isnan(function.beta)) break;
        return binary(Kind::min, number(function.beta),
                      binary(Kind::max, number(function.alpha), x));
      default: break;
    }
    return unsupported(DType::f64);
  }

  Isa isa_;
  DType narrow_type_;
  const TypedLoops& typed_;
  const MathLoops& math_;
  ElementwiseCode code_;
  bool is_supported_ = true;
};

}  // namespace

std::optional<ElementwiseCode> lower_terms(Isa isa, std::span<const DType> input_types,
                                           std::span<const Term> terms, DType narrow_type) {
  Lowering lowering(isa, narrow_type);
  Value values[Term::kMostInputs + Term::kMostTerms];
  for (size_t input = 0; input < input_types.size(); ++input)
    values[input] = {input_types[input], Source::input, input};
  Value* next = values + Term::kMostInputs;
  for (const Term& term : terms) {
    Value operands[3];
    std::transform(term.operands.begin(), term.operands.end(), operands, [&](int operand) {
      return operand >= 0 ? values[operand] : constant(term.type, term.constant(operand));
    });
    *next++ = lowering.lower(term, operands);
  }
  return lowering.finish(next[-1]);
}

void fail_on_zero_divisor() { fail(Status::run_failed, "integer division by zero"); }

}  // namespace skiff
