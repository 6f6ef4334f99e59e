// XNNPACK's float32 convolutions and products.
#include <limits>

#include "kernels/dispatch.h"
#include "kernels/strided_copy.h"
#include "kernels/xnnpack/convolution.h"
#include "runtime/ops/matmul.h"
#include "runtime/schedule/candidates/band_kernel.h"
#include "runtime/schedule/candidates/xnnpack_support.h"

namespace skiff {
namespace {

// A matrix product is a pointwise convolution of one row of pixels.
ConvGeometry geometry_of(const Operator& op, bool is_product) {
  if (!is_product) return static_cast<const Convolution&>(op).geometry();
  const MatMulGeometry& product = static_cast<const MatMul&>(op).geometry();
  ConvGeometry geometry;
  geometry.width.input = geometry.width.output = product.m;
  geometry.input_channels = product.k;
  geometry.output_channels = product.n;
  return geometry;
}

// XNNPACK takes each phase's start off a transposed convolution's extent, unsigned.
bool has_every_phase(const ConvGeometry& g) {
  return g.height.output >= g.height.stride && g.width.output >= g.width.stride;
}

// A node as a convolution, and the strides with which its weights read as XNNPACK wants them.
struct AsConvolution {
  explicit AsConvolution(const KernelRequest& request)
      : transposed(request.node.op == "ConvTranspose"),
        geometry(geometry_of(request.op, request.node.op == "MatMul")) {
    if (request.node.op == "MatMul") {
      const MatMulGeometry& product = request.op_as<MatMul>().geometry();
      activation = request.op_as<MatMul>().activation();
      extents = {product.n, product.k};
      strides = {product.b_column, product.b_row};
      return;
    }
    activation = request.op_as<Convolution>().activation();
    const int64_t outputs = geometry.group_outputs();
    const int64_t inputs = geometry.group_inputs();
    const int64_t taps = geometry.taps();
    extents = {geometry.groups, outputs, taps, inputs};
    strides =
        transposed ? Shape{inputs * taps * outputs, 1, outputs, taps * outputs} : extents.strides();
  }

  bool transposed;
  ConvGeometry geometry;
  UnaryFunction activation;
  Shape extents, strides;
};

class XnnpackLinear final : public Kernel {
 public:
  explicit XnnpackLinear(const KernelRequest& request)
      : elementwise_(vector_kernels<UnaryKernels>(request.isa)),
        binary_(vector_kernels<BinaryKernels>(request.isa)),
        operator_(request.op),
        is_product_(request.node.op == "MatMul") {
    const AsConvolution node(request);
    transposed_ = node.transposed;
    created_ = node.geometry;
    after_ = Activation::of(node.activation);
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    xnnpack::FloatWeights weights{nullptr, nullptr, -kInfinity, kInfinity};
    if (after_.kind == UnaryKind::clamp && after_.alpha < after_.beta &&
        !request.call.has_input(kResidualInput)) {
      weights.low = after_.alpha;
      weights.high = after_.beta;
      after_ = {};
    }
    const Buffer ordered = Buffer::zeroed(request.input(1).bytes());
    weights.weights = ordered.as<float>();
    Blob bias;
    if (request.call.has_input(kBiasInput)) {
      const Blob stored = request.input(kBiasInput).value.load();
      bias = Blob::copy_of(stored.data, stored.size);
      weights.bias = bias.as<float>();
    }
    const ConvGeometry& g = node.geometry;
    const Key method = Key{}.with("xnnpack", request.node.op, node.strides,
                                  xnnpack::packing_facts(g), weights.low, weights.high);
    const auto share = [&](FunctionRef<Blob()> pack) {
      return request.pack(method, {request.node.input(1), request.node.input(kBiasInput)}, [&] {
        StridedCopy(node.extents, node.strides, node.extents.strides(), DType::f32)
            .run(LoadedConstant(request.input(1)).data, ordered.data());
        return pack();
      });
    };
    op_.emplace(g, node.transposed, weights, share);
  }

  static Fit fit(const KernelRequest& request) {
    const AsConvolution node(request);
    const ConvGeometry& g = node.geometry;
    // A transposed operand is one matrix only at some extents.
    const bool one_matrix = request.node.op != "MatMul" ||
                            (request.op_as<MatMul>().geometry().batch.elements() == 1 &&
                             request.op_as<MatMul>().geometry().a_column == 1 &&
                             !(request.dynamic && request.node.attributes.flag("transpose_a")));
    const auto suits = [](const WindowAxis& axis) { return -axis.pad_end < axis.stride; };
    const bool lacks_phase =
        node.transposed && !has_every_phase(g) && request.call.in().elements() != 0;
    if (!request.all_are(DType::f32) || !is_fast_float(request, node.activation) ||
        !request.is_constant(1) || !request.is_constant_or_absent(kBiasInput) || !g.is_planar() ||
        !one_matrix || !suits(g.height) || !suits(g.width) || lacks_phase ||
        !xnnpack::is_modest(g)) {
      return Fit::no;
    }
    return xnnpack_fit(request, g);
  }

  bool takes(const Call&) const override {
    const ConvGeometry g = geometry_of(operator_, is_product_);
    return xnnpack::can_reshape(created_, g) && (!transposed_ || has_every_phase(g));
  }
  void reshape(const Call& call) override {
    op_->reshape(geometry_of(operator_, is_product_), *call.pool);
  }
  size_t scratch_bytes(const Call&) const override { return op_->scratch_bytes(); }

  void run(const Call& call) override {
    float* y = call.out().as<float>();
    op_->run(call.in().as<float>(), y, call.scratch, *call.pool);
    const auto count = static_cast<size_t>(call.out().elements());
    if (const float* residual = floats_or_null(call, kResidualInput)) {
      binary_.binary(BinaryKind::add, {y}, {residual}, y, 1, count);
    }
    if (after_.kind != UnaryKind::identity) elementwise_.unary(after_, y, y, count);
  }

 private:
  const UnaryKernels& elementwise_;
  const BinaryKernels& binary_;
  const Operator& operator_;
  bool is_product_, transposed_;
  ConvGeometry created_;
  Activation after_;  // what XNNPACK cannot fuse
  std::optional<xnnpack::Convolution> op_;
};

constexpr Candidate linear(std::string_view op, std::string_view name) {
  return {.op = op,
          .name = name,
          .source = Candidate::Source::xnnpack,
          .fit = XnnpackLinear::fit,
          .create = make_kernel<XnnpackLinear>,
          .packs = input_set(1, kBiasInput)};
}

constexpr Candidate kCandidates[] = {
    linear("Conv", "conv"),
    linear("ConvTranspose", "transposed_conv"),
    linear("MatMul", "matmul"),
};

}  // namespace

std::span<const Candidate> xnnpack_float_candidates() { return kCandidates; }

}  // namespace skiff
