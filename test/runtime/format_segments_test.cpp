// Version 2 of the format: segments, digests and the tables of declarations.
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "platform/file.h"
#include "runtime/format/container.h"
#include "runtime/format/header.h"
#include "runtime/format/reader.h"
#include "runtime/format/writer.h"
#include "runtime/session/declarations.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kWidth = 8;

// y = x W + carry, where W[i][j] is i - j; and next = carry + 1.
Graph entry_named(const char* name) {
  Graph graph;
  graph.name = name;
  GraphBuilder builder(graph);
  const TensorId x = builder.input("x", DType::f32, {kUnknownExtent, kWidth});
  const TensorId carry = builder.input("carry", DType::f32, {1, kWidth});
  float weights[kWidth][kWidth];
  for (int row = 0; row < kWidth; ++row) {
    for (int column = 0; column < kWidth; ++column)
      weights[row][column] = static_cast<float>(row - column);
  }
  const TensorId w = builder.constant(DType::f32, {kWidth, kWidth}, weights);
  graph.outputs = {builder.binary("add", builder.op("MatMul", {x, w}), carry),
                   builder.binary("add", carry, builder.scalar(1))};
  graph[graph.outputs[0]].name = "y";
  graph[graph.outputs[1]].name = "next";
  return graph;
}

// Uses every field that version 2 adds. test/data/version2/fields.ms holds it.
Module sample_module() {
  Module module{"sample", {entry_named("short"), entry_named("long")}};
  module.memory_budget = (uint64_t{5} << 32) + 7;
  store_state(module, {.largest_shapes = {{"x", {2, kWidth}}},
                       .largest_extents = {{"found", 9}},
                       .state = {{"next", "carry"}}});
  store_state(module, {.entry = "long", .largest_shapes = {{"x", {3, kWidth}}}});
  return module;
}

Array ones(int64_t rows) {
  return floats({rows, kWidth}, std::vector<double>(static_cast<size_t>(rows * kWidth), 1));
}

// Column j of W sums to 28 - 8 j, and the carry counts the earlier runs.
void expect_results(const std::shared_ptr<const Model>& model, const char* entry, int64_t rows) {
  Session session(model, {.entry = entry});
  const Array x = ones(rows);
  for (int run = 0; run < 2; ++run) {
    session.set_input(0, x);
    session.run();
    ASSERT_EQ(session.output(0).shape, x.shape);
    for (int64_t at = 0; at < x.elements(); ++at)
      EXPECT_EQ(session.output(0).real(at), 28 - 8 * (at % kWidth) + run);
  }
  EXPECT_TRUE(fails_with("max_shape", [&] { session.set_input(0, ones(rows + 1)); }));
}

std::shared_ptr<const Model> load(const Blob& file, const Options& options = {}) {
  return std::make_shared<const Model>(read_module(file, options.limits), options, file);
}

void expect_sample(const Blob& file) {
  const auto model = load(file);
  EXPECT_EQ(model->module().memory_budget, (uint64_t{5} << 32) + 7);
  EXPECT_EQ(model->module().declared.largest_extents.at("found"), 9);
  EXPECT_TRUE(model->module().metadata.empty());
  expect_results(model, "", 2);
  expect_results(model, "long", 3);
}

const fb::GraphDef& root_of(const Blob& file) { return *fb::GetGraphDef(file.data); }
const FileHeader& header_of(const Blob& file) {
  return *reinterpret_cast<const FileHeader*>(file.data + FileHeader::kStart);
}

Blob with_flipped_bit(const Blob& file, size_t position) {
  const Buffer copy(file.size);
  std::memcpy(copy.data(), file.data, file.size);
  copy.data()[position] ^= std::byte{1} << position % 8;
  return copy;
}

TEST(Version2, ReadsWhatItWrites) {
  const Blob file = write_module(sample_module());
  EXPECT_EQ(root_of(file).version(), 2U);
  EXPECT_EQ(root_of(file).segments()->size(), 1U) << "the entries share their weights";
  expect_sample(file);
  const Blob again = write_module(read_module(file, {}));
  EXPECT_TRUE(again.size == file.size && std::memcmp(again.data, file.data, file.size) == 0);
  for (const size_t shift : {1, 4}) {
    const Buffer moved = Buffer::zeroed(file.size + 100);
    std::memcpy(moved.data() + shift, file.data, file.size);
    expect_sample(Blob(moved).slice(moved.data() + shift, moved.size() - shift));
  }
}

TEST(Version2, AFileOfItsFirstWriterStillLoads) {
  expect_sample(map_file(source_path("test/data/version2/fields.ms")));
}

TEST(Version2, IsWrittenOnlyWhereVersion1WouldNotDo) {
  Module module = sample_module();
  module.declared_for.clear();
  EXPECT_EQ(root_of(write_module(module)).version(), 2U);
  module.memory_budget = UINT32_MAX;
  const Blob file = write_module(module);
  EXPECT_EQ(root_of(file).version(), 1U);
  EXPECT_EQ(read_module(file, {}).metadata.at("skiff.largest.x"), "2x8");
  expect_results(load(file), "long", 2);
  // What came from the metadata of version 1 does not stay there.
  const Blob raised = write_module(read_module(file, {}), 2);
  EXPECT_TRUE(read_module(raised, {}).metadata.empty());
  expect_results(load(raised), "long", 2);
}

TEST(Version2, ABoundForAllEntriesReplacesTheirOwn) {
  Module module = sample_module();
  store_state(module, {.largest_shapes = {{"x", {5, kWidth}}}});
  expect_results(load(write_module(module)), "long", 5);
}

// Its constants are one buffer, so they take little memory.
Module with_constants(const Blob& bytes, int count) {
  Graph graph;
  for (int index = 0; index < count; ++index) {
    graph.outputs.push_back(static_cast<TensorId>(graph.tensors.size()));
    graph.tensors.push_back({.type = DType::u8,
                             .shape = {static_cast<int64_t>(bytes.size)},
                             .has_shape = true,
                             .value = Constant(bytes)});
  }
  return {"", {graph}};
}

TEST(Version2, HoldsLargeModelsAtPagesAndWithoutACopy) {
  const Blob bytes = Buffer::zeroed(16 << 20);
  EXPECT_EQ(root_of(file_parts(with_constants(bytes, 15))[0]).version(), 1U);
  const std::vector<Blob> parts = file_parts(with_constants(bytes, 16));
  EXPECT_EQ(root_of(parts[0]).version(), 2U);
  const auto found = std::find_if(parts.begin(), parts.end(),
                                  [&](const Blob& part) { return part.data == bytes.data; });
  ASSERT_TRUE(found != parts.end());
  EXPECT_EQ(total_size({parts.begin(), found}) % 16384, 0U);
  EXPECT_EQ(total_size(parts), header_of(parts[0]).file_bytes);
}

TEST(Version2, RefusesEveryTruncation) {
  const Blob file = write_module(sample_module());
  for (size_t size = 1; size < file.size; ++size) {
    const Array part(DType::u8, {static_cast<int64_t>(size)});  // ends at a guard page
    std::memcpy(part.data, file.data, size);
    EXPECT_TRUE(fails_with("truncated", [&] { load({part.as<std::byte>(), size}); })) << size;
  }
}

TEST(Version2, RefusesAFlippedBitAnywhereButInTheSlack) {
  const Blob file = write_module(sample_module());
  for (size_t position = 0; position < file.size - kSlack; ++position)
    EXPECT_THROW(load(with_flipped_bit(file, position)), Error) << position;
  const Blob damaged = with_flipped_bit(file, file.size - kSlack - 1);
  EXPECT_TRUE(fails_with("does not match its digest", [&] { load(damaged); }));
  EXPECT_TRUE(fails_with("its digest", [&] { write_module(read_module(damaged, {})); }));
}

// The start of a file with a right header. `count` tensors are the segment `chosen`.
Blob sketch_front(const std::vector<std::pair<uint64_t, uint64_t>>& ranges, uint64_t rest,
                  int32_t chosen = 0, size_t count = 1) {
  flatbuffers::FlatBufferBuilder out;
  std::vector<flatbuffers::Offset<fb::SegmentDef>> segments;
  segments.reserve(ranges.size());
  for (const auto& [offset, size] : ranges)
    segments.push_back(fb::CreateSegmentDef(out, offset, size));
  const auto segment_list = out.CreateVector(segments);
  fb::TensorDefBuilder tensor(out);
  tensor.add_segment(chosen);
  const auto tensors = out.CreateVector(std::vector(count, tensor.Finish()));
  const auto graphs =
      out.CreateVector(std::vector(1, fb::CreateSubGraphDef(out, 0, 0, 0, 0, 0, tensors)));
  fb::FinishGraphDefBuffer(out, fb::CreateGraphDef(out, 0, 0, graphs, 2, 0, 0, segment_list));
  return with_header(Blob().slice(out.GetBufferPointer(), out.GetSize()), kAlignment, rest);
}

class Version2Files : public ::testing::Test {
 protected:
  Version2Files() { fs::create_directories(folder); }
  ~Version2Files() override { fs::remove_all(folder); }

  // The rest of the file is a hole, which takes no room on the disk.
  Blob map_with_hole(const Blob& front) const {
    write_file(path, front);
    fs::resize_file(path, header_of(front).file_bytes);
    return map_file(path);
  }

  const std::string folder = text(::testing::TempDir(), "skiff-segments-", getpid());
  const std::string path = folder + "/model.ms";
};

TEST_F(Version2Files, SegmentsStayWithinTheFile) {
  const auto is_refused = [&](std::string_view words, const Blob& front, Limits limits = {}) {
    return fails_with(words, [&] { read_module(map_with_hole(front), limits); });
  };
  EXPECT_NO_THROW(read_module(map_with_hole(sketch_front({{0, 60}, {60, 40}}, 100)), {}));
  EXPECT_TRUE(is_refused("segment 1", sketch_front({{0, 60}, {59, 40}}, 100)));
  EXPECT_TRUE(is_refused("segment 0", sketch_front({{60, 41}}, 100)));
  EXPECT_TRUE(is_refused("segment 0", sketch_front({{60, UINT64_MAX - 9}}, 100)));
  EXPECT_TRUE(is_refused("segment 0", sketch_front({{uint64_t{1} << 32, 4}}, 100)));
  EXPECT_TRUE(is_refused("index 1 is out of range", sketch_front({{0, 4}}, 100, 1)));
  EXPECT_TRUE(is_refused("is out of range", sketch_front({{0, 4}}, 100, -2)));
  EXPECT_TRUE(is_refused("unfold", sketch_front({{0, 8 << 20}}, 8 << 20, 0, 513),
                         {.file_bytes = int64_t{4} << 30}));
}

TEST_F(Version2Files, OffsetsReachBeyond4GiBWherePointersDo) {
  constexpr uint64_t kOffset = uint64_t{5} << 30;
  const Blob front = sketch_front({{kOffset, 4}}, kOffset + 4);
  if (sizeof(void*) < 8) {
    EXPECT_TRUE(fails_with("cannot be addressed", [&] { map_with_hole(front); }));
    return;
  }
  const Blob file = map_with_hole(front);
  const Blob bytes = read_module(file, {}).entries[0].tensors[0].value.load();
  EXPECT_EQ(static_cast<uint64_t>(bytes.data - file.data), front.size + kOffset);
}

class Version2Cache : public Version2Files {
 protected:
  Version2Cache() { expect_results(load(file, options), "", 2); }

  std::string cache_file() const { return fs::directory_iterator(folder)->path().string(); }

  void damage_weights() const {
    std::fstream(path, std::ios::in | std::ios::out | std::ios::binary)
        .seekp(static_cast<std::streamoff>(file.size - kSlack - 1))
        .put('x');
  }

  const Options options{.cache_directory = folder};
  const Blob file = write_module(sample_module());
};

TEST_F(Version2Cache, AFalseDigestFindsNoCachedWeights) {
  const auto is_refused = [&](const Blob& bytes) {
    return fails_with("does not match its digest", [&] { load(bytes, options); });
  };
  const Blob damaged = with_flipped_bit(file, file.size - kSlack - 1);
  EXPECT_TRUE(is_refused(damaged));
  write_file(path, file);
  load(map_file(path), options);
  write_file(path + ".other", damaged);
  EXPECT_TRUE(is_refused(map_file(path + ".other")));
  EXPECT_TRUE(is_refused(map_file(path + ".other"))) << "a refusal leaves no record";

  // A file system's clock moves in steps.
  const fs::file_time_type written = fs::last_write_time(path);
  while (fs::last_write_time(path) == written) damage_weights();
  fs::last_write_time(path, written);
  EXPECT_TRUE(is_refused(map_file(path)));
}

// The results are right though the weights are not, so nothing has read those. Damage behind a
// mapping stands for a disk's, which changes no time.
TEST_F(Version2Cache, ALoadReadsNoWeightsUntilItHasToPackSome) {
  write_file(path, file);
  const Blob mapped = map_file(path);
  load(mapped, options);
  damage_weights();
  const auto model = load(mapped, options);
  expect_results(model, "", 2);
  EXPECT_TRUE(fails_with("does not match its digest", [&] {
    Session session(model, {.kernels = "xnnpack"});
    session.set_input(0, ones(2));
    session.run();
  }));
}

TEST_F(Version2Cache, ChecksumsAreSkippedOnlyWhileTheSealHolds) {
  if (!is_sealed(map_file(cache_file()))) GTEST_SKIP() << "this file system has coarse times";
  // The checksum of the first entry ends its record.
  constexpr int kChecksum = 24 + 47;
  const auto flip_checksum = [&] {
    const char flipped = static_cast<char>(~map_file(cache_file()).as<char>()[kChecksum]);
    std::fstream(cache_file(), std::ios::in | std::ios::out | std::ios::binary)
        .seekp(kChecksum)
        .put(flipped);
    return flipped;
  };
  const auto survives_a_load = [&](char flipped) {
    expect_results(load(file, options), "", 2);
    return map_file(cache_file()).as<char>()[kChecksum] == flipped;
  };
  EXPECT_FALSE(survives_a_load(flip_checksum()));
  const char flipped = flip_checksum();
  const Blob damaged = map_file(cache_file());
  write_file(cache_file(), {&damaged, 1}, Sealed::yes);
  EXPECT_TRUE(survives_a_load(flipped));
}

}  // namespace
}  // namespace skiff::testing
