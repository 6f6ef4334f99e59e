#include "runtime/custom/stored_attributes.h"

#include "runtime/custom/registration.h"

namespace skiff {

StoredAttributes::StoredAttributes(const Attributes& attributes, size_t inputs)
    : own_inputs(inputs) {
  const std::string_view name = attributes.word("operator");
  require_supported(is_operator_name(name), "the name ", Quoted{name}, " is too long or not ASCII");
  std::string_view keys = attributes.word("keys", "");
  const std::span<const int64_t> kinds = attributes.integers("kinds"),
                                 counts = attributes.integers("counts");
  require(kinds.size() == counts.size(), "its attributes are damaged");
  for (size_t index = 0; index < kinds.size(); ++index) {
    const size_t end = keys.find('\0');
    const int64_t kind = kinds[index], count = counts[index];
    require(end != keys.npos && count >= kSingleValue && count <= kMaxExtent,
            "its attributes are damaged");
    require_supported(kind >= 0 && kind <= SKIFF_ATTRIBUTE_TENSORS, "attribute ",
                      Quoted{keys.data()}, " is of an unknown kind");
    const bool is_list = count != kSingleValue;
    list.push_back({keys.data(), static_cast<skiff_attribute_kind>(kind), is_list,
                    is_list ? static_cast<size_t>(count) : 1});
    require(list.back().constants() <= own_inputs, "its attributes are damaged");
    own_inputs -= list.back().constants();
    keys.remove_prefix(end + 1);
  }
}

}  // namespace skiff
