// Matrix products and pointwise convolutions with large constant weights, on kernels/paired_gemm.h.
#include "kernels/paired_gemm.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "platform/cpu.h"
#include "platform/interruption.h"
#include "runtime/ops/matmul.h"
#include "runtime/schedule/candidates/band_kernel.h"

namespace skiff {
namespace {

// Weights that turn out not to suit the paired product are packed for the ordinary one.
class PairedWeights {
 public:
  PairedWeights(const KernelRequest& request, int64_t n, int64_t k, int64_t b_row, int64_t b_column)
      : paired_(float_kernels<PairedGemmKernels>(request.isa)),
        ordinary_(float_kernels<GemmKernels>(request.isa)),
        n_(static_cast<size_t>(n)),
        k_(static_cast<size_t>(k)) {
    const auto pack = [&] {
      const LoadedConstant b(request.input(1));
      const Buffer packed(float_bytes(
          kHeader + std::max(paired_.packed_floats(n_, k_), ordinary_.packed_floats(n_, k_)), 1));
      float* const body = packed.as<float>() + kHeader;
      const auto row = static_cast<ptrdiff_t>(b_row);
      const auto column = static_cast<ptrdiff_t>(b_column);
      const bool suits = paired_.pack(n_, k_, b.as<float>(), row, column, body);
      if (!suits) ordinary_.pack(n_, k_, b.as<float>(), row, column, body, 0, SIZE_MAX);
      std::fill_n(packed.as<float>(), kHeader, suits ? 1.0F : 0.0F);
      return packed;
    };
    packed_ =
        request.pack(Key{}.with("paired_gemm", n, b_row, b_column), {request.node.input(1)}, pack)
            .as<float>();
  }

  // Balancing a row of the input is paid once for all columns, and undoing it once for all the
  // depth.
  static Fit fit(const KernelRequest& request, int64_t n, int64_t k) {
    if (!request.is_constant(1) || n == 0 || k == 0) return Fit::no;
    const bool is_wide =
        float_isa(request.isa) == Isa::avx2 || float_isa(request.isa) == Isa::avx512;
    const bool may_gain = is_wide && n >= 128 && k >= 96 && n * k >= 49152 &&
                          request.input(1).compact == kAbsent && has_separate_adders();
    // It loses as much while the core's other hardware thread is busy, which only a timing shows.
    const bool is_named = request.options.kernels.find("paired_") != std::string::npos;
    return may_gain || is_named ? Fit::poor : Fit::no;
  }

  size_t scratch_bytes(size_t rows) const {
    return align_up(paired_.scratch_floats(rows, k_) * sizeof(float));
  }

  // Rows [first, last) of a product whose matrices are dense.
  void multiply(Gemm product, size_t first, size_t last, bool spare_last_row,
                std::byte* scratch) const {
    product.m = last - first;
    product.n = n_;
    product.k = k_;
    product.a += first * k_;
    product.a_row = static_cast<ptrdiff_t>(k_);
    product.b = packed_ + kHeader;
    if (product.residual != nullptr) product.residual += first * n_;
    product.c += first * n_;
    product.c_row = static_cast<ptrdiff_t>(n_);
    if (packed_[0] == 0) return ordinary_.multiply(product);
    paired_.multiply(product, spare_last_row, reinterpret_cast<float*>(scratch));
  }

  // All `rows`, on threads that each have scratch_bytes(rows) of `call.scratch`.
  void multiply_in_parallel(const Gemm& product, size_t rows, bool spare_last_row,
                            const Call& call) const {
    const GemmSplit split(packed_[0] == 0 ? ordinary_.panel_columns : paired_.panel_columns, rows,
                          n_, threads(rows, call));
    const auto tile_edge = [&](size_t row) {
      return row == rows ? row : row - row % PairedGemmKernels::kTileRows;
    };
    call.pool->for_each(split.parts(), work(rows), [&](size_t part, size_t) {
      Gemm share = product;
      share.first_panel = split.first_panel(part);
      if (split.last_panel(part) < split.panels) share.last_panel = split.last_panel(part);
      const auto multiply_rows = [&](size_t begin, size_t end) {
        const size_t first = tile_edge(begin);
        const size_t last = tile_edge(end);
        if (first < last)
          multiply(share, first, last, spare_last_row, call.scratch + part * scratch_bytes(rows));
      };
      for_slices(split.first_row(part), split.last_row(part),
                 work(rows) / static_cast<double>(split.parts()), multiply_rows);
    });
  }
  size_t threads(size_t rows, const Call& call) const {
    return static_cast<size_t>(call.pool->threads_for(work(rows)));
  }

 private:
  static constexpr size_t kHeader = 16;  // says which product the weights are packed for

  // Reading the weights costs about as much as three more rows.
  double work(size_t rows) const {
    return static_cast<double>(rows + 3) * static_cast<double>(n_ * k_);
  }

  const PairedGemmKernels& paired_;
  const GemmKernels& ordinary_;
  size_t n_, k_;
  const float* packed_ = nullptr;
};

// The choice does not depend on the number of rows, so a new length packs nothing again.
class PairedMatMul final : public Kernel {
 public:
  explicit PairedMatMul(const KernelRequest& request)
      : geometry_(request.op_as<MatMul>().geometry()),
        activation_(Activation::of(request.op_as<MatMul>().activation())),
        weights_(request, geometry_.n, geometry_.k, geometry_.b_row, geometry_.b_column) {}

  static Fit fit(const KernelRequest& request) {
    const auto& op = request.op_as<MatMul>();
    const MatMulGeometry& g = op.geometry();
    const bool fits = is_fast_float(request, op.activation()) && g.batch.empty() &&
                      !request.node.attributes.flag("transpose_a");
    return fits ? PairedWeights::fit(request, g.n, g.k) : Fit::no;
  }

  size_t scratch_bytes(const Call& call) const override {
    return weights_.scratch_bytes(rows()) * weights_.threads(rows(), call);
  }

  void run(const Call& call) override {
    weights_.multiply_in_parallel({.a = call.in().as<float>(),
                                   .bias = floats_or_null(call, kBiasInput),
                                   .residual = floats_or_null(call, kResidualInput),
                                   .c = call.out().as<float>(),
                                   .activation = activation_},
                                  rows(), true, call);
  }

 private:
  size_t rows() const { return static_cast<size_t>(geometry_.m); }

  const MatMulGeometry& geometry_;
  Activation activation_;
  PairedWeights weights_;
};

class PairedConv final : public ConvBandKernel {
 public:
  explicit PairedConv(const KernelRequest& request)
      : ConvBandKernel(request),
        paired_(request, geometry_.output_channels, geometry_.input_channels, 1,
                geometry_.input_channels) {}

  static Fit fit(const KernelRequest& request) {
    const ConvGeometry& g = request.op_as<Convolution>().geometry();
    const bool fits =
        applies(request) && g.is_pointwise() && g.groups == 1 && g.output_pixels() > g.batch;
    return fits ? PairedWeights::fit(request, g.output_channels, g.input_channels) : Fit::no;
  }

  size_t row_scratch_bytes(int64_t rows) const override {
    return paired_.scratch_bytes(static_cast<size_t>(rows * geometry_.width.output));
  }
  void run_rows(const RowCall& call) const override {
    const Band band = band_of(call);
    paired_.multiply(product(band), 0,
                     static_cast<size_t>((call.last - call.first) * geometry_.width.output), false,
                     call.scratch);
  }

  size_t scratch_bytes(const Call& call) const override {
    return paired_.scratch_bytes(pixels()) * paired_.threads(pixels(), call);
  }
  void run(const Call& call) override {
    paired_.multiply_in_parallel(product(whole_image(call, 0)), pixels(), false, call);
  }

 private:
  size_t pixels() const { return static_cast<size_t>(geometry_.output_pixels()); }
  Gemm product(const Band& band) const {
    return {.a = band.input.at<float>(band.first),
            .bias = bias_,
            .residual = band.residual,
            .c = band.output,
            .activation = activation_};
  }

  PairedWeights paired_;
};

constexpr Candidate kCandidates[] = {
    {.op = "MatMul",
     .name = "paired_gemm",
     .fit = PairedMatMul::fit,
     .create = make_kernel<PairedMatMul>,
     .packs = input_set(1),
     .in_place = input_set(kResidualInput)},
    {.op = "Conv",
     .name = "paired_conv",
     .fit = PairedConv::fit,
     .create = make_kernel<PairedConv>,
     .packs = ConvBandKernel::kPacked,
     .in_place = input_set(kResidualInput)},
};

}  // namespace

std::span<const Candidate> paired_gemm_candidates() { return kCandidates; }

}  // namespace skiff
