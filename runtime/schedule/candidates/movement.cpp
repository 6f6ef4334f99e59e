// Operators that only move elements, of any size, on vectors and threads.
#include "runtime/ops/movement.h"

#include "kernels/cycles.h"
#include "kernels/dispatch.h"
#include "kernels/tiled_copy.h"
#include "runtime/ops/rearrange.h"
#include "runtime/schedule/candidates/plain_candidate.h"

namespace skiff {
namespace {

// Less than this is copied sooner than it is cut into tiles.
constexpr size_t kLeastTiledBytes = 1024;

class CopyKernel : public Kernel {
 public:
  explicit CopyKernel(const KernelRequest& request)
      : kernels_(vector_kernels<CopyKernels>(request.isa)),
        element_size_(element_size(request.call.out().type)) {}

  static Fit fit(const KernelRequest& request) {
    return element_size(request.call.out().type) != 0 ? Fit::good : Fit::no;
  }

 protected:
  void copy(const StridedCopy& box, const std::byte* from, std::byte* to, const Call& call) const {
    if (static_cast<size_t>(box.nest().extents.elements()) * element_size_ < kLeastTiledBytes)
      return box.run(from, to);
    const TiledCopy tiled(box.nest(), element_size_);
    call.pool->for_ranges(
        tiled.tiles(), kWorkPerCopiedByte * static_cast<double>(tiled.bytes()),
        [&](size_t begin, size_t end, size_t) { tiled.run(kernels_, from, to, begin, end); });
  }

 private:
  const CopyKernels& kernels_;
  size_t element_size_;
};

class FastRead final : public CopyKernel {
 public:
  explicit FastRead(const KernelRequest& request)
      : CopyKernel(request), op_(request.op_as<StridedRead>()) {}

  void run(const Call& call) override {
    copy(op_.copy(), call.in().address(op_.first()), call.out().as<std::byte>(), call);
  }

 private:
  const StridedRead& op_;
};

class FastConcat final : public CopyKernel {
 public:
  explicit FastConcat(const KernelRequest& request)
      : CopyKernel(request), op_(request.op_as<Concat>()) {}

  void run(const Call& call) override {
    op_.for_each_part(call, [&](const StridedCopy& part, const std::byte* from, std::byte* to) {
      copy(part, from, to, call);
    });
  }

 private:
  const Concat& op_;
};

class FastPad final : public Kernel {
 public:
  explicit FastPad(const KernelRequest& request) : padding_(request.op_as<Pad>().padding()) {}

  static Fit fit(const KernelRequest& request) { return CopyKernel::fit(request); }

  void run(const Call& call) override {
    const uint64_t value = Pad::constant(call);
    call.pool->for_ranges(
        padding_.slices(), kWorkPerCopiedByte * static_cast<double>(call.out().bytes()),
        [&](size_t begin, size_t end, size_t) {
          padding_.run_slices(call.in().data, &value, call.out().data, begin, end);
        });
  }

 private:
  const Padding& padding_;
};

constexpr Candidate kCandidates[] = {
    candidate<FastRead>("Transpose", "transpose"),
    candidate<FastRead>("DepthToSpace", "transpose"),
    candidate<FastRead>("SpaceToDepth", "transpose"),
    candidate<FastRead>("Slice", "copy"),
    candidate<FastRead>("Expand", "copy"),
    candidate<FastRead>("Tile", "copy"),
    candidate<FastConcat>("Concat", "copy"),
    candidate<FastPad>("Pad", "pad"),
};

}  // namespace

std::span<const Candidate> movement_candidates() { return kCandidates; }

}  // namespace skiff
