#include "tools/commands/printing.h"

#include <algorithm>
#include <cstdio>

namespace skiff {

void write_out(std::string_view bytes) { std::fwrite(bytes.data(), 1, bytes.size(), stdout); }

void print_warning(const std::string& message) {
  std::fputs(text("warning: ", message, "\n").c_str(), stderr);
}

std::string printable(std::string_view name) {
  const std::string quoted = text(Quoted{name});
  return quoted.substr(1, quoted.size() - 2);
}

std::string shortened(const std::string& name, size_t width) {
  constexpr std::string_view kDots = "...";
  if (name.size() <= width) return name;
  size_t first = name.size() - (std::max(width, kDots.size()) - kDots.size());
  while ((name[first] & 0xc0) == 0x80) ++first;  // not within a character of UTF-8
  return text(kDots, name.substr(first));
}

std::string with_decimals(double value, int decimals) {
  char digits[64];
  std::snprintf(digits, sizeof digits, "%.*f", decimals, value);
  return digits;
}

std::string readable_bytes(uint64_t bytes) {
  if (bytes < 1024) return text(bytes, " bytes");
  const double kibibytes = static_cast<double>(bytes) / 1024;
  return kibibytes < 1024 ? with_decimals(kibibytes, 1) + " KiB"
                          : with_decimals(kibibytes / 1024, 2) + " MiB";
}

void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment,
                 size_t line_width) {
  std::vector<size_t> widths(alignment.size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      line += "  ";
      const size_t room = line_width - std::min(line.size(), line_width);
      const std::string cell =
          column + 1 == widths.size() ? shortened(row[column], room) : row[column];
      const std::string padding(widths[column] - cell.size(), ' ');
      line += alignment[column] == 'r' ? padding + cell : cell + padding;
    }
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace skiff
