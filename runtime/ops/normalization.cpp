#include "runtime/ops/normalization.h"

#include <bit>

namespace skiff {
namespace {

// Gives a scale or bias the rank of x.
TensorId aligned_parameter(GraphBuilder& graph, const Node& node, TensorId id) {
  const Shape& full = graph[node.input(0)].shape;
  const Shape& given = graph[id].shape;
  const Normalization how = Normalize(node).normalization_of(full);
  uint32_t along = ((uint32_t{1} << given.rank()) - 1) << (full.rank() - given.rank());
  if (node.attributes.has("channel_axis") && given.rank() == 1) {
    along = uint32_t{1} << how.channel_axis;
    if (how.group > 1 && given[0] == full[how.channel_axis] / how.group) {
      const TensorId repeats = graph.integers(Shape{given[0], how.group});
      id = graph.reshape(graph.op("Expand", {graph.unsqueeze(id, {1}), repeats}), {-1});
    }
  } else if (given.rank() == std::popcount(how.axes)) {
    along = how.axes;
  }
  Shape missing;
  for (int axis = 0; axis < full.rank(); ++axis) {
    if ((along >> axis & 1) == 0) missing.push_back(axis);
  }
  return graph.unsqueeze(id, missing);
}

bool lower_parameters(GraphBuilder& graph, const Node& node) {
  if (Shape& shape = graph[node.input(0)].shape; node.attributes.has("channel_axis")) {
    Extent& channels = shape[resolve_axis(node.attributes.integer("channel_axis"), shape.rank())];
    channels = graph.symbols().fix(channels);
  }
  std::vector<TensorId> inputs = node.inputs;
  for (const size_t index : {Normalize::kScale, Normalize::kBias}) {
    const TensorId id = node.input(index);
    if (id != kAbsent && graph[id].shape.rank() < graph[node.input(0)].shape.rank()) {
      inputs[index] = aligned_parameter(graph, node, id);
    }
  }
  if (inputs == node.inputs) return false;
  graph.op_into(node.outputs, node.op, inputs, node.attributes);
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "Normalize",
     .inputs = {1, 4},
     .attributes = "kind epsilon axes from_axis channel_axis groups",
     .in_place = input_set(0, Normalize::kResidual),
     .lower = lower_parameters,
     .lowers_dynamic = true,
     .create = make<Normalize>},
};

}  // namespace

std::span<const OpDef> normalization_ops() { return kOps; }

Normalize::Normalize(const Node& node)
    : axes_(node.attributes.shape("axes")), groups_(node.attributes.integer("groups", 0)) {
  const Attributes& attributes = node.attributes;
  if (attributes.has("from_axis")) from_axis_ = attributes.integer("from_axis");
  if (attributes.has("channel_axis")) channel_axis_ = attributes.integer("channel_axis");
  require(axes_.empty() || !from_axis_, "it has both axes and from_axis");
  require(groups_ == 0 || (groups_ > 0 && channel_axis_),
          "groups must be positive, and needs channel_axis");
  normalization_.centers = attributes.choice<int>("kind", "standard rms") == 0;
  normalization_.epsilon = attributes.real("epsilon", 1e-5);
}

Normalization Normalize::normalization_of(const Shape& shape) const {
  const int rank = shape.rank();
  const auto from = [rank](int first) { return ((uint32_t{1} << rank) - 1) >> first << first; };
  Normalization how = normalization_;
  how.axes =
      axes_.empty() ? from(resolve_axis(from_axis_.value_or(-1), rank)) : resolve_axes(axes_, rank);
  if (!channel_axis_) return how;
  how.channel_axis = resolve_axis(*channel_axis_, rank);
  const uint32_t channel_bit = uint32_t{1} << how.channel_axis;
  if (axes_.empty() && !from_axis_) how.axes = from(1) & ~channel_bit;
  require((how.axes & channel_bit) == 0, "its axes include the channel axis");
  const int64_t channels = shape[how.channel_axis];
  require(groups_ == 0 || channels % groups_ == 0, groups_, " groups do not divide ", channels,
          " channels");
  how.group = groups_ == 0 || channels == 0 ? 1 : channels / groups_;
  return how;
}

void Normalize::infer(const Call& call) {
  const TensorView& x = call.in();
  require_float(x);
  normalization_ = normalization_of(x.shape);
  for (const size_t index : {kScale, kBias}) {
    if (!call.has_input(index)) continue;
    require_float(call.in(index));
    require(broadcast(x.shape, call.in(index).shape) == x.shape, "its scale or bias ",
            call.in(index).shape, " does not fit ", x.shape);
  }
  if (const TensorView* residual = call.optional_in(kResidual)) {
    require_same_type(x, *residual);
    require(residual->shape == x.shape, "its residual is ", residual->shape, ", not ", x.shape);
  }
  call.set_output(0, x.type, x.shape);
}

void Normalize::run(const Call& call) {
  reference::normalize(normalization_, call.in(), call.optional_in(kScale), call.optional_in(kBias),
                       call.optional_in(kResidual), call.out());
}

Attributes normalize_attributes(const Normalization& how, const Shape& shape) {
  Shape axes;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if ((how.axes >> axis & 1) != 0) axes.push_back(axis);
  }
  Attributes attributes{
      {"kind", how.centers ? "standard" : "rms"}, {"epsilon", how.epsilon}, {"axes", axes}};
  if (how.group > 1 || axes.empty()) {
    attributes.set({"channel_axis", how.channel_axis});
    attributes.set({"groups", shape[how.channel_axis] / how.group});
  }
  return attributes;
}

}  // namespace skiff
