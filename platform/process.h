// What the command needs of the system. The library uses none of it.
#pragma once

#include <string>

namespace skiff {

// Makes a file that outgrows its quota an error rather than a kill, and has the console show UTF-8.
void prepare_process_for_command();

bool standard_error_is_terminal();

// "Linux 6.6.51 aarch64"
std::string system_description();

// "Raspberry Pi 5 Model B Rev 1.0", or nothing where the system does not say.
std::string board_name();

}  // namespace skiff
