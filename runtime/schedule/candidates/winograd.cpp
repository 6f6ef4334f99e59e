#include <algorithm>
#include <cmath>

#include "kernels/dispatch.h"
#include "runtime/schedule/candidates/band_kernel.h"
#include "runtime/schedule/candidates/gemm_support.h"

namespace skiff {
namespace {

// An estimate in cycles, for a core with two vector multiply-adds a cycle. Tile 0 is the plain
// matrix product. A larger tile multiplies less, but its larger weights take longer to arrive.
double estimated_cycles(const KernelRequest& request, int tile) {
  constexpr double kWeightBytesPerCycle = 6;
  const ConvGeometry& g = request.op_as<Convolution>().geometry();
  const size_t lanes = float_kernels<GemmKernels>(request.isa).lanes;
  const auto vectors = [&](int64_t count) {
    return std::ceil(static_cast<double>(count) / static_cast<double>(lanes));
  };
  const auto tiles_in = [&](int64_t extent) {
    return tile == 0 ? extent : (extent + tile - 1) / tile;
  };
  const double points = tile == 0 ? 9 : (tile + 2) * (tile + 2);
  const double values =
      points * static_cast<double>(tiles_in(g.height.output) * tiles_in(g.width.output));
  // Only the plain product comes in bfloat16, where a lane takes two input channels.
  const double channels_in_lane = tile == 0 && takes_bfloat16(request) ? 2 : 1;
  const double pairs =
      static_cast<double>(g.input_channels) / channels_in_lane * vectors(g.output_channels);
  const double products = values * pairs / 2;
  const double memory =
      points * pairs * static_cast<double>(lanes * sizeof(float)) / kWeightBytesPerCycle;
  const double moves =
      tile == 0 ? 1.5 * vectors(g.input_channels)
                : (2 + 0.4 * tile) * (vectors(g.input_channels) + vectors(g.output_channels) + 1);
  return std::max(products, memory) + 0.3 * std::min(products, memory) + values * moves;
}

class WinogradConv : public ConvBandKernel {
 public:
  WinogradConv(const KernelRequest& request, int tile)
      : ConvBandKernel(request),
        kernels_(float_kernels<WinogradKernels>(request.isa)),
        tile_(tile) {
    const auto pack = [&] {
      return pack_winograd(kernels_, geometry_, tile, LoadedConstant(request.input(1)).as<float>(),
                           *request.call.pool);
    };
    weights_ =
        request.pack(Key{}.with("winograd", tile), {request.node.input(1)}, pack).as<float>();
  }

  static Fit fit(const KernelRequest& request, int tile) {
    const ConvGeometry& g = request.op_as<Convolution>().geometry();
    const auto suits = [](const WindowAxis& axis) {
      return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
    };
    if (!applies(request) || request.call.out().rank() != 4 || g.groups != 1 || !suits(g.height) ||
        !suits(g.width)) {
      return Fit::no;
    }
    for (const int other : {0, 2, 4, 6}) {
      if (estimated_cycles(request, other) < estimated_cycles(request, tile)) return Fit::poor;
    }
    return Fit::good;
  }

  int64_t row_granule() const override { return tile_; }
  size_t row_scratch_bytes(int64_t rows) const override {
    return kernels_.scratch_bytes(geometry_, tile_, rows);
  }
  void run_rows(const RowCall& call) const override {
    kernels_.run(geometry_, tile_, band_of(call), 0, chunks());
  }

  // With few tiles the weights are the larger operand, so threads share out those.
  void run(const Call& call) override {
    const int threads = call.pool->threads_for(work_);
    const int64_t tiles = geometry_.height.output * geometry_.width.output / (tile_ * tile_);
    if (threads == 1 || chunks() < threads || tiles >= 32 * threads) return RowKernel::run(call);
    const size_t scratch = scratch_bytes(call) / threads;
    call.pool->for_ranges(chunks(), work_, [&](size_t begin, size_t end, size_t part) {
      for (int64_t image = 0; image < geometry_.batch; ++image) {
        Band band = whole_image(call, image);
        band.scratch = call.scratch + part * scratch;
        kernels_.run(geometry_, tile_, band, static_cast<int64_t>(begin),
                     static_cast<int64_t>(end));
      }
    });
  }

 private:
  int64_t chunks() const {
    return (geometry_.output_channels + WinogradKernels::kChunk - 1) / WinogradKernels::kChunk;
  }

  const WinogradKernels& kernels_;
  int tile_;
};

template <int kTile>
constexpr Candidate with_tile(std::string_view name) {
  return {.op = "Conv",
          .name = name,
          .fit = [](const KernelRequest& request) { return WinogradConv::fit(request, kTile); },
          .create = [](const KernelRequest& request) -> std::unique_ptr<Kernel> {
            return std::make_unique<WinogradConv>(request, kTile);
          },
          .packs = ConvBandKernel::kPacked,
          .in_place = input_set(kResidualInput)};
}

constexpr Candidate kCandidates[] = {with_tile<2>("winograd2"), with_tile<4>("winograd4"),
                                     with_tile<6>("winograd6")};

}  // namespace

std::span<const Candidate> winograd_candidates() { return kCandidates; }

}  // namespace skiff
