// Convolution and transposed convolution whose groups have too few outputs to fill a vector. The
// vectors run along the width instead, and the weights are broadcast.
//
// A tile of the input is copied to one padded plane for each channel, and for each phase of the
// stride. A tap is then a constant offset within the planes, whatever the rank, stride and
// dilation, so one loop over a table of offsets serves every window. A transposed convolution has
// its phases on the side of the output, and each of them meets only its own taps.
#pragma once

#include "kernels/convolution.h"
#include "kernels/gemm.h"
#include "kernels/interval.h"

namespace skiff {

// For each output channel o and each start s, the vector at output[o * output_plane + s] becomes
// clamp(bias[o] + the sum over i of weights[o * weight_row + i] * input[s + offsets[i]]).
struct DirectProduct {
  static constexpr size_t kMostOutputsAtOnce = 4, kMostVectorsAtOnce = 8;

  size_t outputs = 0, vectors = 0, k = 0;
  const int32_t* starts = nullptr;  // the last one is repeated kMostVectorsAtOnce times
  const int32_t* offsets = nullptr;
  const float* input = nullptr;
  const float* weights = nullptr;
  size_t weight_row = 0;
  const float* bias = nullptr;  // or null
  float* output = nullptr;
  size_t output_plane = 0;
  bool accumulates = false;  // the output holds a residual
  Activation activation;
};

struct DirectConvKernels {
  void (*multiply)(const DirectProduct&);
};

class DirectConv {
 public:
  enum class Form { ordinary, from_planes, transposed };

  DirectConv(const ConvGeometry& g, Form form, Isa isa);

  // Whether a tile is small enough to hold, and short enough to need no interruption. All that
  // follows requires it.
  bool is_feasible() const { return is_feasible_; }
  // An estimate, for a core with two vector multiply-adds a cycle.
  double cycles() const;

  // Orders the weights as [outputs][phases][group_inputs][taps of the phase]. Their size stays.
  void pack(const float* weights, float* packed) const;
  size_t scratch_bytes(int64_t rows) const;

  // A band falls into tasks, each of which is some groups of one tile. In 3-D it must be the whole
  // image.
  int64_t tasks(const Band& band) const;
  void run(const Band& band, Interval tasks) const;

 private:
  // Position q of the planes stands for the inputs q * input_step + phase - input_pad, and for the
  // outputs q * output_step + phase - output_pad. It reads `halo` further positions.
  struct Axis {
    Axis(const WindowAxis& axis, bool is_transposed);

    Interval positions_of(Interval outputs) const;
    int64_t most_positions(int64_t outputs) const;
    // The taps of an output phase are this one and every tap_step-th after it.
    int64_t first_tap(int64_t phase) const;
    // Where a tap reads, if phases and positions lie so far apart.
    int64_t offset_of(int64_t tap, int64_t phase_pitch, int64_t position_pitch) const;

    WindowAxis window;
    bool transposed;
    int64_t input_step = 1, input_phases = 1, input_pad = 0;
    int64_t output_step = 1, output_pad = 0, tap_step = 1, halo = 0;
  };
  struct Phase {
    int64_t depth, height, width;
  };
  struct Layout;
  class Tile;

  Interval rows_of(const Band& band) const;
  int64_t chunks() const { return (g_.groups + chunk_groups_ - 1) / chunk_groups_; }
  template <class Visit>
  void for_each_phase(const Visit& visit) const;
  template <class Visit>
  void for_each_tap(const Phase& phase, const Visit& visit) const;

  ConvGeometry g_;
  Form form_;
  GemmDriver gemm_;
  const DirectConvKernels* kernels_;
  Axis depth_, height_, width_;
  // The largest tile, in groups and positions. It does not depend on the extents.
  int64_t chunk_groups_ = 1, tile_rows_ = 1, tile_columns_ = 1;
  bool is_feasible_ = false;
};

}  // namespace skiff
