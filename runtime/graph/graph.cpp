#include "runtime/graph/graph.h"

namespace skiff {

LoadedConstant::LoadedConstant(const Tensor& tensor, Blob value)
    : TensorView{nullptr, tensor.type, tensor.shape},
      storage(aligned_for(std::move(value), element_size(tensor.type))) {
  data = const_cast<std::byte*>(storage.data);
}

std::string describe(std::string_view name, std::string_view op) {
  const std::string quoted_op = text(Quoted{op});
  return text("node ", Quoted{name}, " (", quoted_op.substr(1, quoted_op.size() - 2), ")");
}

}  // namespace skiff
