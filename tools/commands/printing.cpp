#include "tools/commands/printing.h"

#include <algorithm>
#include <cstdio>

namespace skiff {

void write_out(std::string_view bytes) { std::fwrite(bytes.data(), 1, bytes.size(), stdout); }

std::string printable(std::string_view name) {
  const std::string quoted = text(Quoted{name});
  return quoted.substr(1, quoted.size() - 2);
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

void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - row[column].size(), ' ');
      line += "  " + (alignment[column] == 'r' ? padding + row[column] : row[column] + padding);
    }
    print_line(line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace skiff
