// Every fast kernel is created at one shape, follows its operator to others, and must then give
// what a fresh reference operator gives.
#include "kernels/micro_kernel.h"
#include "runtime/ops/channels.h"
#include "runtime/ops/formula.h"
#include "runtime/ops/integer.h"
#include "test/support/block_weights.h"
#include "test/support/kernel_driver.h"

namespace skiff::testing {
namespace {

// A window that fits an input of one pixel.
Attributes window(Case& c, int64_t kernel, int64_t stride) {
  Attributes attributes{{"strides", stride}};
  return c.random.chance() ? attributes.set({"pads", kernel / 2})
                           : attributes.set({"pad_mode", c.pick("same_upper same_lower")});
}

// Pointwise, 3x3, depthwise, or any other.
struct Layer {
  explicit Layer(Case& c) {
    Random& random = c.random;
    const int64_t kind = random.between(0, 3);
    kernel = kind == 0 ? 1 : (kind == 1 ? 3 : random.one_of({2, 3, 5}));
    stride = kind < 2 ? 1 : random.between(1, 2);
    groups = kind == 2 ? random.one_of({3, 17}) : (kind == 3 ? random.between(1, 2) : 1);
    inputs = kind == 2 ? 1 : random.one_of({2, 5, 8});
    outputs = kind == 2 ? 1 : random.one_of({3, 17});
    x = {N, H, W, groups * inputs};
    weights = {groups * outputs, kernel, kernel, inputs};
    if (kind >= 2 && random.chance(0.3)) {
      x = {N, W, groups * inputs};
      weights = {groups * outputs, kernel, inputs};
    }
    attributes = window(c, kernel, stride).set({"groups", groups});
  }

  int64_t kernel, stride, groups, inputs, outputs;
  Shape x, weights;
  Attributes attributes;
};

void convolution(Case& c, std::string_view op) {
  Layer layer(c);
  const TensorId bias = c.maybe(c.fixed({layer.weights[0]}));
  if (op == "ConvFromPlanes") {
    layer.x = {N, 3, H, W};
    layer.weights = {layer.weights[0], layer.kernel, layer.kernel, 3};
    layer.attributes.erase("groups");
  } else if (op == "ConvTranspose") {
    layer.weights[0] = layer.x.back();
    layer.weights.back() = layer.outputs;
    layer.attributes.erase("pads").set({"strides", c.random.between(1, layer.kernel)});
  }
  c.op(op, {c.varying(layer.x), c.fixed(layer.weights), bias, c.maybe(c.residual())},
       layer.attributes.set({"activation", c.pick("identity leaky_relu")}));
}

// Long enough for several blocks of tiles.
void convolution_along_one_axis(Case& c, std::string_view op) {
  const int64_t stride = c.random.between(1, 3), kernel = 2 * c.random.between(stride, 6) + 1;
  const int64_t inputs = c.random.one_of({3, 16, 21}), outputs = c.random.one_of({1, 16, 37});
  const Shape weights =
      op == "Conv" ? Shape{outputs, kernel, inputs} : Shape{inputs, kernel, outputs};
  c.largest.w = 400;
  c.op(op,
       {c.varying({N, W, inputs}), c.fixed(weights), c.maybe(c.fixed({outputs})),
        c.maybe(c.residual())},
       {{"strides", stride},
        {"dilations", op == "Conv" ? c.random.between(1, 4) : 1},
        {"pad_mode", c.pick("same_upper same_lower")},
        {"activation", c.pick("identity leaky_relu")}});
}

void integer_product(Case& c, std::string_view op) {
  const Layer layer(c);
  const bool convolves = op == "IntegerConv";
  integer_linear(c, op, c.varying(convolves ? layer.x : Shape{N, W, 19}, DType::i8),
                 convolves ? layer.weights : Shape{21, 19}, c.maybe(c.residual(DType::i8)),
                 convolves ? layer.attributes : Attributes{});
}

void product(Case& c, std::string_view op) {
  const int64_t kind = c.random.between(0, 4);
  if (kind == 0) {
    c.op(op, {c.varying({N, H, W}), c.varying({N, W, H}), kAbsent, c.maybe(c.residual())});
  } else if (kind == 1) {
    c.op(op, {c.varying({N, 20, W}), c.fixed({20, 35})}, {{"transpose_a", true}});
  } else {
    const Array halves = c.random.array({20, 35}, -1, 1, DType::f16);
    const TensorId b = c.weights(floats(halves.shape, halves.values()));
    c[b].encoding.values = c.weights(halves);
    c.op(op, {c.varying({N, W, 20}), b, c.maybe(c.fixed({35})), c.maybe(c.residual())});
  }
}

TensorId broadcasting(Case& c, DType type) {
  Shape shape{N, H, W, 5};
  for (int64_t& extent : shape) extent = c.random.chance(0.3) ? 1 : extent;
  return c.varying(shape, type);
}

void formula(Case& c, std::string_view op) {
  using Term = Formula::Term;
  const Term terms[] = {
      {Term::Op::binary, static_cast<int>(BinaryKind::mul), DType::f32, {0, 1, Term::kNone}},
      {Term::Op::binary,
       static_cast<int>(BinaryKind::sub),
       DType::f32,
       {Term::kMostInputs, 2, Term::kNone}}};
  // The first term may be smaller than the output.
  c.op(op,
       {c.random.chance() ? broadcasting(c, DType::f32) : c.varying({N, H, W, 5}),
        broadcasting(c, DType::f32), c.varying({W, 1})},
       Formula::attributes(terms));
}

void pooling(Case& c, std::string_view op) {
  const bool of_bytes = op == "IntegerPool" || c.random.chance();
  Attributes attributes = window(c, 3, c.random.between(1, 2)).set({"kernel", 3});
  if (!of_bytes && c.random.chance()) {
    attributes = {{"output_extents", c.random.between(1, 2)}};
  }
  attributes.set({"kind", op == "Pool" ? c.pick(of_bytes ? "max" : "max average") : "average"});
  c.op(op, {c.varying({N, H, W, 9}, of_bytes ? DType::u8 : DType::f32)},
       scales(c, {"", "a_"}, DType::u8, attributes));
}

// The sizes change too, and at some extents leave an axis as it is.
void resizing(Case& c, std::string_view op) {
  const bool of_bytes = op == "IntegerResize";
  const bool planes = !of_bytes && c.random.chance();
  const TensorId x =
      c.varying(planes ? Shape{N, 3, H, W} : Shape{N, H, W, 3}, of_bytes ? DType::u8 : DType::f32);
  const TensorId sizes = c.varying([](Extents e) {
    const Shape given{(e.h + 14) / 2, 2 * e.w - (e.w != 0 ? 1 : 0)};
    return Array::copy_of({const_cast<int64_t*>(given.begin()), DType::i64, {2}});
  });
  const std::string_view mode = c.pick(of_bytes ? "linear" : "nearest linear cubic");
  c.op(op, {x, kAbsent, sizes, c.integers(planes ? Shape{2, 3} : Shape{1, 2})},
       scales(c, {"", "a_"}, DType::u8, {{"mode", mode}}));
}

void normalization(Case& c, std::string_view op) {
  const int64_t kind = c.random.between(0, 3);
  const Shape shapes[] = {{N, H, W}, {N, 6, H, W}, {N, H, W, 6}, {N, H, W}};
  const Shape parameters[] = {{1, 1, W}, {1, 6, 1, 1}, {1, 1, 1, 6}, {1, 1, 1}};
  Attributes attributes{{"epsilon", 0.1}};
  if (kind == 1 || kind == 2)
    attributes.set({"channel_axis", kind == 1 ? 1 : 3}).set({"groups", c.random.one_of({0, 2})});
  c.may_decline = kind == 3;
  c.op(op, {c.varying(shapes[kind]), c.varying(parameters[kind])}, attributes);
}

void conversion(Case& c, std::string_view op) {
  const TensorId x = c.varying({N, H, W, 3}, op == "Quantize" ? DType::f32 : DType::u8);
  if (op == "Quantize" || c.random.chance()) {
    c.op(op, {x, c.scalar(0.02), c.scalar(99, DType::u8)});
    return;
  }
  c.may_decline = c.random.chance();
  c.op(op, {x, c.varying(c.may_decline ? Shape{H} : Shape{N, H, W, 1})},
       {{"axis", c.may_decline ? 1 : 3}});
}

void recurrence(Case& c, std::string_view op) {
  const int64_t rows = 5 * (op == "RNN" ? 1 : (op == "GRU" ? 3 : 4));
  c.op_n(op, {c.varying({W, N, 3}), c.fixed({2, rows, 3}), c.fixed({2, rows, 5})}, 2,
         {{"direction", "bidirectional"}});
}

void indexing(Case& c, std::string_view op) {
  if (op == "Gather") {
    c.op(op, {c.varying({N, H, W}), c.integers(Shape{0, -1, 0, 0})},
         {{"axis", c.random.between(0, 2)}});
    return;
  }
  const Array indices(DType::i64, {3, 3}, {0, -1, 1, 0, -1, 2, -1, 0, -4});
  c.op(op, {c.varying({N, H, 4, W}), c.weights(indices), c.varying({3, W})});
}

void channels(Case& c, std::string_view op) {
  const TensorId x = c.varying({N, H, W, 9});
  const ChannelRun runs[] = {{0, 2, 4, 0, 2}, {1, 0, 3, 8, 1}};
  if (op == "Channels") {
    c.op(op, {x, c.varying({N, H, W, 3})}, Channels::attributes(runs, 12));
  } else {
    c.op(op, {x, c.fixed({18, 1, 1, 6}), c.fixed({18}), c.maybe(c.varying({N, H, W, 7}))},
         {{"first_channel", 2}});
  }
}

void integer_chain(Case& c) {
  const TensorId x =
      c.op("Quantize", {c.varying({N, H, W, 8}), c.scalar(0.01), c.scalar(3, DType::i8)});
  TensorId y = integer_linear(c, "IntegerConv", x, {8, 3, 3, 1}, kAbsent,
                              window(c, 3, 1).set({"groups", 8}));
  y = c.op("IntegerBinary", {y, x}, scales(c, {"", "a_", "b_"}, DType::i8, {{"kind", "add"}}));
  y = integer_linear(c, "IntegerConv", y, {8, 3, 3, 8}, y, window(c, 3, 1));
  c.op("Pool", {y}, window(c, 3, 2).set({"kernel", 3}));
}

void chain(Case& c, std::string_view /*op*/) {
  c.largest = {2, 40, 50};
  if (c.random.chance(0.2)) return integer_chain(c);
  const auto convolve = [&](TensorId x, int64_t kernel, int64_t stride, int64_t groups,
                            TensorId residual = kAbsent) {
    const TensorId weights = c.weights(c.random.array({4, kernel, kernel, 4 / groups}, -0.3, 0.3));
    return c.op("Conv", {x, weights, c.fixed({4}), residual},
                window(c, kernel, stride).set({"groups", groups}));
  };
  TensorId x = convolve(c.varying({N, H, W, 4}), 3, 2, 1);
  for (int layer = 0; layer < 3; ++layer) {
    switch (c.random.between(0, 5)) {
      case 0: x = convolve(convolve(x, 3, 1, 4), c.random.one_of({1, 3}), 1, 1, x); break;
      case 1: x = convolve(x, 5, 2, 4); break;
      case 2: x = c.op("Pool", {x}, window(c, 3, 2).set({"kernel", 3})); break;
      case 3: x = c.binary("mul", c.unary("tanh", x), c.varying({N, 1, 1, 4})); break;
      case 4:
        x = c.op("Resize", {x, c.weights(floats({4}, {1, 1.5, 1, 1}))}, {{"mode", "linear"}});
        break;
      default: x = c.op("ConvTranspose", {x, c.fixed({4, 2, 1, 4})}, {{"strides", {2, 1}}});
    }
  }
}

void simple(Case& c, std::string_view op) {
  const TensorId x =
      c.varying({N, H, W, 5}, op == "Lookup" || op == "ArgReduce" ? DType::u8 : DType::f32);
  if (op == "Unary") c.unary("tanh", x);
  if (op == "Binary") c.binary("sub", x, broadcasting(c, DType::f32));
  if (op == "Cast") c.cast(x, DType::f64);
  if (op == "Select") {
    const auto mask = [&c](Extents e) {
      const Array flags(DType::boolean, {e.h, e.w, 1});
      for (int64_t i = 0; i < flags.elements(); ++i) flags.set_integer(i, c.random.between(0, 1));
      return flags;
    };
    c.op(op, {c.varying(mask), x, broadcasting(c, DType::f32)});
  }
  if (op == "Lookup") c.op(op, {x, c.weights(c.bytes(DType::u8, {256}))});
  if (op == "Softmax" || op == "ArgReduce") c.op(op, {x}, {{"axis", c.random.between(0, 3)}});
  if (op == "Transpose") c.transpose(x, c.random.chance() ? Shape{0, 3, 1, 2} : Shape{3, 0, 2, 1});
  if (op == "DynamicQuantize") c.op_n(op, {x}, 3, {{"per_row", c.random.chance()}});
  if (op == "Reduce") c.reduce(c.pick("mean max"), x, {c.random.between(0, 1), 2}, true);
}

void movement(Case& c, std::string_view op) {
  const TensorId x = c.varying({N, H, W, 8}, c.random.chance() ? DType::u8 : DType::f32);
  const auto list = [&](const Shape& values) { return c.integers(values); };
  const Attributes blocks{{"blocksize", op == "DepthToSpace" ? 2 : 1}, {"mode", "CRD"}};
  if (op == "Slice") c.op(op, {x, list({1}), list({7}), list({3}), list({c.random.between(1, 2)})});
  if (op == "Expand") c.op(op, {x, list({2, 1, 1, 1, 1})});
  if (op == "Tile") c.op(op, {x, list({1, 2, 1, 3})});
  if (op == "Concat") c.concat({x, x}, c.random.between(0, 3));
  if (op == "Pad") c.op(op, {x, list({0, 1, 2, 0, 0, 0, 1, 3})});
  if (op == "DepthToSpace" || op == "SpaceToDepth") c.op(op, {x}, blocks);
}

void integer_binary(Case& c, std::string_view op) {
  c.op(op, {c.varying({N, H, W, 5}, DType::u8), broadcasting(c, DType::u8)},
       scales(c, {"", "a_", "b_"}, DType::u8, {{"kind", c.pick("add mul")}}));
}

// Each is 0 or -1, which every extent has.
TensorId any_indices(Case& c, const Shape& shape) {
  return c.varying(
      [=, &c](Extents e) { return c.random.array(resolved(shape, e), -1, 0, DType::i64); });
}

void indexing_by_data(Case& c, std::string_view op) {
  const TensorId x = c.varying({N, H, W});
  if (op == "NonZero") c.op(op, {any_indices(c, {N, H, W})});
  if (op == "Gather") c.op(op, {x, any_indices(c, {W, 2})}, {{"axis", c.random.between(0, 2)}});
  if (op == "GatherND") c.op(op, {x, any_indices(c, {H, 2})});
  if (op == "ScatterND") c.op(op, {x, any_indices(c, {H, 2}), c.varying({H, W})});
  if (op == "GatherElements") c.op(op, {x, any_indices(c, {N, 3, W})}, {{"axis", 1}});
  if (op == "ScatterElements") {
    c.op(op, {x, any_indices(c, {N, 3, W}), c.varying({N, 3, W})},
         {{"axis", 1}, {"reduction", "add"}});
  }
}

void selection(Case& c, std::string_view op) {
  if (op == "NonMaxSuppression") {
    c.op(op, {c.varying({N, W, 4}), c.varying({N, H, W}), c.integer(9), c.scalar(0.3)});
  } else if (op == "TopK") {
    c.op_n(op, {c.varying({N, H, 6, W}), c.integer(3)}, 2, {{"axis", 2}});
  } else if (op == "ArgReduce") {
    c.op(op, {c.varying({N, H, W, 5})}, {{"axis", c.random.between(0, 3)}});
  } else if (op == "CumSum") {
    c.op(op, {c.varying({N, H, W}), c.integer(c.random.between(0, 2))});
  } else {
    c.reduce(c.pick("sum max"), any_indices(c, {N, H, W}), {c.random.between(0, 1), 2}, true);
  }
}

void sampling(Case& c, std::string_view op) {
  if (op == "DeformedColumns") {
    const auto image = [&c](int64_t channels) {
      return c.varying([=, &c](Extents e) {
        return c.random.array({e.n, channels, 1 + e.h, 1 + e.w});
      });
    };
    c.op(op, {image(3), image(18), c.maybe(image(9))}, {{"kernel", {3, 3}}, {"pads", 1}});
    return;
  }
  const TensorId x = c.varying({N, H, W, c.random.one_of({1, 9})});
  if (op == "GridSample") {
    c.op(op, {x, c.varying({N, W, 3, 2})}, {{"data_layout", "N*C"}});
    return;
  }
  c.op(op, {x, c.varying({W, 4}), any_indices(c, {W})},
       {{"data_layout", "N*C"}, {"output_extents", {2, 3}}, {"spatial_scale", 9.0}});
}

void spectrum(Case& c, std::string_view op) {
  if (op == "DFT") {
    const auto signals = [&c](Extents e) { return c.random.array({e.n, 1 + e.h, 1 + e.w, 2}); };
    c.op(op, {c.varying(signals), kAbsent, c.integer(c.random.between(1, 2))});
    return;
  }
  const auto signal = [&c](Extents e) { return c.random.array({e.n, 11 + e.w, 1}); };
  c.op(op, {c.varying(signal), c.integer(2), c.fixed({10})});
}

void attention(Case& c, std::string_view op) {
  c.op(op,
       {c.varying({N, 2, H, 8}), c.varying({N, 2, W, 8}), c.varying({N, 2, W, 8}),
        c.maybe(c.varying({H, W}))},
       {{"layout", "BHSD"}});
}

using Build = void (*)(Case&, std::string_view op);

Build builder_of(std::string_view op) {
  const std::pair<std::string_view, Build> builders[] = {
      {"Conv ConvTranspose ConvFromPlanes", convolution},
      {"IntegerConv IntegerMatMul", integer_product},
      {"MatMul", product},
      {"BlockMatMul", block_matmul},
      {"Embedding", embedding},
      {"Formula", formula},
      {"Pool IntegerPool", pooling},
      {"Resize IntegerResize", resizing},
      {"Normalize", normalization},
      {"Quantize Dequantize", conversion},
      {"RNN GRU LSTM", recurrence},
      {"Gather ScatterND", indexing},
      {"Channels ConvOfChannels", channels},
      {"GatherND GatherElements ScatterElements NonZero", indexing_by_data},
      {"NonMaxSuppression TopK CumSum", selection},
      {"GridSample RoiAlign DeformedColumns", sampling},
      {"DFT STFT", spectrum},
      {"Stream", chain},
      {"Slice Expand Tile Concat Pad DepthToSpace SpaceToDepth", movement},
      {"Unary Binary Lookup Softmax ArgReduce Transpose DynamicQuantize Reduce", simple},
      {"Select Cast", simple},
      {"IntegerBinary", integer_binary},
      {"Attention", attention}};
  for (const auto& [ops, build] : builders) {
    if (word_index(ops, op) >= 0) return build;
  }
  return nullptr;
}

// Some kernels take other nodes than the rest of their operator's.
Build builder_of(const Candidate& candidate) {
  if (candidate.name == "winograd1d") return convolution_along_one_axis;
  if (candidate.name == "gather" || candidate.name == "scatter_nd") return indexing_by_data;
  if (candidate.name == "arg_reduce" || candidate.name == "reduce_exact") return selection;
  return builder_of(candidate.op);
}

// Returns whether the candidate fits the case of that seed.
bool follows_extents(const Candidate& candidate, Isa isa, unsigned seed) {
  Case c(seed);
  builder_of(candidate)(c, candidate.op);
  const Extents most = c.largest;
  const auto any = [&] {
    return Extents{c.random.between(1, most.n), c.random.between(1, most.h),
                   c.random.between(1, most.w)};
  };
  // A chain is never made for empty tensors.
  const int64_t none = candidate.op == "Stream" ? 1 : 0;
  const bool has_window = candidate.op == "Pool" || c.graph().nodes[0].attributes.has("strides");
  const Extents examples[] = {any(), {1, 1, 1}, any(), {none, 5, has_window ? 5 : none}};
  Driver driver(c, candidate, isa, examples[seed % 4]);
  if (!driver.fits()) return false;
  driver.expect_as_reference(any());
  const std::optional<size_t> most_scratch = driver.expect_as_reference(most);
  for (const Extents e : {any(), Extents{1, 1, 1}, Extents{most.n, most.h - 1, most.w - 1},
                          Extents{1, most.h, 1}, Extents{most.n, 1, most.w}, any()}) {
    EXPECT_LE(driver.expect_as_reference(e).value_or(0), most_scratch.value_or(SIZE_MAX));
  }
  return true;
}

TEST(NewExtents, EveryKernelFollowsThem) {
  constexpr int kCases = 8;
  for (const Candidate* candidate : all_candidates()) {
    if (!can_be_tested(*candidate)) continue;
    ASSERT_NE(builder_of(candidate->op), nullptr) << candidate->op;
    // XNNPACK and the members of chains go by the CPU, so each instruction set only adds cases.
    unsigned seed = 0;
    for (const Isa isa : supported_isas()) {
      if (candidate->op == "BlockMatMul" && find_block_kernel(isa) == nullptr) continue;
      int cases = 0;
      for (const unsigned last = seed + 40 * kCases; cases < kCases && seed < last; ++seed) {
        SCOPED_TRACE(text(candidate->op, " on ", kernel_name(*candidate, isa), ", seed ", seed));
        cases += follows_extents(*candidate, isa, seed) ? 1 : 0;
      }
      EXPECT_EQ(cases, kCases) << kernel_name(*candidate, isa);
    }
  }
}

TEST(NewExtents, AConstantIndexMayFallOutOfRange) {
  for (const int64_t last : {3, -4}) {
    Case c(0);
    c.op("Gather", {c.varying({W}), c.integers(Shape{1, 2, last})});
    Driver driver(c, candidate_named("gather_stretches"), active_isa(), {1, 1, 1});
    ASSERT_TRUE(driver.fits());
    driver.expect_as_reference({1, 1, 4});
    EXPECT_TRUE(fails_with(text("index ", last, " is out of range for an axis of 3"), [&] {
      driver.run_on(c.evaluate({1, 1, 3}, false));
    }));
  }
}

}  // namespace
}  // namespace skiff::testing
