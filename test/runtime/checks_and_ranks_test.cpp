// AssertEqual, CollectiveComm and OptionalAxis, and the schema's tables for them and for masks.
#include <cmath>

#include "runtime/format/container.h"
#include "runtime/format/reader.h"
#include "runtime/format/writer.h"
#include "test/support/conditional_graph.h"

namespace skiff::testing {
namespace {

using Values = std::vector<double>;

std::string check_equal(const Values& expected, const Values& got, Attributes attributes = {},
                        std::optional<double> error = {}) {
  TestGraph g;
  g.begin_node("check");
  std::vector<TensorId> operands = {g.feed(floats({2, 2}, expected)), g.feed(floats({2, 2}, got))};
  if (error) operands.push_back(g.scalar(*error));
  g.output(g.op("AssertEqual", operands, attributes));
  Session session(std::make_shared<Model>(g.module(), Options()), {});
  EXPECT_EQ(run(session, g.fed()).outputs[0].values(), expected);
  std::string report;
  session.plan()->report(report);
  return report;
}

TEST(AssertEqual, ScalesTheErrorAndNamesTheWorstElement) {
  EXPECT_EQ(check_equal({0, 1, 2, 100000}, {0, 1, 2, 100005}), "");
  EXPECT_EQ(check_equal({0, 1, 8, 4}, {0.125, 1, 10, 4}, {{"maxerr", 0.25}, {"verbose", true}}),
            "node \"check\" (AssertEqual): the error is 0.25\n");
  EXPECT_TRUE(
      fails_with("node \"check\" (AssertEqual): the error 0.25 is not within 0.125; element [1,0] "
                 "is 10, but should be 8",
                 [] {
                   check_equal({0, 1, 8, 4}, {0.125, 1, 10, 4}, {{"maxerr", 0.125}});
                 }));
  EXPECT_TRUE(fails_with("element [0,1]", [] { check_equal({0, 1, 2, 3}, {0, NAN, 2, 9}); }));
  EXPECT_TRUE(fails_with("element [0,0]", [] {
    check_equal({INFINITY, 1, 2, 3}, {INFINITY, 1, 2, 3});
  }));
  EXPECT_EQ(check_equal({0, 1, 2, 3}, {9, 9, 9, 9}, {}, 0), "");
  EXPECT_TRUE(fails_with("the error -1", [] { check_equal({0, 1, 2, 3}, {0, 1, 2, 3}, {}, -1); }));
}

TEST(AssertEqual, IsSkippedWithItsMask) {
  ConditionalGraph g;
  const TensorId off = g.test("case", {0}, g.feed(floats({1}, {1})))[0];
  g.output(g.op("AssertEqual", {g.mark(g.scalar(1), off), g.scalar(2)}));
  EXPECT_EQ(g.bits(), "0");
}

Results collective(std::string_view mode, DType type, size_t ranks = 2) {
  ConditionalGraph g;
  std::vector<TensorId> inputs = {g.feed(Array(type, {2, 2}, {1, 2, 7, 4}))};
  while (mode != "broadcast" && mode != "scatter" && inputs.size() < ranks) {
    inputs.push_back(g.feed(Array(type, {2, 2}, {5, 6, 3, 8})));
  }
  for (const TensorId id : g.op_n("CollectiveComm", inputs, ranks, {{"mode", mode}, {"root", 1}}))
    g.output(id);
  return g.results();
}

TEST(CollectiveComm, AllElevenModes) {
  const Values first = {1, 2, 7, 4}, sum = {6, 8, 10, 12}, all = {1, 2, 7, 4, 5, 6, 3, 8};
  const std::tuple<const char*, Values, Values> cases[] = {
      {"reduce_sum", {0}, sum},
      {"broadcast", first, first},
      {"all_gather", all, all},
      {"reduce_scatter_sum", {6, 8}, {10, 12}},
      {"all_reduce_sum", sum, sum},
      {"all_reduce_max", {5, 6, 7, 8}, {5, 6, 7, 8}},
      {"all_reduce_min", {1, 2, 3, 4}, {1, 2, 3, 4}},
      {"all_reduce_prod", {5, 12, 21, 32}, {5, 12, 21, 32}},
      {"gather", {0}, all},
      {"scatter", {1, 2}, {7, 4}},
      {"all_to_all", {1, 2, 5, 6}, {7, 4, 3, 8}}};
  for (const auto& [mode, rank0, rank1] : cases) {
    for (const DType type : {DType::i8, DType::u8, DType::i32, DType::f16, DType::f32}) {
      EXPECT_EQ(collective(mode, type), (Results{rank0, rank1})) << mode << " " << type_name(type);
    }
  }
  for (const char* mode : {"reduce_scatter_sum", "scatter", "all_to_all"}) {
    EXPECT_TRUE(fails_with("among 3 ranks", [&] { collective(mode, DType::f32, 3); }));
  }
}

// A file of typed tables, whose tensors are those of a graph without nodes.
class TypedFile {
 public:
  template <class Table>
  void add(flatbuffers::Offset<Table> table, std::vector<uint32_t> inputs,
           std::vector<uint32_t> outputs) {
    nodes_.push_back(
        fb::CreateNodeDef(out, {},
                          fb::CreateOpDefDirect(out, "node", fb::OpTTraits<Table>::enum_value,
                                                table.Union(), &inputs, &outputs)));
    tensors_ = std::max<size_t>(tensors_, outputs.back() + 1);
  }

  // The first tensors are the inputs.
  std::vector<Array> run(const std::vector<Array>& inputs, const std::vector<TensorId>& outputs) {
    const std::vector subgraphs{
        fb::CreateSubGraphDefDirect(out, "main", nullptr, nullptr, 0, &nodes_)};
    fb::FinishGraphDefBuffer(out, fb::CreateGraphDefDirect(out, "", 0, &subgraphs, 1));
    Module module = read_module(Blob::copy_of(out.GetBufferPointer(), out.GetSize()), {});
    GraphBuilder builder(module.entries[0]);
    for (const Array& input : inputs) builder.input("", input.type, input.shape);
    builder.graph().tensors.resize(tensors_);
    builder.graph().outputs = outputs;
    // Written again, they are generic operators.
    return testing::run(read_module(write_module(module), {}), inputs).outputs;
  }

  flatbuffers::FlatBufferBuilder out;

 private:
  std::vector<flatbuffers::Offset<fb::NodeDef>> nodes_;
  size_t tensors_ = 0;
};

TEST(ControlTables, MakeAConditionalGraph) {
  TypedFile file;
  auto& out = file.out;
  file.add(fb::CreateCondExecPred(out, fb::CondExecPredMode::CASE_FALLBACK, 0.5), {0, 1}, {4, 5});
  file.add(fb::CreateCondExecPredLogical(out, fb::CondExecPredLogicalMode::NOR), {5}, {6});
  file.add(fb::CreateCondExecMark(out, fb::CondExecGradMode::SUM_COND_OUT,
                                  fb::CondExecStaticInfer::NONE),
           {2, 4}, {7});
  file.add(fb::CreateCondExecMarkIfNeed(out), {6, 2}, {8});
  file.add(fb::CreateCondExecMerge(out, 1, fb::CondExecMergeMode::SUM, 1), {7, 8, 3}, {9});
  file.add(fb::CreateAssertEqual(out, 1.5), {9, 2}, {10});
  file.add(fb::CreateReshapeTo(out), {10, 3}, {11});
  file.add(fb::CreatePersistentOutputStorage(out, 3), {2}, {12});
  file.add(fb::CreateCollectiveComm(out, fb::CollectiveCommMode::SCATTER), {12}, {13, 14});
  const auto results = file.run(
      {floats({1}, {1}), floats({1}, {1.25}), floats({2}, {3, 4}), Array(DType::i32, {1}, {2})},
      {11, 14});
  EXPECT_EQ(results[0].values(), (Values{6, 8}));
  EXPECT_EQ(results[1].values(), Values{4});
}

TEST(ControlTables, RefuseAnUnknownMode) {
  TypedFile file;
  file.add(fb::CreateCondExecPred(file.out, static_cast<fb::CondExecPredMode>(3)), {0, 1}, {2});
  EXPECT_TRUE(fails_with("its mode 3 is unknown", [&] { file.run({}, {}); }));
}

// The extents that a query of [2,3,4] gives, and those of reshaping it to `target`.
std::pair<Values, Shape> with_axis(bool second_version, int axis, const Values& target) {
  TypedFile file;
  const auto kind =
      second_version ? fb::OptionalAxisT::OptionalAxisV1 : fb::OptionalAxisT::OptionalAxis;
  const auto table = second_version ? fb::CreateOptionalAxisV1(file.out, axis).Union()
                                    : fb::CreateOptionalAxis(file.out, axis).Union();
  file.add(fb::CreateGetVarShape(file.out, kind, table), {0}, {2});
  file.add(fb::CreateReshapeTo(file.out, kind, table), {0, 1}, {3});
  const auto results =
      file.run({Array(DType::f32, {2, 3, 4}), Array(DType::i32, {2}, target)}, {2, 3});
  return {results[0].values(), results[1].shape};
}

TEST(OptionalAxis, InBothVersions) {
  EXPECT_EQ(with_axis(false, -1, {6, 4}), std::pair(Values{2, 3, 4}, Shape{6, 4}));
  EXPECT_EQ(with_axis(true, 7, {6, 4}), std::pair(Values{2, 3, 4}, Shape{6, 4}));
  EXPECT_EQ(with_axis(false, 0, {99, 2}), std::pair(Values{2}, Shape{12, 2}));
  EXPECT_EQ(with_axis(true, -1, {8, 99}), std::pair(Values{4}, Shape{8, 3}));
  EXPECT_TRUE(fails_with("cannot turn shape", [] { with_axis(true, 1, {5, 0}); }));
  EXPECT_TRUE(fails_with("out of range", [] { with_axis(true, 3, {6, 4}); }));
  EXPECT_TRUE(fails_with("out of range", [] { with_axis(false, -2, {6, 4}); }));
}

}  // namespace
}  // namespace skiff::testing
