#include "converter/tensor_metadata.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "converter/text_lists.h"
#include "platform/error.h"

namespace skiff {
namespace {

bool is_sound(const InputNormalization& values) {
  const auto are_sound = [](const std::vector<double>& numbers) {
    constexpr size_t kMostChannels = 4;
    return !numbers.empty() && numbers.size() <= kMostChannels &&
           std::all_of(numbers.begin(), numbers.end(),
                       [](double x) { return std::abs(x) <= std::numeric_limits<float>::max(); });
  };
  return are_sound(values.mean) && are_sound(values.deviation) &&
         std::count(values.deviation.begin(), values.deviation.end(), 0) == 0;
}

// An empty line is a class too, but not at the end.
std::vector<std::string> names_in(std::string_view file) {
  const std::string_view source = without_trailing_space(utf8_text(file).value_or(""));
  std::vector<std::string> names;
  for (const std::string_view line : split_lines(source))
    names.emplace_back(without_trailing_space(line));
  return names;
}

}  // namespace

void store_normalization(Metadata& metadata, const std::string& input,
                         const InputNormalization& values) {
  if (!is_sound(values)) return;
  metadata[text(kMeanKey, input)] = listed_numbers(values.mean);
  metadata[text(kDeviationKey, input)] = listed_numbers(values.deviation);
}

InputNormalization stated_normalization(const Metadata& metadata, const std::string& input) {
  const std::string mean = text(kMeanKey, input), deviation = text(kDeviationKey, input);
  if (!metadata.contains(mean) && !metadata.contains(deviation)) return {};
  const auto numbers = [&](const std::string& key) {
    require_argument(metadata.contains(key), "the key ", Quoted{key}, " is missing");
    return parse_numbers(metadata.at(key));
  };
  InputNormalization values{numbers(mean), numbers(deviation)};
  require_argument(is_sound(values), "it has a deviation of 0, or too many or too large numbers");
  return values;
}

void store_labels(Metadata& metadata, std::string_view kind, const std::string& output,
                  std::string_view file) {
  std::string names;
  for (const std::string& name : names_in(file)) names.append(name).push_back('\n');
  if (names.empty()) return;
  names.pop_back();
  metadata[text(kind, output)] = std::move(names);
}

std::vector<std::string> stated_labels(const Metadata& metadata, std::string_view kind,
                                       const std::string& output) {
  const auto found = metadata.find(text(kind, output));
  return found != metadata.end() ? names_in(found->second) : std::vector<std::string>();
}

}  // namespace skiff
