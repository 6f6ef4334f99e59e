#include "tools/commands/labels.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tools/commands/printing.h"

namespace skiff {
namespace {

// The last extent that is not 1, so that [1,1000,1,1] has 1000 classes.
int64_t class_count(const Shape& shape) {
  for (int axis = shape.rank(); axis-- > 0;) {
    if (shape[axis] != 1) return shape[axis];
  }
  return 1;
}

// A background class, or a heading.
bool starts_with_spare_name(const Labels& labels) {
  const auto& [number, name] = *labels.names.begin();
  return number == 1 || name.find("ackground") != std::string::npos || name == "dummy" ||
         name == "???" || is_heading(name);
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

bool print_if_fitting(const Session& session, const Labels& labels, int64_t count) {
  constexpr int64_t kMostRows = 16;
  constexpr int64_t kImageNetClasses = 1000;
  for (size_t index = 0; index < session.output_count(); ++index) {
    const TensorView output = session.output(index);
    if (output.data == nullptr || output.elements() == 0) continue;
    const int64_t classes = class_count(output.shape);
    const int64_t shift = labels.count() - classes;
    // Any other surplus line could be anywhere, and would move every name behind it.
    const bool fits = shift == 0 || (shift == 1 && starts_with_spare_name(labels)) ||
                      (shift == -1 && labels.count() == kImageNetClasses);
    if (!fits) continue;
    const int64_t rows = output.elements() / classes;
    for (int64_t row = 0; row < std::min(rows, kMostRows); ++row) {
      if (rows > 1) print_line("row ", row, " of ", rows);
      print_row(row_of(output, session.declared_output(index).quantization, row), labels, shift,
                count);
    }
    return true;
  }
  return false;
}

}  // namespace

void print_top_classes(const Session& session, const LabelFile& file, int64_t count) {
  for (const Labels& labels : file.readings) {
    if (print_if_fitting(session, labels, count)) return;
  }
  const Labels& labels = file.readings.front();
  fail(Status::invalid_argument, "there are ", labels.count(), " labels, from ",
       Quoted{labels.names.begin()->second}, " to ", Quoted{labels.names.rbegin()->second},
       ", but no output has that many classes",
       session.output_count() > 0 ? text("; the first is ", session.output(0).shape) : "",
       file.fault.empty() ? "" : ". As a table, ", file.fault);
}

}  // namespace skiff
