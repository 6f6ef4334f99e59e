#include "runtime/ops/quantization.h"

#include <algorithm>
#include <cmath>

#include "kernels/selection.h"
#include "runtime/ops/extents.h"

namespace skiff {
namespace {

void require_quantized_type(DType type) {
  require(is_integer(type) && element_size(type) <= 4, type, " cannot hold quantized values");
}

// The position of the first scale that is no finite number of the right sign, or -1. A channel
// whose values are all zero may have a scale of 0, and so may weights as a whole. A block's scale
// may even be negative, which lets 4 bits use all their values.
int64_t first_bad_scale(const TensorView& scale, bool blocked, bool of_weights = false) {
  const bool may_be_zero = of_weights || scale.rank() > 0;
  // A language model has millions of them.
  constexpr int64_t kAtOnce = 256;
  double values[kAtOnce];
  for (int64_t first = 0, count = scale.elements(); first < count; first += kAtOnce) {
    const int64_t some = std::min(kAtOnce, count - first);
    load_elements(scale.type, scale.address(first), static_cast<size_t>(some), values);
    for (int64_t at = 0; at < some; ++at) {
      const double value = values[at];
      if (!std::isfinite(value) || (!blocked && (may_be_zero ? value < 0 : value <= 0)))
        return first + at;
    }
  }
  return -1;
}

class Quantize final : public ScaledConversion {
 public:
  explicit Quantize(const Node& node)
      : ScaledConversion(node), bits_(node.attributes.integer("bits", 0)) {}

  void infer(const Call& call) override {
    infer_layout(call);
    DType type = to_ == DType::unknown ? DType::u8 : to_;
    if (call.has_input(2)) type = call.in(2).type;
    require(to_ == DType::unknown || to_ == type, "its zero point is ", type, ", not ", to_);
    require_quantized_type(type);
    require(bits_ >= 0 && bits_ <= 8 * static_cast<int64_t>(element_size(type)), type, " has no ",
            bits_, " bits");
    range_ = range_of(type, bits_);
    call.set_output(0, type, call.in().shape);
  }
  void run(const Call& call) override {
    if (const int64_t bad = first_bad_scale(call.in(1), block_size_ != 0); bad >= 0) {
      fail(Status::run_failed, "its scale is ", call.in(1).real(bad), ", not a positive number");
    }
    reference::quantize(layout_, call.in(), call.in(1), call.optional_in(2), range_, call.out());
  }

 private:
  int64_t bits_;
};

class Dequantize final : public ScaledConversion {
 public:
  explicit Dequantize(const Node& node) : ScaledConversion(node) {}

  void infer(const Call& call) override {
    infer_layout(call);
    require_quantized_type(call.in().type);
    if (call.has_input(2)) require_same_type(call.in(), call.in(2));
    call.set_output(0, to_ == DType::unknown ? call.in(1).type : to_, call.in().shape);
    require_float(call.out());
  }
  void run(const Call& call) override {
    reference::dequantize(layout_, call.in(), call.in(1), call.optional_in(2), call.out());
  }
};

// Gives uint8 values, their scale and their zero point: one pair, or with "per_row" one for each
// row along the last axis.
class DynamicQuantize final : public Operator {
 public:
  explicit DynamicQuantize(const Node& node) : per_row_(node.attributes.flag("per_row")) {}

  void infer(const Call& call) override {
    const TensorView& x = call.in();
    require_supported(x.type == DType::f32, "it takes float32, not ", x.type);
    Shape parameters = per_row_ ? x.shape : Shape();
    if (!parameters.empty()) parameters.back() = 1;
    call.set_output(0, DType::u8, x.shape);
    call.set_output(1, DType::f32, parameters);
    call.set_output(2, DType::u8, parameters);
  }
  void run(const Call& call) override {
    const int64_t rows = call.out(1).elements();
    reference::dynamic_quantize(rows, call.in().as<float>(), call.in().elements() / rows,
                                call.out().as<uint8_t>(), call.out(1).as<float>(),
                                call.out(2).as<uint8_t>());
  }

 private:
  bool per_row_;
};

// Reads bytes as fields of "bits" bits, lowest first, into an int8 or uint8 tensor of the shape in
// input 1.
class UnpackBits final : public Operator {
 public:
  explicit UnpackBits(const Node& node)
      : bits_(node.attributes.integer("bits", 4)), to_(node.attributes.type("to", DType::u8)) {
    require(bits_ == 2 || bits_ == 4 || bits_ == 8, "bits is ", bits_, ", not 2, 4 or 8");
    require(to_ == DType::u8 || to_ == DType::i8, "it gives int8 or uint8, not ", to_);
  }

  void infer(const Call& call) override {
    const Shape shape = call.in(1).integers();
    const auto fields = static_cast<int64_t>(checked_bytes(to_, shape));
    require(element_size(call.in().type) == 1 &&
                call.in().elements() == checked_add(checked_multiply(fields, bits_), 7) / 8,
            call.in().type, " ", call.in().shape, " does not hold ", shape, " fields of ", bits_,
            " bits");
    call.set_output(0, to_, shape);
  }
  void run(const Call& call) override {
    reference::unpack_bits(call.in().as<uint8_t>(), static_cast<int>(bits_), call.out());
  }

 private:
  int64_t bits_;
  DType to_;
};

// Never lowers. It is here that constant scales can be refused before any run, and by name.
bool check_scales(GraphBuilder& graph, const Node& node) {
  const Tensor& x = graph[node.input(0)];
  const Tensor& scale = graph[node.input(1)];
  const Quoted name{node.op == "Quantize" ? graph[node.output()].name : x.name};
  if (scale.shape.rank() == 1 && scale.shape[0] != 1 && !node.attributes.has("block_size")) {
    const int axis = resolve_axis(node.attributes.integer("axis", 1), x.shape.rank());
    require(graph.symbols().assume_equal(scale.shape[0], x.shape[axis]), "tensor ", name, " has ",
            graph.symbols().example(x.shape[axis]), " channels along axis ", axis, ", but ",
            Quoted{scale.name}, " has ", graph.symbols().example(scale.shape[0]), " scales");
  }
  // The scales of blocks are a tenth of a model, so only its first compile reads them.
  const bool blocked = node.attributes.integer("block_size", 0) != 0;
  if (!scale.is_constant() || (blocked && scale.value.is_marked_finite(scale.type))) return false;
  const LoadedConstant values(scale);
  if (const int64_t bad = first_bad_scale(values, blocked, x.is_constant()); bad >= 0) {
    fail(Status::invalid_model, "the scale ", Quoted{scale.name}, " of tensor ", name, " is ",
         values.real(bad), ", not a positive number");
  }
  if (blocked) {
    scale.value.mark_finite(scale.type);
    scale.value.drop_source_pages();
  }
  return false;
}

constexpr OpDef kOps[] = {
    {.name = "Quantize",
     .traits = kTypeBound | kConverts | kQuantizes | kTabulates,
     .inputs = {2, 3},
     .attributes = "axis block_size to bits",
     .lower = check_scales,
     .lowers_dynamic = true,
     .extents = same_extents,
     .create = make<Quantize>},
    {.name = "Dequantize",
     .traits = kTypeBound | kConverts | kQuantizes | kTabulates,
     .inputs = {2, 3},
     .attributes = "axis block_size to",
     .lower = check_scales,
     .lowers_dynamic = true,
     .extents = same_extents,
     .create = make<Dequantize>},
    {.name = "DynamicQuantize",
     .traits = kQuantizes,
     .outputs = {3, 3},
     .attributes = "per_row",
     .create = make<DynamicQuantize>},
    {.name = "UnpackBits",
     .inputs = {2, 2},
     .attributes = "bits to",
     .shape_values = input_set(1),
     .create = make<UnpackBits>},
};

}  // namespace

std::span<const OpDef> quantization_ops() { return kept_rows<kOps>(); }

ScaledConversion::ScaledConversion(const Node& node)
    : axis_(node.attributes.integer("axis", 1)),
      block_size_(node.attributes.integer("block_size", 0)),
      to_(node.attributes.has("to") ? node.attributes.type("to") : DType::unknown) {
  require(block_size_ >= 0 && block_size_ <= kMaxExtent, "block_size ", block_size_,
          " is out of range");
}

void ScaledConversion::infer_layout(const Call& call) {
  const Shape& shape = call.in().shape;
  const Shape& scales = call.in(1).shape;
  require_float(call.in(1));
  if (call.has_input(2)) {
    require(call.in(2).elements() == scales.elements(), "it has ", scales, " scales but ",
            call.in(2).shape, " zero points");
  }
  layout_ = {.inner = shape.elements()};
  if (scales.elements() == 1) return;

  const int axis = resolve_axis(axis_, shape.rank());
  layout_ = {ScaleLayout::Kind::per_axis, shape.product(0, axis), shape[axis],
             shape.product(axis + 1, shape.rank())};
  Shape expected{shape[axis]};
  if (block_size_ != 0 || scales.rank() > 1) {
    layout_.kind = ScaleLayout::Kind::blocked;
    layout_.block = block_size_ != 0 ? block_size_ : kMaxExtent;
    expected = shape;
    expected[axis] = block_size_ != 0 ? (shape[axis] + block_size_ - 1) / block_size_ : 1;
  }
  require(scales == expected, "a tensor of ", shape, " needs ", expected, " scales, not ", scales);
}

TensorId dynamically_quantized(GraphBuilder& graph, TensorId x) {
  return graph.op("Dequantize", graph.op_n("DynamicQuantize", {x}, 3, {{"per_row", true}}),
                  {{"axis", -1}});
}

}  // namespace skiff
