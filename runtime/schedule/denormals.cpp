#include "runtime/schedule/denormals.h"

#include <cmath>
#include <limits>

namespace skiff {
namespace {

bool is_denormal(double value) {
  return value != 0 && std::abs(value) < std::numeric_limits<float>::min();
}

}  // namespace

bool has_denormal_guard(const Graph& plain) {
  for (const Tensor& tensor : plain.tensors) {
    if (tensor.is_constant() && is_float(tensor.type) && tensor.shape.elements() == 1 &&
        is_denormal(LoadedConstant(tensor).real(0))) {
      return true;
    }
  }
  for (const Node& node : plain.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph && has_denormal_guard(*attribute.graph)) return true;
      if (attribute.reals.size() == 1 && is_denormal(attribute.reals[0])) return true;
    }
  }
  return false;
}

}  // namespace skiff
