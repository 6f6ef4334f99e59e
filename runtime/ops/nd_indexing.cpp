// Operators that address blocks of a tensor by tuples of indices, which are the last axis of
// input 1.
#include <cstring>

#include "kernels/reference/access.h"
#include "kernels/reference/elementwise.h"
#include "kernels/scatter_reduction.h"
#include "runtime/ops/operands.h"
#include "runtime/ops/operator.h"

namespace skiff {
namespace {

struct TupleIndexing {
  Shape indexed;  // the extents that a tuple addresses
  Shape result;   // of all the addressed blocks
  int64_t batches = 0, tuples_per_batch = 0, block = 0;

  TupleIndexing() = default;
  TupleIndexing(const Shape& data, const TensorView& indices, int64_t batch_dims) {
    require_integers(indices, "indices");
    require(batch_dims >= 0 && batch_dims < indices.rank() &&
                batch_dims + indices.shape.back() <= data.rank(),
            "indices ", indices.shape, " do not fit data ", data);
    const auto shared = static_cast<int>(batch_dims);
    const int end = shared + static_cast<int>(indices.shape.back());
    require(data.slice(0, shared) == indices.shape.slice(0, shared), "data ", data, " and indices ",
            indices.shape, " differ in their batch");
    indexed = data.slice(shared, end);
    result = indices.shape.slice(0, indices.rank() - 1);
    batches = data.product(0, shared);
    tuples_per_batch = result.product(shared, result.rank());
    block = data.product(end, data.rank());
    result.append(data.slice(end, data.rank()));
  }

  // Calls visit(tuple, number of the block that it addresses). Negative indices count from the end.
  template <class Visit>
  void for_each(const TensorView& indices, const Visit& visit) const {
    int64_t next = 0;
    for (int64_t batch = 0, tuple = 0; batch < batches; ++batch) {
      for (int64_t i = 0; i < tuples_per_batch; ++i, ++tuple) {
        int64_t place = batch;
        for (const int64_t length : indexed) {
          place = place * length + reference::load_position(indices, next++, length);
        }
        visit(static_cast<size_t>(tuple), static_cast<size_t>(place));
      }
    }
  }
};

void copy_block(std::byte* to, const std::byte* from, size_t bytes) {
  if (bytes == sizeof(float)) {
    std::memcpy(to, from, sizeof(float));  // one move, and no call
  } else {
    std::memcpy(to, from, bytes);
  }
}

class GatherND final : public Operator {
 public:
  explicit GatherND(const Node& node) : batch_dims_(node.attributes.integer("batch_dims", 0)) {}

  void infer(const Call& call) override {
    indexing_ = {call.in().shape, call.in(1), batch_dims_};
    call.set_output(0, call.in().type, indexing_.result);
  }

  void run(const Call& call) override {
    const size_t bytes = static_cast<size_t>(indexing_.block) * element_size(call.in().type);
    const auto* from = call.in().as<std::byte>();
    auto* to = call.out().as<std::byte>();
    indexing_.for_each(call.in(1), [&](size_t tuple, size_t place) {
      copy_block(to + tuple * bytes, from + place * bytes, bytes);
    });
  }

 private:
  int64_t batch_dims_;
  TupleIndexing indexing_;
};

// A copy of input 0, with the blocks of input 2 written or combined into it in order.
class ScatterND final : public Operator {
 public:
  explicit ScatterND(const Node& node)
      : reduction_(node.attributes.choice<ScatterReduction>("reduction", kScatterReductionWords)) {}

  void infer(const Call& call) override {
    require_same_type(call.in(), call.in(2));
    indexing_ = {call.in().shape, call.in(1), 0};
    require(call.in(2).shape == indexing_.result, "its updates are ", call.in(2).shape,
            ", but its indices address ", indexing_.result);
    call.set_output(0, call.in().type, call.in().shape);
  }

  void run(const Call& call) override {
    const TensorView& y = call.out();
    const TensorView& updates = call.in(2);
    if (y.data != call.in().data) std::memcpy(y.data, call.in().data, y.bytes());
    const size_t bytes = static_cast<size_t>(indexing_.block) * element_size(y.type);
    indexing_.for_each(call.in(1), [&](size_t tuple, size_t place) {
      std::byte* target = y.as<std::byte>() + place * bytes;
      std::byte* update = updates.as<std::byte>() + tuple * bytes;
      if (reduction_ == ScatterReduction::none) return copy_block(target, update, bytes);
      const TensorView block{target, y.type, {indexing_.block}};
      reference::binary(binary_kind_of(reduction_), block, {update, y.type, block.shape}, block);
    });
  }

 private:
  ScatterReduction reduction_;
  TupleIndexing indexing_;
};

constexpr OpDef kOps[] = {
    {.name = "GatherND",
     .traits = kMovesInput | kShrinks | kStaysNarrow,
     .inputs = {2, 2},
     .attributes = "batch_dims",
     .create = make<GatherND>},
    {.name = "ScatterND",
     .traits = kStaysNarrow,
     .inputs = {3, 3},
     .attributes = "reduction",
     .in_place = input_set(0),
     .create = make<ScatterND>},
};

}  // namespace

std::span<const OpDef> nd_indexing_ops() { return kOps; }

}  // namespace skiff
