// RunLoop: a Loop with a specialized body, whose plans have the step's scratch as their arena. The
// carried values live in the step's outputs. Where either is too small, the step asks for more and
// starts over.
#include <algorithm>
#include <cstring>

#include "platform/limit.h"
#include "runtime/control/bodies.h"
#include "runtime/passes/optimize.h"
#include "runtime/passes/specialize.h"
#include "runtime/schedule/plan_cache.h"

namespace skiff {
namespace {

void copy_elements(void* to, const TensorView& from) {
  if (from.elements() != 0) std::memcpy(to, from.data, from.bytes());
}

// An attribute with the rank and then the extents of each.
std::vector<Shape> shapes_in(const Node& node, const char* name) {
  std::vector<Shape> shapes;
  for (std::span<const int64_t> rest = node.attributes.integers(name); !rest.empty();) {
    const auto rank = static_cast<size_t>(rest[0]);
    shapes.emplace_back(rest.subspan(1, rank));
    rest = rest.subspan(1 + rank);
  }
  return shapes;
}

class LoopRunner final : public SessionOperator {
 public:
  explicit LoopRunner(const Node& node)
      : body_(node.attributes.graph("body")),
        plain_(node.attributes.has("plain") ? &node.attributes.graph("plain") : nullptr),
        carried_(static_cast<size_t>(node.attributes.integer("carried"))),
        shapes_(shapes_in(node, "shapes")),
        rooms_(shapes_in(node, "room")),
        counts_(node.begins_stage != 0),
        bytes_(shapes_.size()),
        inputs_(node.inputs.size()) {}

  void infer(const Call& call) override {
    for (size_t index = 0; index < call.outputs.size(); ++index) {
      Shape shape = call.symbols->value(shapes_[index]);
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (shapes_[index][axis] == kUnknownExtent) shape[axis] = rooms_[index][axis];
      }
      const DType type = body_[body_.outputs[1 + index]].type;
      call.set_output(index, type, shape);
      bytes_[index] = std::max(counts_ ? bytes_[index] : 0, checked_bytes(type, shape));
    }
  }

  void attach(const Call& call, const PlanContext& context) override {
    context_.emplace(context);
    plans_.emplace(context.control);
    plans_->adopt(plan_for(body_));
    scratch_bytes_ = plan().memory().arena_bytes;
    // The room for the largest carried values, and for the counts within the body.
    describe_inputs(call);
    for (size_t index = kFirstCarried; index < inputs_.size(); ++index) {
      inputs_[index].data = nullptr;
      if (index < kFirstCarried + carried_)
        inputs_[index].shape = call.out(index - kFirstCarried).shape;
    }
    if (plan().bind(inputs_, arena_limit()))
      scratch_bytes_ = std::max(scratch_bytes_, plan().memory().arena_bytes);
    first_scratch_bytes_ = scratch_bytes_;
  }

  void give_up_room() override {
    std::fill(bytes_.begin(), bytes_.end(), 0);
    scratch_bytes_ = first_scratch_bytes_;
  }

  const Plan* nested_plan() const override { return plans_->current(); }
  size_t output_bytes(const Call& /*call*/, size_t output) const override { return bytes_[output]; }
  size_t scratch_bytes(const Call& /*call*/) const override { return scratch_bytes_; }

  void run(const Call& call) override {
    describe_inputs(call);
    for (size_t index = 0; index < carried_; ++index)
      carry(call, index, call.in(kFirstCarried + index));
    const int64_t count = call.in(0).integer(0);
    bool goes_on = call.in(1).real(0) != 0;
    // Nested loops share the limit, which would otherwise multiply with each level.
    LoopRunner* outermost = this;
    while (outermost->outer_ != nullptr) outermost = outermost->outer_;
    iterations_ = 0;
    for (trips_ = 0; goes_on && trips_ < count; ++trips_) {
      if (outermost->iterations_++ >= call.control->loop_iterations) {
        fail_at_limit("max_loop_iterations", "the loop is still running at the limit of ",
                      call.control->loop_iterations, " iterations");
      }
      run_body(call);
      goes_on = output(0).real(0) != 0;
      for (size_t index = 0; index < carried_; ++index) carry(call, index, output(1 + index));
      for (size_t index = carried_; index < call.outputs.size(); ++index) emit(call, index);
    }
    for (size_t index = carried_; index < call.outputs.size(); ++index)
      call.out(index).shape[0] = trips_;
  }

 private:
  Plan& plan() const { return *plans_->current(); }
  const TensorView& output(size_t index) const {
    return plan().view(plan().graph().outputs[index]);
  }
  uint64_t arena_limit() const {
    return static_cast<uint64_t>(context_->options.limits.arena_bytes);
  }

  std::unique_ptr<Plan> plan_for(Graph body) {
    auto plan = std::make_unique<Plan>(std::move(body), *context_);
    for (const Step& step : plan->steps()) {
      if (auto* inner = dynamic_cast<LoopRunner*>(step.op.get())) inner->outer_ = this;
    }
    return plan;
  }

  // For what the first plan's guards leave out.
  std::unique_ptr<Plan> compile(const KnownCounts& counts) {
    if (plain_ == nullptr) fail(Status::internal, "its body does not fit its plan");
    Example example{.open_values = true, .is_body = true, .counts = &counts};
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const TensorView& input = inputs_[index];
      const Shape& first = body_[body_.inputs[index]].shape;
      InputFacts& facts = example.inputs.emplace_back(InputFacts{input.shape, input.data});
      for (int axis = 0; axis < input.rank(); ++axis) {
        if (input.rank() != first.rank() || input.shape[axis] != first[axis])
          facts.open_axes |= uint32_t{1} << axis;
      }
    }
    Graph body = specialize(*plain_, example, context_->options);
    optimize(body, context_->options);
    return plan_for(std::move(body));
  }

  void describe_inputs(const Call& call) {
    for (size_t index = kFirstCarried; index < inputs_.size(); ++index) {
      inputs_[index] = body_[body_.inputs[index]].is_constant()
                           ? example_of(body_, body_.inputs[index])
                           : call.in(index);
    }
    inputs_[0] = {&trips_, DType::i64, {}};
    inputs_[1] = {nullptr, DType::boolean, {}};
  }

  // Doubling keeps all the fresh starts together shorter than the loop.
  [[noreturn]] void outgrow(size_t& room, size_t bytes) const {
    room = std::max(bytes, std::min<size_t>(2 * room, context_->options.limits.tensor_bytes));
    throw Outgrown();
  }

  void run_body(const Call& call) {
    const auto compile_body = [&](bool, const KnownCounts& counts) { return compile(counts); };
    const PlanCache::Request request{inputs_, arena_limit(), 0, compile_body};
    const auto enlarge = [&](size_t bytes) -> std::span<std::byte> {
      outgrow(scratch_bytes_, bytes);
    };
    const bool is_bound = plans_->current() != nullptr && plan().is_bound_to(inputs_);
    if (!is_bound) plans_->bind(request);
    plans_->run(request, [&](bool is_new_plan) {
      if (plan().memory().arena_bytes > scratch_bytes_) enlarge(plan().memory().arena_bytes);
      if (!is_bound || is_new_plan || trips_ == 0) plan().place({call.scratch, scratch_bytes_});
      for (size_t index = 0; index < inputs_.size(); ++index) {
        const TensorId id = plan().graph().inputs[index];
        if (plan().graph()[id].is_constant()) continue;
        if (plan().needs_slack(id)) {
          copy_elements(plan().slot(id), inputs_[index]);
        } else {
          plan().redirect(id, inputs_[index].data);
        }
      }
      plan().run({arena_limit(), enlarge});
    });
  }

  void make_room(size_t output, size_t bytes) {
    if (static_cast<int64_t>(bytes) > context_->options.limits.tensor_bytes) {
      fail_at_limit("max_tensor_bytes", "its output ", output, " has grown beyond the limit of ",
                    context_->options.limits.tensor_bytes, " bytes");
    }
    if (bytes > bytes_[output]) outgrow(bytes_[output], bytes);
  }

  void carry(const Call& call, size_t index, const TensorView& value) {
    make_room(index, value.bytes());
    TensorView& result = call.out(index);
    result.shape = value.shape;
    copy_elements(result.data, value);
    inputs_[kFirstCarried + index] = result;
  }

  void emit(const Call& call, size_t index) {
    TensorView& stack = call.out(index);
    const TensorView& row = output(1 + index);
    Shape shape = {trips_ + 1};
    shape.append(row.shape);
    stack.shape[0] = trips_ + 1;
    if (trips_ != 0 && stack.shape != shape) {
      fail(Status::run_failed,
           "its iterations emit different shapes: ", stack.shape.slice(1, stack.rank()), " and ",
           row.shape);
    }
    make_room(index, checked_bytes(row.type, shape));
    stack.shape = shape;
    copy_elements(stack.address(trips_ * row.elements()), row);
  }

  const Graph& body_;
  const Graph* plain_;  // null where the body has no symbols, and so needs no other plan
  size_t carried_;
  std::vector<Shape> shapes_, rooms_;
  bool counts_;
  std::vector<size_t> bytes_;  // the room in each output
  size_t scratch_bytes_ = 0, first_scratch_bytes_ = 0;
  std::vector<TensorView> inputs_;  // of the body
  std::optional<PlanContext> context_;
  std::optional<PlanCache> plans_;
  int64_t trips_ = 0;
  LoopRunner* outer_ = nullptr;  // whose body holds this
  int64_t iterations_ = 0;       // of the outermost loop: its own and those within it
};

}  // namespace

void loop_extents(const ExtentCall& call) {
  const std::vector<Shape> shapes = shapes_in(call.node, "shapes");
  std::copy(shapes.begin(), shapes.end(), call.outputs.begin());
}

std::unique_ptr<Operator> make_loop_runner(const Node& node) { return make<LoopRunner>(node); }

}  // namespace skiff
