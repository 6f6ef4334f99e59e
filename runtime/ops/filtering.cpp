// Operators whose data decides how many elements they keep.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/reference/access.h"
#include "kernels/reference/reduction.h"
#include "runtime/ops/operands.h"

namespace skiff {
namespace {

using reference::copy_elements;

// The positions of the elements that are not zero, as [rank, count].
class NonZero final : public Operator {
  static Shape extents_of(const Call& call) {
    return call.in().rank() == 0 ? Shape{1} : call.in().shape;
  }

  void infer(const Call& call) override {
    call.set_output(0, DType::i64, {extents_of(call).rank(), call.in().elements()});
  }

  int counted_axis(size_t /*output*/) const override { return 1; }

  void run(const Call& call) override {
    const TensorView& x = call.in();
    const Shape extents = extents_of(call);
    const int64_t total = x.elements();
    const auto is_set = [&](int64_t index) {
      return x.type == DType::boolean ? x.as<uint8_t>()[index] != 0
                                      : reference::load(x, index) != 0;
    };
    int64_t count = 0;
    for (int64_t index = 0; index < total; ++index) count += is_set(index) ? 1 : 0;
    call.out().shape = {extents.rank(), count};
    int64_t* column = call.out().as<int64_t>();
    for (int64_t index = 0; index < total; ++index) {
      if (!is_set(index)) continue;
      int64_t rest = index;
      for (int axis = extents.rank() - 1; axis >= 0; rest /= extents[axis--]) {
        column[axis * count] = rest % extents[axis];
      }
      ++column;
    }
  }
};

// Keeps some slices along "axis", or without it some of all elements.
class SliceFilter : public Operator {
 protected:
  explicit SliceFilter(const Node& node) {
    if (node.attributes.has("axis")) given_axis_ = node.attributes.integer("axis");
  }

  void split(const TensorView& x) {
    shape_ = given_axis_ ? x.shape : Shape{x.elements()};
    axis_ = resolve_axis(given_axis_.value_or(0), shape_.rank());
    split_ = AxisSplit::of(shape_, axis_, axis_ + 1);
  }
  // Unique's output 2 has an element for each slice of the input.
  int counted_axis(size_t output) const override {
    return output == 0 ? axis_ : (output == 2 ? -1 : 0);
  }

  Shape shape_with(int64_t count) const {
    Shape shape = shape_;
    shape[axis_] = count;
    return shape;
  }
  void copy_slice(const Call& call, int64_t from, int64_t to) const {
    const int64_t count = call.out().shape[axis_];
    for (int64_t outer = 0; outer < split_.outer; ++outer) {
      copy_elements(call.in(), (outer * split_.length + from) * split_.inner, call.out(),
                    (outer * count + to) * split_.inner, split_.inner);
    }
  }

  AxisSplit split_;

 private:
  std::optional<int64_t> given_axis_;
  Shape shape_;
  int axis_ = 0;
};

// Those for which input 1 is true. Slices beyond its end are dropped.
class Compress final : public SliceFilter {
 public:
  explicit Compress(const Node& node) : SliceFilter(node) {}

  void infer(const Call& call) override {
    split(call.in());
    require(call.in(1).type == DType::boolean, "the condition is ", call.in(1).type, ", not bool");
    require_rank(call.in(1), "condition", 1);
    considered_ = std::min(split_.length, call.in(1).elements());
    call.set_output(0, call.in().type, shape_with(considered_));
  }

  void run(const Call& call) override {
    const uint8_t* keep = call.in(1).as<uint8_t>();
    call.out().shape = shape_with(considered_ - std::count(keep, keep + considered_, 0));
    for (int64_t from = 0, to = 0; from < considered_; ++from) {
      if (keep[from] != 0) copy_slice(call, from, to++);
    }
  }

 private:
  int64_t considered_ = 0;
};

// The distinct ones, "sorted" or in order of appearance. Further outputs: where each first appears,
// which of them each slice of the input is, and how often each appears.
class Unique final : public SliceFilter {
 public:
  explicit Unique(const Node& node)
      : SliceFilter(node), sorted_(node.attributes.flag("sorted", true)) {}

  void infer(const Call& call) override {
    split(call.in());
    call.set_output(0, call.in().type, shape_with(split_.length));
    for (size_t index = 1; index < 4; ++index) call.set_output(index, DType::i64, {split_.length});
  }

  size_t scratch_bytes(const Call& /*call*/) const override {
    return checked_size(checked_multiply(split_.length, sizeof(int64_t) + sizeof(Group)));
  }

  void run(const Call& call) override {
    const int64_t length = split_.length;
    auto* order = reinterpret_cast<int64_t*>(call.scratch);
    std::iota(order, order + length, 0);
    std::sort(order, order + length, [&](int64_t a, int64_t b) {
      const int sign = compare_slices(call.in(), a, b);
      return sign != 0 ? sign < 0 : a < b;
    });
    auto* groups = reinterpret_cast<Group*>(order + length);
    int64_t count = 0;
    for (int64_t i = 0; i < length; ++i) {
      if (i == 0 || compare_slices(call.in(), order[i - 1], order[i]) != 0)
        groups[count++] = {i, 0};
      ++groups[count - 1].size;
    }
    if (!sorted_) {
      std::sort(groups, groups + count,
                [&](Group a, Group b) { return order[a.start] < order[b.start]; });
    }

    call.set_output(0, call.in().type, shape_with(count));
    call.set_output(1, DType::i64, {count});
    call.set_output(3, DType::i64, {count});
    const auto write = [&](size_t output, int64_t index, int64_t value) {
      if (call.has_output(output)) call.out(output).as<int64_t>()[index] = value;
    };
    for (int64_t index = 0; index < count; ++index) {
      const auto [start, size] = groups[index];
      copy_slice(call, order[start], index);
      write(1, index, order[start]);
      for (int64_t i = start; i < start + size; ++i) write(2, order[i], index);
      write(3, index, size);
    }
  }

 private:
  struct Group {
    int64_t start, size;  // among the sorted slices
  };

  template <class T>
  static int compare(T a, T b) {
    return static_cast<int>(a > b) - static_cast<int>(a < b);
  }

  // All NaNs count as one value above the others, which keeps the order total.
  static int compare_elements(const TensorView& x, int64_t i, int64_t j) {
    if (x.type == DType::u64) return compare(x.as<uint64_t>()[i], x.as<uint64_t>()[j]);
    if (!is_float(x.type)) return compare(x.integer(i), x.integer(j));
    const double a = reference::load(x, i), b = reference::load(x, j);
    return std::isunordered(a, b) ? compare(std::isnan(a), std::isnan(b)) : compare(a, b);
  }

  int compare_slices(const TensorView& x, int64_t a, int64_t b) const {
    for (int64_t outer = 0; outer < split_.outer; ++outer) {
      for (int64_t inner = 0; inner < split_.inner; ++inner) {
        const int64_t first = outer * split_.length * split_.inner + inner;
        const int sign = compare_elements(x, first + a * split_.inner, first + b * split_.inner);
        if (sign != 0) return sign;
      }
    }
    return 0;
  }

  bool sorted_;
};

constexpr OpDef kOps[] = {
    {.name = "NonZero", .data_dependent = true, .create = make<NonZero>},
    {.name = "Compress",
     .inputs = {2, 2},
     .attributes = "axis",
     .data_dependent = true,
     .create = make<Compress>},
    {.name = "Unique",
     .outputs = {1, 4},
     .attributes = "axis sorted",
     .data_dependent = true,
     .create = make<Unique>},
};

}  // namespace

std::span<const OpDef> filtering_ops() { return kOps; }

}  // namespace skiff
