// Lines of CSV, through fast-cpp-csv-parser.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace skiff {

using CsvRow = std::vector<std::string>;

// The fields without their quotes and the spaces around them. Empty fields at the end, with which a
// spreadsheet fills its rows, are dropped. Nothing if a quote stays open. The separator is a comma,
// a semicolon or a tab.
std::optional<CsvRow> split_csv_line(std::string_view line, char separator);

}  // namespace skiff
