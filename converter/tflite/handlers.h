// The names of TFLite's operators, and the table of those that have a handler.
#pragma once

#include "converter/tflite/node.h"

namespace skiff::tflite {

struct OperatorName {
  std::string name;
  bool custom = false;
};
OperatorName name_of(const fb::OperatorCode& code);

// Sorted by name.
const std::vector<const Handler*>& all_handlers();
// Null where there is none.
const Handler* find_handler(const OperatorName& op);

}  // namespace skiff::tflite
