// --custom, for the commands that can do their work without running the model.
#pragma once

#include "converter/custom_nodes.h"
#include "tools/support/flags.h"

namespace skiff {

inline void declare_custom_flag(Flags& flags, Registrations& operators) {
  const auto keep = [&operators](const std::string& name) { operators.push_back(stand_in(name)); };
  flags.value("--custom", "[DOMAIN::]NAME",
              "Keeps this operator's nodes for your program to compute", keep,
              Flags::Count::repeated);
}

}  // namespace skiff
