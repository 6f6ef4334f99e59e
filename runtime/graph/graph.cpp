#include "runtime/graph/graph.h"
#include <algorithm>

namespace skiff {

LoadedConstant::LoadedConstant(const Tensor& tensor, Blob value)
    : TensorView{nullptr, tensor.type, tensor.shape},
      storage(aligned_for(std::move(value), element_size(tensor.type))) {
  data = const_cast<std::byte*>(storage.data);
}

bool Tensor::is_dynamic() const {
  return is_inferred && std::any_of(shape.begin(), shape.end(), is_symbolic);
}

TensorView example_of(const Graph& graph, TensorId id) {
  const Tensor& tensor = graph[id];
  return {nullptr, tensor.type,
          tensor.is_dynamic() ? graph.symbols->example(tensor.shape) : tensor.shape};
}

std::string describe(std::string_view name, std::string_view op) {
  const std::string quoted_op = text(Quoted{op});
  return text("node ", Quoted{name}, " (", quoted_op.substr(1, quoted_op.size() - 2), ")");
}

}  // namespace skiff
