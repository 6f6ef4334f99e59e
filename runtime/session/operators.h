#pragma once

namespace skiff {

// Fills the registry with this build's operators. Whatever reads or checks a graph calls it first,
// from any thread and as often as it likes. It is here since some operators are defined in
// control/, on which ops/ must not depend.
void register_operators();

}  // namespace skiff
