#include "tools/commands/label_file.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <set>
#include <span>

#include "converter/text_lists.h"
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

struct Line {
  size_t number;
  std::string_view content;
};
using Lines = std::vector<Line>;

struct Row : Line {
  CsvRow fields;  // none if a quote stays open
  bool has_separator;

  std::string field(size_t column) const { return column < fields.size() ? fields[column] : ""; }
};
using Rows = std::span<const Row>;

std::string_view trimmed(std::string_view value) {
  value = without_trailing_space(value);
  return value.substr(std::min(value.size(), value.find_first_not_of(" \t\r\n")));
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
// those do not count from the start. Only a rising list, or one under a heading, may have gaps.
Labels if_class_numbers(const Numbered& entries, bool is_headed = false) {
  Labels labels{{entries.begin(), entries.end()}};
  if (entries.empty() || labels.names.size() != entries.size()) return {};
  const int64_t first = labels.names.begin()->first;
  const bool is_complete = labels.count() - first == std::ssize(entries);
  const bool rises = std::is_sorted(entries.begin(), entries.end());
  return (first == 0 || first == 1) && (is_complete || rises || is_headed) ? labels : Labels();
}

// "7 cat", "7: cat". The name is the rest of the line. The number is negative if there is none.
Numbered::value_type numbered_line(std::string_view line) {
  line = trimmed(line);
  const int64_t number = take_number(line);
  if (line.find_first_of(" \t:,;") != 0) return {-1, ""};
  return {number, std::string(trimmed(line.substr(1)))};
}

Labels numbered_lines(const Lines& lines) {
  Numbered entries;
  for (const Line& line : lines) entries.push_back(numbered_line(line.content));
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

// 2 if the heading speaks of classes, 1 if it may also count the rows, else 0.
int number_rank(const std::string& heading) {
  const int index = heading_index(kNumberHeadings, heading);
  return index >= word_index(kNumberHeadings, "class") ? 2 : index >= 0 ? 1 : 0;
}

bool is_row_of_headings(const Row& row) {
  return row.fields.size() > 1 &&
         std::any_of(row.fields.begin(), row.fields.end(), [](const std::string& field) {
           return is_heading(field) || number_rank(field) > 0;
         });
}

// A few classes may share a name, as the bird and the machine "crane" do.
bool repeats(Rows rows, size_t column) {
  std::set<std::string> values;
  for (const Row& row : rows) values.insert(row.field(column));
  return values.size() * 100 < rows.size() * 99;
}

// The column whose heading most surely announces the names. A category may be a group of classes.
std::optional<size_t> name_column(const CsvRow& headings, Rows rows,
                                  const std::set<size_t>& taken) {
  std::optional<size_t> found;
  int best = -1;
  for (size_t column = 0; column < headings.size(); ++column) {
    const int index = heading_index(kNameHeadings, headings[column]);
    if (taken.contains(column) || index <= best) continue;
    if (index < word_index(kNameHeadings, "names") && repeats(rows, column)) continue;
    best = index;
    found = column;
  }
  return found;
}

// A column of class numbers, perhaps below a title and headings.
struct NumberColumn {
  size_t index;
  CsvRow headings;
  Rows rows;
  int rank = 0;

  // Empty unless the numbers count classes.
  template <class Name>
  Labels labels(Name name_of) const {
    Numbered entries;
    for (const Row& row : rows) entries.emplace_back(number_in(row.field(index)), name_of(row));
    return if_class_numbers(entries, rank > 0);
  }
  // Which line each class is on.
  Labels lines() const {
    return labels([](const Row& row) { return text(row.number); });
  }
  bool agrees_with(const NumberColumn& other) const {
    const auto own = lines().names, others = other.lines().names;
    return std::equal(own.begin(), own.end(), others.begin(), others.end(),
                      [](const auto& a, const auto& b) { return a.second == b.second; });
  }
};

// A name and three or more numbers, as in a map of colours.
bool is_colour(const Row& row) {
  const auto is_number = [](const std::string& field) { return number_in(field) >= 0; };
  return !is_number(row.field(0)) &&
         std::count_if(row.fields.begin(), row.fields.end(), is_number) >= 3;
}

std::optional<NumberColumn> number_column(Rows rows, size_t index) {
  const auto is_numbered = [&](const Row& row) {
    return row.has_separator && number_in(row.field(index)) >= 0;
  };
  const auto is_title = [](const Row& row) {
    const int64_t number = numbered_line(row.content).first;
    return !row.fields.empty() && number != 0 && number != 1;
  };
  const auto first = std::find_if(rows.begin(), rows.end(), is_numbered);
  if (first - rows.begin() > std::min(kMostRowsAbove, rows.end() - first) ||
      !std::all_of(rows.begin(), first, is_title) || !std::all_of(first, rows.end(), is_numbered)) {
    return {};
  }
  NumberColumn column{index, {}, rows.subspan(static_cast<size_t>(first - rows.begin()))};
  if (first != rows.begin()) {
    column.headings = first[-1].fields;
    column.rank = number_rank(first[-1].field(index));
  }
  if ((column.rank == 0 && is_colour(rows.back())) || column.lines().names.empty()) return {};
  return column;
}

// The surest first.
std::vector<NumberColumn> number_columns(Rows rows) {
  std::vector<NumberColumn> columns;
  for (size_t index = 0; index < std::min(rows.back().fields.size(), kMostColumns); ++index) {
    if (auto column = number_column(rows, index)) columns.push_back(std::move(*column));
  }
  std::stable_sort(columns.begin(), columns.end(),
                   [](const auto& a, const auto& b) { return a.rank > b.rank; });
  for (const NumberColumn& column : columns) {
    require_argument(column.rank < columns[0].rank || column.agrees_with(columns[0]), "columns ",
                     columns[0].index + 1, " and ", column.index + 1,
                     " number the classes differently; head the right one \"class_id\"");
  }
  return columns;
}

// Where no heading chooses, the name is all other fields: "1,bear, brown" needs no quotes.
std::string other_fields(const Row& row, const NumberColumn& column,
                         const std::set<size_t>& numbers) {
  const bool is_bare = row.fields.size() == 1 || row.content.find('"') == std::string_view::npos;
  if (const auto [number, rest] = numbered_line(row.content);
      number >= 0 && column.index == 0 && column.headings.empty() && is_bare) {
    return rest;
  }
  std::string name;
  for (size_t index = 0; index < row.fields.size(); ++index) {
    if (!numbers.contains(index)) name += text(name.empty() ? "" : ", ", row.fields[index]);
  }
  return name;
}

std::vector<Labels> numbered_readings(const std::vector<NumberColumn>& columns) {
  std::set<size_t> numbers;
  for (const NumberColumn& column : columns) numbers.insert(column.index);
  // Classes may be named by numbers.
  if (numbers.size() > 1 && numbers.size() == columns[0].rows.back().fields.size()) {
    numbers = {columns[0].index};
  }
  std::vector<Labels> readings;
  for (const NumberColumn& column : columns) {
    if (!column.agrees_with(columns[0])) continue;
    const std::optional<size_t> names = name_column(column.headings, column.rows, numbers);
    readings.push_back(column.labels([&](const Row& row) {
      return names ? row.field(*names) : other_fields(row, column, numbers);
    }));
  }
  return readings;
}

// Why the rows below the first are no table in their order, or nothing. An id without any number
// in its column, such as a synset's, says nothing of the order.
std::string fault_of(Rows rows) {
  const auto open =
      std::find_if(rows.begin(), rows.end(), [](const Row& row) { return row.fields.empty(); });
  if (open != rows.end()) {
    return text("line ", open->number, " leaves a quote open; keep each name on one line");
  }
  const Rows body = rows.subspan(1);
  for (size_t column = 0; column < std::min(rows[0].fields.size(), kMostColumns); ++column) {
    const std::string& heading = rows[0].fields[column];
    const auto is_numbered = [&](const Row& row) { return number_in(row.field(column)) >= 0; };
    if (!is_row_of_headings(rows[0]) || number_rank(heading) == 0) continue;
    if (std::none_of(body.begin(), body.end(), is_numbered)) continue;
    const auto odd = std::find_if_not(body.begin(), body.end(), is_numbered);
    if (odd == body.end()) {
      return text("the numbers under ", Quoted{heading}, " repeat, or do not count from 0 or 1");
    }
    if (!is_heading(heading)) {
      return text("line ", odd->number, " has no class number under ", Quoted{heading});
    }
  }
  return "";
}

LabelFile table_labels(Rows rows) {
  if (std::none_of(rows.begin(), rows.end(), [](const Row& row) { return row.fields.size() > 1; }))
    return {};
  const std::vector<NumberColumn> columns = number_columns(rows);
  if (!columns.empty() && columns[0].rank > 0) return {numbered_readings(columns), ""};
  LabelFile table{{}, fault_of(rows)};
  if (!table.fault.empty()) return table;
  table.readings = numbered_readings(columns);
  const Rows body = rows.subspan(1);
  if (body.empty()) {
    table.readings.push_back(in_order(rows[0].fields));
  } else if (const auto names = name_column(rows[0].fields, body, {});
             names && is_row_of_headings(rows[0])) {
    CsvRow listed;
    for (const Row& row : body) listed.push_back(row.field(*names));
    table.readings.push_back(in_order(listed));
  }
  return table;
}

std::vector<Row> split_rows(const Lines& lines, char separator) {
  std::vector<Row> rows;
  for (const Line& line : lines) {
    const std::optional<CsvRow> fields = split_csv_line(line.content, separator);
    if (fields && fields->empty()) continue;
    rows.push_back(
        {line, fields.value_or(CsvRow()), line.content.find(separator) != std::string_view::npos});
  }
  return rows;
}

// No list begins with "id,name", though one may begin with "label, tag".
bool is_surely_table(Rows rows) {
  return is_row_of_headings(rows[0]) && rows[0].content.find(", ") == std::string_view::npos &&
         std::all_of(rows.begin(), rows.end(), [](const Row& row) { return row.has_separator; });
}

// The line as it is, unless it is one field in quotes.
std::string listed_name(std::string_view line) {
  line = trimmed(line);
  const CsvRow fields = split_csv_line(line, ',').value_or(CsvRow());
  const bool is_quoted = line.starts_with('"') && line.ends_with('"') && fields.size() == 1 &&
                         std::count(line.begin(), line.end(), '"') ==
                             2 + 2 * std::count(fields[0].begin(), fields[0].end(), '"');
  return is_quoted ? fields[0] : std::string(line);
}

// A name on each line; and the same without the commas with which a spreadsheet fills its rows.
void add_lists(const Lines& lines, std::vector<Labels>& readings) {
  CsvRow names, unfilled;
  for (const Line& line : lines) {
    names.push_back(listed_name(line.content));
    const std::string_view cells =
        line.content.substr(0, line.content.find_last_not_of(", \t") + 1);
    if (!cells.empty()) unfilled.push_back(listed_name(cells));
  }
  readings.push_back(in_order(names));
  if (!unfilled.empty()) readings.push_back(in_order(unfilled));
}

Lines filled_lines(std::string_view source) {
  Lines lines;
  size_t number = 0;
  for (const std::string_view line : split_lines(source)) {
    ++number;
    if (!trimmed(line).empty()) lines.push_back({number, line});
  }
  return lines;
}

LabelFile text_labels(std::string_view source) {
  const Lines lines = filled_lines(source);
  LabelFile file;
  for (const char separator : {'\t', ';', ','}) {
    const std::vector<Row> rows = split_rows(lines, separator);
    LabelFile table = table_labels(rows);
    if (table.readings.empty() && table.fault.empty()) continue;
    file = std::move(table);
    if (is_surely_table(rows)) {
      require_argument(file.fault.empty(), file.fault);
      return file;
    }
    if (!file.readings.empty()) break;
  }
  if (Labels numbered = numbered_lines(lines); !numbered.names.empty()) {
    file.readings.push_back(std::move(numbered));
  } else {
    add_lists(lines, file.readings);
  }
  return file;
}

Labels json_labels(std::string_view source) {
  Labels labels;
  for (const auto& [key, name] : read_json_labels(source)) {
    require_argument(number_in(key) >= 0, "the key ", Quoted{key}, " is no class number");
    labels.names[number_in(key)] = name;
  }
  return labels;
}

LabelFile parse_labels(const Blob& bytes) {
  const ForeignFile foreign = identify_foreign_file(bytes);
  require_argument(!foreign.is_failed_download(), "it is ", foreign.name, "; ", foreign.remedy());
  const std::optional<std::string_view> content = utf8_text({bytes.as<char>(), bytes.size});
  if (!content)
    fail(Status::invalid_argument, "it is not UTF-8 text; save it as UTF-8 text or CSV");
  const std::string_view source = *content;
  const std::string_view core = trimmed(source);
  const bool is_json = core.starts_with('{') || (core.starts_with('[') && core.ends_with(']'));
  return is_json ? LabelFile{{json_labels(source)}, ""} : text_labels(source);
}

}  // namespace

bool is_heading(const std::string& name) { return heading_index(kNameHeadings, name) >= 0; }

LabelFile read_labels(const std::string& path) {
  const Blob bytes = map_file(path);
  try {
    LabelFile file = parse_labels(bytes);
    require_argument(!file.readings[0].names.empty(), "it is empty");
    return file;
  } catch (Error& error) {
    error.locate(text("labels ", Quoted{path}));
    throw;
  }
}

}  // namespace skiff
