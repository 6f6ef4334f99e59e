// Convolutions whose groups have few outputs.
#include "kernels/direct_convolution.h"

#include <optional>

#include "kernels/tap_convolution.h"
#include "platform/interruption.h"
#include "runtime/schedule/candidates/band_kernel.h"
#include "runtime/schedule/candidates/convolution_cost.h"

namespace skiff {
namespace {

using Form = DirectConv::Form;

Form form_of(const Node& node) {
  if (node.op == "ConvTranspose") return Form::transposed;
  return node.op == "ConvFromPlanes" ? Form::from_planes : Form::ordinary;
}

class DirectConvKernel final : public ConvBandKernel {
 public:
  explicit DirectConvKernel(const KernelRequest& request)
      : ConvBandKernel(request), form_(form_of(request.node)), isa_(request.isa) {
    conv_.emplace(geometry_, form_, isa_);
    Key method = Key{}.with("direct", form_ == Form::transposed, geometry_.groups);
    for (const WindowAxis& axis : {geometry_.depth, geometry_.height, geometry_.width})
      method = method.with(axis.stride, axis.dilation);
    pack_if_constant(request, method);
  }

  static Fit fit(const KernelRequest& request) {
    if (!applies_in_float32(request)) return Fit::no;
    const ConvGeometry& g = request.op_as<Convolution>().geometry();
    const Form form = form_of(request.node);
    const DirectConv conv(g, form, request.isa);
    if (!conv.is_feasible()) return Fit::no;
    if (g.output_pixels() == 0) return Fit::poor;
    const double cycles = (conv.cycles() + kLeastGain) / kClearGain;
    const TapConv taps(g, form == Form::transposed, request.isa);
    if (form != Form::from_planes && taps.is_feasible() && taps.cycles() < cycles) return Fit::poor;
    if (form == Form::transposed) return Fit::fair;
    if (form == Form::ordinary && g.group_inputs() == 1 && g.group_outputs() == 1)
      return cycles < depthwise_cycles(request) ? Fit::good : Fit::poor;
    const double plain = conv_gemm_cycles(request);
    if (cycles >= plain) return Fit::poor;
    return cycles < kShareWithWinograd * plain ? Fit::good : Fit::fair;
  }

  bool takes(const Call& call) const override {
    return ConvBandKernel::takes(call) && DirectConv(geometry_, form_, isa_).is_feasible();
  }

  void reshape(const Call& call) override {
    ConvBandKernel::reshape(call);
    conv_.emplace(geometry_, form_, isa_);
    work_ = kWorkPerCycle * conv_->cycles();
  }

  // A band cannot be interrupted.
  bool streams() const override {
    const auto rows = static_cast<double>(geometry_.batch * geometry_.height.output);
    return ConvBandKernel::streams() && work_ / rows <= kWorkPerSlice;
  }
  const WindowAxis* rows_of(size_t input) const override {
    return form_ == Form::from_planes && input == 0 ? nullptr : ConvBandKernel::rows_of(input);
  }
  // Each band copies all rows under it, so one whose windows overlap should have several.
  int64_t row_granule() const override {
    constexpr int64_t kRows = 4;
    const WindowAxis& h = geometry_.height;
    return (h.span() > h.stride ? kRows : 1) * (form_ == Form::transposed ? h.stride : 1);
  }
  size_t row_scratch_bytes(int64_t rows) const override { return conv_->scratch_bytes(rows); }
  void run_rows(const RowCall& call) const override {
    const Band band = band_of(call).as<float>();
    conv_->run(band, {0, conv_->tasks(band)});
  }

 private:
  static constexpr double kLeastGain = 4000;  // in cycles; tiny layers stay with the usual kernels
  // About what is left of conv_gemm's time where Winograd's kernels apply.
  static constexpr double kShareWithWinograd = 0.45;

  size_t packed_bytes() const override {
    return float_bytes(static_cast<size_t>(geometry_.taps() * geometry_.group_inputs()),
                       static_cast<size_t>(geometry_.output_channels));
  }
  void pack(const float* weights, void* packed, float*, const ThreadPool&) const override {
    conv_->pack(weights, static_cast<float*>(packed));
  }

  void convolve(const Call& call) override {
    const int64_t each = conv_->tasks(whole_image(call, 0).as<float>());
    const size_t scratch = align_up(row_scratch_bytes(geometry_.height.output));
    const auto run_range = [&](size_t begin, size_t end, size_t slot) {
      const Interval range{static_cast<int64_t>(begin), static_cast<int64_t>(end)};
      for (int64_t image = range.first / each; image * each < range.last; ++image) {
        Band band = whole_image(call, image).as<float>();
        band.scratch = call.scratch + slot * scratch;
        conv_->run(band, Interval{0, each}.mapped_into(range, image * each, 1));
      }
    };
    call.pool->for_ranges(static_cast<size_t>(geometry_.batch * each), work_, run_range);
  }

  Form form_;
  Isa isa_;
  std::optional<DirectConv> conv_;
};

constexpr Candidate kCandidates[] = {
    band_candidate<DirectConvKernel>("Conv", "conv_direct"),
    band_candidate<DirectConvKernel>("ConvFromPlanes", "conv_direct"),
    band_candidate<DirectConvKernel>("ConvTranspose", "conv_direct"),
};

}  // namespace

std::span<const Candidate> direct_convolution_candidates() { return kCandidates; }

}  // namespace skiff
