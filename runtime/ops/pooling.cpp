#include "runtime/ops/pooling.h"

#include <algorithm>

#include "kernels/reference/pooling.h"
#include "kernels/selection.h"

namespace skiff {
namespace {

bool lower_layouts(GraphBuilder& graph, const Node& node) {
  if (is_channels_last(node)) return false;
  Attributes attributes = node.attributes;
  attributes.set({"data_layout", kChannelsLast}).erase("out_layout");
  const std::vector<TensorId> results =
      graph.op_n("Pool", {to_channels_last(graph, node, node.input(0))},
                 node.output(1) == kAbsent ? 1 : 2, attributes);
  for (size_t index = 0; index < results.size(); ++index) {
    graph.assign(node.output(index), from_channels_last(graph, node, results[index]));
  }
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "Pool",
     .outputs = {1, 2},
     .attributes = "kind kernel output_extents strides dilations pads pad_mode ceil_mode "
                   "count_include_pad p data_layout out_layout",
     .lower = lower_layouts,
     .lowers_dynamic = true,
     .create = make<Pooling>},
};

}  // namespace

std::span<const OpDef> pooling_ops() { return kOps; }

Pooling::Pooling(const Node& node)
    : window_(node.attributes),
      kernel_(node.attributes.shape("kernel")),
      output_extents_(node.attributes.shape("output_extents")),
      round_up_(node.attributes.flag("ceil_mode")) {
  geometry_.kind = node.attributes.choice<PoolKind>("kind", "max average lp");
  geometry_.count_padding = node.attributes.flag("count_include_pad");
  geometry_.adaptive = node.attributes.has("output_extents");
  geometry_.p = node.attributes.real("p", 2);
  require(geometry_.adaptive == kernel_.empty(), "it needs either a kernel or output_extents");
  require(geometry_.kind == PoolKind::max || node.output(1) == kAbsent,
          "only max pooling gives indices");
}

void Pooling::infer(const Call& call) {
  const TensorView& x = call.in();
  if (geometry_.kind != PoolKind::max || element_size(x.type) == 8) require_float(x);
  Window& window = geometry_;
  window = window_.forward(x.shape, kernel_, round_up_);
  const int spatial_rank = x.rank() - 2;
  for (int index = 0; geometry_.adaptive && index < spatial_rank; ++index) {
    WindowAxis& axis = window_axis(window, spatial_rank, index);
    axis = {axis.input, per_axis(output_extents_, spatial_rank, index, axis.input)};
    if (axis.output == 1) axis.kernel = axis.input;  // as IntegerPool reads it
  }
  geometry_.channels = x.shape.back();
  const Shape shape = output_shape(window, spatial_rank, geometry_.channels);
  call.set_output(0, x.type, shape);
  call.set_output(1, DType::i64, shape);
}

void Pooling::run(const Call& call) {
  use_reference<has_steps_of("Pool")>();
  reference::pool(geometry_, call.in(), call.out(), call.has_output(1) ? &call.out(1) : nullptr);
}

// Windows that overlap as little as those of real networks count as moving elements.
double Pooling::multiply_adds(const Call& call) const {
  constexpr double kMostOverlap = 256;
  auto reads = static_cast<double>(call.out().elements());
  const auto elements = reads + static_cast<double>(call.in().elements());
  for (const WindowAxis* axis : {&geometry_.depth, &geometry_.height, &geometry_.width}) {
    const int64_t adaptive_taps = axis->input / std::max<int64_t>(axis->output, 1) + 1;
    reads *= static_cast<double>(
        std::min(geometry_.adaptive ? adaptive_taps : axis->kernel, axis->input));
  }
  return reads > kMostOverlap * elements ? reads : 0;
}

}  // namespace skiff
