#include "runtime/ops/detection.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/suppression.h"
#include "platform/float_mode.h"
#include "platform/memory.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

// Threads share out the classes. Each class writes its rows where they would be if all before it
// were full, and they are moved together at the end.
class FastSuppression final : public Kernel {
 public:
  explicit FastSuppression(const KernelRequest& request)
      : kernels_(vector_kernels<RankingKernels>(request.isa)),
        op_(request.op_as<NonMaxSuppression>()) {}

  static Fit fit(const KernelRequest& request) {
    const Call& call = request.call;
    const bool fits = call.in(0).type == DType::f32 && call.in(1).type == DType::f32 &&
                      (!call.has_input(kLowestScore) || call.in(kLowestScore).type == DType::f32);
    return fits ? Fit::good : Fit::no;
  }

  void reshape(const Call& call) override {
    const Shape& scores = call.in(1).shape;
    lists_ = static_cast<size_t>(scores[0] * scores[1]);
    slot_bytes_ = align_up(suppression_scratch_bytes(static_cast<size_t>(scores[2])));
    slots_ = std::min(lists_, static_cast<size_t>(call.pool->threads()));
  }
  size_t scratch_bytes(const Call& /*call*/) const override {
    return checked_size(checked_multiply(slots_, slot_bytes_) +
                        checked_multiply(lists_, sizeof(size_t)));
  }

  void run(const Call& call) override {
    const FloatMode mode(false);  // as in the reference kernel
    const auto classes = static_cast<size_t>(call.in(1).shape[1]);
    Suppression how{static_cast<size_t>(call.in(1).shape[2]), static_cast<size_t>(op_.most()),
                    op_.centred(), NonMaxSuppression::overlap(call), std::nullopt};
    if (how.most == 0) return;
    if (const std::optional<double> lowest = NonMaxSuppression::lowest_score(call))
      how.lowest = static_cast<float>(*lowest);
    auto* counts = reinterpret_cast<size_t*>(call.scratch + slots_ * slot_bytes_);
    int64_t* const rows = call.out().as<int64_t>();
    const auto kept_of = [&](size_t list) { return rows + list * how.most * kColumns + 2; };
    const auto task = [&](size_t begin, size_t end, size_t slot) {
      for (size_t list = begin; list < end; ++list) {
        counts[list] =
            suppress(kernels_, how, call.in(0).as<float>() + list / classes * how.boxes * 4,
                     call.in(1).as<float>() + list * how.boxes, call.scratch + slot * slot_bytes_,
                     kept_of(list), kColumns);
      }
    };
    const double work =
        kWorkPerScore * static_cast<double>(call.in(1).elements()) + op_.multiply_adds(call);
    call.pool->for_ranges(lists_, work, task, 1, slots_);

    int64_t* row = rows;
    for (size_t list = 0; list < lists_; ++list) {
      for (size_t i = 0; i < counts[list]; ++i, row += kColumns) {
        row[2] = kept_of(list)[i * kColumns];
        row[0] = static_cast<int64_t>(list / classes);
        row[1] = static_cast<int64_t>(list % classes);
      }
    }
    call.out().shape[0] = (row - rows) / int64_t{kColumns};
  }

 private:
  static constexpr size_t kLowestScore = 4;  // the input
  static constexpr size_t kColumns = 3;
  static constexpr double kWorkPerScore = 10;

  const RankingKernels& kernels_;
  const NonMaxSuppression& op_;
  size_t lists_ = 0, slot_bytes_ = 0, slots_ = 0;
};

constexpr Candidate kCandidates[] = {
    {.op = "NonMaxSuppression",
     .name = "non_max_suppression",
     .fit = FastSuppression::fit,
     .create = make_kernel<FastSuppression>},
};

}  // namespace

std::span<const Candidate> detection_candidates() { return kCandidates; }

}  // namespace skiff
