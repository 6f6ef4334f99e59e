#include "runtime/passes/evaluation.h"

#include <algorithm>
#include <cstring>

namespace skiff {

Evaluation::Evaluation(const Node& node, const OpDef& def, std::span<const TensorView> inputs,
                       const Symbols* symbols)
    : op(def.create(node)), call(node, pool_, nullptr) {
  std::copy(inputs.begin(), inputs.end(), call.views.begin());
  call.symbols = symbols;
}

void Evaluation::give(size_t input, Blob value) {
  held_.push_back(aligned_for(std::move(value), element_size(call.views[input].type)));
  call.views[input].data = const_cast<std::byte*>(held_.back().data);
}

std::vector<Blob> Evaluation::run() {
  std::vector<Blob> results;
  size_t total = 0;
  for (TensorView* view : call.outputs) {
    const Buffer buffer(view != nullptr ? view->bytes() : 0);
    if (view != nullptr) view->data = buffer.data();
    total += buffer.size();
    results.push_back(held_.emplace_back(buffer));
  }
  if (total == 0) return results;
  op->reshape(call);
  if (const size_t wanted = op->scratch_bytes(call); wanted != 0) {
    const Buffer scratch(wanted);
    call.scratch = scratch.data();
    held_.push_back(scratch);
  }
  op->run(call);
  for (size_t index = 0; index < results.size(); ++index) {
    if (call.has_output(index)) results[index].size = output(index).bytes();
  }
  return results;
}

std::vector<TensorView> example_inputs(const Graph& graph, const Node& node) {
  std::vector<TensorView> inputs(node.inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (node.inputs[index] != kAbsent) inputs[index] = example_of(graph, node.inputs[index]);
  }
  return inputs;
}

Blob example_value(const Graph& graph, TensorId id) {
  const Tensor& tensor = graph[id];
  if (tensor.is_constant()) return tensor.value.load();
  const Buffer bytes(tensor.bytes());
  const size_t size = element_size(tensor.type);
  for (size_t index = 0; index < tensor.elements.size(); ++index) {
    const int64_t bits = graph.symbols->example(tensor.elements[index]);
    std::memcpy(bytes.data() + index * size, &bits, size);
  }
  return bytes;
}

}  // namespace skiff
