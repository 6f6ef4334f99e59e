#include "converter/tensor_metadata.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <locale>
#include <sstream>

#include "platform/error.h"

namespace skiff {
namespace {

// Empty unless all of it is numbers. A host program's locale must not change what a file holds.
std::vector<double> parse_numbers(const std::string& list) {
  std::istringstream stream(list);
  stream.imbue(std::locale::classic());
  std::vector<double> numbers;
  for (char separator = ','; separator == ',';) {
    if (!(stream >> numbers.emplace_back())) return {};
    if (!(stream >> separator)) return numbers;
  }
  return {};
}

bool is_sound(const Normalization& values) {
  const auto are_sound = [](const std::vector<double>& numbers) {
    constexpr size_t kMostChannels = 4;
    return !numbers.empty() && numbers.size() <= kMostChannels &&
           std::all_of(numbers.begin(), numbers.end(), [](double x) { return std::isfinite(x); });
  };
  return are_sound(values.mean) && are_sound(values.deviation) &&
         std::count(values.deviation.begin(), values.deviation.end(), 0) == 0;
}

// An empty line keeps its place, since the lines are counted.
std::vector<std::string> lines_of(std::string_view source) {
  if (source.starts_with("\xef\xbb\xbf")) source.remove_prefix(3);
  source = source.substr(0, source.find_last_not_of(" \t\r\n") + 1);
  std::vector<std::string> lines;
  while (!source.empty()) {
    const std::string_view line = source.substr(0, source.find_first_of("\r\n"));
    lines.emplace_back(line.substr(0, line.find_last_not_of(" \t") + 1));
    source.remove_prefix(line.size());
    source.remove_prefix(source.starts_with("\r\n") ? 2 : std::min<size_t>(source.size(), 1));
  }
  return lines;
}

}  // namespace

std::string listed_numbers(const std::vector<double>& numbers) {
  constexpr int kUsualDigits = 6;
  std::string list;
  for (const double number : numbers) {
    std::ostringstream stream;
    stream.imbue(std::locale::classic());
    for (int digits = kUsualDigits; digits <= std::numeric_limits<float>::max_digits10; ++digits) {
      stream.str("");
      stream.precision(digits);
      stream << number;
      const std::vector<double> read = parse_numbers(stream.str());
      if (!read.empty() && static_cast<float>(read[0]) == static_cast<float>(number)) break;
    }
    list += text(list.empty() ? "" : ",", stream.str());
  }
  return list;
}

void store_normalization(Metadata& metadata, const std::string& input,
                         const Normalization& values) {
  if (!is_sound(values)) return;
  metadata[text(kMeanKey, input)] = listed_numbers(values.mean);
  metadata[text(kDeviationKey, input)] = listed_numbers(values.deviation);
}

Normalization stated_normalization(const Metadata& metadata, const std::string& input) {
  const auto mean = metadata.find(text(kMeanKey, input));
  const auto deviation = metadata.find(text(kDeviationKey, input));
  if (mean == metadata.end() || deviation == metadata.end()) return {};
  const Normalization values{parse_numbers(mean->second), parse_numbers(deviation->second)};
  return is_sound(values) ? values : Normalization();
}

void store_labels(Metadata& metadata, std::string_view kind, const std::string& output,
                  std::string_view file) {
  if (file.find('\0') != std::string_view::npos) return;  // it is not UTF-8 text
  std::string names;
  for (const std::string& line : lines_of(file)) names.append(line).push_back('\n');
  if (names.empty()) return;
  names.pop_back();
  metadata[text(kind, output)] = std::move(names);
}

std::vector<std::string> stated_labels(const Metadata& metadata, std::string_view kind,
                                       const std::string& output) {
  const auto found = metadata.find(text(kind, output));
  return found != metadata.end() ? lines_of(found->second) : std::vector<std::string>();
}

}  // namespace skiff
