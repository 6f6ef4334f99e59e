#pragma once

namespace skiff {

// The whole `skiff` command. Returns its exit status: 0 done, 1 refused or failed, 2 wrong usage.
int run_command_line(int argc, const char* const* argv);

}  // namespace skiff
