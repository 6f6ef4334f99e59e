#include "runtime/ops/formula.h"

#include "runtime/ops/elementwise.h"
#include "runtime/ops/extents.h"

namespace skiff {
namespace {

constexpr size_t kFieldsOfTerm = 5;

constexpr OpDef kOps[] = {
    {.name = "Formula",
     .traits = kFormulaTerm,
     .inputs = {1, Formula::kMostInputs},
     .attributes = "terms",
     .internal = true,
     .extents = broadcast_extents,
     .create = make<Formula>},
};

Formula::Term unary_term(const UnaryFunction& function, int operand) {
  return {static_cast<int>(function.kind), operand, Formula::kNone, function.alpha, function.beta};
}

}  // namespace

std::span<const OpDef> formula_ops() { return kOps; }

std::vector<Formula::Term> Formula::terms_of(const Node& node) {
  if (node.op == "Unary") return {unary_term(read_function(node.attributes, "kind"), 0)};
  std::vector<Term> terms;
  if (node.op == "Binary") {
    terms.push_back({static_cast<int>(binary_kind(node)), 0, 1});
    const UnaryFunction activation = read_activation(node.attributes);
    if (activation.kind != UnaryKind::identity)
      terms.push_back(unary_term(activation, kMostInputs));
  }
  const std::span<const double> all = node.attributes.reals("terms");
  for (size_t at = 0; at < all.size(); at += kFieldsOfTerm) {
    terms.push_back({static_cast<int>(all[at]), static_cast<int>(all[at + 1]),
                     static_cast<int>(all[at + 2]), all[at + 3], all[at + 4]});
  }
  return terms;
}

Attributes Formula::attributes(std::span<const Term> terms) {
  std::vector<double> all;
  for (const Term& term : terms) {
    for (const int field : {term.kind, term.left, term.right}) all.push_back(field);
    all.push_back(term.alpha);
    all.push_back(term.beta);
  }
  return {{"terms", all}};
}

LoopNest Formula::nest_of(const Call& call) {
  const Shape& shape = call.out().shape;
  const auto strides = [&](size_t input) {
    return broadcast_strides(call.has_input(input) ? call.in(input).shape : Shape(), shape);
  };
  if (call.inputs.size() <= 2) return {shape, {strides(0), strides(1)}};
  return {shape, {strides(0), strides(1), strides(2), strides(3)}};
}

void Formula::infer(const Call& call) {
  Shape shape;
  for (const TensorView* input : call.inputs) shape = broadcast(shape, input->shape);
  call.set_output(0, DType::f32, shape);
}

void Formula::run(const Call& call) {
  const LoopNest nest = nest_of(call);
  auto* y = call.out().as<float>();
  float values[kMostInputs + kMostTerms] = {};
  for (int64_t row = 0; row < nest.rows(); ++row) {
    const LoopNest::Offsets offsets = nest.row_offsets(row);
    for (int64_t column = 0; column < nest.row_length(); ++column) {
      for (int input = 0; input < std::ssize(call.inputs); ++input)
        values[input] = call.in(input).as<float>()[offsets[input] + column * nest.step(input)];
      float* next = values + kMostInputs;
      for (const Term& term : terms_) {
        const auto value = [&](int operand) {
          return operand == kAlpha ? term.alpha : values[operand];
        };
        *next++ = static_cast<float>(term.is_unary()
                                         ? reference::apply(term.function(), value(term.left))
                                         : reference::apply(static_cast<BinaryKind>(term.kind),
                                                            value(term.left), value(term.right)));
      }
      *y++ = next[-1];
    }
  }
}

}  // namespace skiff
