// TopK and ArgReduce of float32.
#include "runtime/ops/ranking.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/ranking.h"
#include "platform/memory.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

// In multiply-adds: a value that is only compared, and one that is sorted.
constexpr double kWorkPerValue = 10;
constexpr double kWorkPerSorted = 400;

Fit fit_float(const KernelRequest& request) {
  return request.call.in().type == DType::f32 ? Fit::good : Fit::no;
}

class FastArgReduce final : public Kernel {
 public:
  explicit FastArgReduce(const KernelRequest& request)
      : kernels_(vector_kernels<RankingKernels>(request.isa)), op_(request.op_as<ArgReduce>()) {}

  void run(const Call& call) override {
    const ArgSearch search{!op_.smallest(), op_.takes_last()};
    const auto length = static_cast<size_t>(op_.split().length);
    const auto inner = static_cast<size_t>(op_.split().inner);
    const float* x = call.in().as<float>();
    int64_t* y = call.out().as<int64_t>();
    const double work = kWorkPerValue * static_cast<double>(call.in().elements());
    call.pool->for_ranges(
        static_cast<size_t>(call.out().elements()), work, [&](size_t begin, size_t end, size_t) {
          if (inner == 1)
            return kernels_.arg_rows(search, x + begin * length, end - begin, length, y + begin);
          for (size_t count = 0; begin < end; begin += count) {
            const size_t column = begin % inner;
            count = std::min(end - begin, inner - column);
            kernels_.arg_columns(search, x + (begin - column) * length + column, length, count,
                                 inner, y + begin);
          }
        });
  }

 private:
  const RankingKernels& kernels_;
  const ArgReduce& op_;
};

class FastTopK final : public Kernel {
 public:
  explicit FastTopK(const KernelRequest& request)
      : kernels_(vector_kernels<RankingKernels>(request.isa)), op_(request.op_as<TopK>()) {}

  void reshape(const Call& call) override {
    const auto [outer, length, inner] = op_.split();
    lines_ = static_cast<size_t>(outer * inner);
    items_ = top_k_items(static_cast<size_t>(length), static_cast<size_t>(op_.k()));
    // A line that is not contiguous is copied behind the items.
    slot_bytes_ = align_up(checked_size(static_cast<int64_t>(items_) * int64_t{sizeof(Keyed)} +
                                        (inner > 1 ? length : 0) * int64_t{sizeof(float)}));
    slots_ = std::min(lines_, static_cast<size_t>(call.pool->threads()));
  }
  size_t scratch_bytes(const Call& /*call*/) const override {
    return checked_size(checked_multiply(slots_, slot_bytes_));
  }

  void run(const Call& call) override {
    const double work = kWorkPerValue * static_cast<double>(call.in().elements()) +
                        kWorkPerSorted * static_cast<double>(call.out().elements());
    const auto task = [&](size_t begin, size_t end, size_t slot) {
      for (size_t line = begin; line < end; ++line)
        rank(call, line, reinterpret_cast<Keyed*>(call.scratch + slot * slot_bytes_));
    };
    call.pool->for_ranges(lines_, work, task, 1, slots_);
  }

 private:
  void rank(const Call& call, size_t line, Keyed* items) const {
    const auto length = static_cast<size_t>(op_.split().length);
    const auto inner = static_cast<size_t>(op_.split().inner);
    const auto k = static_cast<size_t>(op_.k());
    const size_t column = line % inner, first = (line - column) * k + column;
    const float* x = call.in().as<float>() + (line - column) * length + column;
    if (inner > 1) {
      auto* copy = reinterpret_cast<float*>(items + items_);
      for (size_t i = 0; i < length; ++i) copy[i] = x[i * inner];
      x = copy;
    }
    top_k(kernels_, x, length, k, op_.largest(), items);
    float* values = call.out().as<float>() + first;
    for (size_t i = 0; i < k; ++i) values[i * inner] = x[items[i].position];
    if (!call.has_output(1)) return;
    int64_t* positions = call.out(1).as<int64_t>() + first;
    for (size_t i = 0; i < k; ++i) positions[i * inner] = items[i].position;
  }

  const RankingKernels& kernels_;
  const TopK& op_;
  size_t lines_ = 0, items_ = 0, slot_bytes_ = 0, slots_ = 0;
};

constexpr Candidate kCandidates[] = {
    {.op = "ArgReduce",
     .name = "arg_reduce",
     .fit = fit_float,
     .create = make_kernel<FastArgReduce>},
    {.op = "TopK", .name = "top_k", .fit = fit_float, .create = make_kernel<FastTopK>},
};

}  // namespace

std::span<const Candidate> ranking_candidates() { return kCandidates; }

}  // namespace skiff
