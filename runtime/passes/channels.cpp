// Concats, splits, pads and shuffles of channels. A series of them becomes one map of channels, and
// the convolutions on either side take as much of that as they can, which is often all.
#include <algorithm>
#include <map>

#include "kernels/float_elementwise.h"
#include "kernels/selection.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/window.h"
#include "runtime/passes/channel_map.h"
#include "runtime/passes/optimize.h"
#include "runtime/passes/patterns.h"
#include "runtime/passes/strided_view.h"

namespace skiff {
namespace {

// A convolution whose outputs are not whole vectors of this many wastes lanes.
constexpr int64_t kVector = 8;

// Sorting a map takes as long as folding a kilobyte for each channel.
bool afford_map(Rewriter& graph, int64_t channels) {
  return graph.afford(1024 * static_cast<double>(channels));
}

bool is_dense_conv(Rewriter& graph, const Node& node) {
  return (node.op == "Conv" || node.op == "IntegerConv") && graph[node.input(1)].is_constant() &&
         graph[node.input(0)].shape.rank() == 4 && node.attributes.integer("groups", 1) == 1;
}

bool is_pointwise_float(Rewriter& graph, const Node& node) {
  const TensorId bias = node.input(kBiasInput);
  const TensorId residual = node.input(kResidualInput);
  return is_dense_conv(graph, node) && node.op == "Conv" &&
         graph[node.output()].type == DType::f32 && !graph.is_empty(node.output()) &&
         (bias == kAbsent || (graph[bias].is_constant() && graph[bias].type == DType::f32)) &&
         (residual == kAbsent || graph[residual].shape == graph[node.output()].shape) &&
         has_fast_kernel(read_activation(node.attributes).kind) &&
         !is_symbolic(graph[node.input(0)].shape.back()) && is_pointwise(graph, node);
}

// ConvOfChannels has only our kernel, which is not the rule's choice on armv7.
bool may_read_in_place(const Options& options) {
#ifdef __arm__
  return options.kernels == "skiff" || (SKIFF_WITH_XNNPACK == 0 && options.kernels != "xnnpack");
#else
  return options.kernels != "xnnpack";
#endif
}

// Reshape, Transpose, Reshape, where that only reorders the channels of an image.
bool gather_for_shuffle(Rewriter& graph, const Node& node) {
  const Node* swap = graph.private_producer(node.input(0), "Transpose");
  const Node* first = swap != nullptr ? graph.producer(swap->input(0), "Reshape") : nullptr;
  if (first == nullptr) return false;
  const Shape& shape = graph[first->input(0)].shape;
  const Shape& digits = graph[swap->input(0)].shape;
  if (shape.rank() != 4 || graph.is_empty(first->input(0))) return false;
  std::optional<StridedView> view = StridedView(graph.symbols(), digits).through(graph, *swap);
  if (view) view = view->reshaped(shape);
  const auto is_kept = [&](int axis) {
    return view->stride(axis) == StridedView(graph.symbols(), shape).stride(axis);
  };
  if (!view || !is_kept(0) || !is_kept(2) || is_kept(1) == is_kept(3)) return false;
  const int axis = is_kept(1) ? 3 : 1;
  if (is_symbolic(shape[axis]) || shape[axis] > kMostMappedChannels ||
      !afford_map(graph, shape[axis]))
    return false;
  std::vector<int64_t> order{0};
  for (const StridedView::Run& digit : view->merged(axis, axis + 1)) {
    const Extent step = graph.symbols().divide(digit.stride, graph.symbols().strides(shape)[axis]);
    if (is_symbolic(step)) return false;
    for (const int64_t start : std::exchange(order, {})) {
      for (int64_t i = 0; i < digit.extent; ++i) order.push_back(start + i * step);
    }
  }
  const TensorId shuffled =
      graph.op("Gather", {first->input(0), graph.integers(order)}, {{"axis", axis}});
  const Shape& result = graph[node.output()].shape;
  graph.assign(node.output(), result == shape ? shuffled : graph.reshape(shuffled, result));
  return true;
}

// Where slices are all that reads a pointwise convolution, each becomes a convolution of its own.
void split_convolutions(Rewriter& graph) {
  std::vector<int64_t> unclaimed(
      graph.graph().tensors.size());  // channels; below 0 if unsplittable
  for (const Node& node : graph.graph().nodes) {
    for (const TensorId id : node.inputs) {
      if (id == kAbsent || unclaimed[id] <= 0) {
        if (id != kAbsent) unclaimed[id] = -1;
        continue;
      }
      const int64_t count = node.op == "Slice" ? std::ssize(channel_map(graph, node)) : 0;
      unclaimed[id] = count != 0 && count % kVector == 0 ? unclaimed[id] - count : -1;
    }
    if (node.op == "Conv" && node.input(kResidualInput) == kAbsent &&
        is_pointwise_float(graph, node)) {
      unclaimed[node.output()] = graph[node.output()].shape.back();
    }
  }
  for (const TensorId id : graph.graph().outputs) unclaimed[id] = -1;
  graph.sweep([&](const Node& node) {
    const Node* conv = node.op == "Slice" ? graph.producer(node.input(0), "Conv") : nullptr;
    if (conv == nullptr || unclaimed[conv->output()] < 0) return false;
    const ChannelMap map = channel_map(graph, node);
    const auto part_of = [&](TensorId id) {
      return graph.slice(id, 0, map.front().channel, map.back().channel + 1);
    };
    Node part = *conv;
    part.inputs[1] = part_of(part.inputs[1]);
    if (part.input(kBiasInput) != kAbsent)
      part.inputs[kBiasInput] = part_of(graph.reshape(part.inputs[kBiasInput], {-1}));
    part.outputs = node.outputs;
    graph.add(part);
    return true;
  });
}

// A map that reads through the copies before it, so that they may lose their last reader.
ChannelMap read_through(Rewriter& graph, const Node& node, ChannelMap map) {
  // A copy that is made anyway serves a concat as one long run.
  const bool picks = node.op == "Slice" || node.op == "Gather";
  std::map<TensorId, ChannelMap> earlier;
  for (const TensorId id : node.inputs) {
    const Node* copy =
        picks ? graph.producer(id, "Channels") : graph.private_producer(id, "Channels");
    if (copy != nullptr) earlier[id] = channel_map(graph, *copy);
  }
  for (ChannelSource& source : map) {
    const auto found = earlier.find(source.tensor);
    if (found != earlier.end()) source = found->second[source.channel];
  }
  return map;
}

bool merge_moves(Rewriter& graph, const Node& node) {
  const ChannelMap own = channel_map(graph, node);
  if (own.empty() || !afford_map(graph, std::ssize(own))) return false;
  for (const ChannelMap& map : {read_through(graph, node, own), own}) {
    const ChannelRuns copy(map);
    // Each run is a pass over a row.
    if (copy.runs.empty() || copy.runs.size() > 16 + node.inputs.size()) continue;
    copy.write(graph, node.output());
    return true;
  }
  return false;
}

// Weights can take the channels in any order, and the order of the sources has the longest runs.
bool absorb_order(Rewriter& graph, const Node& conv) {
  const Node* copy = graph.private_producer(conv.input(0), "Channels");
  if (copy == nullptr) return false;
  const ChannelMap map = channel_map(graph, *copy);
  const std::vector<int64_t> order = in_source_order(map);
  if (order.size() != map.size() || std::is_sorted(order.begin(), order.end())) return false;
  ChannelMap sorted;
  for (const int64_t position : order) sorted.push_back(map[position]);
  const TensorId input = graph.tensor();
  ChannelRuns(sorted).write(graph, input);
  Node merged = conv;
  merged.inputs[0] = input;
  merged.inputs[1] = graph.op("Gather", {conv.input(1), graph.integers(order)}, {{"axis", -1}});
  graph.add(merged);
  return true;
}

// The tensor that `id` pads with channels of zeros at its end, or else `id`.
TensorId unpadded(Rewriter& graph, TensorId id) {
  const Node* copy = graph.producer(id, "Channels");
  if (copy == nullptr) return id;
  const std::vector<ChannelRun> runs = Channels(*copy).runs();
  const bool pads = runs.size() == 1 && runs[0].to == 0 && runs[0].step == 1 &&
                    runs[0].count == graph[copy->input(0)].shape.back();
  return pads ? copy->input(0) : id;
}

// The runs of channels in which a pointwise convolution should read its input. Each after the first
// is another pass over the output, so many runs of few channels are cheaper to copy.
ChannelRuns runs_to_read(Rewriter& graph, const Node& conv) {
  const TensorId x = conv.input(0);
  const int64_t inputs = graph[x].shape.back();
  const int64_t outputs = graph[conv.output()].shape.back();
  if (const Node* copy = graph.producer(x, "Channels"); copy && afford_map(graph, inputs)) {
    const ChannelMap map = channel_map(graph, *copy);
    const ChannelRuns parts(map);
    const int64_t passes = std::ssize(parts.runs) - 1;
    const auto is_plain = [](const ChannelRun& run) { return run.step == 1; };
    if (std::all_of(parts.runs.begin(), parts.runs.end(), is_plain) &&
        std::ssize(in_source_order(map)) == inputs &&
        (passes == 0 ||
         (graph.uses(x) == 1 && passes * outputs <= inputs && outputs % kVector == 0))) {
      return parts;
    }
  }
  ChannelRuns whole(ChannelMap(1, {x, 0}));
  whole.runs[0].count = inputs;
  return whole;
}

// One convolution for each run, which adds to the one before it.
bool read_in_place(Rewriter& graph, const Node& conv) {
  const ChannelRuns parts = runs_to_read(graph, conv);
  TensorId sum = unpadded(graph, conv.input(kResidualInput));
  if (parts.inputs[0] == conv.input(0) && sum == conv.input(kResidualInput)) return false;
  TensorId bias = conv.input(kBiasInput);
  for (const ChannelRun& run : parts.runs) {
    Attributes attributes{{"first_channel", run.from}};
    if (&run == &parts.runs.back())
      write_function(attributes, "activation", read_activation(conv.attributes));
    const TensorId weights = graph.slice(conv.input(1), 3, run.to, run.to + run.count);
    sum =
        graph.op("ConvOfChannels",
                 {parts.inputs[run.input], weights, std::exchange(bias, kAbsent), sum}, attributes);
  }
  graph.assign(conv.output(), sum);
  return true;
}

}  // namespace

void recognize_channel_shuffles(Rewriter& graph) {
  graph.sweep(
      [&](const Node& node) { return node.op == "Reshape" && gather_for_shuffle(graph, node); });
}

void avoid_channel_copies(Rewriter& graph) {
  split_convolutions(graph);
  if (!graph.sweep([&](const Node& node) { return merge_moves(graph, node); })) return;
  graph.sweep(
      [&](const Node& node) { return is_dense_conv(graph, node) && absorb_order(graph, node); });
  if (!may_read_in_place(graph.options())) return;
  graph.sweep([&](const Node& node) {
    return is_pointwise_float(graph, node) && read_in_place(graph, node);
  });
}

}  // namespace skiff
