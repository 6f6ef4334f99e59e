#include "tools/commands/label_file.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <vector>

#include "platform/error.h"
#include "platform/file.h"
#include "runtime/format/foreign_files.h"
#include "runtime/graph/attributes.h"
#include "tools/support/csv.h"
#include "tools/support/json.h"

namespace skiff {
namespace {

// From the least sure to the surest.
constexpr char kNameHeadings[] =
    "categories category classes class labels label names name labelname classname displayname";
constexpr char kNumberHeadings[] = "id idx index number class label classid labelid classindex";
// How far class numbers are looked for.
constexpr size_t kMostColumns = 16;
constexpr ptrdiff_t kMostRowsAbove = 8;

using Lines = std::vector<std::string_view>;

std::string_view trimmed(std::string_view value) {
  constexpr std::string_view kSpace = " \t\r\n";
  value = value.substr(0, value.find_last_not_of(kSpace) + 1);
  return value.substr(std::min(value.size(), value.find_first_not_of(kSpace)));
}

// Removes a leading class number, and returns it or -1.
int64_t take_number(std::string_view& line) {
  int32_t number = -1;
  const char* end = std::from_chars(line.data(), line.data() + line.size(), number).ptr;
  line.remove_prefix(static_cast<size_t>(end - line.data()));
  return number;
}

// Negative unless the field is a class number and no more. A spreadsheet may write 7 as 7.0.
int64_t number_in(std::string_view field) {
  const int64_t number = take_number(field);
  return field.empty() || field == ".0" ? number : -1;
}

// Names by class number, in the file's order.
using Numbered = std::vector<std::pair<int64_t, std::string>>;

// Nothing unless the numbers count classes. Names such as "20 km/h" begin with numbers too, but
// those do not count from the start. Only a rising list may have gaps.
Labels if_class_numbers(const Numbered& entries) {
  Labels labels{{entries.begin(), entries.end()}};
  if (entries.empty() || labels.names.size() != entries.size()) return {};
  const int64_t first = labels.names.begin()->first;
  const bool is_complete = labels.count() - first == std::ssize(entries);
  const bool rises = std::is_sorted(entries.begin(), entries.end());
  return (first == 0 || first == 1) && (is_complete || rises) ? labels : Labels();
}

// "7 cat", "7: cat". The name is the rest of the line.
Labels numbered_lines(const Lines& lines) {
  Numbered entries;
  for (std::string_view line : lines) {
    line = trimmed(line);
    const int64_t number = take_number(line);
    if (line.find_first_of(" \t:,;") != 0) return {};
    entries.emplace_back(number, trimmed(line.substr(1)));
  }
  return if_class_numbers(entries);
}

Labels in_order(const CsvRow& names) {
  Labels labels;
  for (const std::string& name : names) labels.names[std::ssize(labels.names)] = name;
  return labels;
}

// Where a heading stands among `words`, whatever its case and spacing, or -1.
int heading_index(std::string_view words, std::string heading) {
  for (char& letter : heading) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  std::erase_if(heading, [](char letter) { return letter == ' ' || letter == '_'; });
  return word_index(words, heading);
}

// The column whose heading most surely announces the names.
std::optional<size_t> name_column(const CsvRow& headings, std::optional<size_t> numbers) {
  std::optional<size_t> found;
  int best = -1;
  for (size_t column = 0; column < headings.size(); ++column) {
    const int index = heading_index(kNameHeadings, headings[column]);
    if (column == numbers || index <= best) continue;
    best = index;
    found = column;
  }
  return found;
}

std::string field_of(const CsvRow& row, size_t column) {
  return column < row.size() ? row[column] : "";
}

// Where no heading chooses, the name is all other fields: "1,bear, brown" needs no quotes.
std::string other_fields(const CsvRow& row, size_t numbers) {
  std::string name;
  for (size_t column = 0; column < row.size(); ++column) {
    if (column != numbers) name += text(name.empty() ? "" : ", ", row[column]);
  }
  return name;
}

// A table with a column of class numbers, perhaps below a title and headings.
Labels numbered_rows(const std::vector<CsvRow>& rows, size_t numbers) {
  const auto is_numbered = [&](const CsvRow& row) {
    return row.size() > 1 && number_in(field_of(row, numbers)) >= 0;
  };
  const auto first = std::find_if(rows.begin(), rows.end(), is_numbered);
  if (first - rows.begin() > std::min(kMostRowsAbove, rows.end() - first)) return {};
  if (!std::all_of(first, rows.end(), is_numbered)) return {};
  const auto names = first == rows.begin() ? std::nullopt : name_column(first[-1], numbers);
  Numbered entries;
  for (auto row = first; row != rows.end(); ++row) {
    entries.emplace_back(number_in((*row)[numbers]),
                         names ? field_of(*row, *names) : other_fields(*row, numbers));
  }
  return if_class_numbers(entries);
}

// A table whose rows are in the order of the classes, since no heading speaks of their numbers.
Labels headed_rows(const std::vector<CsvRow>& rows) {
  const CsvRow& headings = rows.front();
  const std::optional<size_t> names = name_column(headings, std::nullopt);
  if (!names || headings.size() == 1) return {};
  for (size_t column = 0; column < headings.size(); ++column) {
    if (column != names && heading_index(kNumberHeadings, headings[column]) >= 0) return {};
  }
  CsvRow listed;
  for (size_t row = 1; row < rows.size(); ++row) listed.push_back(field_of(rows[row], *names));
  return in_order(listed);
}

Labels table_labels(const std::vector<CsvRow>& rows) {
  if (rows.empty()) return {};
  for (size_t column = 0; column < std::min(rows.back().size(), kMostColumns); ++column) {
    Labels labels = numbered_rows(rows, column);
    if (!labels.names.empty()) return labels;
  }
  return rows.size() == 1 && rows[0].size() > 1 ? in_order(rows[0]) : headed_rows(rows);
}

// A name on each line. A comma outside quotes belongs to the name.
Labels listed_labels(const Lines& lines) {
  CsvRow names;
  for (const std::string_view line : lines) {
    const std::optional<CsvRow> fields = split_csv_line(line, ',');
    if (fields && fields->empty()) continue;
    names.emplace_back(fields && fields->size() == 1 ? fields->front() : trimmed(line));
  }
  return in_order(names);
}

Labels text_labels(std::string_view source) {
  Lines lines;
  while (!source.empty()) {
    const std::string_view line = source.substr(0, source.find_first_of("\r\n"));
    if (!trimmed(line).empty()) lines.push_back(line);
    source.remove_prefix(std::min(source.size(), line.size() + 1));
  }
  for (const char separator : {'\t', ';', ','}) {
    std::vector<CsvRow> rows;
    for (const std::string_view line : lines) {
      CsvRow row = split_csv_line(line, separator).value_or(CsvRow{std::string(line)});
      if (!row.empty()) rows.push_back(std::move(row));
    }
    Labels labels = table_labels(rows);
    if (!labels.names.empty()) return labels;
  }
  Labels labels = numbered_lines(lines);
  return labels.names.empty() ? listed_labels(lines) : labels;
}

Labels json_labels(std::string_view source) {
  Labels labels;
  for (const auto& [key, name] : read_json_labels(source)) {
    require_argument(number_in(key) >= 0, "the key ", Quoted{key}, " is no class number");
    labels.names[number_in(key)] = name;
  }
  return labels;
}

Labels parse_labels(const Blob& bytes) {
  const ForeignFile foreign = identify_foreign_file(bytes);
  require_argument(!foreign.is_failed_download(), "it is ", foreign.name, "; ", foreign.remedy());
  std::string_view source(bytes.as<char>(), bytes.size);
  require_argument(source.find('\0') == std::string_view::npos,
                   "it is not UTF-8 text; save it as UTF-8 text or CSV");
  if (source.starts_with("\xef\xbb\xbf")) source.remove_prefix(3);
  const std::string_view core = trimmed(source);
  const bool is_json = core.starts_with('{') || (core.starts_with('[') && core.ends_with(']'));
  return is_json ? json_labels(source) : text_labels(source);
}

}  // namespace

bool is_heading(const std::string& name) { return heading_index(kNameHeadings, name) >= 0; }

Labels read_labels(const std::string& path) {
  const Blob bytes = map_file(path);
  try {
    Labels labels = parse_labels(bytes);
    require_argument(!labels.names.empty(), "it is empty");
    return labels;
  } catch (Error& error) {
    error.locate(text("labels ", Quoted{path}));
    throw;
  }
}

}  // namespace skiff
