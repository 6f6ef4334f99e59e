// Memory stays flat however long a process goes on.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "platform/file.h"
#include "runtime/format/writer.h"
#include "test/faults/shortage.h"
#include "test/support/client.h"

namespace skiff::testing {
namespace {

// Leaves out the pages of code, which come and go.
int64_t resident_bytes() {
  int64_t total = 0, resident = 0, shared = 0;
  std::ifstream("/proc/self/statm") >> total >> resident >> shared;
  return (resident - shared) * sysconf(_SC_PAGESIZE);
}

// The first tenth warms up.
void expect_flat(int64_t count, FunctionRef<void(int64_t)> turn) {
  for (int64_t index = 0; index < count / 10; ++index) turn(index);
  const int64_t resident_before = resident_bytes();
  const Resources before = Resources::held();
  for (int64_t index = count / 10; index < count; ++index) turn(index);
  const Resources after = Resources::held();
  const int64_t resident_after = resident_bytes();
  std::puts(text("resident ", resident_before >> 10, " to ", resident_after >> 10, " KiB, heap ",
                 before.heap_bytes >> 10, " to ", after.heap_bytes >> 10, " KiB")
                .c_str());
  EXPECT_GT(resident_before, 0);
  EXPECT_LE(resident_after, resident_before + (512 << 10));
  EXPECT_LE(after.heap_bytes, before.heap_bytes + (64 << 10));
  EXPECT_EQ(after.mapped_bytes, before.mapped_bytes);
  EXPECT_EQ(after.threads, before.threads);
  EXPECT_EQ(after.descriptors, before.descriptors);
}

// No shape comes twice, and each folds a constant of its own. SKIFF_TEST_LONG=1 changes the shape
// for every run.
TEST(Endurance, AHundredThousandRunsWithChangingShapes) {
  TestGraph g;
  const TensorId x = g.input("x", DType::f32, {1, kUnknownExtent, kUnknownExtent, 1});
  const TensorId extents = g.cast(g.op("Shape", {x}), DType::f32);
  const TensorId corner = g.slice(g.slice(x, 1, 0, 4), 2, 0, 4);
  const TensorId y = g.op("Conv", {corner, g.weights(Random(1).array({4, 3, 3, 1}))},
                          {{"data_layout", "N*C"}, {"kernel_layout", "O*I"}});
  g.output(g.op("MatMul", {y, g.reshape(extents, {4, 1})}));
  const Blob file = write_module(g.module());
  const int64_t runs_per_shape = std::getenv("SKIFF_TEST_LONG") != nullptr ? 1 : 20;
  const Client client;
  const Handle<skiff_session> session = client.open(client.load(file, {{"kernels", "xnnpack"}}));
  constexpr int64_t kSide = 320;
  const Array zeros(DType::f32, {kSide + 4, kSide + 4});
  expect_flat(100'000, [&](int64_t index) {
    // The largest comes first, so that the arena has its size.
    const int64_t number = kSide * kSide - 1 - index / runs_per_shape * runs_per_shape;
    const int64_t dims[] = {1, 4 + number / kSide, 4 + number % kSide, 1};
    const auto bytes = static_cast<size_t>(dims[1] * dims[2]) * sizeof(float);
    client.call([&] { return skiff_session_set_input_shape(session.get(), 0, dims, 4); });
    client.call([&] {
      return skiff_session_bind_input(session.get(), 0, SKIFF_FLOAT32, zeros.data, bytes);
    });
    client.run(session.get());
  });
}

// A Gather's table follows from the shape, and so do integer weights that are scaled by an extent.
TEST(Endurance, WhatIsPackedForOneShapeGoesWithIt) {
  TestGraph g;
  const TensorId x = g.input("x", DType::u8, {kUnknownExtent, 64});
  const TensorId rows = g.cast(g.slice(g.op("Shape", {x}), 0, 0, 1), DType::f32);
  const auto real = [&](TensorId id) { return g.op("Dequantize", {id, g.scalar(0.5)}); };
  const TensorId weights = g.weights(Random(1).array({64, 64}, -100, 100, DType::i8));
  g.output(g.binary("mul", g.op("MatMul", {real(x), real(weights)}), rows));
  g.output(
      g.op("Gather", {x, g.weights(Random(2).array({200}, 0, 63, DType::i64))}, {{"axis", 1}}));
  // With this policy each shape has a plan of its own.
  const Options options{.limits = {.weight_bytes = 1 << 16},
                        .policy_flags = Policy::heuristic | Policy::reproducible};
  Session session(std::make_shared<Model>(g.module(), options), options);
  expect_flat(500, [&](int64_t index) {
    session.set_input_shape(0, {1000 - index, 64});
    session.prepare();
  });
  std::string ops;
  for (const Step& step : session.plan()->steps()) ops += text(step.node->op, " ");
  EXPECT_EQ(ops, "IntegerMatMul Gather ");
}

TEST(Endurance, AThousandLoads) {
  const TemporaryFolder folder;
  std::vector<SmallModel> models;
  for (const std::string& name : small_model_names()) {
    models.push_back(small_model(name));
    write_file(text(folder.path, "/", models.size() - 1), models.back().file);
  }
  const Client client;
  expect_flat(1000, [&](int64_t index) {
    const size_t which = static_cast<size_t>(index) % models.size();
    const Handle<skiff_session> session =
        client.open(client.load(text(folder.path, "/", which), models[which].settings));
    client.play(session.get(), models[which]);
  });
}

}  // namespace
}  // namespace skiff::testing
