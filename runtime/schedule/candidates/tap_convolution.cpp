// Convolutions that read much padding, and transposed convolutions of any kind.
#include "kernels/tap_convolution.h"

#include <optional>

#include "runtime/schedule/candidates/band_kernel.h"
#include "runtime/schedule/candidates/convolution_cost.h"

namespace skiff {
namespace {

class TapConvKernel final : public ConvBandKernel {
 public:
  explicit TapConvKernel(const KernelRequest& request)
      : ConvBandKernel(request), isa_(request.isa) {
    conv_.emplace(geometry_, transposed_, isa_);
    pack_if_constant(request, Key{}.with("taps", transposed_, geometry_.groups));
  }

  static Fit fit(const KernelRequest& request) {
    if (!applies_in_float32(request)) return Fit::no;
    const ConvGeometry& g = request.op_as<Convolution>().geometry();
    const bool transposed = request.node.op == "ConvTranspose";
    const TapConv conv(g, transposed, request.isa);
    if (!conv.is_feasible()) return Fit::no;
    const bool is_deep = g.group_inputs() >= kLeastInputs;
    if (transposed) {
      // transposed_conv fills each axis of its kernel up to a multiple of the stride.
      const auto share = [](const WindowAxis& axis) {
        return static_cast<double>(axis.kernel) /
               static_cast<double>(phase_axis(axis).kernel * axis.stride);
      };
      const bool gains = is_deep && g.groups == 1 && g.group_outputs() >= kLeastOutputs &&
                         share(g.height) * share(g.width) < kLeastShareInPhases;
      return gains ? Fit::good : Fit::fair;
    }
    const bool gains = is_deep && conv.cycles() < kClearGain * conv_gemm_cycles(request);
    return gains ? Fit::good : Fit::poor;
  }

  bool takes(const Call& call) const override {
    return ConvBandKernel::takes(call) && TapConv(geometry_, transposed_, isa_).is_feasible();
  }

  void reshape(const Call& call) override {
    ConvBandKernel::reshape(call);
    conv_.emplace(geometry_, transposed_, isa_);
    // Each line of the output also looks at each tap that it then skips.
    const auto lines =
        static_cast<double>(geometry_.batch * geometry_.depth.output * geometry_.height.output);
    const auto taps = static_cast<double>(transposed_ ? geometry_.taps() / geometry_.width.kernel
                                                      : geometry_.taps());
    work_ = kWorkPerCycle * (conv_->cycles() + kCyclesToSkip * lines * taps);
  }

  int64_t row_granule() const override { return transposed_ ? geometry_.height.stride : 1; }
  size_t row_scratch_bytes(int64_t rows) const override {
    return conv_->scratch_bytes(rows * geometry_.width.output);
  }
  void run_rows(const RowCall& call) const override {
    const int64_t width = geometry_.width.output;
    conv_->run(band_of(call).as<float>(), {call.first * width, call.last * width}, 0, SIZE_MAX);
  }

 private:
  // Each tap is a pass over the outputs, which a shorter sum would not repay.
  static constexpr int64_t kLeastInputs = 32, kLeastOutputs = 8;
  static constexpr double kLeastShareInPhases = 0.75;
  static constexpr double kCyclesToSkip = 10;

  size_t packed_bytes() const override { return conv_->packed_bytes(); }
  void pack(const float* weights, void* packed, float*, const ThreadPool& pool) const override {
    conv_->pack(weights, static_cast<float*>(packed), pool);
  }

  void convolve(const Call& call) override {
    const int64_t lines = geometry_.depth.output * geometry_.height.output;
    const auto spread = static_cast<size_t>(conv_->spread());
    const ProductGrid grid{.images = static_cast<size_t>(geometry_.batch),
                           .rows = static_cast<size_t>(lines * geometry_.width.output),
                           .row_granule = spread == 1 ? 0 : spread,
                           .columns = conv_->divisible_columns(),
                           .panel_columns = conv_->panel_columns(),
                           .rows_per_product_row = spread};
    const size_t scratch = align_up(row_scratch_bytes(lines));
    for_tiles(*call.pool, grid, work_, [&](const Tile& tile, size_t slot) {
      if (tile.first_panel == tile.last_panel) return;
      Band band = whole_image(call, static_cast<int64_t>(tile.image)).as<float>();
      band.scratch = call.scratch + slot * scratch;
      conv_->run(band, {static_cast<int64_t>(tile.first_row), static_cast<int64_t>(tile.last_row)},
                 tile.first_panel, tile.last_panel);
    });
  }

  Isa isa_;
  std::optional<TapConv> conv_;
};

constexpr Candidate kCandidates[] = {
    band_candidate<TapConvKernel>("Conv", "conv_taps"),
    band_candidate<TapConvKernel>("ConvTranspose", "conv_taps"),
};

}  // namespace

std::span<const Candidate> tap_convolution_candidates() { return kCandidates; }

}  // namespace skiff
