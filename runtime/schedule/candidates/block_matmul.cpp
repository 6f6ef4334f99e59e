// Products of block-quantized operands in integers, and lookups in a product's packed weights.
#include "runtime/ops/block_matmul.h"

#include <algorithm>
#include <cstring>

#include "kernels/block_product.h"
#include "kernels/reference/access.h"
#include "platform/interruption.h"
#include "runtime/passes/block_products.h"
#include "runtime/schedule/candidates/encoded_weights.h"
#include "runtime/schedule/candidates/gemm_support.h"

namespace skiff {
namespace {

class FastBlockMatMul final : public Kernel {
 public:
  explicit FastBlockMatMul(const KernelRequest& request)
      : op_(request.op_as<BlockMatMul>()),
        kernels_(vector_kernels<BlockProductKernels>(request.isa)),
        micro_kernel_(*find_block_kernel(request.isa)),
        k_(static_cast<size_t>(request.call.in().shape.back())) {
    for (size_t index = 0; index < op_.products(); ++index)
      operands_[index].weights =
          packed_encoded_weights(request, BlockMatMul::weights_input(index), true);
  }

  static Fit fit(const KernelRequest& request) {
    return find_block_kernel(request.isa) != nullptr &&
                   has_fast_kernel(request.op_as<BlockMatMul>().activation().kind)
               ? Fit::best
               : Fit::no;
  }

  void reshape(const Call& call) override {
    rows_ = static_cast<size_t>(call.in().elements()) / k_;
    padded_rows_ = rows_ == 1 ? 1 : align_up(rows_, micro_kernel_.rows);
  }

  size_t scratch_bytes(const Call& /*call*/) const override {
    return float_bytes(k_ / ActivationBlock::kValues * sizeof(ActivationBlock) / sizeof(float),
                       padded_rows_);
  }

  void run(const Call& call) override {
    auto* const a = reinterpret_cast<ActivationBlock*>(call.scratch);
    quantize(call, a);
    for (size_t index = 0; index < op_.products(); ++index)
      operands_[index].bias = floats_or_null(call, BlockMatMul::bias_input(index));
    // The outputs' panels follow each other.
    const size_t columns = operands_[0].weights.columns, outputs = call.outputs.size();
    size_t starts[BlockMatMul::kMostProducts + 1] = {};
    for (size_t index = 0; index < outputs; ++index)
      starts[index + 1] = starts[index] + ceil_div(width(call, index), columns);
    const ProductGrid grid{.rows = rows_,
                           .row_granule = micro_kernel_.rows,
                           .columns = starts[outputs] * columns,
                           .panel_columns = columns,
                           .rows_for_b = kRowsForWeights,
                           .columns_for_a = 8};
    const double work = op_.multiply_adds(call) / static_cast<double>(rows_) *
                        static_cast<double>(rows_ + kRowsForWeights) / kSpeedOverFloats;
    for_tiles(*call.pool, grid, work, [&](const Tile& tile, size_t) {
      for (size_t index = 0; index < outputs; ++index) {
        const size_t first = std::max(tile.first_panel, starts[index]);
        const size_t last = std::min(tile.last_panel, starts[index + 1]);
        if (first >= last) continue;
        kernels_.multiply(
            {.kernel = &micro_kernel_,
             .a = a,
             .a_step = padded_rows_,
             .b = &operands_[index],
             .factor = op_.is_gated() ? &operands_[1] : nullptr,
             .activation = index == 0 ? Activation::of(op_.activation()) : Activation(),
             .residual = index == 0 ? floats_or_null(call, BlockMatMul::kResidual) : nullptr,
             .c = call.out(index).as<float>(),
             .n = width(call, index),
             .first_row = tile.first_row,
             .last_row = tile.last_row,
             .first_panel = first - starts[index],
             .last_panel = last - starts[index]});
      }
    });
  }

 private:
  // Fetching the weights from memory takes as long as multiplying so many rows.
  static constexpr size_t kRowsForWeights = 6;
  static constexpr double kSpeedOverFloats = 3, kWorkToRound = 16;

  static size_t width(const Call& call, size_t output) {
    return static_cast<size_t>(call.out(output).shape.back());
  }

  void quantize(const Call& call, ActivationBlock* a) const {
    const auto round_rows = [&](size_t begin, size_t end, size_t) {
      for (size_t row = begin; row < end; ++row)
        kernels_.quantize(call.in().as<float>() + row * k_, k_, a + row, padded_rows_);
    };
    call.pool->for_ranges(rows_, kWorkToRound * static_cast<double>(rows_ * k_), round_rows);
    for (size_t block = 0; padded_rows_ != rows_ && block < k_ / ActivationBlock::kValues; ++block)
      std::memset(a + block * padded_rows_ + rows_, 0, (padded_rows_ - rows_) * sizeof *a);
  }

  const BlockMatMul& op_;
  const BlockProductKernels& kernels_;
  const MicroKernel& micro_kernel_;
  size_t k_, rows_ = 0, padded_rows_ = 0;
  BlockOperand operands_[BlockMatMul::kMostProducts];
};

class PackedEmbedding final : public Kernel {
 public:
  explicit PackedEmbedding(const KernelRequest& request) : gemm_(request.isa) {
    const Tensor& table = request.input(1);
    if (is_encoded_matrix(request.graph, table, 1)) {
      encoded_ = packed_encoded_weights(request, 1, true);
    } else {
      const int64_t n = table.shape[0], k = table.shape[1];
      floats_ = static_cast<const float*>(
          packed_matmul_weights(request, gemm_, {.n = n, .k = k, .b_row = 1, .b_column = k}));
    }
  }

  void run(const Call& call) override {
    const Shape& table = call.in(1).shape;
    const auto k = static_cast<size_t>(table[1]);
    const auto look_up = [&](size_t begin, size_t end, size_t) {
      for (size_t index = begin; index < end; ++index) {
        const auto row = static_cast<size_t>(
            reference::load_position(call.in(), static_cast<int64_t>(index), table[0]));
        float* const to = call.out().as<float>() + index * k;
        if (floats_ == nullptr) {
          decode_column(encoded_, row, to);
        } else {
          gemm_.read_column(static_cast<size_t>(table[0]), k, floats_, row, to);
        }
      }
    };
    constexpr double kWorkPerElement = 100;
    call.pool->for_ranges(static_cast<size_t>(call.in().elements()),
                          kWorkPerElement * static_cast<double>(call.out().elements()), look_up);
  }

 private:
  GemmDriver gemm_;
  EncodedMatrix encoded_;
  const float* floats_ = nullptr;
};

// 8 bits with their scales are under a third of float32. Pages that stay unwritten cost nothing.
uint64_t packed_bytes(const Graph& graph, const Node& node) {
  uint64_t bytes = 0;
  for (const TensorId id : node.inputs) {
    if (id != kAbsent && graph[id].encoding) bytes += graph[id].bytes() / 3;
  }
  return bytes;
}

constexpr Candidate kCandidates[] = {
    {.op = "BlockMatMul",
     .name = "block_matmul",
     .source = Candidate::Source::simd_integer,
     .fit = FastBlockMatMul::fit,
     .create = make_kernel<FastBlockMatMul>,
     .packs = input_set(BlockMatMul::weights_input(0), BlockMatMul::weights_input(1),
                        BlockMatMul::weights_input(2)),
     .in_place = input_set(BlockMatMul::kResidual),
     .packed_bytes = packed_bytes},
    {.op = "Embedding",
     .name = "packed_embedding",
     .fit = [](const KernelRequest&) { return Fit::best; },
     .create = make_kernel<PackedEmbedding>,
     .packs = input_set(1)},
};

}  // namespace

std::span<const Candidate> block_matmul_candidates() { return kCandidates; }

}  // namespace skiff
