// Gather and ScatterND with constant indices. Exporters write windows and slice assignments so, one
// index for each element; prepare joins neighbours, and a run makes a few long copies.
#include <cstring>

#include "runtime/schedule/candidate.h"

namespace skiff {
namespace {

// In bytes. The other side of the copy is read or written in order.
struct Stretch {
  size_t offset, size;
};

// Calls visit(stretch) for each tuple of `depth` indices into the axes of the data from `axis` on.
// Returns false at an index that is out of range.
bool for_each_tuple(const KernelRequest& request, int axis, int depth,
                    FunctionRef<void(Stretch)> visit) {
  const TensorView& data = request.call.in();
  const LoadedConstant indices(request.input(1));
  const size_t size =
      static_cast<size_t>(data.shape.product(axis + depth, data.rank())) * element_size(data.type);
  for (int64_t first = 0, count = indices.elements(); first < count; first += depth) {
    int64_t place = 0;
    for (int part = 0; part < depth; ++part) {
      const int64_t extent = data.shape[axis + part];
      const int64_t index = indices.integer(first + part);
      if (index < -extent || index >= extent) return false;
      place = place * extent + (index < 0 ? index + extent : index);
    }
    visit({static_cast<size_t>(place) * size, size});
  }
  return true;
}

// They follow from the data's shape, so they are transient.
std::span<const Stretch> stretches_of(const KernelRequest& request, int axis, int depth) {
  const TensorView& data = request.call.in();
  const Tensor& indices = request.input(1);
  const Key key = indices.value.key().with("stretches", indices.type, indices.shape, data.type,
                                           data.shape, axis, depth);
  const Blob& table = request.held.emplace_back(request.weights.get(key, true, [&] {
    std::vector<Stretch> stretches;
    for_each_tuple(request, axis, depth, [&](Stretch next) {
      if (!stretches.empty() && stretches.back().offset + stretches.back().size == next.offset) {
        stretches.back().size += next.size;
      } else {
        stretches.push_back(next);
      }
    });
    return Blob::copy_of(stretches.data(), stretches.size() * sizeof(Stretch));
  }));
  return {table.as<Stretch>(), table.size / sizeof(Stretch)};
}

// An index that is out of range is left to the reference kernel, which reports it in a run.
Fit fit_of(const KernelRequest& request, int axis, int depth) {
  constexpr int64_t kMostIndices = 1 << 24;  // each may need a stretch
  const int64_t count = request.call.in(1).elements();
  const bool fits = request.is_constant(1) && count != 0 && count <= kMostIndices && depth > 0 &&
                    for_each_tuple(request, axis, depth, [](Stretch) {});
  return fits ? Fit::good : Fit::no;
}

// A single float needs no call.
[[gnu::always_inline]] inline void copy(std::byte* to, const std::byte* from, size_t size) {
  if (size == sizeof(float)) {
    std::memcpy(to, from, sizeof(float));
  } else {
    std::memmove(to, from, size);
  }
}

class GatherStretches final : public Kernel {
 public:
  explicit GatherStretches(const KernelRequest& request)
      : stretches_(stretches_of(request, axis_of(request), 1)),
        outer_(static_cast<size_t>(request.call.in().shape.product(0, axis_of(request)))),
        stride_(request.call.in().bytes() / outer_) {}

  static Fit fit(const KernelRequest& request) {
    if (request.node.attributes.integer("batch_dims", 0) != 0) return Fit::no;
    return fit_of(request, axis_of(request), 1);
  }

  void run(const Call& call) override {
    const std::byte* from = call.in().as<std::byte>();
    std::byte* to = call.out().as<std::byte>();
    for (size_t outer = 0; outer < outer_; ++outer, from += stride_) {
      for (const Stretch stretch : stretches_) {
        copy(to, from + stretch.offset, stretch.size);
        to += stretch.size;
      }
    }
  }

 private:
  static int axis_of(const KernelRequest& request) {
    return resolve_axis(request.node.attributes.integer("axis", 0), request.call.in().rank());
  }

  std::span<const Stretch> stretches_;
  size_t outer_, stride_;
};

class ScatterStretches final : public Kernel {
 public:
  explicit ScatterStretches(const KernelRequest& request)
      : stretches_(stretches_of(request, 0, depth_of(request))) {}

  static Fit fit(const KernelRequest& request) {
    if (request.node.attributes.word("reduction", "none") != "none") return Fit::no;
    return fit_of(request, 0, depth_of(request));
  }

  void run(const Call& call) override {
    std::byte* to = call.out().as<std::byte>();
    const std::byte* from = call.in(2).as<std::byte>();
    if (to != call.in().data) std::memcpy(to, call.in().data, call.in().bytes());
    for (const Stretch stretch : stretches_) {
      copy(to + stretch.offset, from, stretch.size);
      from += stretch.size;
    }
  }

 private:
  static int depth_of(const KernelRequest& request) {
    return static_cast<int>(request.call.in(1).shape.back());
  }

  std::span<const Stretch> stretches_;
};

constexpr Candidate kCandidates[] = {
    {.op = "Gather",
     .name = "gather_stretches",
     .fit = GatherStretches::fit,
     .create = make_kernel<GatherStretches>,
     .packs = input_set(1)},
    {.op = "ScatterND",
     .name = "scatter_stretches",
     .fit = ScatterStretches::fit,
     .create = make_kernel<ScatterStretches>,
     .packs = input_set(1),
     .in_place = input_set(0)},
};

}  // namespace

std::span<const Candidate> constant_indices_candidates() { return kCandidates; }

}  // namespace skiff
