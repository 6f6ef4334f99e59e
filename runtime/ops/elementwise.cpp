#include "runtime/ops/elementwise.h"
#include "kernels/stored_types.h"
#include "runtime/ops/extents.h"

#include <limits>

#include "kernels/selection.h"

namespace skiff {
namespace {

UnaryFunction with_defaults(UnaryKind kind) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (kind) {
    case UnaryKind::clamp: return {kind, -kInfinity, kInfinity};
    case UnaryKind::leaky_relu: return {kind, 0.01, 0};
    case UnaryKind::selu: return {kind, 1.6732632423543772, 1.0507009873554805};
    case UnaryKind::hard_sigmoid:
    case UnaryKind::hard_swish: return {kind, 1.0 / 6, 0.5};
    case UnaryKind::softplus: return {kind, 1, 20};
    case UnaryKind::shrink: return {kind, 0.5, 0};
    default: return {kind, 1, 0};
  }
}

class Unary final : public Operator {
 public:
  explicit Unary(const Node& node) : function_(read_function(node.attributes, "kind")) {}

  void infer(const Call& call) override {
    const TensorView& x = call.in();
    require(function_.kind != UnaryKind::bit_not || is_integer(x.type),
            "bit_not takes integers, not ", x.type);
    call.set_output(0, function_.kind >= UnaryKind::logical_not ? DType::boolean : x.type, x.shape);
  }
  void run(const Call& call) override { reference::unary(function_, call.in(), call.out()); }

 private:
  UnaryFunction function_;
};

class Binary final : public Operator {
 public:
  explicit Binary(const Node& node)
      : kind_(binary_kind(node)), activation_(read_activation(node.attributes)) {}

  void infer(const Call& call) override {
    const TensorView& a = call.in(0);
    if (kind_ != BinaryKind::pow) require_same_type(a, call.in(1));
    if (kind_ == BinaryKind::atan2) require_float(a);
    require(kind_ < BinaryKind::bit_and || kind_ > BinaryKind::shift_right || !is_float(a.type),
            "bit operations take integers, not ", a.type);
    call.set_output(0, kind_ >= BinaryKind::equal ? DType::boolean : a.type,
                    broadcast(a.shape, call.in(1).shape));
  }
  void run(const Call& call) override {
    use_reference<has_steps_of("Binary")>();
    reference::binary(kind_, call.in(0), call.in(1), call.out());
    if (activation_.kind != UnaryKind::identity) {
      reference::unary(activation_, call.out(), call.out());
    }
  }

 private:
  BinaryKind kind_;
  UnaryFunction activation_;
};

// condition ? a : b
class Select final : public Operator {
  void infer(const Call& call) override {
    require(call.in(0).type == DType::boolean, "the condition is ", call.in(0).type, ", not bool");
    require_same_type(call.in(1), call.in(2));
    call.set_output(0, call.in(1).type,
                    broadcast(call.in(0).shape, broadcast(call.in(1).shape, call.in(2).shape)));
  }
  void run(const Call& call) override {
    reference::select(call.in(0), call.in(1), call.in(2), call.out());
  }
};

class Cast final : public Operator {
 public:
  explicit Cast(const Node& node) : to_(node.attributes.type("to")) {}

  void infer(const Call& call) override { call.set_output(0, to_, call.in().shape); }
  void run(const Call& call) override {
    convert_elements(call.in().type, call.in().data, to_, call.out().data,
                     static_cast<size_t>(call.in().elements()));
  }

 private:
  DType to_;
};

bool drop_idle_cast(GraphBuilder& graph, const Node& node) {
  if (graph[node.input(0)].type != node.attributes.type("to")) return false;
  graph.assign(node.output(), node.input(0));
  return true;
}

// With "fraction", the value is a factor that no integer type could hold.
bool lower_cast_like(GraphBuilder& graph, const Node& node) {
  const DType type = graph[node.input(1)].type;
  require_supported(is_float(type) || !node.attributes.flag("fraction"),
                    "it scales integers by a fraction");
  graph.op_into(node.outputs, "Cast", {node.input(0)}, {{"to", type}});
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "Unary",
     .traits = kTabulates | kFormulaTerm,
     .attributes = "kind alpha beta",
     .in_place = input_set(0),
     .extents = same_extents,
     .create = make<Unary>},
    {.name = "Binary",
     .traits = kTabulates | kFormulaTerm,
     .inputs = {2, 2},
     .attributes = "kind activation alpha beta",
     .in_place = input_set(0, 1),
     .extents = broadcast_extents,
     .create = make<Binary>},
    {.name = "Select",
     .traits = kFormulaTerm,
     .inputs = {3, 3},
     .in_place = input_set(1, 2),
     .extents = broadcast_extents,
     .create = make<Select>},
    {.name = "Cast",
     .traits = kTypeBound | kConverts | kTabulates | kFormulaTerm,
     .attributes = "to",
     .in_place = input_set(0),
     .lower = drop_idle_cast,
     .lowers_dynamic = true,
     .extents = same_extents,
     .create = make<Cast>},
    {.name = "CastLike",
     .inputs = {2, 2},
     .attributes = "fraction",
     .metadata_only = input_set(1),
     .lower = lower_cast_like,
     .lowers_dynamic = true},
};

}  // namespace

std::span<const OpDef> elementwise_ops() { return kept_rows<kOps>(); }

UnaryFunction read_function(const Attributes& attributes, std::string_view key) {
  const UnaryFunction defaults = with_defaults(attributes.choice<UnaryKind>(key, kUnaryWords));
  return {defaults.kind, attributes.real("alpha", defaults.alpha),
          attributes.real("beta", defaults.beta)};
}

void write_function(Attributes& attributes, std::string_view key, const UnaryFunction& function) {
  attributes.set({key, word_at(kUnaryWords, static_cast<int>(function.kind))})
      .set({"alpha", function.alpha})
      .set({"beta", function.beta});
}

UnaryFunction read_activation(const Attributes& attributes) {
  const UnaryFunction activation = read_function(attributes, "activation");
  require(activation.kind < UnaryKind::bit_not, "its activation does not give floats");
  return activation;
}

BinaryKind binary_kind(const Node& node) {
  return node.attributes.choice<BinaryKind>("kind", kBinaryWords);
}

void check_weight_type(const TensorView& data, const TensorView& weights) {
  if (weights.type != DType::f32 || !is_narrow_float(data.type)) require_same_type(data, weights);
}

void check_epilogue(const Call& call, int64_t channels) {
  if (const TensorView* bias = call.optional_in(kBiasInput)) {
    require_float(*bias);
    require(bias->elements() == channels, "its bias is ", bias->shape, ", but it has ", channels,
            " output channels");
  }
  if (const TensorView* residual = call.optional_in(kResidualInput)) {
    require_same_type(*residual, call.out());
    require(residual->elements() == call.out().elements(), "its residual is ", residual->shape,
            ", but its output is ", call.out().shape);
  }
}

reference::Epilogue epilogue_of(const Call& call, const UnaryFunction& activation) {
  return {call.optional_in(kBiasInput), call.optional_in(kResidualInput), activation};
}

}  // namespace skiff
