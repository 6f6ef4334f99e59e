// How a Custom node holds the attributes of its source. Their values are constants behind its own
// inputs, so that a large one, such as an engine's program, stays in the mapped file.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"
#include "skiff_operator.h"

namespace skiff {

// In the attribute "counts": one value, as opposed to a list of one.
inline constexpr int64_t kSingleValue = -1;

struct StoredAttribute {
  const char* name;  // within the node's attribute "keys"
  skiff_attribute_kind kind;
  bool is_list;
  size_t count;

  // All numbers are in one constant. Each string and each tensor has its own.
  size_t constants() const { return kind <= SKIFF_ATTRIBUTE_REALS ? 1 : count; }
};

struct StoredAttributes {
  // Checks all that needs no tensors. `inputs` counts the constants too.
  StoredAttributes(const Attributes& attributes, size_t inputs);

  std::vector<StoredAttribute> list;
  size_t own_inputs;
};

}  // namespace skiff
