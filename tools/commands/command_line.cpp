#include "tools/commands/command_line.h"

#include <cstdio>
#include <new>

#include "platform/error.h"
#include "platform/process.h"
#include "tools/support/flags.h"

namespace skiff {

#define SKIFF_SUBCOMMAND(name) SubcommandDef name##_subcommand();
#include "tools/commands/subcommands.def"
#undef SKIFF_SUBCOMMAND

int run_command_line(int argc, const char* const* argv) {
  prepare_process_for_command();
  const auto refuse = [](const char* message) {
    std::fflush(stdout);
    std::fprintf(stderr, "error: %s\n", message);
    return 1;
  };
  try {
    const SubcommandDef subcommands[] = {
#define SKIFF_SUBCOMMAND(name) name##_subcommand(),
#include "tools/commands/subcommands.def"
#undef SKIFF_SUBCOMMAND
    };
    const int status = dispatch(subcommands, argc, argv);
    const bool written = std::fflush(stdout) == 0 && std::ferror(stdout) == 0;
    return written ? status : refuse("cannot write to the standard output");
  } catch (const std::bad_alloc&) {
    return refuse("out of memory");
  } catch (const std::exception& error) {
    return refuse(error.what());
  }
}

}  // namespace skiff
