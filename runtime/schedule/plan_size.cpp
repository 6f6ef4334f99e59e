// What a plan takes on the heap. C++ cannot ask an object for its size, so the objects of a step's
// operator and kernel are counted at a typical one.
#include "runtime/schedule/plan.h"

namespace skiff {
namespace {

constexpr size_t kHeapHeader = 16;
constexpr size_t kOperatorBytes = 640;
constexpr size_t kKernelBytes = 512;
constexpr size_t kConstantBytes = 256;

template <class List>
size_t heap_bytes(const List& list) {
  const bool is_inline = std::is_same_v<List, std::string> && list.capacity() < sizeof list - 8;
  if (list.capacity() == 0 || is_inline) return 0;
  return list.capacity() * sizeof(typename List::value_type) + kHeapHeader;
}

size_t graph_bytes(const Graph& graph) {
  size_t total = heap_bytes(graph.nodes);
  for (const Tensor& tensor : graph.tensors) {
    total += sizeof tensor + kHeapHeader + heap_bytes(tensor.name) +
             (tensor.is_constant() ? kConstantBytes : 0);
  }
  for (const Node& node : graph.nodes) {
    total += heap_bytes(node.name) + heap_bytes(node.inputs) + heap_bytes(node.outputs);
    for (const Attribute& attribute : node.attributes) {
      total += sizeof attribute + heap_bytes(attribute.integers) + heap_bytes(attribute.reals);
      // A body's graph, and as much again for the steps that run it.
      if (attribute.graph) total += 2 * graph_bytes(*attribute.graph);
    }
  }
  return total;
}

}  // namespace

size_t Plan::held_bytes() const {
  size_t total = sizeof(Plan) + xnnpack_bytes_ + graph_bytes(graph_) + heap_bytes(views_) +
                 heap_bytes(held_) + heap_bytes(steps_) + heap_bytes(memory_.blocks) +
                 heap_bytes(memory_.tensors) + heap_bytes(block_tensors_) +
                 heap_bytes(redirected_) + heap_bytes(growing_) + symbols().held_bytes();
  for (const Step& step : steps_) {
    total += heap_bytes(step.kernel_name) + heap_bytes(step.operands) + kOperatorBytes +
             (step.fast ? kKernelBytes : 0);
  }
  return total;
}

}  // namespace skiff
