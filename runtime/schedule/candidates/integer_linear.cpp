#include "runtime/schedule/candidates/integer_linear.h"

#include <algorithm>
#include <utility>

#include "kernels/dispatch.h"
#include "kernels/float_elementwise.h"
#include "kernels/integer_packing.h"
#include "kernels/selection.h"
#include "kernels/tiling.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {
namespace {

using Input = IntegerLinear::Input;

// What a method needs of the extents.
bool suits(IntegerMethodKind kind, const ConvGeometry& g) {
  if (kind == IntegerMethodKind::product) return true;
  // Depthwise stages a whole row, its padding included.
  const int64_t columns = (g.width.output - 1) * g.width.stride + g.width.span();
  return g.is_planar() &&
         (kind == IntegerMethodKind::winograd || columns <= (1 << 18) / g.height.kernel);
}

// Whether the 3x3 kernel of aarch64 takes all of a depthwise layer, on every core.
bool is_plain_3x3(const KernelRequest& request, const ChannelTables& tables) {
  constexpr int64_t kChannelsAtOnce = 8;
  const IntegerLinear& op = request.op_as<IntegerLinear>();
  const ConvGeometry& g = op.geometry();
  const auto is_plain = [&](const WindowAxis& a) {
    return a.kernel == 3 && a.dilation == 1 && a.stride == g.width.stride;
  };
  return is_plain(g.height) && is_plain(g.width) && g.width.stride <= 2 && g.width.pad_begin <= 1 &&
         g.output_channels % kChannelsAtOnce == 0 && request.call.in().type == DType::i8 &&
         op.result().kind == IntegerResult::Kind::bytes &&
         !request.call.has_input(Input::kResidual) &&
         std::count(tables.zeros.begin(), tables.zeros.end(), 128) == std::ssize(tables.zeros);
}

// Null where there is no activation left to apply.
const UnaryKernels* late_kernels(const KernelRequest& request) {
  if (request.op_as<IntegerLinear>().late_activation().kind == UnaryKind::identity) return nullptr;
  use(Component::late_activations);
  return &vector_kernels<UnaryKernels>(request.isa);
}

class FastIntegerLinear final : public RowKernel {
 public:
  FastIntegerLinear(const KernelRequest& request, IntegerMethodKind kind,
                    const ChannelTables& tables)
      : op_(request.op_as<IntegerLinear>()),
        g_(op_.geometry()),
        kind_(kind),
        packing_(request.isa, kind, g_, tables.zeros, request.node.op == "IntegerMatMul"),
        elementwise_(late_kernels(request)),
        x_coding_(tables.x_coding),
        y_element_(element_size(request.call.out().type)),
        residual_element_(request.call.has_input(Input::kResidual) ? y_element_ : 0),
        // Narrower rows can fill the staging area better.
        least_scratch_(request.dynamic && kind == IntegerMethodKind::depthwise ? kStagedBytes : 0),
        streams_(request.node.op == "IntegerConv" && request.call.out().rank() == 4 &&
                 x_coding_.zero >= 0 && !request.call.has_input(Input::kScale)),
        has_wide_dot_product_(includes(request.isa, Isa::avx512vnni)) {
    if (kind == IntegerMethodKind::depthwise && !is_plain_3x3(request, tables))
      use(Component::general_depthwise);
    const auto pack = [&](const IntegerWeights& weights) -> Blob {
      return packing_.pack(weights, x_coding_.zero, *request.call.pool,
                           [&](size_t bytes) { return request.weights.allocate(bytes); });
    };
    packed_ =
        tables
            .pack(request,
                  Key{}.with("integer", kind, request.node.op == "IntegerMatMul", g_.groups), pack)
            .data;
  }

  bool takes(const Call& /*call*/) const override { return suits(kind_, g_); }

  void reshape(const Call& call) override {
    same_rows_ = {g_.height.output, g_.height.output};
    // A multiply-add takes half the time of a float one, and a result that of sixteen.
    work_ = op_.multiply_adds(call) / 2 + 16 * static_cast<double>(call.out().elements());
    if (has_wide_dot_product_) work_ /= 2;
  }

  bool streams() const override { return streams_; }
  const WindowAxis* rows_of(size_t input) const override {
    if (input == Input::kX) return &g_.height;
    return input == Input::kResidual && residual_element_ != 0 ? &same_rows_ : nullptr;
  }
  int64_t row_granule() const override { return packing_.method().row_granule; }
  size_t row_scratch_bytes(int64_t rows) const override {
    const auto pixels = static_cast<size_t>(rows * g_.width.output);
    return std::max(least_scratch_,
                    packing_.method().scratch_bytes(g_, packing_.group(packed_, 0), pixels));
  }

  void run_rows(const RowCall& call) const override {
    const auto width = static_cast<size_t>(g_.width.output);
    IntegerJob job{.geometry = &g_,
                   .result = &op_.result(),
                   .x = call.inputs[Input::kX],
                   .x_coding = x_coding_,
                   .first_pixel = static_cast<size_t>(call.first) * width,
                   .last_pixel = static_cast<size_t>(call.last) * width,
                   .last_channel = packing_.channels(),
                   .y = call.output.at<void>(call.first),
                   .scratch = call.scratch};
    if (residual_element_ != 0) job.residual = call.inputs[Input::kResidual].at<void>(call.first);
    run_groups(job);
  }

  size_t scratch_bytes(const Call& call) const override {
    return thread_scratch() * static_cast<size_t>(call.pool->threads_for(work_));
  }

  void run(const Call& call) override {
    const size_t scratch = call.pool->threads() > 1 ? thread_scratch() : 0;
    for_tiles(*call.pool, grid(), work_, [&](const Tile& tile, size_t slot) {
      IntegerJob job = op_.job(call, static_cast<int64_t>(tile.image));
      job.scratch = call.scratch + slot * scratch;
      run_tile(job, tile);
    });
  }

 private:
  size_t thread_scratch() const {
    return align_up(row_scratch_bytes(g_.depth.output * g_.height.output));
  }

  // Depthwise goes by whole rows alone, and keeps each thread on the activations that it wrote.
  ProductGrid grid() const {
    const IntegerMethod& method = packing_.method();
    const auto band = static_cast<size_t>(method.row_granule);
    if (kind_ == IntegerMethodKind::winograd)
      return winograd_grid(g_, band, method.channel_granule);
    const bool is_product = kind_ == IntegerMethodKind::product;
    return {.images = static_cast<size_t>(g_.batch),
            .rows = static_cast<size_t>(g_.output_pixels() / g_.batch),
            .row_granule = is_product ? 0 : band * static_cast<size_t>(g_.width.output),
            .columns = packing_.channels(),
            .panel_columns = panel_columns()};
  }

  size_t panel_columns() const {
    return kind_ == IntegerMethodKind::depthwise ? packing_.channels()
                                                 : packing_.method().channel_granule;
  }

  void run_tile(IntegerJob& job, const Tile& tile) const {
    job.first_pixel = tile.first_row;
    job.last_pixel = tile.last_row;
    job.first_channel = tile.first_panel * panel_columns();
    job.last_channel = std::min(tile.last_panel * panel_columns(), packing_.channels());
    advance_outputs(job, job.first_pixel * static_cast<size_t>(g_.output_channels));
    job.x_zeros = x_coding_.zero >= 0 ? nullptr : job.x_zeros + job.first_pixel * job.per_pixel;
    if (job.x_scales != nullptr) job.x_scales += job.first_pixel * job.per_pixel;
    run_groups(job);
  }

  void advance_outputs(IntegerJob& job, size_t elements) const {
    job.y = static_cast<std::byte*>(job.y) + elements * y_element_;
    job.residual = static_cast<const std::byte*>(job.residual) + elements * residual_element_;
  }

  void run_groups(IntegerJob& job) const {
    for (size_t group = 0; group < packing_.groups(); ++group) {
      job.packed = packing_.group(packed_, group);
      packing_.method().run(job);
      if (elementwise_ != nullptr) activate(job);
      job.x.data += g_.group_inputs();
      advance_outputs(job, packing_.channels());
    }
  }

  void activate(const IntegerJob& job) const {
    const auto stride = static_cast<size_t>(g_.output_channels);
    size_t rows = job.last_pixel - job.first_pixel, length = job.last_channel - job.first_channel;
    if (length == stride) length *= std::exchange(rows, 1);
    for (size_t row = 0; row < rows; ++row) {
      float* y = static_cast<float*>(job.y) + row * stride + job.first_channel;
      elementwise_->unary(Activation::of(op_.late_activation()), y, y, length);
    }
  }

  const IntegerLinear& op_;
  const ConvGeometry& g_;
  IntegerMethodKind kind_;
  IntegerPacking packing_;
  const UnaryKernels* elementwise_;
  ByteCoding x_coding_;
  size_t y_element_, residual_element_, least_scratch_;
  WindowAxis same_rows_;
  bool streams_;
  bool has_wide_dot_product_;  // which makes small steps too short for a second thread
  const std::byte* packed_ = nullptr;
};

template <IntegerMethodKind Kind>
std::unique_ptr<Kernel> create(const KernelRequest& request) {
  return std::make_unique<FastIntegerLinear>(request, Kind, ChannelTables(request));
}

Fit fit_product(const KernelRequest& request) {
  const IntegerLinear& op = request.op_as<IntegerLinear>();
  return ChannelTables::exist(request) && has_fast_kernel(op.late_activation().kind) ? Fit::fair
                                                                                     : Fit::no;
}

Fit fit_depthwise(const KernelRequest& request) {
  const ConvGeometry& g = request.op_as<IntegerLinear>().geometry();
  const bool applies = suits(IntegerMethodKind::depthwise, g) && g.groups > 1 &&
                       g.groups == g.input_channels && g.groups == g.output_channels &&
                       g.width.pad_begin >= 0;
  return applies && fit_product(request) != Fit::no ? Fit::good : Fit::no;
}

bool sums_suit_winograd(const KernelRequest& request) {
  const auto judge = [&](const IntegerWeights& weights) {
    const bool suits = suits_winograd(request.op_as<IntegerLinear>().geometry(), weights);
    return Blob::copy_of(&suits, sizeof suits);
  };
  return *ChannelTables(request)
              .pack(request, Key{}.with("suits integer winograd"), judge)
              .as<bool>();
}

Fit fit_winograd(const KernelRequest& request) {
  const ConvGeometry& g = request.op_as<IntegerLinear>().geometry();
  const auto is_plain = [](const WindowAxis& a) {
    return a.kernel == 3 && a.stride == 1 && a.dilation == 1;
  };
  if (!suits(IntegerMethodKind::winograd, g) || g.groups != 1 || !is_plain(g.height) ||
      !is_plain(g.width) || !request.is_constant(Input::kZeroPoint) ||
      fit_product(request) == Fit::no) {
    return Fit::no;
  }
  use(Component::int16_products);
  if (!sums_suit_winograd(request)) return Fit::no;
  // Its weights are eight times as large, which few tiles cannot repay. It multiplies int16, at
  // half the rate of VNNI and a quarter of that of NEON's dot product.
  const int64_t tiles = (g.height.output + 3) / 4 * ((g.width.output + 3) / 4);
  const int64_t channels = std::min(g.input_channels, g.output_channels);
  bool pays =
      channels >= 16 &&
      (tiles >= 9 || (tiles >= 4 && g.input_channels * g.output_channels <= int64_t{128} * 128));
  if (has_dot_product(request.isa))
    pays = !includes(request.isa, Isa::neon) && channels >= 64 && tiles >= 36;
  return pays ? Fit::good : Fit::poor;
}

uint64_t packed_bytes(const Graph& graph, const Node& node) {
  constexpr uint64_t kTableBytes = 20;  // of each channel
  const Tensor& weights = graph[node.input(1)];
  const auto channels = static_cast<uint64_t>(std::max<int64_t>(weights.shape[0], 0));
  return weights.bytes() + kTableBytes * channels;
}

constexpr Candidate candidate(std::string_view op, std::string_view name,
                              Fit (*fit)(const KernelRequest&),
                              std::unique_ptr<Kernel> (*make)(const KernelRequest&)) {
  return {.op = op,
          .name = name,
          .source = Candidate::Source::simd_integer,
          .fit = fit,
          .create = make,
          .packs = kPackedIntegerInputs,
          .in_place = input_set(Input::kResidual),
          .packed_bytes = packed_bytes};
}

constexpr Candidate kCandidates[] = {
    candidate("IntegerConv", "int8_conv", fit_product, create<IntegerMethodKind::product>),
    candidate("IntegerConv", "int8_depthwise", fit_depthwise, create<IntegerMethodKind::depthwise>),
    candidate("IntegerConv", "int8_winograd", fit_winograd, create<IntegerMethodKind::winograd>),
    candidate("IntegerMatMul", "int8_matmul", fit_product, create<IntegerMethodKind::product>),
};

}  // namespace

std::span<const Candidate> integer_linear_candidates() { return kept_rows<kCandidates>(); }

ChannelTables::ChannelTables(const KernelRequest& request)
    : zeros(static_cast<size_t>(request.call.in(Input::kUnits).elements())),
      x_coding(ByteCoding::of(request.call.in().type, 0)) {
  read_zeros(LoadedConstant(request.input(Input::kWeightZeros)), zeros);
  const Tensor& zero_point = request.input(Input::kZeroPoint);
  const bool is_known =
      zero_point.is_constant() && request.call.in(Input::kZeroPoint).elements() == 1;
  x_coding.zero =
      is_known ? x_coding.zero + static_cast<int32_t>(LoadedConstant(zero_point).integer(0)) : -1;
}

std::vector<ChannelRule> ChannelTables::rules(const KernelRequest& request) {
  const LoadedConstant units(request.input(Input::kUnits));
  std::optional<LoadedConstant> bias;
  if (request.call.has_input(Input::kBias)) bias.emplace(request.input(Input::kBias));
  std::vector<int32_t> zeros(static_cast<size_t>(units.elements()));
  std::vector<ChannelRule> rules(zeros.size());
  request.op_as<IntegerLinear>().fill_tables(bias ? &*bias : nullptr, units,
                                             LoadedConstant(request.input(Input::kWeightZeros)),
                                             zeros.data(), rules.data());
  return rules;
}

bool ChannelTables::exist(const KernelRequest& request) {
  for (size_t index = 0; index < Input::kInputs; ++index) {
    if (contains(kPackedIntegerInputs, index) && !request.is_constant_or_absent(index))
      return false;
  }
  return request.call.in(Input::kWeights).elements() != 0;
}

Blob ChannelTables::pack(const KernelRequest& request, Key method,
                         FunctionRef<Blob(const IntegerWeights&)> make) const {
  // The rules also follow from the result's kind and scale.
  const Node& node = request.node;
  method = method.with(request.op_as<IntegerLinear>().result().kind,
                       node.attributes.real("scale", 1), x_coding.zero);
  const auto sources = {node.input(Input::kWeights), node.input(Input::kBias),
                        node.input(Input::kUnits), node.input(Input::kWeightZeros)};
  return request.pack(method, sources, [&] {
    const LoadedConstant weights(request.input(Input::kWeights));
    return make(
        {weights.as<uint8_t>(), ByteCoding::of(weights.type, 0).flip, zeros, rules(request)});
  });
}

}  // namespace skiff
