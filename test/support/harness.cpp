#include "test/support/harness.h"

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <set>

#include "platform/directory.h"
#include "runtime/format/writer.h"
#include "test/support/guard_pages.h"

namespace skiff::testing {
namespace {

// With SKIFF_SEEDS set, that folder gets the first few small graphs of each test, for the fuzzers.
void keep_as_seed(const Module& module) {
  constexpr size_t kMostInATest = 3, kLongest = 32768;
  const char* folder = std::getenv("SKIFF_SEEDS");
  const ::testing::TestInfo* test = ::testing::UnitTest::GetInstance()->current_test_info();
  if (folder == nullptr || test == nullptr) return;
  static std::mutex mutex;
  static std::map<const void*, std::set<uint64_t>> kept;
  const std::lock_guard lock(mutex);
  if (kept[test].size() == kMostInATest) return;
  const Blob file = write_module(module, 1 + kept[test].size() % 2);  // both versions
  const uint64_t hash = Key::of_bytes(file.data, file.size).low;
  if (file.size > kLongest || !kept[test].insert(hash).second) return;
  make_directories(text(folder, "/ms"));
  std::ofstream(text(folder, "/ms/", hash, ".ms"), std::ios::binary)
      .write(file.as<char>(), static_cast<std::streamsize>(file.size));
}

}  // namespace

Array::Array(DType element_type, const Shape& extents)
    : TensorView{nullptr, element_type, extents} {
  storage = between_guard_pages(bytes());
  data = static_cast<std::byte*>(storage.get());
}

Array::Array(DType element_type, const Shape& extents, const std::vector<double>& values)
    : Array(element_type, extents) {
  require_argument(static_cast<int64_t>(values.size()) == elements(), "the test gives ",
                   values.size(), " values for ", shape);
  store_elements(type, values.data(), values.size(), data);
}

Array Array::copy_of(const TensorView& view) {
  Array copy(view.type, view.shape);
  if (view.bytes() != 0) std::memcpy(copy.data, view.data, view.bytes());
  return copy;
}

std::vector<double> Array::values() const {
  std::vector<double> result(static_cast<size_t>(elements()));
  load_elements(type, data, result.size(), result.data());
  return result;
}

int64_t Random::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(engine_() % static_cast<uint64_t>(high - low + 1));
}

bool Random::chance(double probability) { return real(0, 1) < probability; }

double Random::real(double low, double high) {
  return low + (high - low) * std::ldexp(static_cast<double>(engine_()), -32);
}

int64_t Random::one_of(std::initializer_list<int64_t> values) {
  return values.begin()[between(0, static_cast<int64_t>(values.size()) - 1)];
}

Array Random::array(const Shape& shape, double low, double high, DType type) {
  std::vector<double> values(static_cast<size_t>(shape.elements()));
  for (double& value : values) {
    value = is_float(type) ? real(low, high) : std::floor(real(low, high + 1));
  }
  return {type, shape, values};
}

Outcome run(Session& session, const std::vector<Array>& inputs) {
  for (size_t index = 0; index < inputs.size(); ++index) session.bind_input(index, inputs[index]);
  session.prepare();
  session.find_output_extents();
  Outcome outcome;
  for (size_t index = 0; index < session.output_count(); ++index) {
    const TensorView planned = session.output_layout(index);
    const Array& buffer = outcome.outputs.emplace_back(planned.type, planned.shape);
    session.bind_output(index, buffer.data, buffer.bytes());
  }
  session.run();
  for (size_t index = 0; index < session.output_count(); ++index) {
    outcome.outputs[index].shape = session.output(index).shape;
  }
  for (size_t index = 0; index < session.output_count(); ++index) {
    session.bind_output(index, nullptr, 0);
  }
  for (const Step& step : session.plan()->steps()) {
    outcome.ops.push_back(step.node->op.str());
    outcome.kernels.push_back(step.kernel_name);
  }
  outcome.arena_bytes = session.plan()->memory().arena_bytes;
  return outcome;
}

Outcome run(Module module, const std::vector<Array>& inputs, const Options& options) {
  Session session(std::make_shared<Model>(std::move(module), options), options);
  Outcome outcome = run(session, inputs);
  keep_as_seed(session.module());
  return outcome;
}

Options plain_options() {
  Options options;
  options.optimize = false;
  options.kernels = "reference";
  return options;
}

TensorId TestGraph::feed(const Array& value) {
  fed_.push_back(value);
  return input(text("input", fed_.size() - 1), value.type, value.shape);
}

void TestGraph::output(TensorId id) {
  if (graph_[id].name.empty()) graph_[id].name = text("output", graph_.outputs.size());
  graph_.outputs.push_back(id);
}

Module TestGraph::module() const {
  Module result;
  result.entries.push_back(graph_);
  return result;
}

Outcome TestGraph::expect_as_plain(const Options& options, double tolerance) const {
  Outcome actual = run(options);
  const Outcome expected = run(plain_options());
  for (size_t index = 0; index < expected.outputs.size(); ++index) {
    EXPECT_TRUE(near(actual.outputs[index], expected.outputs[index], tolerance))
        << "output " << index << " from " << ::testing::PrintToString(actual.kernels);
  }
  return actual;
}

::testing::AssertionResult near(const TensorView& actual, const TensorView& expected,
                                double tolerance) {
  if (actual.type != expected.type || actual.shape != expected.shape) {
    return ::testing::AssertionFailure() << text("got ", actual.type, " ", actual.shape,
                                                 ", expected ", expected.type, " ", expected.shape);
  }
  double largest = 0;
  for (int64_t index = 0; index < expected.elements(); ++index) {
    const double value = std::abs(expected.real(index));
    if (std::isfinite(value)) largest = std::max(largest, value);
  }
  for (int64_t index = 0; index < expected.elements(); ++index) {
    const double got = actual.real(index);
    const double want = expected.real(index);
    if (got == want || (std::isnan(got) && std::isnan(want))) continue;
    if (std::abs(got - want) <= tolerance * largest) continue;
    return ::testing::AssertionFailure()
           << text("element ", index, " of ", actual.shape, " is ", got, ", expected ", want);
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult fails_with(std::string_view words, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(words) != std::string_view::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure() << "the message is: " << error.what();
  }
  return ::testing::AssertionFailure() << "nothing failed";
}

std::string source_path(std::string_view relative) { return text(SKIFF_SOURCE_DIR "/", relative); }

std::string data_path(std::string_view relative) {
  const char* folder = std::getenv("SKIFF_TEST_DATA");
  return text(folder != nullptr ? folder : source_path("../shared"), "/", relative);
}

bool has_test_data() {
  if (access(data_path("models").c_str(), R_OK) == 0) return true;
  if (std::getenv("CI") != nullptr) ADD_FAILURE() << "CI needs " << data_path("models");
  return false;
}

}  // namespace skiff::testing
