#include "runtime/passes/channel_map.h"

#include <algorithm>
#include <map>

#include "runtime/ops/registry.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

// With fewer pixels, a map would cost more to follow than the copies that it saves.
constexpr int64_t kFewestPixels = 16;

void fill(ChannelMap& map, TensorId tensor, const ChannelRun& run) {
  for (int64_t i = 0; i < run.count; ++i) map[run.to + i * run.step] = {tensor, run.from + i};
}

bool follow_gather(Rewriter& graph, const Node& node, ChannelMap& map) {
  const Tensor& given = graph[node.input(1)];
  if (!given.is_constant() || given.shape.rank() != 1 || node.attributes.has("batch_dims") ||
      resolve_axis(node.attributes.integer("axis", 0), 4) != 3) {
    return false;
  }
  const LoadedConstant indices(given);
  for (int64_t to = 0; to < indices.elements(); ++to) {
    map[to] = {node.input(0), indices.integer(to)};
    if (map[to].channel < 0 || map[to].channel >= graph[node.input(0)].shape.back()) return false;
  }
  return true;
}

bool follow(Rewriter& graph, const Node& node, ChannelMap& map) {
  const TensorId x = node.input(0);
  const int64_t given = graph[x].shape.back();
  const auto channels = static_cast<int64_t>(map.size());
  if (node.op == "Gather") return follow_gather(graph, node, map);
  if (node.op == "Channels") {
    const Channels copy(node);
    for (const ChannelRun& run : copy.runs()) fill(map, node.input(run.input), run);
  } else if (node.op == "Concat") {
    if (resolve_axis(node.attributes.integer("axis", 0), 4) != 3) return false;
    int64_t to = 0;
    for (const TensorId id : node.inputs) {
      fill(map, id, {0, 0, graph[id].shape.back(), to, 1});
      to += graph[id].shape.back();
    }
  } else if (node.op == "Slice") {
    const SliceBox box = slice_box_of(graph.graph(), node);
    if (box.steps != Shape::filled(4, 1) || is_symbolic(box.begin.back())) return false;
    fill(map, x, {0, box.begin.back(), channels, 0, 1});
  } else {
    const std::vector<int64_t> pads = constant_pads(graph, node, 0);
    if (pads.empty() || pads[0] != 0 || pads[1] != 0 || pads[2] != 0 || pads[3] < 0 || pads[7] < 0)
      return false;
    fill(map, x, {0, 0, given, pads[3], 1});
  }
  return true;
}

}  // namespace

ChannelMap channel_map(Rewriter& graph, const Node& node) {
  if (!has_trait(node, kMapsChannels)) return {};
  const Shape& from = graph[node.input(0)].shape;
  const Shape& to = graph[node.output()].shape;
  if (to.rank() != 4 || from.rank() != 4 || from.slice(0, 3) != to.slice(0, 3) ||
      graph.is_empty(node.input(0)) || graph.example(node.output()).product(1, 3) < kFewestPixels ||
      to.back() > kMostMappedChannels) {
    return {};
  }
  const auto has_open_channels = [&](TensorId id) {
    return id != kAbsent && !graph[id].shape.empty() && is_symbolic(graph[id].shape.back());
  };
  if (has_open_channels(node.output()) ||
      std::any_of(node.inputs.begin(), node.inputs.end(), has_open_channels)) {
    return {};
  }
  ChannelMap map(static_cast<size_t>(to.back()));
  if (!follow(graph, node, map)) map.clear();
  return map;
}

std::vector<int64_t> in_source_order(const ChannelMap& map) {
  // Tensors rank by their first channel in the map, so that a plain concat keeps its order.
  std::map<TensorId, int64_t> ranks;
  std::vector<int64_t> keys;
  for (int64_t position = 0; position < std::ssize(map); ++position) {
    const ChannelSource& source = map[position];
    if (source.tensor == kAbsent) continue;
    const int64_t rank = ranks.try_emplace(source.tensor, position).first->second;
    keys.push_back(((rank << 32) + source.channel) * kMostMappedChannels + position);
  }
  std::sort(keys.begin(), keys.end());
  for (int64_t& key : keys) key %= kMostMappedChannels;
  return keys;
}

ChannelRuns::ChannelRuns(const ChannelMap& map) : channels(std::ssize(map)) {
  for (const int64_t to : in_source_order(map)) {
    const ChannelSource& source = map[to];
    if (inputs.empty() || inputs.back() != source.tensor) {
      inputs.push_back(source.tensor);
    } else if (ChannelRun& run = runs.back(); source.channel == run.from + run.count) {
      if (run.count == 1 && to > run.to) run.step = to - run.to;
      if (to == run.to + run.count * run.step) {
        ++run.count;
        continue;
      }
    }
    runs.push_back({std::ssize(inputs) - 1, source.channel, 1, to, 1});
  }
}

void ChannelRuns::write(Rewriter& graph, TensorId target) const {
  if (runs[0].count == channels && graph[inputs[0]].shape.back() == channels) {
    graph.assign(target, inputs[0]);
  } else {
    graph.op_into({target}, "Channels", inputs, Channels::attributes(runs, channels));
  }
}

}  // namespace skiff
