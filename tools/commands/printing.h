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

// Likewise, for what works but that the user may want to change.
void print_warning(const std::string& message);

// A name from a file without its quotes, but still harmless to a terminal.
std::string printable(std::string_view name);

// At most `width` bytes: "..." and the end, where the names of a model's nodes differ.
std::string shortened(const std::string& name, size_t width);

std::string with_decimals(double value, int decimals);
// "1.50 MiB"
std::string readable_bytes(uint64_t bytes);

// The first row is the heading. `alignment` has an 'l' or an 'r' for each column. The last column
// is shortened where a line would pass `line_width`.
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment,
                 size_t line_width = SIZE_MAX);

}  // namespace skiff
