// What a session promises about memory, on every real model.
#include <malloc.h>

#include <filesystem>
#include <fstream>

#include "converter/open_model.h"
#include "platform/clock.h"
#include "test/converter/allocations.h"
#include "test/support/harness.h"

#ifdef SKIFF_COUNTS_ALLOCATIONS
#pragma GCC visibility push(default)
// NOLINTBEGIN(bugprone-reserved-identifier): the C library's names for its own allocator
extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);
// NOLINTEND(bugprone-reserved-identifier)

void* malloc(size_t size) noexcept { return ++allocations, __libc_malloc(size); }
void* calloc(size_t count, size_t size) noexcept {
  return ++allocations, __libc_calloc(count, size);
}
void* realloc(void* old, size_t size) noexcept { return ++allocations, __libc_realloc(old, size); }
void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return ++allocations, __libc_memalign(alignment, size);
}
int posix_memalign(void** result, size_t alignment, size_t size) noexcept {
  *result = aligned_alloc(alignment, size);
  return *result != nullptr ? 0 : ENOMEM;
}
}
#pragma GCC visibility pop
#endif

namespace skiff::testing {
namespace {

std::vector<std::string> model_names() {
  std::vector<std::string> names;
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator(data_path("models"), missing)) {
    names.push_back(entry.path().filename().string());
  }
  std::sort(names.begin(), names.end());
  return names;
}

// Small, where the model leaves the choice.
const std::map<std::string, std::vector<Shape>> kOpenShapes = {
    {"ppocr_v3_det.onnx", {{1, 3, 96, 160}}},
    {"silero_vad.onnx", {{1, 576}, {2, 1, 128}}},
    {"yunet_n_dynamic.onnx", {{1, 3, 160, 128}}},
};

class SharedModel : public ::testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<Session> prepared(int threads, const char* kernels = "") {
    Options options;
    options.threads = threads;
    options.kernels = kernels;
    auto session = std::make_unique<Session>(model_, options);
    const auto open = kOpenShapes.find(GetParam());
    for (size_t index = 0; index < session->input_count(); ++index) {
      const Tensor& input = session->declared_input(index);
      const bool is_listed = open != kOpenShapes.end() && index < open->second.size();
      Shape shape = is_listed ? open->second[index] : input.shape;
      std::replace(shape.begin(), shape.end(), kUnknownExtent, int64_t{1});
      // The one int64 input is a sample rate.
      session->set_input(
          index, input.type == DType::i64
                     ? Array(input.type, shape, {16000})
                     : Random(1).array(shape, 0, is_float(input.type) ? 1 : 100, input.type));
    }
    session->prepare();
    return session;
  }

  std::shared_ptr<const Model> model_ = open_model(data_path("models/" + GetParam()), {});
};

TEST_P(SharedModel, HasAnArenaNearItsLowerBound) {
  const std::unique_ptr<Session> session = prepared(1);
  const MemoryPlan& memory = session->plan()->memory();
  const size_t peak = find_peak(memory.blocks).bytes;
  EXPECT_LE(memory.arena_bytes, peak + std::max<size_t>(peak / 20, 4096));
}

TEST_P(SharedModel, RunsWithoutAllocating) {
#ifndef SKIFF_COUNTS_ALLOCATIONS
  GTEST_SKIP() << "this build cannot count allocations";
#endif
  const size_t at_start = allocations;
  const std::unique_ptr<Session> session = prepared(2);
  const size_t before = allocations;
  ASSERT_GT(before, at_start);
  const double too_long = monotonic_seconds() + 30;  // under an emulator
  for (int run = 0; run < 100 && monotonic_seconds() < too_long; ++run) session->run();
  EXPECT_EQ(allocations - before, 0U);
}

// The second session finds the weights packed, so what it adds to the heap is its own.
TEST_P(SharedModel, ReportsWhatASessionHolds) {
#ifdef SKIFF_COUNTS_ALLOCATIONS
  const auto heap_bytes = [] {
    return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd);
  };
  for (const char* kernels : {"", "xnnpack"}) {
    const std::unique_ptr<Session> first = prepared(1, kernels);
    const Buffer arena(first->plan()->memory().arena_bytes);
    const double before = heap_bytes();
    const std::unique_ptr<Session> second = prepared(1, kernels);
    second->use_arena(arena.data(), arena.size());
    for (size_t index = 0; index < second->input_count(); ++index) {
      if (!second->decides_shapes(index))
        second->bind_input(
            index, {arena.data(), second->declared_input(index).type, *second->input_shape(index)});
    }
    const double held = heap_bytes() - before;
    EXPECT_NEAR(static_cast<double>(second->other_bytes()), held, 0.25 * held + 16384) << kernels;
  }
#else
  GTEST_SKIP() << "this build cannot measure the heap";
#endif
}

INSTANTIATE_TEST_SUITE_P(Memory, SharedModel, ::testing::ValuesIn(model_names()),
                         [](const auto& each) {
                           return each.param.substr(0, each.param.find('.'));
                         });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(SharedModel);

TEST(Memory, BranchesLoopsAndStateRunWithoutAllocating) {
#ifndef SKIFF_COUNTS_ALLOCATIONS
  GTEST_SKIP() << "this build cannot count allocations";
#endif
  const auto body = [](std::string_view function, bool of_loop) {
    TestGraph inner;
    if (of_loop) inner.input("", DType::i64, {});
    if (of_loop) inner.output(inner.input("", DType::boolean, {}));
    inner.output(inner.unary(function, inner.input("", DType::f32, {2, 1, 8})));
    return std::make_shared<const Graph>(inner.module().entries[0]);
  };
  TestGraph g;
  const TensorId flag = g.input("flag", DType::boolean, {});
  const TensorId past = g.input("past", DType::f32, {2, kUnknownExtent, 8});
  TensorId x = g.input("before", DType::f32, {2, 1, 8});
  x = g.binary("add", x, g.op("PersistentInput", {g.scalar(1)}, {{"share_key", 1}}));
  x = g.op("If", {flag, x},
           {{"then_branch", body("tanh", false)}, {"else_branch", body("neg", false)}});
  x = g.op("Loop", {g.integer(3), flag, x}, {{"body", body("sin", true)}, {"carried", 1}});
  const TensorId present = g.concat({past, x}, 1);
  const TensorId scores = g.op("Softmax", {g.op("MatMul", {x, present}, {{"transpose_b", true}})});
  const TensorId after = g.op("MatMul", {scores, present});
  g.op_n("PersistentOutputStorage", {g.reduce("mean", after, {0, 1, 2}, false)}, 0,
         {{"share_key", 1}});
  g[present].name = "present";
  g[after].name = "after";
  g.output(present);
  g.output(after);

  Options options;
  options.threads = 2;
  options.state = {{"present", "past"}, {"after", "before"}};
  options.largest_shapes["past"] = {2, 100, 8};
  Session session(std::make_shared<Model>(g.module(), options), options);
  const Array flags[] = {Array(DType::boolean, {}, {0}), Array(DType::boolean, {}, {1})};
  const size_t before = allocations;
  for (int run = 0; run < 150; ++run) {
    if (run == 100) session.reset_state();
    session.set_input(0, flags[run % 2]);
    session.run();
  }
  EXPECT_EQ(allocations - before, 0U);
  EXPECT_EQ(session.output_layout(0).shape, (Shape{2, 50, 8}));
}

TEST(Memory, ASecondTurnOfADecoderAllocatesNothing) {
  constexpr int64_t kRoom = 600, kChunk = 128;
  TestGraph g;
  const Shape open{1, 2, kUnknownExtent, 16};
  const TensorId x = g.input("x", DType::f32, open), past = g.input("past", DType::f32, open);
  const TensorId mask = g.input("mask", DType::f32, {1, kUnknownExtent});
  const TensorId present = g.concat({past, x}, 2);
  g[present].name = "present";
  g.output(g.op("Attention", {x, present, present, mask}));
  g.output(present);
  for (const DType type : {DType::f32, DType::f16, DType::i8}) {
    Options options;
    options.threads = 2;
    options.cache_type = type;
    options.state = {{"present", "past"}};
    options.largest_shapes = {{"past", {1, 2, kRoom, 16}}, {"x", {1, 2, kChunk, 16}}};
    Session session(std::make_shared<Model>(g.module(), options), options);
    const Array zeros(DType::f32, {2 * kChunk * 16});
    int64_t length = 0;
    const auto feed = [&](int64_t count) {
      session.bind_input(0, {zeros.data, DType::f32, {1, 2, count, 16}});
      session.bind_input(2, {zeros.data, DType::f32, {1, length += count}});
      session.run();
    };
    for (const int64_t count : {3, 1}) feed(count);
    const size_t before = allocations;
    for (int turn = 0; turn < 2; ++turn) {
      for (const int64_t count : {128, 128, 1, 77, 128, 2, 128, 1, 1}) feed(count);
      session.truncate_caches(length = 0);
    }
    EXPECT_EQ(allocations - before, 0U);
    EXPECT_EQ(session.compiles(), 2);
  }
}

TEST(Memory, TheSpareRoomOfACacheIsNotResident) {
#if defined(SKIFF_COUNTS_ALLOCATIONS) && defined(__x86_64__)
  TestGraph g;
  const TensorId past = g.input("past", DType::f32, {1, 32, kUnknownExtent, 64});
  const TensorId present = g.concat({past, g.input("x", DType::f32, {1, 32, 1, 64})}, 2);
  g[present].name = "present";
  g.output(present);
  Options options;
  options.state = {{"present", "past"}};
  options.largest_shapes["past"] = {1, 32, 16384, 64};  // 128 MiB
  const auto resident_bytes = [] {
    int64_t all = 0, resident = 0;
    std::ifstream("/proc/self/statm") >> all >> resident;
    return resident * 4096;
  };
  const int64_t before = resident_bytes();
  Session session(std::make_shared<Model>(g.module(), options), options);
  session.set_input_shape(0, {1, 32, 5, 64});
  session.set_input(1, Array(DType::f32, {1, 32, 1, 64}));
  session.run();
  EXPECT_LT(resident_bytes() - before, 16 << 20);
#else
  GTEST_SKIP() << "it needs Linux's count of resident pages, and the system's allocator";
#endif
}

TEST(Memory, HasModelsToTest) {
  SKIFF_NEEDS_TEST_DATA();
  EXPECT_FALSE(model_names().empty());
}

}  // namespace
}  // namespace skiff::testing
