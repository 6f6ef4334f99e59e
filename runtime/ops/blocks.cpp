// Operators that put a tensor together from blocks, or say where it is cut into them.
#include <algorithm>
#include <cstring>

#include "kernels/reference/access.h"
#include "kernels/tiling.h"
#include "runtime/ops/operands.h"
#include "runtime/ops/window.h"

namespace skiff {
namespace {

// Adds blocks [N, C * taps, positions] into images. Inputs 1 and 2 are the image's and a block's
// spatial extents.
class Col2Im final : public Operator {
 public:
  explicit Col2Im(const Node& node) : attributes_(node.attributes) {}

  void infer(const Call& call) override {
    const TensorView& x = call.in();
    require_float(x);
    require_rank(x, "input", 3);
    const Shape image = call.in(1).integers();
    checked_bytes(x.type, image);
    Shape channels_last{1};
    channels_last.append(image);
    channels_last.push_back(1);
    window_ = attributes_.forward(channels_last, call.in(2).integers());
    const Shape positions{window_.depth.output, window_.height.output, window_.width.output};
    checked_bytes(x.type, positions);
    Shape shape{x.shape[0], x.shape[1] / window_.taps()};
    require_shape(x, "input", {shape[0], shape[1] * window_.taps(), positions.elements()});
    shape.append(image);
    call.set_output(0, x.type, shape);
  }

  void run(const Call& call) override {
    const TensorView& y = call.out();
    const WindowAxis &depth = window_.depth, &height = window_.height, &width = window_.width;
    const Shape rows{y.shape.product(0, 2), depth.kernel, height.kernel,
                     width.kernel,          depth.output, height.output};
    std::memset(y.data, 0, y.bytes());
    Shape at = Shape::filled(rows.rank(), 0);
    for (int64_t from = 0, end = call.in().elements(); from < end;
         from += width.output, advance(at, rows)) {
      const int64_t plane = depth.source(at[4], at[1]), row = height.source(at[5], at[2]);
      if (plane >= 0 && plane < depth.input && row >= 0 && row < height.input)
        add_row(call, from, ((at[0] * depth.input + plane) * height.input + row) * width.input,
                at[3]);
    }
  }

 private:
  // Adds what one tap has for a row of positions to the image's row that begins at `to`.
  void add_row(const Call& call, int64_t from, int64_t to, int64_t tap) const {
    const TensorView &x = call.in(), &y = call.out();
    const int64_t stride = window_.width.stride, shift = window_.width.source(0, tap);
    const auto first_from = [&](int64_t column) {
      return std::min(ceil_div(std::max<int64_t>(column - shift, 0), stride), window_.width.output);
    };
    const int64_t first = first_from(0), last = first_from(window_.width.input);
    to += shift;
    if (x.type == DType::f32) {
      const float* const blocks = x.as<float>();
      float* const image = y.as<float>();
      for (int64_t at = first; at < last; ++at) image[to + at * stride] += blocks[from + at];
      return;
    }
    for (int64_t at = first; at < last; ++at) {
      const int64_t place = to + at * stride;
      reference::store(y, place, reference::load(y, place) + reference::load(x, from + at));
    }
  }

  WindowAttributes attributes_;
  Window window_;
};

// The positions along "axis" at which the parts of input 0 begin, and then its extent. Input 1 is
// one size for all parts but the last, or a list of their sizes.
class SplitPoints final : public Operator {
 public:
  explicit SplitPoints(const Node& node) : axis_(node.attributes.integer("axis", 0)) {}

  void infer(const Call& call) override {
    const TensorView& sizes = call.in(1);
    require_integers(sizes, "sizes");
    extent_ = call.in().shape[resolve_axis(axis_, call.in().rank())];
    int64_t parts = sizes.elements();
    if (sizes.rank() == 0) {
      const int64_t size = positive_extent(sizes.integer(0), "size");
      parts = (extent_ + size - 1) / size;
    } else {
      int64_t total = 0;
      for (int64_t part = 0; part < parts; ++part) {
        require(sizes.integer(part) >= 0, "a size is negative");
        total = checked_add(total, sizes.integer(part));
      }
      require(total == extent_, "its sizes add up to ", total, ", not ", extent_);
    }
    call.set_output(0, DType::i64, {parts + 1});
  }

  void run(const Call& call) override {
    const TensorView& sizes = call.in(1);
    int64_t* points = call.out().as<int64_t>();
    points[0] = 0;
    for (int64_t part = 0; part + 1 < call.out().elements(); ++part) {
      points[part + 1] =
          std::min(points[part] + sizes.integer(sizes.rank() == 0 ? 0 : part), extent_);
    }
  }

 private:
  int64_t axis_;
  int64_t extent_ = 0;
};

constexpr OpDef kOps[] = {
    {.name = "Col2Im",
     .inputs = {3, 3},
     .attributes = "strides dilations pads",
     .shape_values = input_set(1, 2),
     .create = make<Col2Im>},
    {.name = "SplitPoints",
     .inputs = {2, 2},
     .attributes = "axis",
     .shape_values = input_set(1),
     .metadata_only = input_set(0),
     .create = make<SplitPoints>},
};

}  // namespace

std::span<const OpDef> blocks_ops() { return kOps; }

}  // namespace skiff
