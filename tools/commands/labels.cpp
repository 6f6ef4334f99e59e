#include "tools/commands/labels.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "converter/tensor_metadata.h"
#include "tools/commands/printing.h"
#include "tools/commands/real_values.h"

namespace skiff {
namespace {

constexpr int64_t kMostRows = 16;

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
  const RealValues values(output, quantization);
  const int64_t classes = class_count(output.shape);
  std::vector<double> scores;
  for (int64_t i = 0; i < classes; ++i) scores.push_back(values[row * classes + i]);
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

void print_rows(const TensorView& output, const Quantization& quantization, const Labels& labels,
                int64_t shift, int64_t count) {
  const int64_t rows = output.elements() / class_count(output.shape);
  for (int64_t row = 0; row < std::min(rows, kMostRows); ++row) {
    if (rows > 1) print_line("row ", row, " of ", rows);
    print_row(row_of(output, quantization, row), labels, shift, count);
  }
}

// For an output whose elements are class numbers, such as a detector's.
void print_named_values(const TensorView& output, const Quantization& quantization,
                        const std::vector<std::string>& names, int64_t count) {
  const std::vector<double> values = row_of(output, quantization, 0);
  std::string line;
  for (size_t i = 0; i < std::min(values.size(), static_cast<size_t>(count)); ++i) {
    const double number = std::nearbyint(values[i]);
    const bool is_named = number >= 0 && number < static_cast<double>(names.size());
    line += text(i == 0 ? "" : ", ",
                 is_named ? text(Quoted{names[static_cast<size_t>(number)]}) : "(no label)");
  }
  print_line("  labels: ", line, std::ssize(values) > count ? " ..." : "");
}

bool print_if_fitting(const Session& session, const Labels& labels, int64_t count) {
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
    print_rows(output, session.declared_output(index).quantization, labels, shift, count);
    return true;
  }
  return false;
}

}  // namespace

void print_stated_labels(const Session& session, size_t index, int64_t count) {
  const TensorView output = session.output(index);
  if (output.data == nullptr || output.elements() == 0) return;
  const int64_t classes = class_count(output.shape);
  // Nobody has asked, and the first few pixels of a segmentation would say nothing.
  if (output.elements() / classes > kMostRows) return;
  const Tensor& declared = session.declared_output(index);
  const Metadata& metadata = session.module().metadata;
  if (const auto names = stated_labels(metadata, kValueLabelsKey, declared.name); !names.empty())
    return print_named_values(output, declared.quantization, names, count);
  const std::vector<std::string> names = stated_labels(metadata, kLabelsKey, declared.name);
  if (std::ssize(names) != classes) return;
  Labels labels;
  for (const std::string& name : names) labels.names.emplace(std::ssize(labels.names), name);
  print_rows(output, declared.quantization, labels, 0, count);
}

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
