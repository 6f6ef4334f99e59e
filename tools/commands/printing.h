// What the subcommands print.
#pragma once

#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "platform/error.h"

namespace skiff {

void write_out(std::string_view bytes);

template <class... Parts>
void print_line(const Parts&... parts) {
  write_out(text(parts..., "\n"));
}

// To standard error, so that it stays out of a report.
template <class... Parts>
void print_note(const Parts&... parts) {
  std::fputs(text("note: ", parts..., "\n").c_str(), stderr);
}

// A name from a file without its quotes, but still harmless to a terminal.
std::string printable(std::string_view name);

std::string with_decimals(double value, int decimals);
// "1.50 MiB"
std::string readable_bytes(uint64_t bytes);

// The first row is the heading. `alignment` has an 'l' or an 'r' for each column.
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment);

}  // namespace skiff
