// XNNPACK's int8 with symmetric weights. It rounds in its own way, which
// differs between instruction sets.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/dispatch.h"
#include "kernels/xnnpack/convolution.h"
#include "kernels/xnnpack/integer_convolution.h"
#include "runtime/schedule/candidates/integer_linear.h"
#include "runtime/schedule/candidates/xnnpack_support.h"

namespace skiff {
namespace {

using Input = IntegerLinear::Input;

class XnnpackInteger final : public Kernel {
 public:
  explicit XnnpackInteger(const KernelRequest& request)
      : elementwise_(vector_kernels<IntegerElementwiseKernels>(request.isa)),
        result_(request.op_as<IntegerLinear>().result()),
        geometry_(request.op_as<IntegerLinear>().geometry()),
        created_(geometry_) {
    const ChannelTables tables(request);
    std::vector<int32_t> biases;
    std::vector<float> factors;
    for (const ChannelRule& rule : ChannelTables::rules(request)) {
      biases.push_back(rule.shift);
      factors.push_back(rule.factor);
    }
    const Buffer weights = Buffer::zeroed(request.input(Input::kWeights).bytes());
    const auto to_signed = [](int32_t value) { return static_cast<int8_t>(value - 128); };
    const ByteCoding& out = result_.coding;
    const xnnpack::IntegerParameters parameters{
        weights.as<int8_t>(), biases.data(),
        factors.data(),       to_signed(tables.x_coding.zero),
        to_signed(out.zero),  to_signed(out.low),
        to_signed(out.high)};
    const Key method = Key{}.with("xnnpack int8", xnnpack::packing_facts(geometry_));
    const auto share = [&](FunctionRef<Blob()> pack) {
      return tables.pack(request, method, [&](const IntegerWeights& given) {
        std::memcpy(weights.data(), given.bytes, weights.size());
        return pack();
      });
    };
    op_.emplace(geometry_, parameters, share);
  }

  static Fit fit(const KernelRequest& request) {
    const IntegerLinear& op = request.op_as<IntegerLinear>();
    const ByteCoding& out = op.result().coding;
    if (request.call.in().type != DType::i8 || request.call.in(Input::kWeights).type != DType::i8 ||
        op.result().kind != IntegerResult::Kind::bytes || out.flip == 0 || out.low >= out.high ||
        !op.geometry().is_planar() || !xnnpack::is_modest(op.geometry()) ||
        !ChannelTables::exist(request)) {
      return Fit::no;
    }
    // A poor fit loses to int8_conv unless an option or a limit decides, so spare the checks below.
    const Fit fit = xnnpack_fit(request, op.geometry());
    if (fit == Fit::poor && request.options.kernels.empty() &&
        !request.policy.has(Policy::profile) && request.policy.workspace_limit == UINT64_MAX) {
      return Fit::no;
    }
    const ChannelTables tables(request);
    const auto is_expressible = [](const ChannelRule& rule) {
      return rule.factor >= 0x1p-32F && rule.factor < 256 && std::abs(rule.offset) <= 0.25F;
    };
    const auto judge = [&] {
      const std::vector<ChannelRule> rules = ChannelTables::rules(request);
      const bool all = std::all_of(rules.begin(), rules.end(), is_expressible);
      return Blob::copy_of(&all, sizeof all);
    };
    // The answer is kept, since each choice of a kernel asks again.
    const Node& node = request.node;
    const Key question = Key{}.with("suits xnnpack int8", node.attributes.real("scale", 1),
                                    request.call.in(Input::kWeights).shape);
    if (std::count(tables.zeros.begin(), tables.zeros.end(), 128) != std::ssize(tables.zeros) ||
        !*request.pack(question, {node.input(Input::kBias), node.input(Input::kUnits)}, judge)
              .as<bool>()) {
      return Fit::no;
    }
    return fit;
  }

  bool takes(const Call&) const override { return xnnpack::can_reshape(created_, geometry_); }
  void reshape(const Call& call) override { op_->reshape(geometry_, *call.pool); }
  size_t scratch_bytes(const Call&) const override { return op_->scratch_bytes(); }

  void run(const Call& call) override {
    op_->run(call.in().as<int8_t>(), call.out().as<int8_t>(), call.scratch, *call.pool);
    if (!call.has_input(Input::kResidual)) return;
    auto* y = call.out().as<uint8_t>();
    elementwise_.binary(result_.addition, y, 1, call.in(Input::kResidual).as<uint8_t>(), 1,
                        static_cast<size_t>(call.out().elements()), y);
  }

 private:
  const IntegerElementwiseKernels& elementwise_;
  const IntegerResult& result_;
  const ConvGeometry& geometry_;
  ConvGeometry created_;
  std::optional<xnnpack::IntegerConvolution> op_;
};

constexpr Candidate candidate(std::string_view op, std::string_view name) {
  return {.op = op,
          .name = name,
          .source = Candidate::Source::xnnpack,
          .fit = XnnpackInteger::fit,
          .create = make_kernel<XnnpackInteger>,
          .packs = kPackedIntegerInputs,
          .reproducible = false};
}

constexpr Candidate kCandidates[] = {candidate("IntegerConv", "qc8_conv"),
                                     candidate("IntegerMatMul", "qc8_matmul")};

}  // namespace

std::span<const Candidate> xnnpack_integer_candidates() { return kCandidates; }

}  // namespace skiff
