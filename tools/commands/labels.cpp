#include "tools/commands/labels.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "platform/file.h"
#include "tools/commands/printing.h"
#include "tools/support/json.h"

namespace skiff {
namespace {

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

// "7 cat", "7: cat", "7,cat". Nothing unless every line is of this form, in rising order.
Labels numbered_labels(const std::vector<std::string_view>& lines) {
  Labels labels;
  for (std::string_view line : lines) {
    const int64_t number = take_number(line);
    if (number < (labels.names.empty() ? 0 : labels.count()) || line.find_first_of(" \t:,;") != 0) {
      return {};
    }
    labels.names[number] = trimmed(line.substr(1));
  }
  // Names such as "20 km/h" begin with numbers too, but those do not count from the start.
  return labels.names.empty() || labels.names.begin()->first > 1 ? Labels() : labels;
}

Labels parse_labels(std::string_view source) {
  require_argument(source.find('\0') == std::string_view::npos,
                   "it is not UTF-8 text; save it as UTF-8");
  if (source.starts_with("\xef\xbb\xbf")) source.remove_prefix(3);
  source = trimmed(source);
  Labels labels;
  if (source.starts_with('{') || (source.starts_with('[') && source.ends_with(']'))) {
    for (const auto& [key, name] : read_json_labels(source)) {
      std::string_view rest = key;
      const int64_t number = take_number(rest);
      require_argument(number >= 0 && rest.empty(), "the key ", Quoted{key}, " is no class number");
      labels.names[number] = name;
    }
    return labels;
  }
  std::vector<std::string_view> lines;
  while (!source.empty()) {
    const std::string_view line = source.substr(0, source.find_first_of("\r\n"));
    lines.push_back(trimmed(line));
    source = trimmed(source.substr(line.size()));
  }
  labels = numbered_labels(lines);
  if (!labels.names.empty()) return labels;
  for (size_t index = 0; index < lines.size(); ++index) {
    labels.names[static_cast<int64_t>(index)] = lines[index];
  }
  return labels;
}

// The last extent that is not 1, so that [1,1000,1,1] has 1000 classes.
int64_t class_count(const Shape& shape) {
  for (int axis = shape.rank(); axis-- > 0;) {
    if (shape[axis] != 1) return shape[axis];
  }
  return 1;
}

bool starts_with_background(const Labels& labels) {
  const auto& [number, name] = *labels.names.begin();
  return number == 1 || name.find("ackground") != std::string::npos || name == "dummy" ||
         name == "???";
}

std::vector<double> row_of(const TensorView& output, const Quantization& quantization,
                           int64_t row) {
  std::vector<double> scores(static_cast<size_t>(class_count(output.shape)));
  load_elements(output.type, output.address(row * std::ssize(scores)), scores.size(),
                scores.data());
  if (quantization.scales.size() != 1) return scores;
  for (double& score : scores)
    score = (score - quantization.zero_points[0]) * quantization.scales[0];
  return scores;
}

void print_row(const std::vector<double>& scores, const Labels& labels, int64_t shift,
               int64_t count) {
  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](size_t index) {
    return std::isnan(scores[index]) ? -HUGE_VAL : scores[index];
  };
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return rank(a) > rank(b); });
  const double best = scores[order.front()];
  const bool are_logits = best > 1.001 || scores[order.back()] < 0;
  double total = 0;
  for (const double score : scores) total += std::exp(score - best);

  std::vector<std::vector<std::string>> rows{{"label", "class", "score"}};
  if (are_logits) rows[0].emplace_back("softmax");
  order.resize(std::min(order.size(), static_cast<size_t>(count)));
  for (const size_t index : order) {
    const auto name = labels.names.find(static_cast<int64_t>(index) + shift);
    rows.push_back({name != labels.names.end() ? printable(name->second) : "(no label)",
                    text(index), with_decimals(scores[index], 4)});
    if (!are_logits) continue;
    rows.back().push_back(with_decimals(100 * std::exp(scores[index] - best) / total, 1) + "%");
  }
  print_table(rows, "lrrr");
}

}  // namespace

Labels read_labels(const std::string& path) {
  const Blob bytes = map_file(path);
  try {
    Labels labels = parse_labels({bytes.as<char>(), bytes.size});
    require_argument(!labels.names.empty(), "it is empty");
    return labels;
  } catch (Error& error) {
    error.locate(text("labels ", Quoted{path}));
    throw;
  }
}

void print_top_classes(const Session& session, const Labels& labels, int64_t count) {
  constexpr int64_t kMostRows = 16;
  constexpr int64_t kImageNetClasses = 1000;
  for (size_t index = 0; index < session.output_count(); ++index) {
    const TensorView output = session.output(index);
    if (output.data == nullptr || output.elements() == 0) continue;
    const int64_t classes = class_count(output.shape);
    const int64_t shift = labels.count() - classes;
    // Any other surplus line could be anywhere, and would move every name behind it.
    const bool fits = shift == 0 || (shift == 1 && starts_with_background(labels)) ||
                      (shift == -1 && labels.count() == kImageNetClasses);
    if (!fits) continue;
    const int64_t rows = output.elements() / classes;
    for (int64_t row = 0; row < std::min(rows, kMostRows); ++row) {
      if (rows > 1) print_line("row ", row, " of ", rows);
      print_row(row_of(output, session.declared_output(index).quantization, row), labels, shift,
                count);
    }
    return;
  }
  fail(Status::invalid_argument, "there are ", labels.count(),
       " labels, but no output has that many classes",
       session.output_count() > 0 ? text("; the first is ", session.output(0).shape) : "");
}

}  // namespace skiff
