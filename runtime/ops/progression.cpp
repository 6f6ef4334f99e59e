// Operators whose elements follow from their position along an axis.
#include "runtime/ops/progression.h"

#include <cmath>
#include <cstring>

#include "kernels/padding.h"
#include "runtime/ops/extents.h"
#include "runtime/ops/operands.h"

namespace skiff {
namespace {

// Inputs: start, limit, delta.
class Range final : public Operator {
  static double length(const TensorView& start, const TensorView& limit, const TensorView& delta) {
    if (is_float(start.type)) return std::ceil((limit.real(0) - start.real(0)) / delta.real(0));
    const int64_t step = delta.integer(0);
    const int64_t low = (step > 0 ? start : limit).integer(0);
    const int64_t high = (step > 0 ? limit : start).integer(0);
    if (high <= low) return 0;
    const uint64_t distance = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
    const uint64_t stride =
        step > 0 ? static_cast<uint64_t>(step) : 0 - static_cast<uint64_t>(step);
    const uint64_t count = (distance - 1) / stride + 1;
    return static_cast<double>(count);
  }

  void infer(const Call& call) override {
    const TensorView& start = call.in(0);
    require_single(start, "start");
    require_single(call.in(1), "limit");
    require_same_type(start, call.in(1));
    require_same_type(start, call.in(2));
    require(single_real(call.in(2), "delta") != 0, "its delta is zero");
    const double count = length(start, call.in(1), call.in(2));
    if (!(count <= kMaxExtent)) fail(Status::limit_exceeded, "it would have ", count, " elements");
    call.set_output(0, start.type, {count > 0 ? static_cast<int64_t>(count) : 0});
  }

  void run(const Call& call) override {
    const TensorView& y = call.out();
    for (int64_t i = 0; i < y.shape[0]; ++i) {
      if (is_float(y.type)) {
        y.set_real(i, call.in(0).real(0) + static_cast<double>(i) * call.in(2).real(0));
      } else {
        const uint64_t offset =
            static_cast<uint64_t>(i) * static_cast<uint64_t>(call.in(2).integer(0));
        y.set_integer(i,
                      static_cast<int64_t>(static_cast<uint64_t>(call.in(0).integer(0)) + offset));
      }
    }
  }
};

// Inputs: indices, depth, and the values [off, on]. An index out of range turns nothing on.
class OneHot final : public Operator {
 public:
  explicit OneHot(const Node& node)
      : axis_(node.attributes.integer("axis", -1)),
        wrap_negative_(node.attributes.flag("wrap_negative", true)) {}

  void infer(const Call& call) override {
    const Shape& from = call.in().shape;
    require(call.in(2).elements() == 2, "it needs two values, off and on");
    const int axis = resolve_axis(axis_, from.rank() + 1);
    Shape shape = from.slice(0, axis);
    shape.push_back(single_integer(call.in(1), "depth"));
    shape.append(from.slice(axis, from.rank()));
    checked_bytes(call.in(2).type, shape);
    split_ = AxisSplit::of(shape, axis, axis + 1);
    call.set_output(0, call.in(2).type, shape);
  }

  void run(const Call& call) override {
    const TensorView& y = call.out();
    const size_t size = element_size(y.type);
    fill_elements(y.data, call.in(2).data, size, static_cast<size_t>(y.elements()));
    for (int64_t i = 0; i < split_.outer * split_.inner; ++i) {
      int64_t index = call.in().integer(i);
      if (index < 0 && wrap_negative_) index += split_.length;
      if (index < 0 || index >= split_.length) continue;
      const int64_t row = i / split_.inner * split_.length + index;
      std::memcpy(y.address(row * split_.inner + i % split_.inner), call.in(2).address(1), size);
    }
  }

 private:
  int64_t axis_;
  bool wrap_negative_;
  AxisSplit split_;
};

void range_extents(const ExtentCall& call) {
  Symbols& symbols = call.symbols;
  const auto element = [&](size_t input) {
    return elements_of(call.graph, call.node.input(input))[0];
  };
  const Extent start = element(0), limit = element(1);
  const DType type = call.graph[call.node.input(0)].type;
  const int64_t step = symbols.example(element(2));
  const auto is_modest = [&](Extent x) {
    return symbols.example(x) >= -kMaxExtent && symbols.example(x) <= kMaxExtent;
  };
  if (is_float(type) || !is_modest(start) || !is_modest(limit) || !is_modest(step))
    return call.by_trial();
  symbols.fix(element(2));
  const Extent distance =
      step < 0 ? symbols.subtract(start, limit) : symbols.subtract(limit, start);
  const int64_t stride = std::abs(step);
  call.out() = {symbols.divide(symbols.add(symbols.maximum(distance, 0), stride - 1), stride)};
}

constexpr OpDef kOps[] = {
    {.name = "Range",
     .inputs = {3, 3},
     .shape_values = input_set(0, 1, 2),
     .extents = range_extents,
     .create = make<Range>},
    {.name = "CumSum",
     .inputs = {2, 2},
     .attributes = "exclusive reverse product",
     .shape_values = input_set(1),
     .fixed_values = input_set(1),
     .create = make<CumSum>},
    {.name = "OneHot",
     .inputs = {3, 3},
     .attributes = "axis wrap_negative",
     .shape_values = input_set(1),
     .create = make<OneHot>},
};

}  // namespace

std::span<const OpDef> progression_ops() { return kOps; }

CumSum::CumSum(const Node& node)
    : exclusive_(node.attributes.flag("exclusive")),
      reverse_(node.attributes.flag("reverse")),
      product_(node.attributes.flag("product")) {}

void CumSum::infer(const Call& call) {
  const int axis = resolve_axis(single_integer(call.in(1), "axis"), call.in().rank());
  split_ = AxisSplit::of(call.in().shape, axis, axis + 1);
  call.set_output(0, call.in().type, call.in().shape);
}

template <class Read, class Write>
void CumSum::scan(const Read& read, const Write& write) const {
  for (int64_t line = 0; line < split_.outer * split_.inner; ++line) {
    const int64_t first = line / split_.inner * split_.length * split_.inner + line % split_.inner;
    decltype(read(0)) total = product_ ? 1 : 0;
    for (int64_t i = 0; i < split_.length; ++i) {
      const int64_t place = first + (reverse_ ? split_.length - 1 - i : i) * split_.inner;
      const auto next = product_ ? total * read(place) : total + read(place);
      write(place, exclusive_ ? total : next);
      total = next;
    }
  }
}

void CumSum::run(const Call& call) {
  const TensorView& x = call.in();
  const TensorView& y = call.out();
  if (is_float(x.type)) {
    scan([&](int64_t i) { return x.real(i); }, [&](int64_t i, double v) { y.set_real(i, v); });
  } else {
    scan([&](int64_t i) { return static_cast<uint64_t>(x.integer(i)); },
         [&](int64_t i, uint64_t v) { y.set_integer(i, static_cast<int64_t>(v)); });
  }
}

}  // namespace skiff
