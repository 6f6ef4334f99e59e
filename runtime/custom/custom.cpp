// Custom: a node that the app's own callbacks compute. Lowering binds it to its registration. From
// then on it is an operator like any other, which no pass looks into and nothing folds.
#include <new>

#include "platform/limit.h"
#include "runtime/custom/node_context.h"
#include "runtime/custom/registration.h"
#include "runtime/custom/stored_attributes.h"
#include "runtime/graph/structure.h"
#include "runtime/ops/custom_binding.h"
#include "runtime/passes/rewriter.h"
#include "runtime/schedule/plan.h"

namespace skiff {
namespace {

// Those that say more than that the callback has failed.
bool reaches_caller(Status status) {
  return status == Status::unsupported || status == Status::io_error ||
         status == Status::out_of_memory || status == Status::cancelled;
}

class Custom final : public SessionOperator {
 public:
  explicit Custom(const Node& node) : attributes_(node.attributes), binding_(node.custom) {
    node_.name = node.name;
    node_.version = attributes_.integer("version", 0);
    const size_t inputs =
        is_bound() ? binding_->operands.size() - node.outputs.size() : node.inputs.size();
    const StoredAttributes stored(attributes_, inputs);
    if (!is_bound()) return;  // a graph is being checked

    operands_ = std::vector<CustomOperand>(binding_->operands.size());
    for (size_t index = 0; index < operands_.size(); ++index) {
      if (index < stored.own_inputs && node.inputs[index] == kAbsent) continue;
      const Tensor& tensor = binding_->operands[index];
      operands_[index].declared = &tensor;
      operands_[index].quantization = binding_->quantizations[index].get();
      if (!tensor.is_constant()) continue;
      operands_[index].constant = tensor.value.load().data;
      operands_[index].show(tensor.type, tensor.shape, true);
    }
    node_.inputs = std::span(operands_).first(stored.own_inputs);
    node_.outputs = std::span(operands_).subspan(inputs);
    show_attributes(stored, std::span(operands_).first(inputs).subspan(stored.own_inputs));
  }

  ~Custom() override {
    if (has_state_ && op().destroy != nullptr) op().destroy(op().user, state_);
  }

  void infer(const Call& call) override {
    show(call, false);
    for (CustomOperand& output : node_.outputs)
      output.show(output.declared->type, output.declared->shape, output.declared->has_shape);
    if (op().infer != nullptr) invoke(true, [&] { return op().infer(&node_, op().user); });
    for (size_t index = 0; index < node_.outputs.size(); ++index) {
      const CustomOperand& output = node_.outputs[index];
      const auto type = static_cast<DType>(output.info.type);
      require(output.is_known, "operator ", Quoted{binding_->op->name},
              ": no shape rule sets output ", index, ", and the file does not declare it in full");
      // A step starts with what its plan has made room for.
      const TensorView& planned = call.out(index);
      require(planned.type == DType::unknown ||
                  (planned.type == type && planned.rank() == output.shape.rank() &&
                   (has_inferred_ || planned.shape == output.shape)),
              "operator ", Quoted{binding_->op->name}, ": its shape rule has changed output ",
              index, " from ", planned.type, " ", planned.shape, " to ", type, " ", output.shape);
      call.set_output(index, type, output.shape);
    }
    has_inferred_ = true;
  }

  void attach(const Call& call, const PlanContext& /*context*/) override {
    if (op().create == nullptr) return;
    show(call, false);
    invoke(false, [&] {
      const skiff_status status = op().create(&node_, op().user, &state_);
      has_state_ = status == SKIFF_OK;
      return status;
    });
  }

  void reshape(const Call& call) override {
    if (op().scratch_size == nullptr) return;
    show(call, false);
    size_t bytes = 0;
    invoke(false, [&] { return op().scratch_size(&node_, op().user, state_, &bytes); });
    // Sums of blocks must not wrap around.
    if (bytes > std::min<uint64_t>(SIZE_MAX / 4, uint64_t{1} << 40)) {
      fail(Status::limit_exceeded, "operator ", Quoted{binding_->op->name}, " asks for ", bytes,
           " bytes of scratch");
    }
    scratch_bytes_ = bytes;
  }
  size_t scratch_bytes(const Call& /*call*/) const override { return scratch_bytes_; }

  void run(const Call& call) override {
    show(call, true);
    invoke(false, [&] { return op().run(&node_, op().user, state_); });
  }

 private:
  bool is_bound() const { return binding_ != nullptr && binding_->op != nullptr; }
  const skiff_operator& op() const { return binding_->op->callbacks; }

  void show_attributes(const StoredAttributes& stored, std::span<const CustomOperand> constants) {
    const size_t total = constants.size();
    data_ = std::make_unique<const void*[]>(total);
    strings_ = std::make_unique<const char*[]>(total);
    lengths_ = std::make_unique<size_t[]>(total);
    tensors_ = std::make_unique<const skiff_tensor_info*[]>(total);
    size_t next = 0;
    for (const StoredAttribute& attribute : stored.list) {
      const size_t first = next;
      for (; next < first + attribute.constants(); ++next) {
        const CustomOperand& value = constants[next];
        data_[next] = value.constant;
        strings_[next] = static_cast<const char*>(value.constant);
        lengths_[next] = value.info.bytes - 1;
        tensors_[next] = &value.info;
        require(value.declared->is_constant() && holds(attribute, value), "attribute ",
                Quoted{attribute.name}, " is damaged");
      }
      skiff_attribute_info info{attribute.name, attribute.kind, attribute.is_list, attribute.count};
      if (attribute.kind == SKIFF_ATTRIBUTE_INTEGERS) {
        info.integers = static_cast<const int64_t*>(data_[first]);
      } else if (attribute.kind == SKIFF_ATTRIBUTE_REALS) {
        info.reals = static_cast<const double*>(data_[first]);
      } else if (attribute.kind == SKIFF_ATTRIBUTE_STRINGS) {
        info.strings = strings_.get() + first;
        info.string_lengths = lengths_.get() + first;
      } else {
        info.tensors = tensors_.get() + first;
        info.tensor_data = data_.get() + first;
      }
      node_.attributes.push_back(info);
    }
  }

  static bool holds(const StoredAttribute& attribute, const CustomOperand& value) {
    const skiff_tensor_info& info = value.info;
    if (attribute.kind == SKIFF_ATTRIBUTE_TENSORS) return true;
    if (attribute.kind == SKIFF_ATTRIBUTE_STRINGS) {
      return info.type == SKIFF_UINT8 && info.bytes != 0 &&
             static_cast<const char*>(value.constant)[info.bytes - 1] == '\0';
    }
    return info.type == (attribute.kind == SKIFF_ATTRIBUTE_REALS ? SKIFF_FLOAT64 : SKIFF_INT64) &&
           value.shape.elements() == static_cast<int64_t>(attribute.count);
  }

  void show(const Call& call, bool with_data) {
    const auto show_all = [&](std::span<CustomOperand> operands, auto views) {
      for (size_t index = 0; index < operands.size(); ++index) {
        if (views[index] == nullptr) continue;
        operands[index].show(views[index]->type, views[index]->shape, true);
        operands[index].data = with_data ? views[index]->data : nullptr;
      }
    };
    show_all(node_.inputs, call.inputs);
    show_all(node_.outputs, call.outputs);
    node_.pool = call.pool;
    node_.scratch = with_data && scratch_bytes_ != 0 ? call.scratch : nullptr;
  }

  void invoke(bool is_inferring, FunctionRef<skiff_status()> callback) {
    node_.is_inferring = is_inferring;
    auto status = Status::run_failed;
    try {
      status = static_cast<Status>(callback());
    } catch (...) {
      node_.note_failure();
    }
    if (status != Status::ok || node_.has_failed.load(std::memory_order_relaxed)) fail_with(status);
  }

  [[noreturn]] void fail_with(Status status) {
    std::string message =
        text("it returned the status ", skiff_status_name(static_cast<skiff_status>(status)));
    node_.has_failed = false;
    try {
      if (node_.failure) std::rethrow_exception(std::exchange(node_.failure, nullptr));
    } catch (const Error& error) {
      rethrow_if_cancelled(error);
      if (reaches_caller(error.status())) status = error.status();
      message = error.what();
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      message = error.what();
    } catch (...) {
      message = "it threw an unknown exception";
    }
    if (!reaches_caller(status))
      status = node_.is_inferring ? Status::invalid_model : Status::run_failed;
    fail(status, "operator ", Quoted{binding_->op->name}, ": ", message);
  }

  Attributes attributes_;
  std::shared_ptr<const CustomBinding> binding_;
  std::vector<CustomOperand> operands_;
  // By the constants that hold the attributes.
  std::unique_ptr<const void*[]> data_;
  std::unique_ptr<const char*[]> strings_;
  std::unique_ptr<size_t[]> lengths_;
  std::unique_ptr<const skiff_tensor_info*[]> tensors_;
  skiff_node node_;
  void* state_ = nullptr;
  size_t scratch_bytes_ = 0;
  bool has_state_ = false;
  bool has_inferred_ = false;
};

// Callbacks read a constant in place. The graph keeps those bytes, so that the plan and all other
// readers have the same ones.
void store_aligned(Rewriter& graph, Tensor& constant) {
  const Blob bytes = constant.value.load();
  const size_t alignment = element_size(constant.type);
  if (constant.value.is_stored()) {
    if (bytes.data != nullptr && is_aligned(bytes.data, alignment)) return;
    if (!graph.afford(static_cast<double>(bytes.size)))
      fail_at_limit("max_fold_work", "aligning its constants is above the limit on folding");
  }
  constant.value = Constant(aligned_for(bytes, alignment)).named(constant.value.key());
}

// Only what a callback sees, since one tensor may be very many operands.
Tensor operand_of(Rewriter& graph, TensorId id) {
  if (id == kAbsent) return {};
  Tensor& tensor = graph[id];
  Tensor operand{tensor.name.substr(0, kLongestNodeName), tensor.type, tensor.shape,
                 tensor.has_shape};
  // What follows from the inputs' shapes is a constant in some plans only.
  if (!tensor.is_constant() || tensor.value.is_transient()) return operand;
  store_aligned(graph, tensor);
  operand.value = tensor.value;
  return operand;
}

bool bind_custom(GraphBuilder& builder, const Node& node) {
  if (node.custom != nullptr && node.custom->op != nullptr) return false;
  auto& graph = static_cast<Rewriter&>(builder);
  const auto binding = std::make_shared<CustomBinding>();
  const std::string_view name = node.attributes.word("operator");
  binding->op = find_registration(graph.options().operators, name);
  require_supported(binding->op != nullptr, "operator ", Quoted{name}, " is not registered");

  for (const auto* ids : {&node.inputs, &node.outputs}) {
    for (const TensorId id : *ids) binding->operands.push_back(operand_of(graph, id));
  }
  if (node.custom != nullptr) binding->quantizations = node.custom->quantizations;
  binding->quantizations.resize(binding->operands.size());

  Node bound = node;
  bound.inputs.resize(StoredAttributes(node.attributes, node.inputs.size()).own_inputs);
  // Nodes that look alike share one shape rule, but these may differ in their constants.
  bound.attributes.set({"instance", node.output()});
  bound.custom = binding;
  graph.add(std::move(bound));
  return true;
}

constexpr size_t kMostInputs = 1 << 16;

constexpr OpDef kOps[] = {{.name = "Custom",
                           .traits = kTypeBound | kConverts,
                           .inputs = {0, kMostInputs},
                           .outputs = {1, kAnyNumber},
                           .attributes = "operator version keys kinds counts instance",
                           .never_fold = true,
                           .lower = bind_custom,
                           .lowers_dynamic = true,
                           .create = make<Custom>}};

}  // namespace

std::span<const OpDef> custom_ops() { return kOps; }

}  // namespace skiff
