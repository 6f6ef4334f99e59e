// Gather and ScatterND with constant indices. Exporters write windows and slice assignments so, one
// index for each element; prepare joins neighbours, and a run makes a few long copies.
#include <algorithm>
#include <cstring>

#include "kernels/stretch_copy.h"
#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

// Each tuple of `depth` indices points into the axes of the data from `axis` on.
struct IndexedAxes {
  int axis, depth;
};

IndexedAxes axes_of(const KernelRequest& request) {
  if (request.node.op != "Gather") return {0, static_cast<int>(request.call.in(1).shape.back())};
  return {resolve_axis(request.node.attributes.integer("axis", 0), request.call.in().rank()), 1};
}

// Calls visit(tuple) for each. Fixed extents make the indexed axes one, so that a stretch may pass
// from one row to the next. Returns false at an index that is out of range.
bool for_each_tuple(const KernelRequest& request, FunctionRef<void(std::span<int64_t>)> visit) {
  const auto [axis, depth] = axes_of(request);
  const LoadedConstant indices(request.input(1));
  int64_t tuple[kMaxRank];
  for (int64_t first = 0, count = indices.elements(); first < count; first += depth) {
    int64_t place = 0;
    for (int part = 0; part < depth; ++part) {
      const int64_t extent = request.dynamic ? kMaxExtent : request.call.in().shape[axis + part];
      const int64_t index = tuple[part] = indices.integer(first + part);
      if (index < -extent || index >= extent) return false;
      if (!request.dynamic) place = place * extent + (index < 0 ? index + extent : index);
    }
    visit(request.dynamic ? std::span(tuple, static_cast<size_t>(depth)) : std::span(&place, 1));
  }
  return true;
}

Blob make_table(const KernelRequest& request) {
  std::vector<int64_t> table;
  for_each_tuple(request, [&](std::span<int64_t> tuple) {
    // Index 0 does not follow index -1.
    if (!table.empty() && tuple.back() != 0 && table.end()[-2] + table.back() == tuple.back() &&
        std::equal(tuple.begin(), tuple.end() - 1, table.end() - 1 - std::ssize(tuple))) {
      ++table.back();
      return;
    }
    for (const int64_t index : tuple) table.push_back(index);
    table.push_back(1);
  });
  return Blob::copy_of(table.data(), table.size() * sizeof(int64_t));
}

class StretchKernel final : public Kernel {
 public:
  explicit StretchKernel(const KernelRequest& request)
      : axes_(axes_of(request)), scatters_(request.node.op != "Gather") {
    // It may follow from the data's shape, so it is transient.
    const Tensor& indices = request.input(1);
    const Shape fixed = request.dynamic ? Shape() : request.call.in().shape;
    const Key key = indices.value.key().with("stretches", indices.type, request.call.in(1).shape,
                                             fixed, axes_.axis, axes_.depth);
    const Blob& blob = request.held.emplace_back(
        request.weights.get(key, true, [&] { return make_table(request); }));
    const std::span table(blob.as<int64_t>(), blob.size / sizeof(int64_t));
    const int depth = request.dynamic ? axes_.depth : 1;
    stretches_.table = table;
    stretches_.extents = lowest_ = highest_ = Shape::filled(depth, 0);
    for (const int64_t* row = table.data(); row != table.data() + table.size(); row += depth + 1) {
      for (int part = 0; part < depth; ++part) {
        lowest_[part] = std::min(lowest_[part], row[part]);
        highest_[part] =
            std::max(highest_[part], row[part] + (part == depth - 1 ? row[depth] - 1 : 0));
      }
    }
  }

  // An index that is out of range is left to the reference kernel, which reports it in a run.
  static Fit fit(const KernelRequest& request) {
    constexpr int64_t kMostIndices = 1 << 24;  // each may need a stretch
    const Attributes& attributes = request.node.attributes;
    const int64_t count = request.call.in(1).elements();
    const bool fits = attributes.integer("batch_dims", 0) == 0 &&
                      attributes.word("reduction", "none") == "none" && request.is_constant(1) &&
                      count != 0 && count <= kMostIndices &&
                      for_each_tuple(request, [](std::span<int64_t>) {});
    return fits ? Fit::good : Fit::no;
  }

  void reshape(const Call& call) override {
    const Shape& shape = call.in().shape;
    const int first = axes_.axis, last = first + axes_.depth;
    stretches_.outer = static_cast<size_t>(shape.product(0, first));
    stretches_.extents =
        lowest_.rank() == 1 ? Shape{shape.product(first, last)} : shape.slice(first, last);
    stretches_.block =
        static_cast<size_t>(shape.product(last, shape.rank())) * element_size(call.in().type);
  }

  void run(const Call& call) override {
    for (int part = 0; part < lowest_.rank(); ++part) {
      const int64_t extent = stretches_.extents[part];
      if (lowest_[part] >= -extent && highest_[part] < extent) continue;
      fail(Status::run_failed, "index ", highest_[part] < extent ? lowest_[part] : highest_[part],
           " is out of range for an axis of ", extent);
    }
    std::byte* to = call.out().as<std::byte>();
    if (!scatters_) return gather_stretches(stretches_, call.in().as<std::byte>(), to);
    if (to != call.in().data) std::memcpy(to, call.in().data, call.in().bytes());
    scatter_stretches(stretches_, call.in(2).as<std::byte>(), to);
  }

 private:
  IndexedAxes axes_;
  bool scatters_;
  Shape lowest_, highest_;  // of the indices along each axis
  Stretches stretches_;
};

constexpr Candidate kCandidates[] = {
    {.op = "Gather",
     .name = "gather_stretches",
     .fit = StretchKernel::fit,
     .create = make_kernel<StretchKernel>,
     .packs = input_set(1)},
    {.op = "ScatterND",
     .name = "scatter_stretches",
     .fit = StretchKernel::fit,
     .create = make_kernel<StretchKernel>,
     .packs = input_set(1),
     .in_place = input_set(0)},
};

}  // namespace

std::span<const Candidate> constant_indices_candidates() { return kCandidates; }

}  // namespace skiff
