// Gathers and scatters whose indices arrive as data, and NonZero, which makes such indices.
#include "kernels/indexing.h"

#include <algorithm>
#include <cstring>

#include "kernels/cycles.h"
#include "kernels/loop_nest.h"
#include "runtime/schedule/candidates/plain_candidate.h"

namespace skiff {
namespace {

// In multiply-adds.
constexpr double kWorkPerItem = 40;

// The items are [planes, rows, count]. A subclass says where each plane lies in the tensor.
class IndexedKernel : public Kernel {
 public:
  // Below the kernels for constant indices.
  static Fit fit(const KernelRequest& request) {
    const Call& call = request.call;
    const bool fits = (call.in(1).type == DType::i64 || call.in(1).type == DType::i32) &&
                      scatter_move(0, reduction_of(request.node), call.in().type) != nullptr;
    return fits ? Fit::fair : Fit::no;
  }

  void run(const Call& call) final {
    const TensorView& tensor = scatters_ ? call.out() : call.in();
    const TensorView& items = scatters_ ? call.in(2) : call.out();
    if (scatters_ && tensor.data != call.in().data)
      std::memcpy(tensor.data, call.in().data, tensor.bytes());
    if (total_ == 0) return;
    const size_t part = scatters_ ? ordered_ : 1;
    const double work =
        static_cast<double>(total_) *
        (kWorkPerItem + kWorkPerCopiedByte * static_cast<double>(layout_.item_bytes));
    call.pool->for_ranges(total_ / part, work, [&](size_t begin, size_t end, size_t) {
      move_range(call.in(1), begin * part, end * part, tensor.as<std::byte>(),
                 items.as<std::byte>());
    });
  }

 protected:
  explicit IndexedKernel(const KernelRequest& request)
      : scatters_(request.call.has_input(2)), reduction_(reduction_of(request.node)) {}

  // In bytes.
  virtual size_t plane_offset(size_t plane) const { return plane * plane_stride_; }

  // Once the layout is set.
  void choose_move(const Call& call) {
    move_ = scatters_ ? scatter_move(layout_.item_bytes, reduction_, call.in().type)
                      : gather_move(layout_.item_bytes);
  }

  static size_t elements(const Shape& shape, int first, int last) {
    return static_cast<size_t>(shape.product(first, last));
  }

  IndexedItems layout_;
  size_t total_ = 0, rows_ = 1, count_ = 0, plane_stride_ = 0;
  size_t ordered_ = 0;  // so many items in a row may land on one place, and stay on one thread
  Shape tuple_;         // the extents that an item's indices address

 private:
  static ScatterReduction reduction_of(const Node& node) {
    return node.attributes.choice<ScatterReduction>("reduction", kScatterReductionWords);
  }

  // In pieces that are whole rows of one plane, or a part of one row.
  void move_range(const TensorView& indices, size_t begin, size_t end, std::byte* tensor,
                  std::byte* items) const {
    constexpr size_t kMostFlattened = 256;
    int64_t flattened[kMostFlattened];
    // The loops take one int64 for each item.
    const bool flattens = tuple_.rank() > 1 || indices.type != DType::i64;
    while (begin < end) {
      const size_t column = begin % count_, row = begin / count_ % rows_,
                   plane = begin / count_ / rows_;
      const size_t most = flattens ? std::min(end - begin, kMostFlattened) : end - begin;
      const size_t count = std::min(count_ - column, most);
      const size_t rows = count == count_ ? std::min(rows_ - row, most / count) : 1;
      const size_t first = layout_.shares_indices ? plane * count_ + column : begin;
      if (flattens)
        flatten_tuples(indices, first, layout_.shares_indices ? count : rows * count, tuple_,
                       flattened);
      move_(layout_, rows, count, flattens ? flattened : indices.as<int64_t>() + first,
            tensor + plane_offset(plane) + row * layout_.row_stride + column * layout_.item_stride,
            items + begin * layout_.item_bytes);
      begin += rows * count;
    }
  }

  bool scatters_;
  ScatterReduction reduction_;
  IndexedMove move_ = nullptr;
};

int axis_of(const KernelRequest& request) {
  return resolve_axis(request.node.attributes.integer("axis", 0), request.call.in().rank());
}

int batch_axes_of(const KernelRequest& request) {
  return static_cast<int>(request.node.attributes.integer("batch_dims", 0));
}

// Gather. A plane is one batch.
class SliceKernel final : public IndexedKernel {
 public:
  explicit SliceKernel(const KernelRequest& request)
      : IndexedKernel(request), axis_(axis_of(request)), batch_axes_(batch_axes_of(request)) {}

  void reshape(const Call& call) override {
    const Shape& data = call.in().shape;
    const size_t bytes = elements(data, axis_ + 1, data.rank()) * element_size(call.in().type);
    layout_ = {bytes, static_cast<size_t>(data[axis_]) * bytes, 0, bytes, data[axis_], true};
    tuple_ = {layout_.extent};
    rows_ = elements(data, batch_axes_, axis_);
    count_ = elements(call.in(1).shape, batch_axes_, call.in(1).rank());
    total_ = elements(data, 0, axis_) * count_;
    plane_stride_ = rows_ * layout_.row_stride;
    choose_move(call);
  }

 private:
  int axis_, batch_axes_;
};

// GatherND and ScatterND. A row is one batch.
class TupleKernel final : public IndexedKernel {
 public:
  explicit TupleKernel(const KernelRequest& request)
      : IndexedKernel(request), batch_axes_(batch_axes_of(request)) {}

  bool takes(const Call& call) const override { return call.in(1).shape.back() != 0; }
  static Fit fit(const KernelRequest& request) {
    return request.call.in(1).shape.back() != 0 ? IndexedKernel::fit(request) : Fit::no;
  }

  void reshape(const Call& call) override {
    const Shape& data = call.in().shape;
    const Shape& indices = call.in(1).shape;
    const int end = batch_axes_ + static_cast<int>(indices.back());
    tuple_ = data.slice(batch_axes_, end);
    const size_t bytes = elements(data, end, data.rank()) * element_size(call.in().type);
    layout_ = {bytes, elements(data, batch_axes_, end) * bytes, 0, bytes, tuple_.elements()};
    rows_ = elements(data, 0, batch_axes_);
    count_ = elements(indices, batch_axes_, indices.rank() - 1);
    ordered_ = total_ = rows_ * count_;
    choose_move(call);
  }

 private:
  int batch_axes_;
};

// GatherElements and ScatterElements.
class ElementKernel final : public IndexedKernel {
 public:
  explicit ElementKernel(const KernelRequest& request)
      : IndexedKernel(request), axis_(axis_of(request)) {}

  void reshape(const Call& call) override {
    const Shape& indices = call.in(1).shape;
    total_ = static_cast<size_t>(indices.elements());
    if (total_ == 0) return;
    const size_t size = element_size(call.in().type);
    const auto bytes = [&](int64_t stride) { return static_cast<size_t>(stride) * size; };
    Shape strides = call.in().shape.strides();
    const int64_t index_stride = strides[axis_];
    strides[axis_] = 0;
    nest_ = LoopNest(indices, {strides});
    layout_ = {size, bytes(nest_.row_step(0)), bytes(nest_.step(0)), bytes(index_stride),
               call.in().shape[axis_]};
    tuple_ = {layout_.extent};
    rows_ = static_cast<size_t>(nest_.rows_per_plane());
    count_ = static_cast<size_t>(nest_.row_length());
    ordered_ = elements(indices, axis_, indices.rank());
    choose_move(call);
  }

 private:
  size_t plane_offset(size_t plane) const override {
    return static_cast<size_t>(nest_.row_offsets(static_cast<int64_t>(plane * rows_))[0]) *
           layout_.item_bytes;
  }

  int axis_;
  LoopNest nest_;
};

class FastNonZero final : public Kernel {
 public:
  explicit FastNonZero(const KernelRequest& /*request*/) {}

  static Fit fit(const KernelRequest& request) {
    return request.call.in().rank() > 0 ? Fit::good : Fit::no;
  }
  void run(const Call& call) override {
    call.out().shape[1] = find_nonzero(call.in(), call.out().as<int64_t>());
  }
};

constexpr Candidate kCandidates[] = {
    candidate<SliceKernel>("Gather", "gather"),
    candidate<TupleKernel>("GatherND", "gather_nd"),
    candidate<TupleKernel>("ScatterND", "scatter_nd", input_set(0)),
    candidate<ElementKernel>("GatherElements", "gather_elements"),
    candidate<ElementKernel>("ScatterElements", "scatter_elements", input_set(0)),
    candidate<FastNonZero>("NonZero", "non_zero"),
};

}  // namespace

std::span<const Candidate> indexing_candidates() { return kCandidates; }

}  // namespace skiff
