// Where each channel of an image [batch, height, width, channels] comes from.
#pragma once

#include <vector>

#include "runtime/ops/channels.h"
#include "runtime/passes/rewriter.h"

namespace skiff {

inline constexpr int64_t kMostMappedChannels = 1 << 14;

struct ChannelSource {
  TensorId tensor = kAbsent;  // kAbsent: zeros
  int64_t channel = 0;
};
using ChannelMap = std::vector<ChannelSource>;

// Empty unless the node only moves the channels of an image, or adds ones of zeros.
ChannelMap channel_map(Rewriter& graph, const Node& node);

// The positions that are not zeros, ordered by tensor and then by channel.
std::vector<int64_t> in_source_order(const ChannelMap& map);

struct ChannelRuns {
  explicit ChannelRuns(const ChannelMap& map);

  // Gives `target` the channels, by a copy unless they are some tensor as it is.
  void write(Rewriter& graph, TensorId target) const;

  int64_t channels;
  std::vector<TensorId> inputs;
  std::vector<ChannelRun> runs;
};

}  // namespace skiff
