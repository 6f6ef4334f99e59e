// Output rows that are equal modulo the stride meet the same taps, so each such phase is an
// ordinary convolution of stride 1. Its channels are `stride` neighbouring output pixels.
#include <algorithm>
#include <cstring>

#include "platform/interruption.h"
#include "runtime/schedule/candidates/band_kernel.h"

namespace skiff {
namespace {

// Of one output row. Most of it may go to padding, which the node's multiply-adds leave out.
double row_work(const ConvGeometry& g) {
  const WindowAxis height = phase_axis(g.height), width = phase_axis(g.width);
  return static_cast<double>(width.output) *
         static_cast<double>(height.kernel * width.kernel * g.input_channels) *
         static_cast<double>(g.width.stride * g.output_channels + 32);
}

class TransposedConv final : public ConvBandKernel {
 public:
  explicit TransposedConv(const KernelRequest& request)
      : ConvBandKernel(request),
        gemm_(gemm_for(request)),
        conv_(fastest_kernels<ConvKernels>(request.isa, gemm_.type)),
        elementwise_(fastest_kernels<UnaryKernels>(request.isa, gemm_.type)),
        binary_(fastest_kernels<BinaryKernels>(request.isa, gemm_.type)) {
    find_phases();
    n_ = static_cast<size_t>(geometry_.width.stride * geometry_.output_channels);
    k_ = static_cast<size_t>(phase_.taps() * geometry_.input_channels);
    block_ = std::clamp<int64_t>(static_cast<int64_t>(n_) / 2, 48, 120);
    const Key method =
        packing_key(gemm_, "transposed").with(geometry_.height.stride, geometry_.width.stride);
    const auto pack = [&] {
      return pack_phases(gemm_, geometry_, LoadedConstant(request.input(1)).as<float>(),
                         *request.call.pool);
    };
    weights_ = request.pack(method, {request.node.input(1)}, pack).data;
    for (int64_t pixel = 0; bias_ != nullptr && pixel < geometry_.width.stride; ++pixel) {
      const auto* const bytes = static_cast<const std::byte*>(bias_);
      wide_bias_.insert(wide_bias_.end(), bytes, bytes + request.call.in(kBiasInput).bytes());
    }
  }

  static Fit fit(const KernelRequest& request) {
    const ConvGeometry& g = request.op_as<Convolution>().geometry();
    const auto suits = [](const WindowAxis& axis) {
      return axis.dilation == 1 && axis.stride <= 64;
    };
    // A stride beyond the kernel fills the packed weights with zeros.
    const auto spread = [](const WindowAxis& axis) {
      return static_cast<double>(axis.stride) /
             static_cast<double>(std::min(axis.stride, axis.kernel));
    };
    const double growth = spread(g.height) * spread(g.width);
    const bool stays_small =
        growth <= 4 || growth * static_cast<double>(request.call.in(1).elements()) <= 1 << 22;
    const bool fits = applies(request) && has_constant_weights(request) && stays_small &&
                      request.call.out().rank() <= 4 && g.groups == 1 && suits(g.height) &&
                      suits(g.width) && row_work(g) <= kMostUnbrokenWork;
    return fits ? Fit::good : Fit::no;
  }

  bool takes(const Call& call) const override {
    return ConvBandKernel::takes(call) && row_work(geometry_) <= kMostUnbrokenWork;
  }

  void reshape(const Call& call) override {
    ConvBandKernel::reshape(call);
    find_phases();
    work_ = row_work(geometry_) * static_cast<double>(geometry_.batch * geometry_.height.output);
    const auto tiles = [](const WindowAxis& axis) {
      return axis.kernel == axis.stride && axis.pad_begin == 0 &&
             axis.output == axis.input * axis.stride;
    };
    is_direct_ = tiles(geometry_.height) && tiles(geometry_.width) && geometry_.width.input >= 24;
  }

  size_t row_scratch_bytes(int64_t) const override {
    return float_bytes(k_ + n_, block_, gemm_.type);
  }

  void run_rows(const RowCall& call) const override {
    const WindowAxis& h = geometry_.height;
    const AnyBand band = band_of(call);
    const int64_t width = phase_.width.output;
    for (int64_t y = band.first; y < std::min(band.first + h.stride, band.last); ++y) {
      const int64_t first = (y + h.pad_begin) / h.stride * width;
      const int64_t last = first + (band.last - y + h.stride - 1) / h.stride * width;
      const int64_t block = is_direct_ ? width : block_;
      for (int64_t pixel = first; pixel < last; pixel += block) {
        multiply(band, (y + h.pad_begin) % h.stride, pixel, std::min(block, last - pixel));
      }
    }
    const size_t count =
        (band.last - band.first) * geometry_.width.output * geometry_.output_channels;
    if (band.residual != nullptr) {
      binary_.binary(BinaryKind::add, {band.output}, {band.residual}, band.output, 1, count);
    }
    if (activation_.kind != UnaryKind::identity) {
      elementwise_.unary(activation_, band.output, band.output, count);
    }
  }

 private:
  void find_phases() {
    phase_ = geometry_;
    phase_.height = phase_axis(geometry_.height);
    phase_.width = phase_axis(geometry_.width);
  }

  void multiply(const AnyBand& band, int64_t phase, int64_t first, int64_t count) const {
    const ConvGeometry& g = geometry_;
    const ElementSize element = gemm_.element;
    void* const patches = band.scratch;
    void* const products = element.at(patches, block_ * k_);
    Gemm product{.m = static_cast<size_t>(count),
                 .n = n_,
                 .k = k_,
                 .a = patches,
                 .a_row = static_cast<ptrdiff_t>(k_),
                 .b = element.at(weights_, phase * gemm_.packed_floats(n_, k_)),
                 .bias = bias_ != nullptr ? wide_bias_.data() : nullptr,
                 .c = products,
                 .c_row = static_cast<ptrdiff_t>(n_)};
    if (is_direct_) {
      const int64_t row = first / count;
      product.a = band.input.at<void>(row);
      product.c =
          element.at(band.output, (row * g.height.stride + phase - band.first) * count * n_);
      return gemm_.multiply(product);
    }
    conv_.gather_patches(phase_, band.input, 0, {first, count, patches});
    gemm_.multiply(product);
    for (int64_t done = 0, run = 0; done < count; done += run) {
      const int64_t q = (first + done) % phase_.width.output;
      const int64_t y =
          (first + done) / phase_.width.output * g.height.stride + phase - g.height.pad_begin;
      run = std::min(count - done, phase_.width.output - q);
      const int64_t start = q * g.width.stride - g.width.pad_begin;
      const int64_t begin = std::max<int64_t>(start, 0);
      const int64_t end = std::min(start + run * g.width.stride, g.width.output);
      if (begin >= end) continue;
      std::memcpy(
          element.at(band.output, ((y - band.first) * g.width.output + begin) * g.output_channels),
          element.at(products, done * n_ + (begin - start) * g.output_channels),
          (end - begin) * g.output_channels * element.bytes());
    }
  }

  GemmDriver gemm_;
  const ConvKernels& conv_;
  const UnaryKernels& elementwise_;
  const BinaryKernels& binary_;
  ConvGeometry phase_;
  size_t n_, k_;
  int64_t block_;
  bool is_direct_ = false;  // an input row times a phase's weights is an output row
  std::vector<std::byte> wide_bias_;
};

constexpr Candidate kCandidates[] = {
    {.op = "ConvTranspose",
     .name = "transposed_conv",
     .fit = TransposedConv::fit,
     .create = make_kernel<TransposedConv>,
     .packs = ConvBandKernel::kPacked},
};

}  // namespace

std::span<const Candidate> transposed_convolution_candidates() { return kCandidates; }

}  // namespace skiff
