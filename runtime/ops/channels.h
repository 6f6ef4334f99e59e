// Operators on the channels of images [batch, height, width, channels], made by
// passes/channels.cpp.
#pragma once

#include <vector>

#include "kernels/reference/linear.h"
#include "kernels/strided_copy.h"
#include "runtime/ops/operator.h"

namespace skiff {

// `count` neighbouring channels of an input, from `from` on, become channels `to`, `to + step`, ...
struct ChannelRun {
  int64_t input, from, count, to, step;
};

// Any sequence of concats, slices, zero pads and shuffles of channels, as one copy.
class Channels final : public Operator {
 public:
  explicit Channels(const Node& node);
  static Attributes attributes(std::span<const ChannelRun> runs, int64_t channels);

  void infer(const Call& call) override;
  void run(const Call& call) override;

  // What no run covers is zero.
  const std::vector<ChannelRun>& runs() const { return runs_; }
  // Writes `rows` neighbouring rows of the image, given the first of them in each input.
  void copy(FunctionRef<const std::byte*(size_t input)> row_of, size_t rows, std::byte* to) const;
  void copy_rows(const Call& call, size_t first, size_t last) const;

 private:
  StridedCopy copy_of(const ChannelRun& run, size_t rows) const;

  std::vector<ChannelRun> runs_;
  int64_t channels_;
  std::vector<int64_t> input_channels_;
  std::vector<StridedCopy> row_copies_;  // by run; a stream copies one row at a time
  DType type_ = DType::unknown;
  int64_t width_ = 0;
  size_t element_size_ = 0, bytes_to_clear_ = 0;
};

// A pointwise float Conv that reads only as many channels as its weights take, from
// "first_channel" on. Its residual may have fewer channels than its output.
class ConvOfChannels final : public Operator {
 public:
  explicit ConvOfChannels(const Node& node);

  void infer(const Call& call) override;
  size_t scratch_bytes(const Call& call) const override;
  void run(const Call& call) override;
  double multiply_adds(const Call& call) const override;

  int64_t first_channel() const { return first_channel_; }
  const UnaryFunction& activation() const { return activation_; }

 private:
  int64_t first_channel_;
  UnaryFunction activation_;
};

}  // namespace skiff
