// The fuzz targets without libFuzzer: on its past findings, on seeded bytes and on damaged real
// models. SKIFF_FUZZ_SEED chooses other bytes.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <set>

#include "platform/file.h"
#include "runtime/ops/registry.h"
#include "test/fuzz/targets/targets.h"
#include "test/support/harness.h"

#ifdef SKIFF_SANITIZED
#include <sanitizer/asan_interface.h>
#pragma weak __asan_address_is_poisoned
#endif

namespace skiff::testing {
namespace {

#ifdef SKIFF_SANITIZED
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

unsigned seed() {
  const char* given = std::getenv("SKIFF_FUZZ_SEED");
  return given != nullptr ? static_cast<unsigned>(std::strtoul(given, nullptr, 10)) : 1;
}

Blob blob_of(const Array& bytes) { return {bytes.as<std::byte>(), bytes.bytes(), bytes.storage}; }

Array copy_of(const Blob& bytes, size_t count) {
  return Array::copy_of(
      {const_cast<std::byte*>(bytes.data), DType::u8, {static_cast<int64_t>(count)}});
}

Array random_bytes(Random& random) {
  Array bytes(DType::u8, {random.between(500, 6000)});
  for (int64_t i = 0; i < bytes.elements(); ++i) bytes.set_integer(i, random.between(0, 255));
  return bytes;
}

// Returns whether the bytes ran. A child process tries them, with 5 s of CPU time and 4 GiB. If it
// dies, the test fails and the bytes are saved.
bool runs(const std::string& target, const Array& bytes, const Options& options) {
  constexpr int kRan = 70, kRefused = 71;
  const pid_t child = fork();
  if (child == 0) {
    const rlim_t seconds = kSanitized ? 60 : 5;
    const rlimit time{seconds, seconds}, memory{rlim_t{4} << 30, rlim_t{4} << 30}, no_core{0, 0};
    setrlimit(RLIMIT_CPU, &time);
    setrlimit(RLIMIT_CORE, &no_core);
    if (!kSanitized) setrlimit(RLIMIT_AS, &memory);
    [&]() noexcept {
      _exit(fuzz::find_target(target)(blob_of(bytes), options) ? kRan : kRefused);
    }();
  }
  int status = 0;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
  if (code == kRan || code == kRefused) return code == kRan;
  static int findings = 0;
  const std::string path =
      text(::testing::TempDir(), "skiff-", target, "-", seed(), "-", ++findings);
  write_file(path, blob_of(bytes));
  ADD_FAILURE() << "wait status " << status << " on " << path;
  return false;
}

// Structure lies near the ends of a model, and weights in between.
Array damaged(const Blob& file, Random& random) {
  const auto last = static_cast<int64_t>(file.size) - 1;
  const auto place = [&] {
    const int64_t distance =
        random.between(0, std::min(last, random.one_of({256, 4096, 32768, last})));
    return random.chance() ? distance : last - distance;
  };
  if (random.chance(0.15)) return copy_of(file, static_cast<size_t>(place()));
  Array bytes = copy_of(file, file.size);
  for (int64_t flips = random.one_of({1, 1, 2, 8}); flips > 0; --flips) {
    bytes.as<uint8_t>()[place()] ^= static_cast<uint8_t>(1 << random.between(0, 7));
  }
  return bytes;
}

#ifdef SKIFF_SANITIZED
TEST(Fuzz, AddressSanitizerSeesTheEndsOfBuffersAndTensors) {
  if (&__asan_address_is_poisoned == nullptr) GTEST_SKIP() << "needs AddressSanitizer";
  const auto ends_at = [](const std::byte* end) {
    return __asan_address_is_poisoned(end - 1) == 0 && __asan_address_is_poisoned(end) != 0;
  };
  const Buffer buffer(5);
  EXPECT_TRUE(ends_at(buffer.data() + buffer.size()));

  TestGraph graph;
  graph.output(graph.unary("abs", graph.unary("exp", graph.feed(floats({3}, {1, 2, 3})))));
  Session session(std::make_shared<Model>(graph.module(), plain_options()), plain_options());
  session.set_input(0, graph.fed()[0]);
  int fenced = 0;
  session.run([&](const Step& step) { fenced += ends_at(step.call.out().address(3)) ? 1 : 0; });
  EXPECT_EQ(fenced, 2);
}
#endif

// The bytes of the other two targets change their meaning from build to build.
TEST(Fuzz, PastFindingsStayFixed) {
  for (const char* target : {"ms", "onnx", "tflite", "npy"}) {
    int replayed = 0;
    const std::string folder = source_path(text("test/fuzz/findings/", target));
    for (const auto& file : std::filesystem::directory_iterator(folder)) {
      SCOPED_TRACE(file.path().string());
      const Blob bytes = map_file(file.path().string());
      EXPECT_EQ(runs(target, copy_of(bytes, bytes.size), fuzz::options_for(bytes)),
                file.path().filename().string().starts_with("runs-"));
      ++replayed;
    }
    EXPECT_GT(replayed, 0) << folder;
  }
}

TEST(Fuzz, HostileGraphsRunOrAreRefused) {
  constexpr int kTrials = 1000;
  Random random(seed());
  int ran = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Array bytes = random_bytes(random);
    ran += runs("graph", bytes, fuzz::options_for(blob_of(bytes))) ? 1 : 0;
  }
  EXPECT_GT(ran, kTrials / 2);
}

TEST(Fuzz, HostileGraphsReachMostOperators) {
  Random random(seed());
  std::set<std::string> reached;
  for (int trial = 0; trial < 400; ++trial) {
    const Blob bytes = blob_of(random_bytes(random));
    for (const Node& node : fuzz::graph_from(bytes, fuzz::options_for(bytes)).nodes) {
      reached.insert(node.op.str());
    }
  }
  std::string missed;
  size_t storable = 0;
  for (const OpDef* def : all_ops()) {
    storable += def->internal ? 0 : 1;
    if (!def->internal && !reached.contains(std::string(def->name))) missed += text(" ", def->name);
  }
  EXPECT_GT(reached.size(), storable * 2 / 3) << "missed:" << missed;
}

TEST(Fuzz, DamagedArraysAreReadOrRefused) {
  std::string file(
      "\x93NUMPY\x01\x00\x36\x00{'descr':'<f4','fortran_order':True,'shape':(2,3,1), }", 64);
  file.resize(file.size() + 6 * sizeof(float));
  const Blob original = Blob::copy_of(file.data(), file.size());
  const fuzz::Target npy = fuzz::find_target("npy");
  ASSERT_TRUE(npy(original, {}));
  Random random(seed());
  int refused = 0;
  for (int trial = 0; trial < 5000; ++trial)
    refused += npy(blob_of(damaged(original, random)), {}) ? 0 : 1;
  EXPECT_GT(refused, 2500);
}

TEST(Fuzz, DamagedCacheFilesChangeNoResult) {
  constexpr int kTrials = 100;
  ASSERT_TRUE(fuzz::run_with_cache(fuzz::genuine_cache(), {}));
  Random random(seed());
  int partly_used = 0;
  for (int trial = 0; trial < kTrials; ++trial)
    partly_used += runs("cache", damaged(fuzz::genuine_cache(), random), {}) ? 1 : 0;
  EXPECT_GT(partly_used, kTrials / 10);
  EXPECT_LT(partly_used, kTrials);
}

// With the default limits, as an app would load them.
TEST(Fuzz, AThousandDamagedRealModelsRunOrAreRefused) {
  SKIFF_NEEDS_TEST_DATA();
  constexpr int kCopies = 100;
  Random random(seed());
  for (const std::string name :
       {"lenet5_exported.ms", "lenet_caffe.ms", "mnist_8.onnx", "mlperf_resnet8_int8_qdq.onnx",
        "gtcrn_stream.onnx", "yunet_n_dynamic.onnx", "mlperf_kws_int8.tflite",
        "mlperf_resnet8_f32.tflite", "dtln_stage1_dynrange.tflite",
        "mediapipe_blazeface_short_f16.tflite"}) {
    SCOPED_TRACE(name);
    const std::string target = name.substr(name.rfind('.') + 1);
    const Blob file = map_file(data_path("models/" + name));
    EXPECT_TRUE(runs(target, copy_of(file, file.size), {}));
    int refused = 0;
    for (int copy = 0; copy < kCopies; ++copy)
      refused += runs(target, damaged(file, random), {}) ? 0 : 1;
    EXPECT_GT(refused, kCopies / 10);
  }
}

}  // namespace
}  // namespace skiff::testing
