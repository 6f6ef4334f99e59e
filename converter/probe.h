// Prepares a session whose inputs nobody has given, to see what its model needs.
#pragma once

#include "runtime/session/session.h"

namespace skiff {

// Tries a few common sizes for the extents that are still open, and ones for inputs without a value
// that decide shapes. Returns whether the session is now prepared: that no guess fits is not the
// model's fault. What is unsupported still fails.
bool prepare_with_guesses(Session& session, const std::vector<bool>& has_value = {});

}  // namespace skiff
