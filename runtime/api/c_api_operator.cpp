// Registering the app's operators, and what their callbacks may ask of a node.
#include <cmath>
#include <cstring>

#include "kernels/selection.h"
#include "platform/interruption.h"
#include "runtime/api/c_api.h"
#include "runtime/custom/node_context.h"
#include "runtime/custom/registration.h"

using namespace skiff;
using namespace skiff::c_api;

namespace {

// guard() for a call whose failure is the callback's too, even if that overlooks it.
skiff_status with_node(skiff_node* node, FunctionRef<void()> action) noexcept {
  return guard([&] {
    required(node, "node");
    try {
      action();
    } catch (...) {
      node->note_failure();
      throw;
    }
  });
}

const CustomOperand* input_at(const skiff_node* node, size_t index) {
  const bool exists = index < skiff_node_input_count(node) && node->inputs[index].declared;
  return exists ? &node->inputs[index] : nullptr;
}

// Null where it is absent, or has failed the callback.
const skiff_attribute_info* number_named(skiff_node* node, const char* name,
                                         skiff_attribute_kind widest) {
  const skiff_attribute_info* const found = skiff_node_find_attribute(node, name);
  if (found == nullptr || (found->kind <= widest && found->count == 1)) return found;
  with_node(node, [&] {
    use(Component::custom_operators);
    fail(Status::invalid_model, "attribute ", Quoted{name}, " is not one ",
         widest == SKIFF_ATTRIBUTE_INTEGERS ? "integer" : "number");
  });
  return nullptr;
}

}  // namespace

skiff_status skiff_options_add_operator(skiff_options* options, const skiff_operator* op) {
  return guard([&] {
    use(Component::custom_operators);
    Registrations& operators = required(options, "options")->operators;
    const size_t size = required(op, "op")->struct_size;
    require_argument(size == sizeof *op, "the operator's struct_size is ", size, ", not ",
                     sizeof *op);
    // Nothing may fail once the registration owns the user pointer.
    operators.reserve(operators.size() + 1);
    operators.push_back(std::make_shared<const Registration>(*op));
  });
}

skiff_status skiff_node_fail(skiff_node* node, const char* message) {
  return with_node(node, [&] { fail(Status::run_failed, message != nullptr ? message : ""); });
}

const char* skiff_node_name(const skiff_node* node) {
  return node != nullptr ? node->name.c_str() : "";
}

int64_t skiff_node_version(const skiff_node* node) { return node != nullptr ? node->version : 0; }

size_t skiff_node_input_count(const skiff_node* node) {
  return node != nullptr ? node->inputs.size() : 0;
}

size_t skiff_node_output_count(const skiff_node* node) {
  return node != nullptr ? node->outputs.size() : 0;
}

const skiff_tensor_info* skiff_node_input(const skiff_node* node, size_t index) {
  const CustomOperand* const input = input_at(node, index);
  return input != nullptr ? &input->info : nullptr;
}

const skiff_tensor_info* skiff_node_output(const skiff_node* node, size_t index) {
  return index < skiff_node_output_count(node) ? &node->outputs[index].info : nullptr;
}

const void* skiff_node_input_data(const skiff_node* node, size_t index) {
  const CustomOperand* const input = input_at(node, index);
  if (input == nullptr) return nullptr;
  return input->constant != nullptr ? input->constant : input->data;
}

void* skiff_node_output_data(skiff_node* node, size_t index) {
  return index < skiff_node_output_count(node) ? node->outputs[index].data : nullptr;
}

skiff_status skiff_node_set_output(skiff_node* node, size_t index, skiff_type type,
                                   const int64_t* dims, size_t rank) {
  return with_node(node, [&] {
    use(Component::custom_operators);
    require_argument(node->is_inferring, "only the shape rule can set an output");
    require(index < node->outputs.size(), "output ", index, " is set, but the node has only ",
            node->outputs.size());
    require(rank <= size_t{kMaxRank}, "output ", index, " cannot have ", rank,
            " axes; the most are ", kMaxRank);
    const Shape shape(std::span(rank != 0 ? required(dims, "dims") : dims, rank));
    CustomOperand& output = node->outputs[index];
    check_custom_output(index, *output.declared, static_cast<DType>(type), shape);
    output.show(static_cast<DType>(type), shape, true);
  });
}

const skiff_attribute_info* skiff_node_attribute(const skiff_node* node, size_t index) {
  return node != nullptr && index < node->attributes.size() ? &node->attributes[index] : nullptr;
}

const skiff_attribute_info* skiff_node_find_attribute(const skiff_node* node, const char* name) {
  if (node == nullptr || name == nullptr) return nullptr;
  for (const skiff_attribute_info& attribute : node->attributes) {
    if (std::strcmp(attribute.name, name) == 0) return &attribute;
  }
  return nullptr;
}

int64_t skiff_node_integer(skiff_node* node, const char* name, int64_t fallback) {
  const skiff_attribute_info* const found = number_named(node, name, SKIFF_ATTRIBUTE_INTEGERS);
  return found != nullptr ? found->integers[0] : fallback;
}

double skiff_node_real(skiff_node* node, const char* name, double fallback) {
  const skiff_attribute_info* const found = number_named(node, name, SKIFF_ATTRIBUTE_REALS);
  if (found == nullptr) return fallback;
  return found->reals != nullptr ? found->reals[0] : static_cast<double>(found->integers[0]);
}

void* skiff_node_scratch(skiff_node* node) { return node != nullptr ? node->scratch : nullptr; }

size_t skiff_node_thread_count(const skiff_node* node) {
  return node != nullptr ? static_cast<size_t>(node->pool->threads()) : 1;
}

skiff_status skiff_node_parallel_for(skiff_node* node, size_t count,
                                     skiff_status (*task)(void*, size_t, size_t), void* context) {
  return with_node(node, [&] {
    use(Component::custom_operators);
    require_argument(task != nullptr, "the argument \"task\" is null");
    require_argument(!node->is_in_parallel, "a task cannot start a parallel loop");
    const auto run_task = [&](size_t index, size_t thread) {
      const skiff_status status = task(context, index, thread);
      if (status == SKIFF_OK) return;
      const bool is_known = status > SKIFF_OK && status <= SKIFF_INTERNAL;
      fail(is_known ? static_cast<Status>(status) : Status::run_failed,
           "a task returned the status ", skiff_status_name(status));
    };
    struct InParallel {
      ~InParallel() { flag = false; }
      bool& flag;
    } const in_parallel{node->is_in_parallel};
    in_parallel.flag = true;
    // Only the app knows the work, so it gets all threads, and a check before each task.
    node->pool->for_each(count, HUGE_VAL, run_task);
  });
}

skiff_status skiff_node_check_cancel(skiff_node* node) {
  return with_node(node, [] { check_interruption(); });
}
