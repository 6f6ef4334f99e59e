#include "tools/support/csv.h"

#include <limits>

#define CSV_IO_NO_THREAD
#include <libfccp/csv.h>

namespace skiff {
namespace {

// The library's reader fixes the number of columns when it is compiled, but its parts do not.
template <char kSeparator>
CsvRow split(std::string line) {
  using Quoting = io::double_quote_escape<kSeparator, '"'>;
  using Spaces = io::trim_chars<' ', '\t'>;
  CsvRow fields;
  for (char* next = line.data(); next != nullptr;) {
    char* begin = next;
    char* end = begin + (Quoting::find_next_column_end(begin) - begin);
    next = *end == '\0' ? nullptr : end + 1;
    Spaces::trim(begin, end);
    Quoting::unescape(begin, end);
    Spaces::trim(begin, end);
    fields.emplace_back(begin, end);
  }
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
  return fields;
}

}  // namespace

std::optional<CsvRow> split_csv_line(std::string_view line, char separator) {
  try {
    return (separator == ','   ? split<','>
            : separator == ';' ? split<';'>
                               : split<'\t'>)(std::string(line));
  } catch (const io::error::escaped_string_not_closed&) {
    return {};
  }
}

}  // namespace skiff
