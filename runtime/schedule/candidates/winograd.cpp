#include <algorithm>
#include <cmath>

#include "kernels/dispatch.h"
#include "kernels/tap_convolution.h"
#include "runtime/schedule/candidates/band_kernel.h"
#include "runtime/schedule/candidates/gemm_support.h"

namespace skiff {
namespace {

constexpr double kWeightBytesPerCycle = 6;

// An estimate in cycles, for a core with two vector multiply-adds a cycle. Tile 0 is the plain
// matrix product. A larger tile multiplies less, but its larger weights take longer to arrive.
double estimated_cycles(const KernelRequest& request, int tile) {
  const ConvGeometry& g = request.op_as<Convolution>().geometry();
  const GemmDriver gemm = gemm_for(request);
  const size_t lanes = gemm.lanes;
  const auto vectors = [&](int64_t count) {
    return std::ceil(static_cast<double>(count) / static_cast<double>(lanes));
  };
  const auto tiles_in = [&](const WindowAxis& axis) {
    if (tile == 0) return static_cast<double>(axis.output);
    const int64_t period = tile * axis.dilation;
    const int64_t whole_periods = axis.output / period;
    return static_cast<double>(whole_periods * axis.dilation +
                               std::min(axis.output % period, axis.dilation));
  };
  const double points = tile == 0 ? 9 : (tile + 2) * (tile + 2);
  double values =
      points * static_cast<double>(g.depth.output) * tiles_in(g.height) * tiles_in(g.width);
  // conv_taps skips the padding, of which depth and dilation can bring much.
  if (tile == 0 && gemm.type == DType::f32) {
    values *= share_outside_padding(g.depth);
    for (const WindowAxis& axis : {g.height, g.width})
      values *= axis.dilation == 1 ? 1 : share_outside_padding(axis);
  }
  const auto planes = static_cast<double>(g.depth.kernel);
  const double pairs = planes * static_cast<double>(g.input_channels) * vectors(g.output_channels);
  const double products = values * pairs / (gemm.operands() == Operands::bf16 ? 4 : 2);
  // Weights that are widened on the way take as long as those in float32.
  const size_t weight_size =
      gemm.operands() == Operands::f32 ? sizeof(float) : gemm.element.bytes();
  const double memory =
      points * pairs * static_cast<double>(lanes * weight_size) / kWeightBytesPerCycle;
  const double inputs = planes * vectors(g.input_channels);
  const double moves =
      tile == 0 ? 1.5 * inputs : (2 + 0.4 * tile) * (inputs + vectors(g.output_channels) + 1);
  // Computed weights are transformed and written in each run.
  const double packing = request.is_constant(1) ? 0 : memory;
  return std::max(products, memory) + 0.3 * std::min(products, memory) + values * moves + packing;
}

// Rounding errors grow about threefold from one size of tile to the next. These keep a layer's near
// 1%.
int largest_tile(DType type) { return type == DType::f32 ? 6 : (type == DType::f16 ? 4 : 2); }

class WinogradConv final : public ConvBandKernel {
 public:
  WinogradConv(const KernelRequest& request, int tile)
      : ConvBandKernel(request),
        gemm_(gemm_for(request)),
        kernels_(fastest_kernels<WinogradKernels>(request.isa, gemm_.type)),
        packing_(vector_kernels<WinogradPacking>(request.isa)),
        tile_(tile) {
    pack_if_constant(request, packing_key(gemm_, "winograd").with(tile));
  }

  static Fit fit(const KernelRequest& request, int tile) {
    const int largest = largest_tile(request.call.out().type);
    if (tile > largest || !applies(request) || !suits(request.op_as<Convolution>().geometry()))
      return Fit::no;
    for (int other = 0; other <= largest; other += 2) {
      if (estimated_cycles(request, other) < estimated_cycles(request, tile)) return Fit::poor;
    }
    return Fit::good;
  }

  bool takes(const Call& call) const override {
    return ConvBandKernel::takes(call) && suits(geometry_);
  }

  int64_t row_granule() const override { return tile_ * geometry_.height.dilation; }
  size_t row_scratch_bytes(int64_t rows) const override {
    return kernels_.scratch_bytes(geometry_, tile_, rows);
  }
  void run_rows(const RowCall& call) const override {
    kernels_.run(gemm_, geometry_, tile_, band_of(call), 0, chunks());
  }

 private:
  static bool suits(const ConvGeometry& g) {
    // A row of tiles is the least that a thread takes and that a stream holds.
    constexpr int64_t kMostDilation = 32, kMostPlanes = 16;
    const auto has_window = [](const WindowAxis& axis) {
      return axis.kernel == 3 && axis.stride == 1 && axis.dilation <= kMostDilation;
    };
    return g.groups == 1 && has_window(g.height) && has_window(g.width) &&
           g.depth.kernel <= kMostPlanes;
  }

  size_t packed_bytes() const override { return winograd_packed_bytes(gemm_, geometry_, tile_); }
  size_t packing_scratch_bytes(const ThreadPool& pool) const override {
    return winograd_packing_bytes(geometry_, pool);
  }
  void pack(const float* weights, void* packed, float* scratch,
            const ThreadPool& pool) const override {
    pack_winograd(gemm_, packing_, geometry_, tile_, weights, packed, scratch, pool);
  }

  void convolve(const Call& call) override {
    const ConvGeometry& g = geometry_;
    // The grid counts each plane up to whole tiles, so that no thread's part starts within one.
    const int64_t height = g.height.output, granule = row_granule();
    const int64_t plane_rows = (height + granule - 1) / granule * granule;
    ProductGrid grid = winograd_grid(g, static_cast<size_t>(tile_), WinogradKernels::kChunk);
    grid.rows += static_cast<size_t>((g.depth.output - 1) * plane_rows * g.width.output);
    grid.row_granule = static_cast<size_t>(granule * g.width.output);
    const auto row_at = [&](size_t pixel) {
      const int64_t row = static_cast<int64_t>(pixel) / g.width.output;
      return row / plane_rows * height + row % plane_rows;
    };
    const size_t scratch = align_up(row_scratch_bytes(g.depth.output * height));
    for_tiles(*call.pool, grid, work_, [&](const Tile& part, size_t slot) {
      AnyBand band = whole_image(call, static_cast<int64_t>(part.image));
      band.first = row_at(part.first_row);
      band.last = row_at(part.last_row);
      const int64_t offset = band.first * g.width.output * g.output_channels;
      band.output = gemm_.element.at(band.output, offset);
      band.residual = gemm_.element.at(band.residual, offset);
      band.scratch = call.scratch + slot * scratch;
      kernels_.run(gemm_, geometry_, tile_, band, static_cast<int64_t>(part.first_panel),
                   static_cast<int64_t>(part.last_panel));
    });
  }

  int64_t chunks() const {
    return (geometry_.output_channels + WinogradKernels::kChunk - 1) / WinogradKernels::kChunk;
  }

  GemmDriver gemm_;
  const WinogradKernels& kernels_;
  const WinogradPacking& packing_;
  int tile_;
};

// Conv and ConvTranspose along one axis.
class WinogradConv1d final : public ConvBandKernel {
 public:
  explicit WinogradConv1d(const KernelRequest& request)
      : ConvBandKernel(request),
        gemm_(request.isa),
        kernels_(vector_kernels<Winograd1dKernels>(request.isa)),
        form_(Winograd1d::of(geometry_, transposed_)) {
    const auto pack = [&] {
      const LoadedConstant given(request.input(1));
      const Buffer phases =
          transposed_ ? phase_weights(gemm_, geometry_, 0, given.as<float>()) : Buffer();
      return pack_winograd_1d(gemm_, kernels_, form_,
                              transposed_ ? phases.as<float>() : given.as<float>(),
                              *request.call.pool);
    };
    const Key method = Key{}.with("winograd1d", transposed_, geometry_.width.stride, form_.groups);
    weights_ = request.pack(method, {request.node.input(1)}, pack).as<float>();
    if (!transposed_ || bias_ == nullptr) return;
    wide_bias_ = Buffer(float_bytes(static_cast<size_t>(form_.outputs), 1));
    for (int64_t column = 0; column < form_.outputs; ++column)
      wide_bias_.as<float>()[column] =
          static_cast<const float*>(bias_)[column % geometry_.output_channels];
    bias_ = wide_bias_.as<float>();
  }

  static Fit fit(const KernelRequest& request) {
    const ConvGeometry& g = request.op_as<Convolution>().geometry();
    const bool transposed = request.node.op == "ConvTranspose";
    // Taps must overlap those of the next output, or there is nothing to share.
    if (!applies_in_float32(request) || !has_constant_weights(request) ||
        request.call.out().rank() != 3 || g.width.kernel <= g.width.stride ||
        g.width.dilation > 4096 || g.width.stride > (transposed ? 1024 : 64) ||
        (g.groups > 1 && g.group_inputs() == 1) ||
        (transposed && (g.groups != 1 || g.width.dilation != 1))) {
      return Fit::no;
    }
    return gains(request, Winograd1d::of(g, transposed), g.batch) ? Fit::good : Fit::poor;
  }

  void reshape(const Call& call) override {
    ConvBandKernel::reshape(call);
    form_ = Winograd1d::of(geometry_, transposed_);
    work_ = Winograd1d::kPoints * static_cast<double>(tiles() * form_.groups) *
            static_cast<double>(form_.segments * form_.inputs + 16) *
            static_cast<double>(form_.outputs + 16);
  }

  size_t row_scratch_bytes(int64_t) const override {
    return winograd_1d_scratch_bytes(gemm_, form_, tiles());
  }
  // A line is one row.
  void run_rows(const RowCall& call) const override {
    Band band = band_of(call).as<float>();
    band.last = form_.line_tiles;
    run_winograd_1d(gemm_, kernels_, form_, band);
  }

 private:
  void convolve(const Call& call) override {
    const size_t scratch = align_up(row_scratch_bytes(1));
    const ProductGrid grid{
        .rows = static_cast<size_t>(tiles()), .row_granule = 1, .columns = 1, .panel_columns = 1};
    for_tiles(*call.pool, grid, work_, [&](const Tile& tile, size_t slot) {
      Band band = whole_image(call, 0).as<float>();
      band.first = static_cast<int64_t>(tile.first_row);
      band.last = static_cast<int64_t>(tile.last_row);
      band.scratch = call.scratch + slot * scratch;
      run_winograd_1d(gemm_, kernels_, form_, band);
    });
  }

  // By an estimate in cycles, as for two axes.
  static bool gains(const KernelRequest& request, const Winograd1d& w, int64_t batch) {
    const auto lanes = static_cast<double>(GemmDriver(request.isa).lanes);
    const double inputs = std::ceil(static_cast<double>(w.inputs) / lanes);
    const double outputs = std::ceil(static_cast<double>(w.outputs) / lanes);
    const double pairs = static_cast<double>(w.inputs) * outputs;
    const double tap_bytes = pairs * lanes * sizeof(float);
    const auto taps = static_cast<double>(w.axis.kernel);
    const double points = Winograd1d::kPoints * static_cast<double>(w.segments);
    // Short kernels gain least, and their weights grow most. Large ones are worth that memory only
    // on a long line, and a length that the run computes may be a guess.
    const Extent length = request.input(0).shape[1];
    const bool is_long = w.axis.output >= 1024 &&
                         (!is_symbolic(length) || request.graph.symbols->stage_of(length) == 0);
    if (points > 2 * taps && points * tap_bytes > 4 << 20 && !is_long) return false;
    const double arrival = tap_bytes / kWeightBytesPerCycle;
    const double plain =
        taps * (arrival + static_cast<double>(batch * w.axis.output) * (pairs / 2 + inputs));
    const double tiled =
        points * arrival + static_cast<double>(batch * w.line_tiles) *
                               (points * (pairs / 2 + 3 * inputs + 2) + 40 * outputs);
    return tiled < 0.9 * plain;
  }

  int64_t tiles() const { return geometry_.batch * form_.line_tiles; }

  GemmDriver gemm_;
  const Winograd1dKernels& kernels_;
  Winograd1d form_;
  Buffer wide_bias_;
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

constexpr Candidate kCandidates[] = {
    with_tile<2>("winograd2"),
    with_tile<4>("winograd4"),
    with_tile<6>("winograd6"),
    band_candidate<WinogradConv1d>("Conv", "winograd1d"),
    band_candidate<WinogradConv1d>("ConvTranspose", "winograd1d"),
};

}  // namespace

std::span<const Candidate> winograd_candidates() { return kCandidates; }

}  // namespace skiff
