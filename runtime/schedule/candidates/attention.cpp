#include "runtime/ops/attention.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "platform/interruption.h"
#include "runtime/schedule/candidates/float_types.h"

namespace skiff {
namespace {

class FusedAttention final : public Kernel {
 public:
  explicit FusedAttention(const KernelRequest& request)
      : op_(request.op_as<Attention>()), kernels_(vector_kernels<AttentionKernels>(request.isa)) {}

  static Fit fit(const KernelRequest& request) {
    const TensorView* const bias = request.call.optional_in(AttentionLayout::bias);
    const bool fits = is_kernel_type(request, request.call.in().type) &&
                      (bias == nullptr || bias->type == DType::f32) &&
                      !request.call.has_output(Attention::kScoresOutput);
    return fits ? Fit::good : Fit::no;
  }

  size_t scratch_bytes(const Call& call) const override {
    const int64_t threads = call.pool->threads();
    const int64_t shared = threads > 1 ? kGroupsPerThread * floats_per_group() : 0;
    return checked_size(
        checked_multiply(floats_per_thread() + shared, threads * int64_t{sizeof(float)}) +
        (shares_bias(call) ? block_count() * int64_t{sizeof(BiasReach)} : 0));
  }

  void run(const Call& call) override {
    op_.check_key_lengths(call);
    const int64_t queries = op_.head().queries;
    const int64_t group = queries <= kernels_.few_queries ? op_.head().group : 1;
    const int64_t groups = op_.layout().heads.elements() / group;
    // A lone query waits for memory.
    const double work = op_.multiply_adds(call) * (queries == 1 ? 4 : 1);
    const int64_t threads = call.pool->threads_for(work);
    if (queries == 1 && threads > 1 && groups <= kGroupsPerThread * threads)
      return run_spans(call, groups, work);

    const int64_t blocks = block_count();
    const BiasReach* const reaches =
        queries > kernels_.few_queries && shares_bias(call) ? find_reaches(call) : nullptr;
    // Heads are cut into parts until the threads have equal shares, or nearly.
    const int64_t parts =
        groups % threads == 0 || groups > 8 * threads ? 1 : std::min(threads, blocks);
    call.pool->for_each(static_cast<size_t>(groups * parts), work, [&](size_t task, size_t thread) {
      const int64_t part = static_cast<int64_t>(task) % parts;
      Attention::Placed placed = op_.place(call, static_cast<int64_t>(task) / parts * group);
      placed.head.group = group;
      AttentionData data = data_of(call, placed);
      data.reaches = reaches;
      const auto edge = [&](size_t block) {
        return std::min(static_cast<int64_t>(block) * kernels_.query_block, queries);
      };
      const auto attend = [&](size_t first, size_t last) {
        kernels_.attend(placed.head, data, edge(first), edge(last), scratch_of(call, thread));
      };
      for_slices(static_cast<size_t>(blocks * part / parts),
                 static_cast<size_t>(blocks * (part + 1) / parts),
                 work / static_cast<double>(groups * parts), attend);
    });
  }

 private:
  // With more than this, whole groups are small enough tasks.
  static constexpr int64_t kGroupsPerThread = 4;

  // A decoder may have fewer key heads than there are threads, so these share out the keys.
  void run_spans(const Call& call, int64_t groups, double work) const {
    const int64_t group = op_.head().group, spans = span_count();
    float* const results = shared_scratch(call);
    call.pool->for_each(static_cast<size_t>(groups * spans), work, [&](size_t task, size_t thread) {
      const int64_t index = static_cast<int64_t>(task) / spans;
      const Attention::Placed placed = op_.place(call, index * group);
      kernels_.attend_span(placed.head, data_of(call, placed), 0,
                           static_cast<int64_t>(task) % spans, results + index * floats_per_group(),
                           scratch_of(call, thread));
    });
    for (int64_t index = 0; index < groups; ++index) {
      const Attention::Placed placed = op_.place(call, index * group);
      kernels_.merge_spans(placed.head, data_of(call, placed), 0,
                           results + index * floats_per_group());
    }
  }

  // Whether all heads have the same bias for the same keys.
  bool shares_bias(const Call& call) const {
    if (!call.has_input(AttentionLayout::bias) || call.has_input(Attention::kKeyLengths))
      return false;
    const Shape& strides = op_.layout().head_strides[AttentionLayout::bias];
    return std::count(strides.begin(), strides.end(), 0) == strides.rank();
  }

  const BiasReach* find_reaches(const Call& call) const {
    auto* const reaches = reinterpret_cast<BiasReach*>(shared_scratch(call));
    const Attention::Placed placed = op_.place(call, 0);
    // Reading a float from memory takes as long as several multiply-adds.
    const double work = static_cast<double>(placed.head.queries * placed.head.keys) * 8;
    call.pool->for_each(static_cast<size_t>(block_count()), work, [&](size_t block, size_t) {
      reaches[block] = kernels_.find_reach(placed.head, data_of(call, placed).bias,
                                           static_cast<int64_t>(block) * kernels_.query_block);
    });
    return reaches;
  }

  static AttentionData data_of(const Call& call, const Attention::Placed& placed) {
    using Layout = AttentionLayout;
    const auto input = [&](size_t index) {
      return call.has_input(index) ? call.in(index).address(placed.first[index]) : nullptr;
    };
    return {input(Layout::q), input(Layout::k), input(Layout::v),
            reinterpret_cast<const float*>(input(Layout::bias)),
            call.out().address(placed.first[Layout::y])};
  }

  float* scratch_of(const Call& call, size_t thread) const {
    return reinterpret_cast<float*>(call.scratch) +
           static_cast<int64_t>(thread) * floats_per_thread();
  }
  float* shared_scratch(const Call& call) const {
    return scratch_of(call, static_cast<size_t>(call.pool->threads()));
  }
  int64_t block_count() const {
    return (op_.head().queries + kernels_.query_block - 1) / kernels_.query_block;
  }
  int64_t floats_per_thread() const {
    constexpr int64_t kCacheLine = 16;
    return (kernels_.scratch_floats(op_.head()) / kCacheLine + 1) * kCacheLine;
  }
  int64_t span_count() const { return std::max<int64_t>(op_.head().keys - 1, 0) / kKeySpan + 1; }
  int64_t floats_per_group() const { return span_count() * kernels_.span_floats(op_.head()); }

  const Attention& op_;
  const AttentionKernels& kernels_;
};

constexpr Candidate kCandidates[] = {
    {.op = "Attention",
     .name = "attention",
     .fit = FusedAttention::fit,
     .create = make_kernel<FusedAttention>},
    {.op = "StridedAttention",
     .name = "attention",
     .fit = FusedAttention::fit,
     .create = make_kernel<FusedAttention>},
};

}  // namespace

std::span<const Candidate> attention_candidates() { return kCandidates; }

}  // namespace skiff
