#include "runtime/ops/operator.h"

#include <algorithm>
#include <cstring>

#include "runtime/ops/operands.h"

namespace skiff {
namespace {

class Copy final : public Operator {
  void infer(const Call& call) override { call.set_output(0, call.in().type, call.in().shape); }
  void run(const Call& call) override {
    if (call.out().data != call.in().data) {
      std::memmove(call.out().data, call.in().data, call.in().bytes());
    }
  }
};

}  // namespace

std::unique_ptr<Operator> make_copy(const Node& node) { return make<Copy>(node); }

bool Call::has_work() const {
  return outputs.empty() || std::any_of(outputs.begin(), outputs.end(), [](const TensorView* view) {
           return view && view->elements() != 0;
         });
}

void Call::set_output(size_t index, DType type, const Shape& shape) const {
  if (!has_output(index)) return;
  outputs[index]->type = type;
  outputs[index]->shape = shape;
}

int resolve_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

uint32_t resolve_axes(const Shape& axes, int rank) {
  uint32_t set = 0;
  for (const int64_t axis : axes) {
    const uint32_t bit = uint32_t{1} << resolve_axis(axis, rank);
    require((set & bit) == 0, "axes ", axes, " name one twice");
    set |= bit;
  }
  return set;
}

void require_same_type(const TensorView& a, const TensorView& b) {
  require(a.type == b.type, "its operands are ", a.type, " and ", b.type, ", but must agree");
}

void require_float(const TensorView& tensor) {
  require_supported(is_float(tensor.type), "it takes floating-point values, not ", tensor.type);
}

}  // namespace skiff
