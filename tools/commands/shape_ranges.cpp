#include "tools/commands/shape_ranges.h"

#include <algorithm>
#include <charconv>

#include "runtime/api/named_options.h"

namespace skiff {
namespace {

constexpr size_t kNone = std::string_view::npos;

std::string written(const ExtentRange& range) {
  if (!range.changes()) return text(range.low);
  return text(range.low, "..", range.high, range.step == 1 ? "" : text(":", range.step));
}

ExtentRange parse_extent_range(std::string_view word) {
  const auto number = [&](std::string_view digits) {
    int64_t value = -1;
    const char* last = digits.data() + digits.size();
    const bool whole = std::from_chars(digits.data(), last, value).ptr == last;
    require_argument(whole && value >= 0 && value <= kMaxExtent, Quoted{word},
                     " is neither an extent nor a range such as 5..60 or 32..640:32");
    return value;
  };
  const size_t dots = word.find("..");
  if (dots == kNone) return {number(word), number(word)};
  const std::string_view rest = word.substr(dots + 2);
  const size_t colon = rest.find(':');
  const ExtentRange range{number(word.substr(0, dots)), number(rest.substr(0, colon)),
                          colon == kNone ? 1 : number(rest.substr(colon + 1))};
  require_argument(range.low <= range.high, "the range ", Quoted{word},
                   " is empty; put the smaller extent first");
  require_argument(range.step != 0 && (range.high - range.low) % range.step == 0, "steps of ",
                   range.step, " do not lead from ", range.low, " to ", range.high);
  return range;
}

// Empty unless the axis is open and has a name. Paddle's exporter calls every open axis "?".
std::string name_of_axis(const Tensor& input, size_t axis) {
  const bool named = axis < input.extent_names.size() && input.extent_names[axis] != "?" &&
                     input.shape[static_cast<int>(axis)] == kUnknownExtent;
  return named ? input.extent_names[axis] : "";
}

}  // namespace

bool ShapeRange::changes() const {
  return std::any_of(axes.begin(), axes.end(), std::mem_fn(&ExtentRange::changes));
}

Shape ShapeRange::largest() const {
  Shape shape;
  for (const ExtentRange& axis : axes) shape.push_back(axis.high);
  return shape;
}

ShapeRange parse_shape_range(const std::string& value) {
  const size_t equals = value.rfind('=');
  ShapeRange range{equals == kNone ? "" : value.substr(0, equals), {}};
  size_t start = equals == kNone ? 0 : equals + 1;
  if (value.find("..", start) == kNone) {
    for (const int64_t n : parse_named_shape(value).second) range.axes.push_back({n, n});
    return range;
  }
  while (start <= value.size()) {
    const size_t end = std::min(value.find_first_of("xX,", start), value.size());
    range.axes.push_back(parse_extent_range(std::string_view(value).substr(start, end - start)));
    start = end + 1;
  }
  require_argument(std::ssize(range.axes) <= kMaxRank, Quoted{value}, " has more than ", kMaxRank,
                   " axes");
  return range;
}

ShapeDraws::ShapeDraws(const Session& session, const std::vector<const ShapeRange*>& ranges,
                       const std::vector<bool>& from_file, uint64_t seed)
    : random_(seed) {
  Names names;
  for (size_t index = 0; index < ranges.size(); ++index) {
    if (ranges[index] == nullptr) continue;
    add_given(session.declared_input(index), index, *ranges[index], names);
  }
  for (size_t index = 0; index < ranges.size(); ++index) {
    const Tensor& input = session.declared_input(index);
    if (ranges[index] == nullptr) add_by_names(input, index, names);
    require_argument(!(from_file[index] && changes(index)), "input ", Quoted{input.name},
                     " has a range of shapes, so it cannot come from a file");
    // A file and a state have a shape already.
    if ((from_file[index] || session.is_state(index)) && !changes(index)) axes_.erase(index);
  }
}

size_t ShapeDraws::add(const ExtentRange& range) {
  ranges_.push_back(range);
  return ranges_.size() - 1;
}

void ShapeDraws::add_given(const Tensor& input, size_t index, const ShapeRange& shape,
                           Names& names) {
  std::vector<size_t>& axes = axes_[index];
  for (const ExtentRange& range : shape.axes) {
    const std::string name = name_of_axis(input, axes.size());
    axes.push_back(add(range));
    if (name.empty()) continue;
    size_t& first = names.emplace(name, axes.back()).first->second;
    // Plain numbers may differ, and a 1 may stand beside a range, as some exporters give one name
    // to axes that broadcast.
    if (range.changes() && ranges_[first] == ExtentRange{1, 1}) first = axes.back();
    if (range == ExtentRange{1, 1}) continue;
    if (!range.changes() && !ranges_[first].changes()) continue;
    require_argument(range == ranges_[first], "the axes named ", Quoted{name},
                     " move together, but --shape gives them both ", written(ranges_[first]),
                     " and ", written(range));
    if (first == axes.back()) continue;
    ranges_.pop_back();
    axes.back() = first;
  }
}

void ShapeDraws::add_by_names(const Tensor& input, size_t index, const Names& names) {
  std::vector<size_t> axes;
  bool follows = false;
  for (const int64_t extent : input.shape) {
    if (const auto found = names.find(name_of_axis(input, axes.size())); found != names.end()) {
      axes.push_back(found->second);
      follows = true;
    } else if (extent != kUnknownExtent) {
      axes.push_back(add({extent, extent}));
    } else if (axes.empty()) {
      axes.push_back(add({1, 1}));  // an open batch
    } else {
      return;
    }
  }
  if (follows) axes_[index] = axes;
}

InputShapes ShapeDraws::shapes_of(FunctionRef<int64_t(size_t)> extent) const {
  InputShapes shapes;
  for (const auto& [input, axes] : axes_) {
    Shape& shape = shapes[input];
    for (const size_t range : axes) shape.push_back(extent(range));
  }
  return shapes;
}

InputShapes ShapeDraws::next() {
  drawn_.clear();
  for (const auto& [low, high, step] : ranges_) {
    // Not uniform_int_distribution, whose numbers differ between standard libraries.
    const auto count = static_cast<uint64_t>((high - low) / step) + 1;
    drawn_.push_back(low + step * static_cast<int64_t>(random_() % count));
  }
  return shapes_of([&](size_t range) { return drawn_[range]; });
}

InputShapes ShapeDraws::smallest() const {
  return shapes_of([&](size_t range) { return ranges_[range].low; });
}

InputShapes ShapeDraws::largest() const {
  return shapes_of([&](size_t range) { return ranges_[range].high; });
}

bool ShapeDraws::changes(size_t input) const {
  const auto found = axes_.find(input);
  return found != axes_.end() &&
         std::any_of(found->second.begin(), found->second.end(),
                     [&](size_t range) { return ranges_[range].changes(); });
}

std::string ShapeDraws::describe(size_t input) const {
  std::string list;
  for (const size_t range : axes_.at(input)) {
    list += (list.empty() ? "" : ",") + written(ranges_[range]);
  }
  return "[" + list + "]";
}

}  // namespace skiff
