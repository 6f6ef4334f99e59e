#include "runtime/ops/attention.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "platform/interruption.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

class FusedAttention final : public Kernel {
 public:
  explicit FusedAttention(const KernelRequest& request)
      : op_(request.op_as<Attention>()), kernels_(vector_kernels<AttentionKernels>(request.isa)) {}

  static Fit fit(const KernelRequest& request) {
    const bool fits =
        request.call.in().type == DType::f32 && !request.call.has_output(Attention::kScoresOutput);
    return fits ? Fit::good : Fit::no;
  }

  size_t scratch_bytes(const Call& call) const override {
    return checked_size(
        checked_multiply(floats_per_thread(), call.pool->threads() * int64_t{sizeof(float)}));
  }

  void run(const Call& call) override {
    op_.check_key_lengths(call);
    const int64_t queries = op_.head().queries;
    const int64_t heads = op_.layout().heads.elements();
    // A lone query waits for memory.
    const double work = op_.multiply_adds(call) * (queries == 1 ? 4 : 1);
    // Heads are cut into parts until the threads have equal shares, or nearly.
    const int64_t threads = call.pool->threads_for(work);
    const int64_t blocks = (queries + kernels_.query_block - 1) / kernels_.query_block;
    const int64_t parts =
        heads % threads == 0 || heads > 8 * threads ? 1 : std::min(threads, blocks);
    call.pool->for_each(static_cast<size_t>(heads * parts), work, [&](size_t task, size_t thread) {
      const int64_t part = static_cast<int64_t>(task) % parts;
      const Attention::Placed placed = op_.place(call, static_cast<int64_t>(task) / parts);
      const auto input = [&](size_t index) {
        return call.has_input(index) ? call.in(index).as<float>() + placed.first[index] : nullptr;
      };
      const auto edge = [&](size_t block) {
        return std::min(static_cast<int64_t>(block) * kernels_.query_block, queries);
      };
      using Layout = AttentionLayout;
      const auto attend = [&](size_t first, size_t last) {
        kernels_.attend(placed.head,
                        {input(Layout::q), input(Layout::k), input(Layout::v), input(Layout::bias),
                         call.out().as<float>() + placed.first[Layout::y]},
                        edge(first), edge(last),
                        reinterpret_cast<float*>(call.scratch) +
                            static_cast<int64_t>(thread) * floats_per_thread());
      };
      for_slices(static_cast<size_t>(blocks * part / parts),
                 static_cast<size_t>(blocks * (part + 1) / parts),
                 work / static_cast<double>(heads * parts), attend);
    });
  }

 private:
  int64_t floats_per_thread() const {
    constexpr int64_t kCacheLine = 16;
    return (kernels_.scratch_floats(op_.head()) / kCacheLine + 1) * kCacheLine;
  }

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
