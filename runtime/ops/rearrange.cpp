// Operators that pad, repeat, split or regroup elements.
#include "runtime/ops/rearrange.h"

#include <algorithm>

#include "runtime/ops/extents.h"
#include "runtime/ops/movement.h"
#include "runtime/ops/window.h"

namespace skiff {
namespace {

// Repeats the whole of each axis.
class Tile final : public StridedRead {
  void infer(const Call& call) override {
    const Shape& from = call.in().shape;
    const Shape repeats = call.in(1).integers();
    require(repeats.rank() == from.rank(), "repeats ", repeats, " do not fit shape ", from);
    Shape shape, extents, strides;
    const auto walk = [&](int64_t extent, int64_t stride) {
      if (extent == 1) return;
      extents.push_back(extent);
      strides.push_back(stride);
    };
    for (int axis = 0; axis < from.rank(); ++axis) {
      require(repeats[axis] >= 0, "repeats ", repeats, " are negative");
      shape.push_back(checked_multiply(from[axis], repeats[axis]));
      walk(repeats[axis], 0);
      walk(from[axis], from.product(axis + 1, from.rank()));
    }
    set_read(call, shape, extents, strides);
  }
};

class ShuffleBlocks final : public StridedRead {
 public:
  explicit ShuffleBlocks(const Node& node) : shuffle_(node) {}

  void infer(const Call& call) override {
    const auto [split, order, output] = shuffle_.steps(call.in().shape);
    checked_bytes(call.in().type, split);
    set_read(call, output, permuted(split, order), permuted(split.strides(), order));
  }

 private:
  BlockShuffle shuffle_;
};

bool lower_shuffle_layout(GraphBuilder& graph, const Node& node) {
  if (is_channels_last(node)) return false;
  Attributes attributes = node.attributes;
  attributes.set({"data_layout", kChannelsLast});
  const TensorId result =
      graph.op(node.op, {to_channels_last(graph, node, node.input(0))}, attributes);
  graph.assign(node.output(), from_channels_last(graph, node, result));
  return true;
}

// Without sizes the parts are equal, but for a smaller last one. One size may be -1.
std::vector<Extent> split_sizes(GraphBuilder& graph, const Node& node, Extent length) {
  Symbols& symbols = graph.symbols();
  const auto count = static_cast<int64_t>(node.outputs.size());
  std::vector<Extent> sizes(node.outputs.size(),
                            symbols.divide(symbols.add(length, count - 1), count));
  sizes.back() = -1;
  if (node.input(1) != kAbsent && graph[node.input(1)].shape.elements() != 0) {
    const Tensor& given = graph[node.input(1)];
    require(given.shape.elements() == count, "it has ", given.shape.elements(), " sizes for ",
            count, " outputs");
    require(is_integer(given.type), "its sizes are ", given.type, ", not integers");
    sizes = elements_of(graph.graph(), node.input(1));
  }
  const auto open = std::find_if(sizes.begin(), sizes.end(),
                                 [&](Extent size) { return symbols.assume_equal(size, -1); });
  Extent rest = length;
  for (auto size = sizes.begin(); size != sizes.end(); ++size) {
    if (size == open) continue;
    require(symbols.assume_at_most(0, *size) && symbols.assume_at_most(*size, rest),
            "its parts do not fit an axis of ", symbols.example(length));
    rest = symbols.subtract(rest, *size);
  }
  require(open != sizes.end() || symbols.assume_equal(rest, 0), "its parts leave ",
          symbols.example(rest), " of ", symbols.example(length), " over");
  if (open != sizes.end()) *open = rest;
  return sizes;
}

bool lower_split(GraphBuilder& graph, const Node& node) {
  const TensorId x = node.input(0);
  const int axis = resolve_axis(node.attributes.integer("axis", 0), graph[x].shape.rank());
  const std::vector<Extent> sizes = split_sizes(graph, node, graph[x].shape[axis]);
  Extent begin = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const Extent end = graph.symbols().add(begin, sizes[i]);
    const TensorId part = graph.slice(x, axis, std::exchange(begin, end), end);
    graph.symbols().assume_equal(graph[part].shape[axis], sizes[i]);
    graph.assign(node.outputs[i], part);
  }
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "Pad",
     .traits = kMapsChannels | kStaysNarrow,
     .inputs = {2, 4},
     .attributes = "mode",
     .shape_values = input_set(1, 3),
     .fixed_values = input_set(3),
     .create = make<Pad>},
    {.name = "Tile",
     .traits = kMovesInput | kStaysNarrow,
     .inputs = {2, 2},
     .shape_values = input_set(1),
     .create = make<Tile>},
    {.name = "Split",
     .traits = kMovesInput,
     .inputs = {1, 2},
     .outputs = {1, kAnyNumber},
     .attributes = "axis",
     .shape_values = input_set(1),
     .lower = lower_split,
     .lowers_dynamic = true},
    {.name = "DepthToSpace",
     .traits = kMovesInput,
     .attributes = "blocksize mode data_layout",
     .lower = lower_shuffle_layout,
     .lowers_dynamic = true,
     .create = make<ShuffleBlocks>},
    {.name = "SpaceToDepth",
     .traits = kMovesInput,
     .attributes = "blocksize mode data_layout",
     .lower = lower_shuffle_layout,
     .lowers_dynamic = true,
     .create = make<ShuffleBlocks>},
};

}  // namespace

std::span<const OpDef> rearrange_ops() { return kOps; }

Pad::Pad(const Node& node) : mode_(node.attributes.choice<PadMode>("mode", kPadModeWords)) {}

void Pad::infer(const Call& call) {
  const TensorView& x = call.in();
  const TensorView& pads = call.in(1);
  Shape axes = call.has_input(3) ? call.in(3).integers() : Shape();
  if (axes.empty() && pads.elements() != 0) axes = identity_order(x.rank());
  resolve_axes(axes, x.rank());
  require(is_integer(pads.type) && pads.elements() == int64_t{2} * axes.rank(), "its pads are ",
          pads.type, " ", pads.shape, ", but it needs two integers for each of ", axes.rank(),
          " axes");
  require(!call.has_input(2) || call.in(2).elements() <= 1, "its constant is not one value");
  Shape before = Shape::filled(x.rank(), 0);
  Shape after = before;
  for (int i = 0; i < axes.rank(); ++i) {
    const int axis = resolve_axis(axes[i], x.rank());
    before[axis] = pads.integer(i);
    after[axis] = pads.integer(axes.rank() + i);
  }
  padding_ = {mode_, x.type, x.shape, before, after};
  call.set_output(0, x.type, padding_.output_shape());
}

uint64_t Pad::constant(const Call& call) {
  uint64_t value = 0;
  if (call.has_input(2) && call.in(2).elements() == 1) {
    convert_elements(call.in(2).type, call.in(2).data, call.in().type, &value, 1);
  }
  return value;
}

void Pad::run(const Call& call) {
  const uint64_t value = constant(call);
  padding_.run(call.in().data, &value, call.out().data);
}

BlockShuffle::BlockShuffle(const Node& node)
    : to_space_(node.op == "DepthToSpace"),
      channel_major_(node.attributes.choice<int>("mode", "DCR CRD") == 1),
      block_(node.attributes.integer("blocksize")) {
  require(block_ > 0 && block_ <= kMaxExtent, "blocksize ", block_, " is out of range");
}

BlockShuffle::Steps BlockShuffle::steps(const Shape& input) const {
  require(input.rank() == 4, "it takes images of rank 4, not ", input);
  const int64_t b = block_;
  const int64_t batch = input[0], height = input[1], width = input[2], channels = input[3];
  if (to_space_) {
    require(channels % (b * b) == 0, "blocks of ", b, " do not divide ", channels, " channels");
    const int64_t depth = channels / (b * b);
    const Shape output{batch, height * b, width * b, depth};
    if (channel_major_) return {{batch, height, width, depth, b, b}, {0, 1, 4, 2, 5, 3}, output};
    return {{batch, height, width, b, b, depth}, {0, 1, 3, 2, 4, 5}, output};
  }
  require(height % b == 0 && width % b == 0, "blocks of ", b, " do not divide an image of ", height,
          " by ", width);
  return {{batch, height / b, b, width / b, b, channels},
          channel_major_ ? Shape{0, 1, 3, 5, 2, 4} : Shape{0, 1, 3, 2, 4, 5},
          {batch, height / b, width / b, checked_multiply(channels, b * b)}};
}

}  // namespace skiff
