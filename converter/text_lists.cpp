#include "converter/text_lists.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <locale>
#include <sstream>

#include "platform/error.h"

namespace skiff {

std::vector<double> parse_numbers(const std::string& list) {
  std::istringstream stream(list);
  stream.imbue(std::locale::classic());
  const auto take = [&](char sign) {
    return !stream.eof() && !(stream >> std::ws).eof() && stream.peek() == sign && stream.ignore();
  };
  std::vector<double> numbers;
  do {
    double number = 0, divisor = 1;
    if (stream >> number && take('/')) stream >> divisor;
    numbers.push_back(divisor != 0 ? number / divisor : HUGE_VAL);
  } while (std::isfinite(numbers.back()) && take(','));
  require_argument(!stream.fail() && stream.eof() && std::isfinite(numbers.back()), Quoted{list},
                   " is not a number, or numbers with commas between them");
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
