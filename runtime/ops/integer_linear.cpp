#include <algorithm>
#include <limits>

#include "kernels/selection.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/integer.h"

namespace skiff {
namespace {

// ConvInteger and MatMulInteger take x, weights and their optional zero points, and give the int32
// sums. These write them as the internal operator, or in a wider type where that does not apply.

void require_bytes(GraphBuilder& graph, const Node& node) {
  for (size_t index = 0; index < 2; ++index) {
    const DType type = graph[node.input(index)].type;
    const TensorId zero = node.input(index + 2);
    require(is_byte(type), "it takes int8 or uint8, not ", type);
    require(zero == kAbsent || graph[zero].type == type, "a zero point is not ", type);
  }
}

int64_t zero_points(GraphBuilder& graph, const Node& node, size_t operand) {
  const TensorId zero = node.input(operand + 2);
  return zero == kAbsent ? 1 : graph[zero].shape.elements();
}

// The operand less its zero point, a vector of which runs along `axis`.
TensorId centred(GraphBuilder& graph, const Node& node, size_t operand, int axis, DType type) {
  const TensorId x = graph.cast(node.input(operand), type);
  TensorId zero = node.input(operand + 2);
  if (zero == kAbsent) return x;
  if (graph[zero].shape.elements() == 1) {
    zero = graph.reshape(zero, {});
  } else if (graph[zero].shape.rank() == 1) {
    Shape shape = Shape::filled(graph[x].shape.rank(), 1);
    shape[resolve_axis(axis, shape.rank())] = -1;
    zero = graph.reshape(zero, shape);
  }
  return graph.binary("sub", x, graph.cast(zero, type));
}

bool has_internal_form(GraphBuilder& graph, const Node& node, int64_t channels) {
  const TensorId zero = node.input(3);
  const Tensor& weights = graph[node.input(1)];
  return weights.is_constant() && weights.shape.elements() > 0 &&
         zero_points(graph, node, 0) == 1 && (zero == kAbsent || graph[zero].is_constant()) &&
         (zero_points(graph, node, 1) == 1 || graph[zero].shape == Shape{channels});
}

TensorId write_sums(GraphBuilder& graph, const Node& node, std::string_view op, TensorId x,
                    TensorId weights, Attributes attributes) {
  const TensorId channels = graph.integers(Shape{graph[weights].shape[0]});
  const auto zero = [&](size_t operand) {
    const TensorId given = node.input(operand + 2);
    return graph.reshape(
        given != kAbsent ? given : graph.scalar(0, graph[node.input(operand)].type), {-1});
  };
  return graph.op(
      op,
      {x, weights, kAbsent, kAbsent, graph.op("Expand", {graph.scalar(1, DType::f64), channels}),
       graph.op("Expand", {zero(1), channels}), kAbsent, zero(0)},
      attributes.set({"type", DType::i32}));
}

bool lower_matmul_integer(GraphBuilder& graph, const Node& node) {
  require_bytes(graph, node);
  const Shape& b = graph[node.input(1)].shape;
  if (b.rank() == 2 && has_internal_form(graph, node, b[1])) {
    graph.assign(node.output(), write_sums(graph, node, "IntegerMatMul", node.input(0),
                                           graph.transpose(node.input(1), {1, 0}), {}));
  } else {
    graph.op_into(
        node.outputs, "MatMul",
        {centred(graph, node, 0, -2, DType::i32), centred(graph, node, 1, -1, DType::i32)});
  }
  return true;
}

bool lower_conv_integer(GraphBuilder& graph, const Node& node) {
  require_bytes(graph, node);
  require(zero_points(graph, node, 0) == 1, "its input has more than one zero point");
  const Shape& shape = graph[node.input(1)].shape;
  if (!shape.empty() && has_internal_form(graph, node, shape[0])) {
    const TensorId weights =
        graph.transpose(node.input(1), order_to_canonical("OI*", shape.rank(), 'O', 'I'));
    const TensorId sums =
        write_sums(graph, node, "IntegerConv", to_channels_last(graph, node, node.input(0)),
                   weights, node.attributes);
    graph.assign(node.output(), from_channels_last(graph, node, sums));
  } else {
    const TensorId sums = graph.op(
        "Conv", {centred(graph, node, 0, 0, DType::f64), centred(graph, node, 1, 0, DType::f64)},
        node.attributes);
    graph.assign(node.output(), graph.cast(sums, DType::i32));
  }
  return true;
}

#define SKIFF_RESULT_ATTRIBUTES                                                                \
  "type scale zero_point low high activation alpha beta b_type b_scale b_zero_point sum_type " \
  "sum_scale sum_zero_point sum_low sum_high"

constexpr OpDef kOps[] = {
    {.name = "ConvInteger",
     .inputs = {2, 4},
     .attributes = "strides dilations pads pad_mode groups",
     .lower = lower_conv_integer,
     .lowers_dynamic = true},
    {.name = "MatMulInteger",
     .inputs = {2, 4},
     .lower = lower_matmul_integer,
     .lowers_dynamic = true},
    {.name = "IntegerConv",
     .inputs = {2, IntegerLinear::kInputs},
     .attributes = "strides dilations pads pad_mode groups " SKIFF_RESULT_ATTRIBUTES,
     .internal = true,
     .create = make<IntegerLinear>},
    {.name = "IntegerMatMul",
     .inputs = {2, IntegerLinear::kInputs},
     .attributes = SKIFF_RESULT_ATTRIBUTES,
     .internal = true,
     .create = make<IntegerLinear>},
};

}  // namespace

std::span<const OpDef> integer_linear_ops() { return kept_rows<kOps>(); }

IntegerLinear::IntegerLinear(const Node& node)
    : is_matrix_product_(node.op == "IntegerMatMul"),
      window_(node.attributes),
      groups_(node.attributes.integer("groups", 1)),
      own_(ByteScale::read(node.attributes)),
      type_(own_.type),
      late_activation_(read_activation(node.attributes)) {
  require(groups_ >= 1 && groups_ <= kMaxExtent, "groups ", groups_, " is out of range");
  if (is_byte(type_)) {
    result_.coding = own_.coding();
    if (node.input(kResidual) == kAbsent) return;
    const ByteScale sum = ByteScale::read(node.attributes, "sum_");
    result_.addition =
        binary_rule(BinaryKind::add, own_, ByteScale::read(node.attributes, "b_"), sum);
    type_ = sum.type;
    return;
  }
  result_.kind = type_ == DType::i32 ? IntegerResult::Kind::sums : IntegerResult::Kind::floats;
  result_.high = std::numeric_limits<float>::infinity();
  result_.low = -result_.high;
  if (late_activation_.kind == UnaryKind::clamp) {
    result_.low = static_cast<float>(late_activation_.alpha);
    result_.high = static_cast<float>(late_activation_.beta);
    late_activation_ = {};
  }
  if (late_activation_.kind != UnaryKind::identity) use(Component::late_activations);
}

void IntegerLinear::infer(const Call& call) {
  const Shape& x = call.in(kX).shape;
  const Shape& weights = call.in(kWeights).shape;
  require(!x.empty() && weights.rank() == (is_matrix_product_ ? 2 : x.rank()), "its input is ", x,
          " but its weights are ", weights);
  require(x.back() == weights.back() * groups_, "its input has ", x.back(),
          " channels, but its weights take ", weights.back() * groups_);
  require(weights[0] % groups_ == 0, groups_, " groups do not divide ", weights[0], " channels");
  Shape shape = x;
  shape.back() = weights[0];
  Window& window = geometry_;
  if (is_matrix_product_) {
    window.width.input = window.width.output = x.product(0, x.rank() - 1);
  } else {
    window = window_.forward(x, weights.slice(1, x.rank() - 1));
    shape = output_shape(window, x.rank() - 2, weights[0]);
  }
  geometry_.groups = groups_;
  geometry_.input_channels = x.back();
  geometry_.output_channels = weights[0];
  checked_bytes(type_, shape);
  call.set_output(0, type_, shape);
}

bool IntegerLinear::sums_fit(int64_t depth, int64_t largest_weight) {
  return depth <= INT32_MAX / (255 * largest_weight);
}

void IntegerLinear::fill_tables(const TensorView* bias, const TensorView& units,
                                const TensorView& zero_points, int32_t* zeros,
                                ChannelRule* rules) const {
  const bool to_bytes = result_.kind == IntegerResult::Kind::bytes;
  const int64_t depth = geometry_.taps() * geometry_.group_inputs();
  read_zeros(zero_points, {zeros, static_cast<size_t>(geometry_.output_channels)});
  for (int64_t channel = 0; channel < geometry_.output_channels; ++channel) {
    const int64_t largest_sum = depth * 255 * std::max(zeros[channel], 255 - zeros[channel]);
    rules[channel] = ChannelRule::of(units.real(channel), bias != nullptr ? bias->real(channel) : 0,
                                     own_.scale, to_bytes ? INT32_MAX - largest_sum : 0);
  }
}

IntegerJob IntegerLinear::job(const Call& call, int64_t image) const {
  const ConvGeometry& g = geometry_;
  const int64_t pixels = g.output_pixels() / g.batch;
  const int64_t first = image * pixels * g.output_channels;
  const TensorView& zero = call.in(kZeroPoint);
  IntegerJob job{.geometry = &g,
                 .result = &result_,
                 .x = {call.in(kX).address(image * (call.in(kX).elements() / g.batch)),
                       static_cast<size_t>(g.width.input * g.input_channels)},
                 .x_coding = ByteCoding::of(zero.type, zero.integer(0)),
                 .last_pixel = static_cast<size_t>(pixels),
                 .y = call.out().address(first)};
  if (call.has_input(kResidual)) job.residual = call.in(kResidual).address(first);
  job.per_pixel = zero.elements() > 1 ? 1 : 0;
  job.x_zeros = zero.as<uint8_t>();
  if (call.has_input(kScale)) job.x_scales = call.in(kScale).as<float>();
  return job;
}

size_t IntegerLinear::scratch_bytes(const Call& /*call*/) const {
  return static_cast<size_t>(geometry_.output_channels) * (sizeof(int32_t) + sizeof(ChannelRule));
}

void IntegerLinear::run(const Call& call) {
  const auto channels = static_cast<size_t>(geometry_.output_channels);
  auto* zeros = reinterpret_cast<int32_t*>(call.scratch);
  auto* rules = reinterpret_cast<ChannelRule*>(zeros + channels);
  fill_tables(call.optional_in(kBias), call.in(kUnits), call.in(kWeightZeros), zeros, rules);
  const TensorView& weights = call.in(kWeights);
  for (int64_t image = 0; image < geometry_.batch; ++image) {
    reference::integer_convolution(job(call, image), {weights.as<uint8_t>(),
                                                      ByteCoding::of(weights.type, 0).flip,
                                                      {zeros, channels},
                                                      {rules, channels}});
  }
  if (late_activation_.kind != UnaryKind::identity) {
    use(Component::late_activations);
    reference::unary(late_activation_, call.out(), call.out());
  }
}

double IntegerLinear::multiply_adds(const Call& call) const {
  return static_cast<double>(geometry_.output_pixels()) *
         static_cast<double>(call.in(kWeights).elements());
}

}  // namespace skiff
