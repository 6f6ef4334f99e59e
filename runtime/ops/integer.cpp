#include "runtime/ops/integer.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/loop_nest.h"
#include "kernels/selection.h"
#include "platform/interruption.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/reduction.h"

namespace skiff {
namespace {

// The shape rule of a float operator with one input, for an output of `type`.
void infer_as_float(Operator& op, const Call& call, DType type) {
  TensorView x{nullptr, DType::f32, call.in().shape};
  TensorView* const inputs[] = {&x};
  op.infer({inputs, call.outputs});
  call.out().type = type;
}

// Each byte of input 0 is a position in the table of 256 bytes that is input 1.
class Lookup final : public Operator {
  void infer(const Call& call) override { call.set_output(0, call.in(1).type, call.in().shape); }
  void run(const Call& call) override {
    const uint8_t* table = call.in(1).as<uint8_t>();
    const uint8_t* x = call.in().as<uint8_t>();
    std::transform(x, x + call.in().elements(), call.out().as<uint8_t>(),
                   [table](uint8_t byte) { return table[byte]; });
  }
};

// With the attributes of Softmax. A difference from the largest input has only 256 values, so the
// powers come from a table.
class IntegerSoftmax final : public Operator {
 public:
  explicit IntegerSoftmax(const Node& node)
      : softmax_(node),
        in_(ByteScale::read(node.attributes, "a_")),
        out_(ByteScale::read(node.attributes)) {
    for (size_t below = 0; below < powers_.size(); ++below) {
      powers_[below] = static_cast<float>(std::exp(-in_.scale * static_cast<double>(below)));
    }
  }

  void infer(const Call& call) override { infer_as_float(softmax_, call, out_.type); }

  void run(const Call& call) override {
    const AxisSplit split = softmax_.split();
    const int32_t flip = in_.coding().flip;
    const ByteCoding out = out_.coding();
    const int64_t end = split.length * split.inner;
    for (int64_t line = 0; line < split.outer * split.inner; ++line) {
      const int64_t first = line / split.inner * end + line % split.inner;
      const uint8_t* x = call.in().as<uint8_t>() + first;
      uint8_t* y = call.out().as<uint8_t>() + first;
      int32_t largest = 0;
      for (int64_t at = 0; at < end; at += split.inner) largest = std::max(largest, x[at] ^ flip);
      double sum = 0;
      for (int64_t at = 0; at < end; at += split.inner) sum += powers_[largest - (x[at] ^ flip)];
      const float factor = finite_factor(1 / (sum * out_.scale));
      for (int64_t at = 0; at < end; at += split.inner) {
        y[at] = out.encode(powers_[largest - (x[at] ^ flip)] * factor);
      }
    }
  }

 private:
  Softmax softmax_;
  ByteScale in_, out_;
  std::array<float, 256> powers_{};
};

#define SKIFF_SCALE_ATTRIBUTES "a_type a_scale a_zero_point type scale zero_point low high "

constexpr OpDef kOps[] = {
    {.name = "Lookup",
     .inputs = {2, 2},
     .in_place = input_set(0),
     .internal = true,
     .create = make<Lookup>},
    {.name = "IntegerBinary",
     .inputs = {2, 2},
     .attributes = SKIFF_SCALE_ATTRIBUTES "kind b_type b_scale b_zero_point",
     .in_place = input_set(0, 1),
     .internal = true,
     .create = make<IntegerBinary>},
    {.name = "IntegerPool",
     .attributes =
         SKIFF_SCALE_ATTRIBUTES "kind kernel strides dilations pads pad_mode ceil_mode "
                                "count_include_pad p output_extents data_layout out_layout",
     .internal = true,
     .create = make<IntegerPool>},
    {.name = "IntegerResize",
     .inputs = {1, 5},
     .attributes = SKIFF_SCALE_ATTRIBUTES
     "mode coordinate_transformation_mode nearest_mode antialias exclude_outside cubic_coeff_a "
     "extrapolation_value keep_aspect_ratio_policy",
     .shape_values = input_set(1, 2, 3, 4),
     .internal = true,
     .create = make<IntegerResize>},
    {.name = "IntegerSoftmax",
     .attributes = SKIFF_SCALE_ATTRIBUTES "axis flatten log",
     .in_place = input_set(0),
     .internal = true,
     .create = make<IntegerSoftmax>},
};

}  // namespace

std::span<const OpDef> integer_ops() { return kept_rows<kOps>(); }

ByteScale ByteScale::read(const Attributes& attributes, std::string_view prefix) {
  return {attributes.type(text(prefix, "type")), attributes.real(text(prefix, "scale"), 1),
          attributes.integer(text(prefix, "zero_point"), 0),
          attributes.integer(text(prefix, "low"), INT32_MIN),
          attributes.integer(text(prefix, "high"), INT32_MAX)};
}

void ByteScale::write(Attributes& attributes, std::string_view prefix) const {
  attributes.set({text(prefix, "type"), type})
      .set({text(prefix, "scale"), scale})
      .set({text(prefix, "zero_point"), zero_point});
  if (low != INT32_MIN) attributes.set({text(prefix, "low"), low});
  if (high != INT32_MAX) attributes.set({text(prefix, "high"), high});
}

ByteCoding ByteScale::coding() const {
  ByteCoding result = ByteCoding::of(type, zero_point);
  result.low = static_cast<int32_t>(std::clamp<int64_t>(low + result.flip, 0, 255));
  result.high = static_cast<int32_t>(std::clamp<int64_t>(high + result.flip, 0, 255));
  return result;
}

BinaryRule binary_rule(BinaryKind kind, const ByteScale& a, const ByteScale& b,
                       const ByteScale& out) {
  const bool multiplies = kind == BinaryKind::mul;
  return {multiplies,
          a.coding(),
          b.coding(),
          out.coding(),
          finite_factor(a.scale * (multiplies ? b.scale : 1) / out.scale),
          finite_factor((kind == BinaryKind::sub ? -b.scale : b.scale) / out.scale)};
}

IntegerBinary::IntegerBinary(const Node& node)
    : type_(node.attributes.type("type")),
      rule_(binary_rule(binary_kind(node), ByteScale::read(node.attributes, "a_"),
                        ByteScale::read(node.attributes, "b_"), ByteScale::read(node.attributes))) {
}

void IntegerBinary::infer(const Call& call) {
  call.set_output(0, type_, broadcast(call.in(0).shape, call.in(1).shape));
}

void IntegerBinary::run(const Call& call) {
  const Shape& shape = call.out().shape;
  const LoopNest nest(shape, {broadcast_strides(call.in(0).shape, shape),
                              broadcast_strides(call.in(1).shape, shape)});
  auto* y = call.out().as<uint8_t>();
  for (int64_t row = 0, rows = nest.rows(); row < rows; ++row) {
    const LoopNest::Offsets offsets = nest.row_offsets(row);
    for (int64_t at = 0; at < nest.row_length(); ++at) {
      *y++ = rule_.apply(call.in(0).as<uint8_t>()[offsets[0] + at * nest.step(0)],
                         call.in(1).as<uint8_t>()[offsets[1] + at * nest.step(1)]);
    }
  }
}

IntegerPool::IntegerPool(const Node& node) : pooling_(node), type_(node.attributes.type("type")) {
  const ByteScale in = ByteScale::read(node.attributes, "a_");
  const ByteScale out = ByteScale::read(node.attributes);
  job_ = {&pooling_.geometry(), in.coding(), out.coding(), finite_factor(in.scale / out.scale)};
}

void IntegerPool::infer(const Call& call) { infer_as_float(pooling_, call, type_); }

void IntegerPool::run(const Call& call) {
  const PoolGeometry& g = pooling_.geometry();
  auto* y = call.out().as<uint8_t>();
  WorkMeter meter;
  for (int64_t pixel = 0; pixel < g.output_pixels(); ++pixel) {
    const int64_t row = pixel / g.width.output;
    const PoolTaps rows = pool_taps(g.height, row % g.height.output, g.count_padding);
    const PoolTaps columns = pool_taps(g.width, pixel % g.width.output, g.count_padding);
    const auto divisor = static_cast<float>(std::max<int64_t>(rows.counted * columns.counted, 1));
    for (int64_t channel = 0; channel < g.channels; ++channel) {
      meter.add(rows.count * columns.count);
      int32_t sum = 0;
      for (int64_t tap = 0; tap < rows.count * columns.count; ++tap) {
        const int64_t i = row / g.height.output * g.height.input + rows.first +
                          tap / columns.count * g.height.dilation;
        const int64_t j = columns.first + tap % columns.count * g.width.dilation;
        sum +=
            job_.in.decode(call.in().as<uint8_t>()[(i * g.width.input + j) * g.channels + channel]);
      }
      *y++ = job_.out.encode(static_cast<float>(sum) * (job_.factor / divisor));
    }
  }
}

IntegerResize::IntegerResize(const Node& node)
    : resize_(node),
      in_(ByteScale::read(node.attributes, "a_")),
      out_(ByteScale::read(node.attributes)) {}

void IntegerResize::infer(const Call& call) {
  resize_.infer(call);
  require_supported(resize_.axes()[0].is_identity() && resize_.axes()[3].is_identity(),
                    "it resizes only the height and the width of bytes");
  call.out().type = out_.type;
}

void IntegerResize::fill_taps(int axis, std::vector<LinearTaps>& taps) const {
  const ResizeAxis& along = resize_.axes()[static_cast<size_t>(axis)];
  const double factor = axis == 1 ? in_.scale / out_.scale : 1;
  const int64_t last = along.taps() - 1;
  taps.resize(static_cast<size_t>(along.output));
  for (int64_t position = 0; position < along.output; ++position) {
    int32_t indices[2];
    double weights[2] = {};
    along.fill_taps(position, indices, weights);
    taps[static_cast<size_t>(position)] = {
        {indices[0], indices[last]},
        {finite_factor(weights[0] * factor), last != 0 ? finite_factor(weights[1] * factor) : 0}};
  }
}

void IntegerResize::reshape(const Call& /*call*/) {
  fill_taps(1, rows_);
  fill_taps(2, columns_);
}

void IntegerResize::run(const Call& call) {
  const Shape strides = call.in().shape.strides();
  const ByteCoding from = in(), to = out();
  Shape at = Shape::filled(4, 0);
  auto* y = call.out().as<uint8_t>();
  do {
    const LinearTaps& row = rows_[static_cast<size_t>(at[1])];
    const LinearTaps& column = columns_[static_cast<size_t>(at[2])];
    const auto tap = [&](int i, int j) {
      const int64_t index = dot({at[0], row.index[i], column.index[j], at[3]}, strides);
      return static_cast<float>(from.decode(call.in().as<uint8_t>()[index])) * column.weight[j];
    };
    *y++ = to.encode((tap(0, 0) + tap(0, 1)) * row.weight[0] +
                     (tap(1, 0) + tap(1, 1)) * row.weight[1]);
  } while (advance(at, call.out().shape));
}

}  // namespace skiff
