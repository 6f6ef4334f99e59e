// Operators that reshape, join, cut, pad or resize. The shape arithmetic here is folded in prepare.
#include "converter/tflite/node.h"
#include "runtime/ops/window.h"

namespace skiff::tflite {
namespace {

// For an operator of Skiff's with the same inputs.
void same_inputs(TfliteNode& node) { node.emit(node.variant(), node.inputs()); }

void reshape(TfliteNode& node) {
  const auto* option = node.options<fb::ReshapeOptions>().new_shape();
  if (node.has_input(1) && (node.input_rank(1) == 1 || option == nullptr)) {
    return node.emit("Reshape", {node.input(0), node.input(1)});
  }
  // Early converters wrote a scalar's shape as [0].
  const Shape shape = shape_of(option != nullptr ? option : node.stored_output().shape());
  node.emit("Reshape", {node.input(0), node.list(shape == Shape{0} ? Shape() : shape)});
}

void squeeze(TfliteNode& node) {
  node.emit("Squeeze",
            {node.input(), node.list(shape_of(node.options<fb::SqueezeOptions>().squeeze_dims()))});
}

void transpose(TfliteNode& node) {
  node.emit("Transpose", {node.input()}, {{"order", node.constant_input(1).integers()}});
}

void shape(TfliteNode& node) { node.emit_cast(node.extents(node.input())); }

void rank(TfliteNode& node) {
  node.emit_cast(node.graph().reshape(node.extents(node.extents(node.input())), {}));
}

void fill(TfliteNode& node) { node.emit("Expand", {node.input(1), node.input(0)}); }

void zeros_like(TfliteNode& node) {
  node.emit("Expand", {node.graph().scalar_like(0, node.input()), node.extents(node.input())});
}

void broadcast_args(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const TensorId length =
      graph.binary("max", node.extents(node.input(0)), node.extents(node.input(1)));
  const auto filled_up = [&](size_t index) {
    const TensorId missing = graph.binary("sub", length, node.extents(node.input(index)));
    return graph.op("Pad", {node.int64_input(index), graph.concat({missing, node.list({0})}, 0),
                            graph.integer(1)});
  };
  const TensorId a = filled_up(0);
  node.emit_cast(graph.op("Select", {graph.binary("equal", a, graph.integer(1)), filled_up(1), a}));
}

void concatenation(TfliteNode& node) {
  const auto& options = node.options<fb::ConcatenationOptions>();
  // LiteRT rescales the parts only where they are bytes.
  if (node.output_type() == DType::i16) node.keep_integers(kAllInputs);
  node.emit_activated(options.fused_activation_function(), "Concat", node.inputs(),
                      {{"axis", options.axis()}});
}

void pack(TfliteNode& node) {
  const int64_t axis = node.options<fb::PackOptions>().axis();
  std::vector<TensorId> parts = node.inputs();
  for (TensorId& part : parts) part = node.moved("Unsqueeze", {part, node.list({axis})});
  node.emit("Concat", parts, {{"axis", axis}});
}

void unpack(TfliteNode& node) {
  const int64_t axis = node.options<fb::UnpackOptions>().axis();
  node.scope().file().spend(node.output_count(), sizeof(Tensor));
  std::vector<TensorId> parts(node.output_count());
  for (TensorId& part : parts) part = node.like(node.input());
  node.graph().op_into(parts, "Split", {node.input()}, {{"axis", axis}});
  for (size_t i = 0; i < parts.size(); ++i) {
    node.graph().op_into({node.output(i)}, "Squeeze", {parts[i], node.list({axis})});
  }
}

void split(TfliteNode& node) {
  node.graph().op_into(node.outputs(), "Split", {node.input(1)}, {{"axis", node.integer_input(0)}});
}

void split_v(TfliteNode& node) {
  node.graph().op_into(node.outputs(), "Split", {node.input(0), node.input(1)},
                       {{"axis", node.integer_input(2)}});
}

// A size of -1 reaches to the end.
void slice(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const TensorId begins = node.int64_input(1);
  const TensorId sizes = node.int64_input(2);
  const TensorId ends =
      graph.op("Select", {graph.binary("less", sizes, graph.integer(0)), graph.integer(INT64_MAX),
                          graph.binary("add", begins, sizes)});
  node.emit("Slice", {node.input(), begins, ends});
}

// Puts `replacements` in place of the values where `chosen` is not 0.
TensorId replaced(TfliteNode& node, TensorId values, const Shape& chosen, TensorId replacements) {
  if (chosen == Shape::filled(chosen.rank(), 0)) return values;
  return node.graph().op(
      "Select", {node.graph().cast(node.list(chosen), DType::boolean), replacements, values});
}

// Where a slice of x starts: counted from the front, and within the extents.
TensorId first_positions(TfliteNode& node, TensorId x, TensorId begins, const Shape& axes,
                         const Shape& steps) {
  GraphBuilder& graph = node.graph();
  Shape lowest;
  for (const int64_t step : steps) lowest.push_back(step > 0 ? 0 : -1);
  const TensorId extents = graph.op("Gather", {node.extents(x), node.list(axes)});
  const TensorId from_back = graph.binary("less", begins, graph.integer(0));
  const TensorId shift = graph.op("Select", {from_back, extents, graph.integer(0)});
  return graph.binary("min",
                      graph.binary("max", graph.binary("add", begins, shift), node.list(lowest)),
                      graph.binary("add", extents, node.list(lowest)));
}

// Inserts the new axes, slices, and drops the shrunk axes. Entries after an ellipsis count their
// axes from the end, so the rank need not be known.
void strided_slice(TfliteNode& node) {
  const auto& options = node.options<fb::StridedSliceOptions>();
  GraphBuilder& graph = node.graph();
  const Shape given_steps = node.constant_input(3).integers();
  const int count = given_steps.rank();
  Shape entries, axes, steps, added, dropped, open_begin, open_end, shrunk, firsts, lasts;
  for (int i = 0, shift = 0; i < count; ++i) {
    const auto has = [i](int32_t mask) { return (static_cast<uint32_t>(mask) >> i & 1) != 0; };
    if (has(options.ellipsis_mask())) {
      require(shift == 0, "it has more than one ellipsis");
      shift = count;
    } else if (has(options.new_axis_mask())) {
      added.push_back(i - shift);
    } else {
      const bool shrinks = has(options.shrink_axis_mask());
      if (shrinks) dropped.push_back(i - shift);
      entries.push_back(i);
      axes.push_back(i - shift);
      steps.push_back(shrinks ? 1 : given_steps[i]);
      shrunk.push_back(shrinks ? 1 : 0);
      open_begin.push_back(has(options.begin_mask()) ? 1 : 0);
      open_end.push_back(has(options.end_mask()) ? 1 : 0);
      firsts.push_back(steps.back() > 0 ? 0 : INT64_MAX);
      lasts.push_back(steps.back() > 0 ? INT64_MAX : INT64_MIN);
    }
  }
  TensorId begins = graph.op("Gather", {node.int64_input(1), node.list(entries)});
  TensorId ends = graph.op("Gather", {node.int64_input(2), node.list(entries)});
  TensorId x = node.input();
  if (!added.empty()) x = node.moved("Unsqueeze", {x, node.list(added)});
  begins = replaced(node, begins, open_begin, node.list(firsts));
  if (options.offset()) {
    ends = graph.binary("add", first_positions(node, x, begins, axes, steps), ends);
  }
  ends = replaced(node, ends, open_end, node.list(lasts));
  if (!dropped.empty()) {
    const TensorId is_last = graph.binary("equal", begins, graph.integer(-1));
    const TensorId next = graph.binary("add", begins, graph.integer(1));
    ends =
        replaced(node, ends, shrunk, graph.op("Select", {is_last, graph.integer(INT64_MAX), next}));
  }
  std::vector<TensorId> inputs{x, begins, ends, node.list(axes), node.list(steps)};
  if (dropped.empty()) return node.emit("Slice", inputs);
  node.emit("Squeeze", {node.moved("Slice", inputs), node.list(dropped)});
}

void reverse(TfliteNode& node) {
  const Shape axes = node.constant_input(1).integers();
  const TensorId last = node.list(Shape::filled(axes.rank(), -1));
  node.emit("Slice", {node.input(), last, node.list(Shape::filled(axes.rank(), INT64_MIN)),
                      node.list(axes), last});
}

// TFLite has a pair for each axis, and Skiff all begins and then all ends.
TensorId pads_of(TfliteNode& node, size_t index) {
  return node.graph().reshape(node.graph().transpose(node.input(index), {1, 0}), {-1});
}

void pad(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const TensorId x = node.input();
  TensorId value = node.optional_input(2);
  // LiteRT pads with the output's zero point only if the input is quantized too.
  if (value == kAbsent && graph[x].quantization &&
      !quantization_of(node.scope().file(), node.stored_input())) {
    value = node.like(x);
    graph.op_into({value}, "Cast", {graph.integer(0)}, {{"to", graph[x].type}});
  }
  node.emit("Pad", {x, pads_of(node, 1), value});
}

void mirror_pad(TfliteNode& node) {
  const bool symmetric = node.options<fb::MirrorPadOptions>().mode() != 0;
  node.emit("Pad", {node.input(), pads_of(node, 1)},
            {{"mode", symmetric ? "symmetric" : "reflect"}});
}

template <class Options>
void block_shuffle(TfliteNode& node) {
  node.emit(node.variant(), {node.input()},
            {{"blocksize", node.options<Options>().block_size()}, {"data_layout", kChannelsLast}});
}

// How SPACE_TO_BATCH_ND and its inverse see a tensor.
struct BatchBlocks {
  explicit BatchBlocks(TfliteNode& node) : sizes(node.constant_input(1).integers()) {
    const int count = sizes.rank();
    require(count < node.input_rank() && checked_bytes(DType::u8, sizes) != 0, "blocks of ", sizes,
            " do not fit its input");
    spatial = identity_order(count + 1).slice(1, count + 1);
    for (const int64_t axis : spatial) to_batch.push_back(2 * axis);
    to_batch.push_back(0);
    for (const int64_t axis : spatial) to_batch.push_back(2 * axis - 1);
    while (to_batch.rank() < node.input_rank() + count) to_batch.push_back(to_batch.rank());
  }

  Shape sizes, spatial;
  // From [batch, (extent, block)..., rest...] to [block..., batch, extent..., rest...].
  Shape to_batch;
};

void space_to_batch(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const BatchBlocks blocks(node);
  const int end = blocks.sizes.rank() + 1;
  TensorId x =
      node.moved("Pad", {node.input(), pads_of(node, 2), kAbsent, node.list(blocks.spatial)});
  const TensorId extents = graph.binary("div", node.extents(x, 1, end), node.list(blocks.sizes));
  const TensorId rest = node.extents(x, end);
  const TensorId pairs = graph.concat(
      {graph.reshape(extents, {-1, 1}), graph.reshape(node.list(blocks.sizes), {-1, 1})}, 1);
  x = node.moved("Reshape",
                 {x, graph.concat({node.extents(x, 0, 1), graph.reshape(pairs, {-1}), rest}, 0)});
  x = node.moved("Transpose", {x}, {{"order", blocks.to_batch}});
  node.emit("Reshape", {x, graph.concat({node.list({-1}), extents, rest}, 0)});
}

void batch_to_space(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const BatchBlocks blocks(node);
  const int end = blocks.sizes.rank() + 1;
  TensorId x = node.input();
  const TensorId extents = graph.binary("mul", node.extents(x, 1, end), node.list(blocks.sizes));
  const TensorId joined = graph.concat({node.list({-1}), extents, node.extents(x, end)}, 0);
  x = node.moved(
      "Reshape",
      {x, graph.concat({node.list(blocks.sizes), node.list({-1}), node.extents(x, 1)}, 0)});
  x = node.moved("Transpose", {x}, {{"order", inverse_order(blocks.to_batch)}});
  const TensorId crops = graph.cast(pads_of(node, 2), DType::i64);
  node.emit("Slice", {node.moved("Reshape", {x, joined}), graph.slice(crops, 0, 0, end - 1),
                      graph.binary("sub", extents, graph.slice(crops, 0, end - 1, INT64_MAX)),
                      node.list(blocks.spatial)});
}

void emit_resize(TfliteNode& node, const Attributes& attributes) {
  node.emit("Resize", {node.input(), kAbsent, node.input(1), node.list({1, 2})}, attributes);
}

template <class Options>
const char* coordinates_of(const Options& options, const char* half_pixel) {
  require_supported(!options.align_corners() || !options.half_pixel_centers(),
                    "it has both align_corners and half_pixel_centers");
  if (options.align_corners()) return "align_corners";
  return options.half_pixel_centers() ? half_pixel : "asymmetric";
}

void resize_bilinear(TfliteNode& node) {
  const char* coordinates = coordinates_of(node.options<fb::ResizeBilinearOptions>(), "half_pixel");
  emit_resize(node, {{"mode", "linear"}, {"coordinate_transformation_mode", coordinates}});
}

void resize_nearest(TfliteNode& node) {
  const auto& options = node.options<fb::ResizeNearestOptions>();
  emit_resize(node,
              {{"coordinate_transformation_mode", coordinates_of(options, "tf_half_pixel_for_nn")},
               {"nearest_mode", options.align_corners() ? "round_prefer_ceil" : "floor"},
               {"float32_positions", true}});
}

constexpr Handler kHandlers[] = {
    {"RESHAPE", reshape, "", Handler::each_part, kFirstInput},
    {"SQUEEZE", squeeze, "", Handler::each_part, kFirstInput},
    {"EXPAND_DIMS", same_inputs, "Unsqueeze", Handler::each_part, kFirstInput},
    {"BROADCAST_TO", same_inputs, "Expand", Handler::each_part, kFirstInput},
    {"TILE", same_inputs, "Tile", Handler::each_part, kFirstInput},
    {"RANGE", same_inputs, "Range"},
    {"TRANSPOSE", transpose, "", Handler::each_part, kFirstInput},
    {"SHAPE", shape, "", Handler::complex},
    {"RANK", rank, "", Handler::complex},
    {"FILL", fill, "", 0, input_set(1)},
    {"ZEROS_LIKE", zeros_like, "", Handler::each_part},
    {"BROADCAST_ARGS", broadcast_args},
    {"CONCATENATION", concatenation, "", Handler::each_part},
    {"PACK", pack, "", Handler::each_part, kAllInputs},
    {"UNPACK", unpack, "", Handler::each_part, kFirstInput},
    {"SPLIT", split, "", Handler::each_part, input_set(1)},
    {"SPLIT_V", split_v, "", Handler::each_part, kFirstInput},
    {"SLICE", slice, "", Handler::each_part, kFirstInput},
    {"STRIDED_SLICE", strided_slice, "", Handler::each_part, kFirstInput},
    {"REVERSE_V2", reverse, "", Handler::each_part, kFirstInput},
    {"PAD", pad, "", 0, kFirstInput},
    {"PADV2", pad, "", 0, input_set(0, 2)},
    {"MIRROR_PAD", mirror_pad, "", 0, kFirstInput},
    {"DEPTH_TO_SPACE", block_shuffle<fb::DepthToSpaceOptions>, "DepthToSpace", 0, kFirstInput},
    {"SPACE_TO_DEPTH", block_shuffle<fb::SpaceToDepthOptions>, "SpaceToDepth", 0, kFirstInput},
    {"SPACE_TO_BATCH_ND", space_to_batch, "", 0, kFirstInput},
    {"BATCH_TO_SPACE_ND", batch_to_space, "", 0, kFirstInput},
    {"RESIZE_BILINEAR", resize_bilinear, "", 0, kFirstInput},
    {"RESIZE_NEAREST_NEIGHBOR", resize_nearest, "", 0, kFirstInput},
};

}  // namespace

std::span<const Handler> movement_handlers() { return kHandlers; }

}  // namespace skiff::tflite
