#include "runtime/ops/formula.h"

#include <algorithm>
#include <cstring>

#include "runtime/ops/elementwise.h"
#include "runtime/ops/extents.h"

namespace skiff {
namespace {

using Term = Formula::Term;

constexpr size_t kFieldsOfTerm = 8;
// The elements that the reference kernel takes through all terms at a time.
constexpr int64_t kChunk = 64;

constexpr OpDef kOps[] = {
    {.name = "Formula",
     .traits = kFormulaTerm,
     .inputs = {1, Term::kMostInputs},
     .attributes = "terms",
     .internal = true,
     .extents = broadcast_extents,
     .create = make<Formula>},
};

Term unary_term(const UnaryFunction& function, DType type, int operand) {
  return {Term::Op::unary,
          static_cast<int>(function.kind),
          type,
          {operand, Term::kNone, Term::kNone},
          function.alpha,
          function.beta};
}

// `values` are the inputs, and then the results of earlier terms.
void run_term(const Term& term, const TensorView* values, const TensorView& y) {
  uint64_t constants[3] = {};
  TensorView x[3];
  for (size_t index = 0; index < 3; ++index) {
    const int operand = term.operands[index];
    x[index] = operand >= 0 ? values[operand] : TensorView{&constants[index], term.type, {}};
    if (operand < Term::kNone) x[index].set_real(0, term.constant(operand));
  }
  switch (term.op) {
    case Term::Op::unary: return reference::unary(term.function(), x[0], y);
    case Term::Op::binary: return reference::binary(term.binary_kind(), x[0], x[1], y);
    case Term::Op::select: return reference::select(x[0], x[1], x[2], y);
    case Term::Op::cast: break;
  }
  convert_elements(x[0].type, x[0].data, y.type, y.data, static_cast<size_t>(y.elements()));
}

}  // namespace

std::span<const OpDef> formula_ops() { return kOps; }

std::vector<Term> Formula::terms_of(const Node& node, std::span<const DType> input_types) {
  if (node.op == "Unary")
    return {unary_term(read_function(node.attributes, "kind"), input_types[0], 0)};
  if (node.op == "Select") return {{Term::Op::select, 0, input_types[1], {0, 1, 2}}};
  if (node.op == "Cast")
    return {{Term::Op::cast, 0, node.attributes.type("to"), {0, Term::kNone, Term::kNone}}};
  std::vector<Term> terms;
  if (node.op == "Binary") {
    terms.push_back({Term::Op::binary,
                     static_cast<int>(binary_kind(node)),
                     input_types[0],
                     {0, 1, Term::kNone}});
    const UnaryFunction activation = read_activation(node.attributes);
    if (activation.kind != UnaryKind::identity)
      terms.push_back(unary_term(activation, terms[0].result_type(), Term::kMostInputs));
  }
  const std::span<const double> all = node.attributes.reals("terms");
  for (size_t at = 0; at < all.size(); at += kFieldsOfTerm) {
    const auto field = [&](size_t index) { return static_cast<int>(all[at + index]); };
    terms.push_back({static_cast<Term::Op>(field(0)),
                     field(1),
                     static_cast<DType>(field(2)),
                     {field(3), field(4), field(5)},
                     all[at + 6],
                     all[at + 7]});
  }
  return terms;
}

Attributes Formula::attributes(std::span<const Term> terms) {
  std::vector<double> all;
  for (const Term& term : terms) {
    for (const int field : {static_cast<int>(term.op), term.kind, static_cast<int>(term.type),
                            term.operands[0], term.operands[1], term.operands[2]}) {
      all.push_back(field);
    }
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
  call.set_output(0, terms_.back().result_type(), shape);
}

void Formula::run(const Call& call) {
  const LoopNest nest = nest_of(call);
  const int64_t length = nest.row_length(), total = call.out().elements();
  alignas(8) std::byte chunks[Term::kMostInputs + Term::kMostTerms][kChunk * 8];
  TensorView values[Term::kMostInputs + Term::kMostTerms];
  for (int64_t first = 0; first < total; first += kChunk) {
    const int64_t count = std::min(kChunk, total - first);
    for (int input = 0; input < std::ssize(call.inputs); ++input) {
      const TensorView& x = call.in(input);
      const size_t size = element_size(x.type);
      values[input] = {chunks[input], x.type, {count}};
      std::byte* to = chunks[input];
      for (int64_t at = first; at < first + count; ++at, to += size) {
        const int64_t from = nest.row_offsets(at / length)[input] + at % length * nest.step(input);
        std::memcpy(to, x.as<std::byte>() + static_cast<size_t>(from) * size, size);
      }
    }
    size_t next = Term::kMostInputs;
    for (const Term& term : terms_) {
      std::byte* const place = &term == &terms_.back() ? call.out().address(first) : chunks[next];
      values[next] = {place, term.result_type(), {count}};
      run_term(term, values, values[next++]);
    }
  }
}

}  // namespace skiff
