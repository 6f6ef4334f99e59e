// Shapes with ranges, as in --shape 'ids=1x5..60', and the shapes that bench draws from them.
#pragma once

#include <map>
#include <random>
#include <string>
#include <vector>

#include "runtime/session/session.h"

namespace skiff {

// The extents low, low + step, and so on to high. A plain number is a range of one.
struct ExtentRange {
  int64_t low = 1;
  int64_t high = 1;
  int64_t step = 1;

  bool changes() const { return low != high; }
  bool operator==(const ExtentRange&) const = default;
};

struct ShapeRange {
  std::string name;  // of the input; may be empty
  std::vector<ExtentRange> axes;

  bool changes() const;
  Shape largest() const;
};

// "[NAME=]1x5..60x32..640:32"
ShapeRange parse_shape_range(const std::string& value);

using InputShapes = std::map<size_t, Shape>;  // by the input's index

// Axes that the model names alike share one draw. So an input without a --shape gets a shape too,
// if the names of its open axes have extents elsewhere.
class ShapeDraws {
 public:
  ShapeDraws() = default;
  // By input: its --shape or null, and whether a file gives it.
  ShapeDraws(const Session& session, const std::vector<const ShapeRange*>& ranges,
             const std::vector<bool>& from_file, uint64_t seed);

  InputShapes next();
  InputShapes smallest() const;
  InputShapes largest() const;
  // Equal for two calls of next() exactly if their shapes are.
  const std::vector<int64_t>& latest() const { return drawn_; }

  bool changes(size_t input) const;
  // Such as "[1,5..60]".
  std::string describe(size_t input) const;

 private:
  using Names = std::map<std::string, size_t>;  // an axis name's place in `ranges_`

  size_t add(const ExtentRange& range);
  void add_given(const Tensor& input, size_t index, const ShapeRange& shape, Names& names);
  void add_by_names(const Tensor& input, size_t index, const Names& names);
  InputShapes shapes_of(FunctionRef<int64_t(size_t)> extent) const;

  std::vector<ExtentRange> ranges_;
  std::vector<int64_t> drawn_;                  // one for each range
  std::map<size_t, std::vector<size_t>> axes_;  // by input: each axis's place in `ranges_`
  std::mt19937_64 random_;
};

}  // namespace skiff
