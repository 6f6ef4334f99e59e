// RunLoop: a Loop with a specialized body, whose plan has the step's scratch as its arena.
#include <cstring>

#include "platform/limit.h"
#include "runtime/control/bodies.h"
#include "runtime/schedule/plan.h"

namespace skiff {
namespace {

void copy_elements(void* to, const TensorView& from) {
  if (from.elements() != 0) std::memcpy(to, from.data, from.bytes());
}

Shape stacked(int64_t rows, const Shape& row) {
  Shape shape = {rows};
  shape.append(row);
  return shape;
}

class LoopRunner final : public SessionOperator {
 public:
  explicit LoopRunner(const Node& node)
      : body_(node.attributes.graph("body")),
        carried_(static_cast<size_t>(node.attributes.integer("carried"))),
        rows_(node.attributes.integer("rows")) {}

  void infer(const Call& call) override {
    for (size_t index = 0; index < call.outputs.size(); ++index) {
      const Tensor& tensor =
          body_[index < carried_ ? body_.inputs[kFirstCarried + index] : body_.outputs[1 + index]];
      call.set_output(index, tensor.type,
                      index < carried_ ? tensor.shape : stacked(rows_, tensor.shape));
    }
  }

  void attach(const Call& /*call*/, const PlanContext& context) override {
    plan_ = std::make_unique<Plan>(body_, context);
    for (const Step& step : plan_->steps()) {
      if (auto* inner = dynamic_cast<LoopRunner*>(step.op.get())) inner->outer_ = this;
    }
  }
  const Plan* nested_plan() const override { return plan_.get(); }
  size_t scratch_bytes(const Call& /*call*/) const override { return plan_->memory().arena_bytes; }

  void run(const Call& call) override {
    if (std::exchange(placed_at_, call.scratch) != call.scratch) plan_->place(call.scratch);
    connect(call);
    const int64_t count = call.in(0).integer(0);
    bool goes_on = call.in(1).real(0) != 0;
    // Nested loops share the limit, which would otherwise multiply with each level.
    LoopRunner* outermost = this;
    while (outermost->outer_ != nullptr) outermost = outermost->outer_;
    iterations_ = 0;
    int64_t trips = 0;
    for (; goes_on && trips < count; ++trips) {
      if (outermost->iterations_++ >= call.control->loop_iterations) {
        fail_at_limit("max_loop_iterations", "the loop is still running at the limit of ",
                      call.control->loop_iterations, " iterations");
      }
      *input(0).as<int64_t>() = trips;
      plan_->run();
      goes_on = output(0).real(0) != 0;
      for (size_t index = 0; index < carried_; ++index) carry(index, output(1 + index));
      for (size_t index = carried_; index < call.outputs.size(); ++index) {
        emit(call.out(index), trips, output(1 + index));
      }
    }
    for (size_t index = 0; index < call.outputs.size(); ++index) {
      TensorView& result = call.out(index);
      if (index < carried_) {
        result.shape = input(kFirstCarried + index).shape;
        copy_elements(result.data, input(kFirstCarried + index));
      } else {
        result.shape[0] = trips;
      }
    }
  }

 private:
  TensorView& input(size_t index) { return plan_->view(body_.inputs[index]); }
  const TensorView& output(size_t index) { return plan_->view(plan_->graph().outputs[index]); }

  void connect(const Call& call) {
    for (size_t index = 0; index < carried_; ++index) carry(index, call.in(kFirstCarried + index));
    for (size_t index = kFirstCarried + carried_; index < call.inputs.size(); ++index) {
      const TensorId id = body_.inputs[index];
      if (body_[id].is_constant()) continue;
      input(index).shape = call.in(index).shape;
      if (plan_->needs_slack(id)) {
        copy_elements(plan_->slot(id), call.in(index));
      } else {
        plan_->redirect(id, call.in(index).data);
      }
    }
  }

  void carry(size_t index, const TensorView& value) {
    const Tensor& planned = body_[body_.inputs[kFirstCarried + index]];
    if (planned.dynamic ? value.bytes() > planned.bytes() : value.shape != planned.shape) {
      fail(Status::run_failed, "carried value ", index, " has grown to ", value.shape,
           ", beyond the planned ", planned.shape);
    }
    input(kFirstCarried + index).shape = value.shape;
    copy_elements(input(kFirstCarried + index).data, value);
  }

  void emit(TensorView& stack, int64_t trip, const TensorView& row) const {
    if (trip >= rows_) {
      fail_at_limit("max_tensor_bytes", "its outputs have room for ", rows_, " iterations");
    }
    if (trip == 0) stack.shape = stacked(rows_, row.shape);
    if (stack.shape != stacked(rows_, row.shape)) {
      fail(Status::run_failed,
           "its iterations emit different shapes: ", stack.shape.slice(1, stack.rank()), " and ",
           row.shape);
    }
    copy_elements(stack.address(trip * row.elements()), row);
  }

  const Graph& body_;
  size_t carried_;
  int64_t rows_;
  std::unique_ptr<Plan> plan_;
  std::byte* placed_at_ = nullptr;
  LoopRunner* outer_ = nullptr;  // whose body holds this
  int64_t iterations_ = 0;       // of the outermost loop: its own and those within it
};

}  // namespace

std::unique_ptr<Operator> make_loop_runner(const Node& node) { return make<LoopRunner>(node); }

}  // namespace skiff
