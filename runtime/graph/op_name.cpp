#include "runtime/graph/op_name.h"

#include "kernels/selection.h"
#include "platform/error.h"

namespace skiff {

OpName::OpName(std::string_view name)
    : number_(op_number(name)), size_(static_cast<uint8_t>(name.size())) {
  // No operator may have a name of over 26 letters, so a longer one is unknown.
  if (name.size() >= sizeof letters_) fail_on_unknown_op(name);
  for (size_t index = 0; index < name.size(); ++index) letters_[index] = name[index];
}

OpName::OpName(const char* name) : OpName(std::string_view(name)) {}

void fail_on_unknown_op(std::string_view name) {
  fail(Status::unsupported, "this build of Skiff has no operator ", Quoted{name},
       std::string_view(SKIFF_WITHOUT_OPERATORS).empty() ? "" : kHowToKeep);
}

}  // namespace skiff
