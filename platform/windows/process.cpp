#include "platform/process.h"

#include <windows.h>

#include <cstdio>
#include <cstdlib>

namespace skiff {

void prepare_process_for_command() {
  // The console outlives the command.
  static const UINT earlier = GetConsoleOutputCP();
  if (earlier == CP_UTF8 || !SetConsoleOutputCP(CP_UTF8)) return;
  std::atexit([] {
    std::fflush(nullptr);
    SetConsoleOutputCP(earlier);
  });
}

bool standard_error_is_terminal() {
  DWORD mode = 0;
  return GetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), &mode) != 0;
}

// Windows tells its true version only to a program whose manifest names that version.
std::string system_description() { return "Windows x86_64"; }

std::string board_name() { return {}; }

}  // namespace skiff
