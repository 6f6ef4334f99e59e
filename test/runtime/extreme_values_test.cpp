// Files and nodes at the edges of what their fields can hold.
#include <algorithm>
#include <cmath>

#include "kernels/integer_rule.h"
#include "runtime/format/container.h"
#include "runtime/format/reader.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

using Values = std::vector<double>;
using Indices = std::vector<uint32_t>;

// Tensor 0 is the input, and the only one with dims.
class File {
 public:
  template <class Table>
  void add(flatbuffers::Offset<Table> table, const Indices& inputs, const Indices& outputs) {
    const auto op = fb::CreateOpDefDirect(out, "node", fb::OpTTraits<Table>::enum_value,
                                          table.Union(), &inputs, &outputs);
    nodes_.push_back(fb::CreateNodeDef(out, {}, op));
  }

  void load(size_t tensor_count, const Limits& limits = {}) {
    const std::vector<int32_t> dims{1};
    std::vector tensors(tensor_count, fb::CreateTensorDefDirect(out, fb::DataType::DT_FLOAT));
    tensors[0] = fb::CreateTensorDefDirect(out, fb::DataType::DT_FLOAT, &dims);
    const Indices inputs{0}, outputs{1};
    const std::vector subgraphs{
        fb::CreateSubGraphDefDirect(out, "main", &inputs, &outputs, 0, &nodes_, &tensors)};
    fb::FinishGraphDefBuffer(out, fb::CreateGraphDefDirect(out, "", 0, &subgraphs, 1));
    const Model model(read_module(Blob::copy_of(out.GetBufferPointer(), out.GetSize()), limits),
                      {});
  }

  flatbuffers::FlatBufferBuilder out;

 private:
  std::vector<flatbuffers::Offset<fb::NodeDef>> nodes_;
};

// Beside an original operator, a node is inferred before the rules of masks have been checked.
TEST(ExtremeFiles, BrokenMasksBesideOriginalOperators) {
  File merge;
  merge.add(fb::CreateExp(merge.out), {0}, {1});
  merge.add(fb::CreateCondExecMerge(merge.out, 1), {1}, {2});
  EXPECT_TRUE(fails_with("has no mask", [&] { merge.load(3); }));

  File mark;
  mark.add(fb::CreateExp(mark.out), {0}, {1});
  mark.add(fb::CreateCondExecMark(mark.out), {0, 1}, {2, 3, 4, 5});
  EXPECT_TRUE(fails_with("one output for each", [&] { mark.load(6); }));
}

TEST(ExtremeFiles, TranslatedNodesAndSharedTensorsAreCounted) {
  const auto sum = [](size_t terms, size_t tensors) {
    File file;
    file.add(fb::CreateEltwise(file.out, {}, fb::EltwiseMode::SUM), Indices(terms), {1});
    file.load(tensors, {.nodes = 10});
  };
  EXPECT_NO_THROW(sum(11, 2));
  EXPECT_TRUE(fails_with("more nodes than the limit of 10", [&] { sum(12, 2); }));
  EXPECT_TRUE(fails_with("more tensors", [&] { sum(2, 1100); }));
}

TEST(ExtremeValues, ANegativePositionHasNoWord) { EXPECT_EQ(word_at("case piecewise", -1), ""); }

TEST(ExtremeValues, OutputExtentsOfATransposedConvolution) {
  TestGraph g;
  g.output(g.op("ConvTranspose",
                {g.feed(Array(DType::f32, {1, 1, 0})), g.weights(floats({1, 1, 1}, {1}))},
                {{"strides", 8}, {"output_extents", INT64_MAX}}));
  EXPECT_TRUE(fails_with("output extent 9223372036854775807 is out of range", [&] { g.run(); }));
}

TEST(ExtremeValues, NotANumberBecomesTheZeroPoint) {
  EXPECT_EQ(ByteCoding::of(DType::u8, 7).encode(NAN), 7);
}

TEST(ExtremeValues, AdaptivePoolingHasNoPadding) {
  TestGraph g;
  g.output(g.op("Pool", {g.feed(floats({1, 1, 4}, {1, 2, 3, 4}))},
                {{"kind", "average"}, {"output_extents", 2}, {"pads", 1}, {"dilations", 3}}));
  EXPECT_EQ(g.expect_as_plain().outputs[0].values(), (Values{1.5, 3.5}));
}

TEST(ExtremeValues, AScatterReadsOperandsThatAreItsOwnData) {
  for (const bool constant_indices : {false, true}) {
    TestGraph g;
    const TensorId x = g.unary("neg", g.feed(floats({3}, {1, 2, 3})));
    const Array order(DType::i64, {3, 1}, {1, 2, 0});
    g.output(g.op("ScatterND", {x, constant_indices ? g.weights(order) : g.feed(order), x}));
    EXPECT_EQ(g.run().outputs[0].values(), (Values{-3, -1, -2}));
  }
}

TEST(ExtremeValues, ALoopCountsItsEmptyRows) {
  Graph body;
  GraphBuilder inner(body);
  const TensorId trip = inner.input("", DType::i64, {});
  inner.input("", DType::boolean, {});
  body.outputs = {inner.binary("less", trip, inner.integer(2)), inner.integers(Shape{})};
  TestGraph g;
  g.output(g.op("Loop", {g.integer(10), g.feed(Array(DType::boolean, {}, {1}))},
                {{"body", std::shared_ptr<const Graph>(std::make_shared<Graph>(body))}}));
  EXPECT_EQ(g.run().outputs[0].shape, (Shape{3, 0}));
}

TEST(ExtremeValues, IntegerNormsKeepAllTheirDigits) {
  const auto norm = [](std::string_view kind, int64_t first) {
    TestGraph g;
    const Array x(DType::i64, {2}, {0, -2});
    x.set_integer(0, first);
    g.output(g.reduce(kind, g.feed(x), {0}, false));
    return g.run().outputs[0].integer(0);
  };
  EXPECT_EQ(norm("l1", (int64_t{1} << 53) + 1), (int64_t{1} << 53) + 3);
  EXPECT_EQ(norm("sum_square", (1 << 30) + 1), 1152921506754330629);
}

// [2, 4, 4] by the plan, and [4, 4] in the run.
TensorId of_lower_rank(TestGraph& g) {
  const TensorId keep = g.feed(Array(DType::boolean, {2}, {1, 0}));
  const TensorId x = g.feed(Random(1).array({2, 4, 4}));
  return g.op("Squeeze", {g.op("Compress", {x, keep}, {{"axis", 0}})});
}

TEST(RankThatChangesInARun, MovesASplitsNegativeAxis) {
  TestGraph g;
  g.output(g.op_n("Split", {of_lower_rank(g)}, 2, {{"axis", -2}})[0]);
  EXPECT_EQ(g.run().outputs[0].shape, Shape({2, 4}));
}

TEST(RankThatChangesInARun, MovesTheChannelsOfABatchNorm) {
  TestGraph g;
  const TensorId zeros = g.weights(Array(DType::f32, {4}));
  const TensorId bias = g.weights(floats({4}, {1, 2, 3, 4}));
  g.output(g.op("BatchNorm", {of_lower_rank(g), zeros, bias, zeros, bias}));
  EXPECT_EQ(g.run().outputs[0].values(), (Values{1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 4, 1, 2, 3, 4}));
}

TEST(FastKernelConditions, PaddingWithAnEmptyListOfAxes) {
  TestGraph g;
  g.output(g.op("Pad", {g.feed(Random(1).array({1, 4, 4, 2})),
                        g.integers(Shape{0, 0, 0, 3, 0, 0, 0, 0}), kAbsent, g.integers(Shape{})}));
  g.expect_as_plain();
}

// At its capacity the tensor is [2, 1, 2, 2], where the reduced axes 0 and 2 count as neighbours.
TEST(FastKernelConditions, AReductionWhoseAxesComeApartInARun) {
  TestGraph g;
  const TensorId found = g.op("NonZero", {g.feed(floats({2}, {1, 0}))});
  const TensorId count = g.op("Shape", {found}, {{"start", 1}});
  const TensorId shape = g.concat(
      {g.integers(Shape{2}), g.binary("sub", g.integer(3), count), g.integers(Shape{2}), count}, 0);
  const TensorId x = g.op("Reshape", {g.feed(floats({8}, {1, 2, 3, 4, 5, 6, 7, 8})), shape});
  g.output(g.reduce("sum", x, {0, 2}, false));
  EXPECT_EQ(g.run().outputs[0].values(), (Values{14, 22}));
}

TEST(FastKernelConditions, XnnpackGetsNoWindowNearTheEndOfItsIntegers) {
  TestGraph g;
  g.output(g.op("Conv", {g.feed(floats({1, 1, 1, 1}, {3})), g.weights(floats({1, 1, 1, 1}, {2}))},
                {{"strides", kMaxExtent}, {"pads", kMaxExtent}}));
  Options options;
  options.kernels = "xnnpack";
  const Outcome outcome = g.run(options);
  EXPECT_EQ(outcome.outputs[0].values(), (Values{0, 0, 0, 0, 6, 0, 0, 0, 0}));
  EXPECT_EQ(std::count(outcome.kernels.begin(), outcome.kernels.end(), "xnnpack/conv"), 0);
}

// No fast kernel is chosen for an empty input, but a run can still bring it one.
TEST(FastKernelConditions, AnExtentThatFallsToZeroInARun) {
  TestGraph g;
  Random random(1);
  const TensorId nothing = g.feed(Array(DType::boolean, {8}));
  const auto emptied = [&](const Shape& shape, int axis) {
    return g.op("Compress", {g.feed(random.array(shape)), nothing}, {{"axis", axis}});
  };
  g.output(g.op("MatMul", {emptied({7, 8}, 1), emptied({8, 20}, 0)}));
  for (const char* kind : {"sum", "mean", "max", "l2"}) {
    g.output(g.reduce(kind, emptied({3, 8}, 1), {1}, false));
    g.output(g.reduce(kind, emptied({8, 20}, 0), {0}, false));
  }
  for (const int64_t queries : {1, 20}) {
    const TensorId keys = emptied({1, 2, 8, 4}, 2);
    g.output(g.op("Attention", {g.feed(random.array({1, 2, queries, 4})), keys, keys}));
    g.output(g.op("Attention", {emptied({1, 2, queries, 8}, 3), emptied({1, 2, 5, 8}, 3),
                                g.feed(random.array({1, 2, 5, 4}))}));
  }
  g.output(g.op_n(
      "GRU",
      {emptied({8, 2, 3}, 0), g.weights(random.array({1, 12, 3})),
       g.weights(random.array({1, 12, 4})), kAbsent, kAbsent, g.feed(random.array({1, 2, 4}))},
      2)[1]);
  g.output(g.op_n("DynamicQuantize", {emptied({3, 8}, 1)}, 3, {{"per_row", true}})[1]);
  for (const int axis : {2, 3}) {
    g.output(g.op("ConvInteger",
                  {g.cast(emptied({1, 4, 8, 8}, axis), DType::u8),
                   g.weights(random.array({4, 4, 3, 3}, 0, 9, DType::u8))},
                  {{"pads", 2}}));
  }
  g.expect_as_plain();
}

TEST(FastKernelConditions, WideStridesDoNotMultiplyTheWeights) {
  TestGraph g;
  Random random(1);
  g.output(g.op("ConvTranspose",
                {g.feed(random.array({1, 128, 1, 1})), g.weights(random.array({128, 128, 1, 1}))},
                {{"strides", 64}}));
  Session session(std::make_shared<Model>(g.module(), Options()), {});
  EXPECT_TRUE(near(run(session, g.fed()).outputs[0], g.run(plain_options()).outputs[0]));
  EXPECT_LT(session.plan()->weight_bytes(), size_t{1} << 20);
}

}  // namespace
}  // namespace skiff::testing
