#include "platform/process.h"

#include <sys/utsname.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

namespace skiff {

void prepare_process_for_command() { std::signal(SIGXFSZ, SIG_IGN); }

bool standard_error_is_terminal() { return isatty(STDERR_FILENO) != 0; }

std::string system_description() {
  utsname system{};
  if (uname(&system) != 0) return "unknown";
  return std::string(system.sysname) + " " + system.release + " " + system.machine;
}

std::string board_name() {
  std::string name;
  std::getline(std::ifstream("/proc/device-tree/model"), name, '\0');
  return name;
}

}  // namespace skiff
