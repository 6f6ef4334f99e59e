#include "tools/support/csv.h"

#include <limits>

#define CSV_IO_NO_THREAD
#include <libfccp/csv.h>

namespace skiff {
namespace {

// Not every copy of the library has its fixes for an empty field, and for one that ends in an
// unpaired quote before its closing one. So it sees neither.
template <class Quoting>
std::string unquoted(std::string_view raw) {
  const auto trimmed = [](std::string field) {
    char* begin = field.data();
    char* end = begin + field.size();
    if (begin != end) io::trim_chars<' ', '\t'>::trim(begin, end);
    return std::string(begin, end);
  };
  std::string field = trimmed(std::string(raw));
  if (field.size() < 2 || field.front() != '"' || field.back() != '"') return field;
  field.insert(field.size() - 1, " ");
  char* begin = field.data();
  char* end = begin + field.size();
  Quoting::unescape(begin, end);
  return trimmed({begin, end});
}

// The library's reader fixes the number of columns when it is compiled, but its parts do not.
template <char kSeparator>
CsvRow split(const std::string& line) {
  using Quoting = io::double_quote_escape<kSeparator, '"'>;
  CsvRow fields;
  for (const char* next = line.c_str(); next != nullptr;) {
    const char* end = Quoting::find_next_column_end(next);
    fields.push_back(unquoted<Quoting>({next, end}));
    next = *end == '\0' ? nullptr : end + 1;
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
