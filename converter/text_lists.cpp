#include "converter/text_lists.h"

#include <algorithm>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <locale>
#include <sstream>

#include "platform/error.h"

namespace skiff {

namespace {

// NaN where `word` is no number.
double parse_number(std::string_view word) {
  std::string local(without_trailing_space(word));
  // strtod expects the locale's decimal point, and Python may have set a locale.
  std::replace(local.begin(), local.end(), '.', *std::localeconv()->decimal_point);
  char* end = nullptr;
  const double number = std::strtod(local.c_str(), &end);
  return !local.empty() && end == local.c_str() + local.size() ? number : std::nan("");
}

}  // namespace

std::vector<double> parse_numbers(const std::string& list) {
  std::vector<double> numbers;
  for (size_t start = 0; start <= list.size();) {
    const std::string_view word =
        std::string_view(list).substr(start, list.find(',', start) - start);
    const size_t slash = word.find('/');
    const double divisor =
        slash != std::string_view::npos ? parse_number(word.substr(slash + 1)) : 1;
    numbers.push_back(divisor != 0 ? parse_number(word.substr(0, slash)) / divisor : HUGE_VAL);
    require_argument(std::isfinite(numbers.back()), Quoted{list},
                     " is not a number, or numbers with commas between them");
    start += word.size() + 1;
  }
  return numbers;
}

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
      if (static_cast<float>(parse_numbers(stream.str())[0]) == static_cast<float>(number)) break;
    }
    list += text(list.empty() ? "" : ",", stream.str());
  }
  return list;
}

std::optional<std::string_view> utf8_text(std::string_view file) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (file.find('\0') != std::string_view::npos) return {};
  return file.substr(file.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

std::vector<std::string_view> split_lines(std::string_view source) {
  std::vector<std::string_view> lines;
  while (!source.empty()) {
    lines.push_back(source.substr(0, source.find_first_of("\r\n")));
    source.remove_prefix(lines.back().size());
    source.remove_prefix(source.starts_with("\r\n") ? 2 : std::min<size_t>(source.size(), 1));
  }
  return lines;
}

std::string_view without_trailing_space(std::string_view value) {
  return value.substr(0, value.find_last_not_of(" \t\r\n") + 1);
}

}  // namespace skiff
