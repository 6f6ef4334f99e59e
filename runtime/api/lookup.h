// A session's inputs and outputs by name.
#pragma once

#include <string_view>

#include "runtime/session/session.h"

namespace skiff {

// Each fails on an unknown name, and lists the known ones.
size_t find_input(const Session& session, std::string_view name);
size_t find_output(const Session& session, std::string_view name);

}  // namespace skiff
