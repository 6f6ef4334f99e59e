// Convolution as a matrix product, and depthwise convolution.
#include <algorithm>

#include "platform/interruption.h"
#include "runtime/schedule/candidates/band_kernel.h"

namespace skiff {
namespace {

// A pointwise convolution multiplies its input where it lies. Any other gathers the patches under
// a block of pixels first.
class GemmConv final : public ConvBandKernel {
 public:
  explicit GemmConv(const KernelRequest& request)
      : ConvBandKernel(request),
        from_planes_(request.node.op == "ConvFromPlanes"),
        gemm_(gemm_for(request, !from_planes_)),
        conv_(fastest_kernels<ConvKernels>(request.isa, gemm_.type)) {
    if (request.is_constant(1)) weights_ = packed_conv_weights(request, gemm_, geometry_.groups);
  }

  static Fit fit(const KernelRequest& request) { return applies(request) ? Fit::fair : Fit::no; }

  void reshape(const Call& call) override {
    ConvBandKernel::reshape(call);
    gathers_ = from_planes_ || !geometry_.is_pointwise();
    n_ = static_cast<size_t>(geometry_.group_outputs());
    k_ = static_cast<size_t>(geometry_.taps() * geometry_.group_inputs());
    group_floats_ = gemm_.packed_floats(n_, k_);
    // Patches stay in the first-level cache beside small weights. Large weights come from further
    // away for every block, so the blocks grow with them.
    block_ = std::clamp<size_t>(std::max(n_ / 2, 4096 / k_) / 24 * 24, 24, 120);
    // Small channel counts cost more in copies and stores than in products.
    work_ += 8.0 * static_cast<double>(call.out().elements());
    if (gathers_ && n_ < kColumnsForGathering)
      work_ *= static_cast<double>(kColumnsForGathering) / static_cast<double>(n_);
  }

  const WindowAxis* rows_of(size_t input) const override {
    return from_planes_ && input == 0 ? nullptr : ConvBandKernel::rows_of(input);
  }

  size_t row_scratch_bytes(int64_t rows) const override {
    const auto pixels = static_cast<size_t>(rows * geometry_.width.output);
    return gathers_ ? align_up(std::min(pixels, block_), 16) * k_ * gemm_.element.bytes() : 0;
  }

  void run_rows(const RowCall& call) const override {
    const int64_t width = geometry_.width.output;
    multiply(band_of(call), call.first * width, call.last * width, 0, SIZE_MAX);
  }

 private:
  static constexpr size_t kColumnsForGathering = 16;  // take as long as it does

  size_t packed_bytes() const override {
    return float_bytes(group_floats_, static_cast<size_t>(geometry_.groups), gemm_.type);
  }
  void pack(const float* weights, void* packed, float*, const ThreadPool& pool) const override {
    pack_into(
        gemm_,
        {weights, static_cast<size_t>(geometry_.groups), n_, k_, 1, static_cast<ptrdiff_t>(k_)},
        packed, pool);
  }

  void convolve(const Call& call) override {
    // Without a window, the whole batch is one image.
    const int64_t images = gathers_ ? geometry_.batch : 1;
    const ProductGrid grid{
        .images = static_cast<size_t>(images),
        .rows = static_cast<size_t>(geometry_.output_pixels() / images),
        .columns = n_,
        .panel_columns = gemm_.panel_columns,
        .columns_for_a = gathers_ ? kColumnsForGathering : ProductGrid().columns_for_a};
    const size_t scratch =
        align_up(row_scratch_bytes(geometry_.depth.output * geometry_.height.output));
    for_tiles(*call.pool, grid, work_, [&](const Tile& tile, size_t slot) {
      AnyBand band = whole_image(call, static_cast<int64_t>(tile.image));
      band.scratch = call.scratch + slot * scratch;
      multiply(band, static_cast<int64_t>(tile.first_row), static_cast<int64_t>(tile.last_row),
               tile.first_panel, tile.last_panel);
    });
  }

  // Pixels [first, last) of the image, which lie within the band.
  void multiply(const AnyBand& band, int64_t first, int64_t last, size_t first_panel,
                size_t last_panel) const {
    const ConvGeometry& g = geometry_;
    const ElementSize element = gemm_.element;
    const auto block = static_cast<int64_t>(block_);
    int64_t blocks = gathers_ ? (last - first + block - 1) / block : 1;
    for (int64_t count = 0; first < last; first += count, --blocks) {
      count = std::min(((last - first + blocks - 1) / blocks + 11) / 12 * 12, last - first);
      const int64_t pixel = first - band.first * g.width.output;
      const PatchRange patches{first, count, band.scratch};
      for (int64_t group = 0; group < g.groups; ++group) {
        const auto channel = static_cast<int64_t>(n_) * group;
        const int64_t offset = pixel * g.output_channels + channel;
        Gemm product{.m = static_cast<size_t>(count),
                     .n = n_,
                     .k = k_,
                     .a = patches.patches,
                     .a_row = static_cast<ptrdiff_t>(k_),
                     .b = element.at(weights_, group * group_floats_),
                     .bias = element.at(bias_, channel),
                     .residual = element.at(band.residual, offset),
                     .c = element.at(band.output, offset),
                     .c_row = static_cast<ptrdiff_t>(g.output_channels),
                     .activation = activation_,
                     .first_panel = first_panel,
                     .last_panel = last_panel};
        if (from_planes_) {
          product.a_row = 1;
          product.a_column = static_cast<ptrdiff_t>(align_up(product.m, 16));
          conv_.gather_planar_patches(g, band.input.at<float>(0), patches, product.a_column);
        } else if (gathers_) {
          conv_.gather_patches(g, band.input, group, patches);
        } else {
          product.a =
              element.at(band.input.at<void>(band.first), pixel * g.input_channels + group * k_);
          product.a_row = static_cast<ptrdiff_t>(g.input_channels);
        }
        gemm_.multiply(product);
      }
    }
  }

  bool from_planes_;
  GemmDriver gemm_;
  const ConvKernels& conv_;
  bool gathers_ = false;
  size_t n_ = 0, k_ = 0, group_floats_ = 0, block_ = 0;
};

class DepthwiseConv final : public ConvBandKernel {
 public:
  explicit DepthwiseConv(const KernelRequest& request)
      : ConvBandKernel(request),
        packer_(request.isa, request.call.out().type),
        kernels_(fastest_kernels<ConvKernels>(request.isa, packer_.type)) {
    pack_if_constant(request, Key{}.with("depthwise", packer_.type));
  }

  static Fit fit(const KernelRequest& request) {
    return applies(request) && suits(request.op_as<Convolution>().geometry()) ? Fit::good : Fit::no;
  }

  bool takes(const Call& call) const override {
    return ConvBandKernel::takes(call) && suits(geometry_);
  }
  void reshape(const Call& call) override {
    ConvBandKernel::reshape(call);
    work_ *= kSlowdown;
  }

  int64_t row_granule() const override {
    return geometry_.height.kernel == 3 ? kernels_.depthwise_rows : 1;
  }
  size_t row_scratch_bytes(int64_t) const override {
    return kernels_.depthwise_scratch_bytes(geometry_);
  }
  void run_rows(const RowCall& call) const override {
    kernels_.depthwise(geometry_, band_of(call));
  }

 private:
  static constexpr double kSlowdown = 3;  // it waits for loads

  static bool suits(const ConvGeometry& g) {
    const double row_work =
        static_cast<double>(g.width.output * g.output_channels) * static_cast<double>(g.taps());
    return g.group_inputs() == 1 && g.group_outputs() == 1 &&
           kSlowdown * row_work <= kMostUnbrokenWork;
  }

  size_t packed_bytes() const override {
    return float_bytes(static_cast<size_t>(geometry_.taps() + 1),
                       static_cast<size_t>(geometry_.input_channels), packer_.type);
  }
  void pack(const float* weights, void* packed, float*, const ThreadPool&) const override {
    pack_depthwise(packer_, geometry_, weights, packed);
  }

  GemmDriver packer_;
  const ConvKernels& kernels_;
};

constexpr Candidate kCandidates[] = {
    band_candidate<GemmConv>("Conv", "conv_gemm"),
    band_candidate<GemmConv>("ConvFromPlanes", "conv_from_planes"),
    {.op = "Conv",
     .name = "depthwise",
     .fit = DepthwiseConv::fit,
     .create = make_kernel<DepthwiseConv>,
     .packs = ConvBandKernel::kPacked},
};

}  // namespace

std::span<const Candidate> convolution_candidates() { return kCandidates; }

}  // namespace skiff
