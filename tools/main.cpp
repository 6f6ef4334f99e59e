#include "tools/commands/command_line.h"

int main(int argc, char** argv) { return skiff::run_command_line(argc, argv); }
