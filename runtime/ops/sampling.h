// GridSample and RoiAlign are lowered to read and write channels-last images, [N, spatial..., C].
#pragma once

#include "kernels/reference/sampling.h"
#include "runtime/ops/operator.h"
#include "runtime/ops/window.h"

namespace skiff {

// Inputs are the images and the grid.
class GridSample final : public Operator {
 public:
  explicit GridSample(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;

  const GridSampling& sampling() const { return sampling_; }

 private:
  GridSampling sampling_;
};

// Inputs are the images, the boxes, and the image that each box lies in.
class RoiAlign final : public Operator {
 public:
  explicit RoiAlign(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;
  double multiply_adds(const Call& call) const override;

  const reference::RoiSampling& sampling() const { return sampling_; }

 private:
  reference::RoiSampling sampling_;
  Shape cells_;
};

// Inputs are x [N, C, H, W], offsets and optionally a mask. The output is [N, C, taps, height,
// width].
class DeformedColumns final : public Operator {
 public:
  explicit DeformedColumns(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;

  const Window& window() const { return window_; }
  int64_t groups() const { return groups_; }

 private:
  WindowAttributes attributes_;
  Shape kernel_;
  int64_t groups_;
  Window window_;
};

}  // namespace skiff
