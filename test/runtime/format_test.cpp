#include <cstring>
#include <fstream>

#include "platform/file.h"
#include "runtime/format/container.h"
#include "runtime/format/reader.h"
#include "runtime/format/writer.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

bool same_bytes(const Blob& a, const Blob& b) {
  return a.size == b.size && std::memcmp(a.data, b.data, a.size) == 0;
}

// Uses every field of format version 1. test/data/109cf7d/fields.ms holds it.
Module sample_module() {
  Graph graph;
  graph.name = "main";
  graph.recorded_arena_bytes = 128;
  GraphBuilder builder(graph);
  const TensorId x = builder.input("x", DType::f32, {kUnknownExtent, 2});
  graph[x].extent_names = {"batch", ""};
  const int8_t weights[] = {2, 4, -6, 8};
  const TensorId w = builder.constant(DType::i8, {2, 2}, weights);
  graph[w].quantization = {{0.5F, 0.25F}, {0, 0}, 1};
  builder.begin_node("dense", Policy{Policy::heuristic | Policy::reproducible, 4096});
  const TensorId y = builder.op("MatMul", {x, w});
  graph[y].recorded_offset = 64;
  builder.begin_node("head");
  const TensorId first = builder.integers(Shape{0});
  const TensorId kept = builder.op(
      "Slice", {builder.clamp(y, -4, 100), first, builder.integers(Shape{2}), kAbsent, kAbsent});
  graph.outputs = {builder.op("Concat", {kept, kept}, {{"axis", 1}})};
  graph[graph.outputs[0]].name = "y";
  return {"sample", {graph}, {{"author", "test"}}, {Policy::heuristic | Policy::optimized},
          1 << 20,  2};
}

void expect_sample(const Module& module) {
  EXPECT_EQ(module.name, "sample");
  EXPECT_EQ(module.metadata.at("author"), "test");
  EXPECT_EQ(module.policy.flags, 9U);
  EXPECT_EQ(module.policy.workspace_limit, UINT64_MAX);
  EXPECT_EQ(module.memory_budget, 1U << 20);
  EXPECT_EQ(module.shift_factor, 2U);
  const Graph& graph = module.entries.at(0);
  EXPECT_EQ(graph.name, "main");
  EXPECT_EQ(graph.recorded_arena_bytes, 128U);
  EXPECT_EQ(graph[graph.inputs[0]].extent_names, (std::vector<std::string>{"batch", ""}));
  EXPECT_EQ(graph[graph.outputs[0]].name, "y");
  EXPECT_EQ(graph[graph.nodes[0].output()].recorded_offset, 64);
  EXPECT_EQ(graph.nodes[0].policy.value().flags, 5U);
  EXPECT_EQ(graph.nodes[0].policy.value().workspace_limit, 4096U);
  EXPECT_FALSE(graph.nodes[1].policy);
  // The weights stand for [[1, 1], [-3, 2]].
  EXPECT_TRUE(near(run(module, {floats({3, 2}, {1, 2, 3, 1, 9, 9})}).outputs[0],
                   floats({2, 4}, {-4, 5, -4, 5, 0, 5, 0, 5})));
}

TEST(Format, ReadsWhatItWrites) {
  const Blob file = write_module(sample_module());
  expect_sample(read_module(file, {}));
  EXPECT_TRUE(same_bytes(file, write_module(read_module(file, {}))));
}

TEST(Format, ReadsVersion1) {
  expect_sample(read_module(map_file(source_path("test/data/109cf7d/fields.ms")), {}));
}

TEST(Format, ReadsAtAnyAddress) {
  const Blob file = write_module(sample_module());
  for (const size_t shift : {1, 2, 4}) {
    const Buffer moved(file.size + shift);
    std::memcpy(moved.data() + shift, file.data, file.size);
    expect_sample(read_module(Blob(moved).slice(moved.data() + shift, file.size), {}));
  }
}

TEST(Format, StoresWeightsOnceAlignedAndInPlace) {
  TestGraph graph;
  const Array weights = Random(1).array({1001});
  graph.weights(Random(2).array({5000}));  // nothing reads it
  const TensorId sum = graph.binary("add", graph.feed(weights), graph.weights(weights));
  graph.output(
      graph.binary("mul", graph.binary("add", sum, graph.scalar(1)), graph.weights(weights)));
  const Blob file = write_module(graph.module());
  EXPECT_LT(file.size, weights.bytes() + 1500);
  const Module module = read_module(file, {});
  EXPECT_EQ(module.entries[0].tensors.size(), 7U);
  for (const Tensor& tensor : module.entries[0].tensors) {
    if (!tensor.is_constant()) continue;
    const Blob bytes = tensor.value.load();
    EXPECT_TRUE(bytes.data > file.data &&
                bytes.data + bytes.size + kSlack <= file.data + file.size);
    EXPECT_EQ((bytes.data - file.data) % 64, 0);
  }
}

TEST(Format, TellsScalarsEmptyTensorsAndUnknownRanksApart) {
  TestGraph graph;
  graph.output(graph.scalar(3));
  graph.output(graph.weights(Array(DType::i64, {0, 2})));
  graph.output(graph.unary("neg", graph.scalar(1)));
  const Module module = read_module(write_module(graph.module()), {});
  EXPECT_FALSE(module.entries[0][module.entries[0].outputs[2]].has_shape);
  const Outcome outcome = run(module, {});
  EXPECT_TRUE(near(outcome.outputs[0], floats({}, {3})));
  EXPECT_EQ(outcome.outputs[1].shape, (Shape{0, 2}));
}

// A file of subgraphs, each with one node whose attributes name the given subgraphs.
struct Sketch {
  bool is_body;
  std::vector<uint32_t> bodies;
};

Blob sketch_file(const std::vector<Sketch>& sketches, uint32_t version = 1, uint32_t strategy = 1,
                 int strategy_v0 = -1) {
  flatbuffers::FlatBufferBuilder out;
  std::vector<flatbuffers::Offset<fb::SubGraphDef>> subgraphs;
  for (const Sketch& sketch : sketches) {
    std::vector<flatbuffers::Offset<fb::AttributeDef>> attributes;
    for (const uint32_t body : sketch.bodies) {
      attributes.push_back(
          fb::CreateAttributeDefDirect(out, text("body", attributes.size()).c_str(),
                                       fb::AttributeKind::GRAPH, nullptr, nullptr, nullptr, body));
    }
    const auto op = fb::CreateGenericDirect(out, "Any", &attributes).Union();
    const std::vector nodes{
        fb::CreateNodeDef(out, {}, fb::CreateOpDefDirect(out, "node", fb::OpT::Generic, op))};
    subgraphs.push_back(fb::CreateSubGraphDefDirect(out, text("graph", subgraphs.size()).c_str(),
                                                    nullptr, nullptr, 0, &nodes, nullptr,
                                                    sketch.is_body));
  }
  const auto policy =
      fb::CreateExecutionPolicy(out, static_cast<fb::ExecutionStrategy>(strategy), 0,
                                static_cast<fb::ExecutionStrategyV0>(strategy_v0));
  fb::FinishGraphDefBuffer(
      out, fb::CreateGraphDefDirect(out, "", 0, &subgraphs, version, nullptr, policy));
  return Blob::copy_of(out.GetBufferPointer(), out.GetSize());
}

::testing::AssertionResult is_refused(std::string_view words, const Blob& file,
                                      Limits limits = {}) {
  return fails_with(words, [&] { read_module(file, limits); });
}

TEST(Format, KeepsBodiesApartFromEntries) {
  const Blob file =
      sketch_file({{true, {}}, {false, {3, 0}}, {false, {}}, {true, {4}}, {true, {}}});
  const Module module = read_module(write_module(read_module(file, {})), {});
  ASSERT_EQ(module.entries.size(), 2U);
  const Attributes& attributes = module.entries[0].nodes[0].attributes;
  EXPECT_EQ(attributes.graph("body1").name, "graph0");
  EXPECT_EQ(attributes.graph("body0").nodes[0].attributes.graph("body0").name, "graph4");
  EXPECT_TRUE(is_refused("nest deeper", file, {.nesting_depth = 1}));
  EXPECT_TRUE(is_refused("more nodes than", file, {.nodes = 4}));
  EXPECT_TRUE(is_refused("the limit is 100", file, {.file_bytes = 100}));
}

TEST(Format, RefusesBadBodies) {
  EXPECT_TRUE(is_refused("is an entry", sketch_file({{false, {0}}})));
  EXPECT_TRUE(is_refused("out of range", sketch_file({{false, {1}}})));
  EXPECT_TRUE(is_refused("twice", sketch_file({{false, {1, 1}}, {true, {}}})));
  EXPECT_TRUE(is_refused("twice", sketch_file({{false, {1}}, {true, {1}}})));
  EXPECT_TRUE(is_refused("no subgraph to run", sketch_file({{true, {}}})));
}

TEST(Format, ReadsPolicies) {
  const uint32_t flags[] = {1, 5, 2, 6, 3};
  for (int v0 = 0; v0 < 5; ++v0) {
    EXPECT_EQ(read_module(sketch_file({{}}, 1, 1, v0), {}).policy.flags, flags[v0]);
  }
  EXPECT_TRUE(is_refused("V0 value 5", sketch_file({{}}, 1, 1, 5)));
  EXPECT_TRUE(is_refused("needs HEURISTIC or PROFILE", sketch_file({{}}, 1, 4)));
  EXPECT_TRUE(is_refused("unknown flags", sketch_file({{}}, 1, 17)));
}

TEST(Format, RefusesOtherFiles) {
  EXPECT_TRUE(is_refused("newer", sketch_file({{}}, kFormatVersion + 1)));
  EXPECT_TRUE(is_refused("empty", {}));
  EXPECT_TRUE(is_refused("not a .ms model", Blob::copy_of("Just a line of text.", 20)));
  EXPECT_TRUE(is_refused("TFLite", Blob::copy_of("\x1c\0\0\0TFL3\0\0\0\0", 12)));
}

TEST(Format, RefusesATableSharedWithoutBound) {
  flatbuffers::FlatBufferBuilder out;
  const std::vector entries(1000,
                            fb::CreateMetadataEntryDirect(out, "", std::string(9000, 'x').c_str()));
  out.Finish(fb::CreateGraphDefDirect(out, "", 0, nullptr, 0, &entries));
  EXPECT_TRUE(
      is_refused("many times its size", Blob::copy_of(out.GetBufferPointer(), out.GetSize())));
}

TEST(Format, RefusesBytesSharedWithoutBound) {
  flatbuffers::FlatBufferBuilder out;
  const auto data = out.CreateVector(std::vector<uint8_t>(1 << 20));
  fb::TensorDefBuilder tensor(out);
  tensor.add_data(data);
  const auto tensors = out.CreateVector(std::vector(3000, tensor.Finish()));
  fb::SubGraphDefBuilder graph(out);
  graph.add_allTensors(tensors);
  const auto graphs = out.CreateVector(std::vector(1, graph.Finish()));
  fb::GraphDefBuilder root(out);
  root.add_subgraphs(graphs);
  out.Finish(root.Finish());
  EXPECT_TRUE(is_refused("more than 2 GiB", Blob::copy_of(out.GetBufferPointer(), out.GetSize())));
}

// The copy ends at a guard page. The last bytes of a file are padding.
TEST(Format, RefusesEveryTruncation) {
  const Blob file = write_module(sample_module());
  for (size_t size = 1; size < file.size - 2 * kSlack; size += 3) {
    const Array part(DType::u8, {static_cast<int64_t>(size)});
    std::memcpy(part.data, file.data, size);
    EXPECT_TRUE(is_refused("truncated", {part.as<std::byte>(), size})) << size;
  }
}

// The published results are text: the output's name, its rank and dims, then the values.
void expect_published(const std::string& name, double tolerance) {
  const Module module = read_module(map_file(data_path("models/" + name + ".ms")), {});
  const Graph& graph = module.entries[0];
  const Blob input = map_file(data_path("inputs/" + name + ".bin"));
  const Array x = Array::copy_of(
      {const_cast<std::byte*>(input.data), DType::f32, graph[graph.inputs[0]].shape});
  std::ifstream published(data_path("inputs/" + name + ".out"));
  std::string output_name;
  int rank = 0;
  published >> output_name >> rank;
  Shape shape = Shape::filled(rank, 0);
  for (int64_t& extent : shape) published >> extent;
  std::vector<double> values(static_cast<size_t>(shape.elements()));
  for (double& value : values) published >> value;
  EXPECT_EQ(graph[graph.outputs[0]].name, output_name);
  EXPECT_TRUE(near(run(module, {x}).outputs[0], floats(shape, values), tolerance));
  EXPECT_TRUE(near(run(read_module(write_module(module), {}), {x}).outputs[0],
                   floats(shape, values), tolerance));
}

TEST(Format, ModelsOf2019GiveTheirPublishedResults) {
  SKIFF_NEEDS_TEST_DATA();
  expect_published("lenet_caffe", 1e-5);
  expect_published("lenet5_exported", 1e-3);  // published in float16
}

}  // namespace
}  // namespace skiff::testing
