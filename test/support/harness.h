// Builds small graphs, runs them and compares results.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "runtime/graph/builder.h"
#include "runtime/passes/options.h"
#include "runtime/session/session.h"

namespace skiff::testing {

// A tensor that owns its elements. They end at a page that faults when touched.
struct Array : TensorView {
  Array() = default;
  Array(DType element_type, const Shape& extents);  // zeros
  Array(DType element_type, const Shape& extents, const std::vector<double>& values);
  static Array copy_of(const TensorView& view);

  std::vector<double> values() const;
  std::shared_ptr<void> storage;
};

inline Array floats(const Shape& shape, const std::vector<double>& values) {
  return {DType::f32, shape, values};
}

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}
  int64_t between(int64_t low, int64_t high);  // both included
  bool chance(double probability = 0.5);
  double real(double low, double high);
  int64_t one_of(std::initializer_list<int64_t> values);
  Array array(const Shape& shape, double low = -1, double high = 1, DType type = DType::f32);

 private:
  std::mt19937 engine_;
};

struct Outcome {
  std::vector<Array> outputs;
  std::vector<std::string> ops;  // of the steps, in order
  std::vector<std::string> kernels;
  size_t arena_bytes = 0;
};

// Binds the inputs and outputs, so that a kernel that leaves them faults.
Outcome run(Session& session, const std::vector<Array>& inputs);
Outcome run(Module module, const std::vector<Array>& inputs, const Options& options = {});

// No passes and no fast kernels.
Options plain_options();

// A graph that remembers a value for each of its inputs.
class TestGraph : private Graph, public GraphBuilder {
 public:
  TestGraph() : GraphBuilder(static_cast<Graph&>(*this)) { begin_node("node"); }
  using GraphBuilder::operator[];

  TensorId feed(const Array& value);
  TensorId weights(const Array& value) { return constant(value.type, value.shape, value.data); }
  void output(TensorId id);

  const std::vector<Array>& fed() const { return fed_; }
  Module module() const;
  Outcome run(const Options& options = {}) const { return testing::run(module(), fed_, options); }
  // Runs with `options` and plainly, and expects the same outputs. Returns the first outcome.
  Outcome expect_as_plain(const Options& options = {}, double tolerance = 1e-5) const;

 private:
  std::vector<Array> fed_;
};

// Same type and shape, and each element within `tolerance` times the largest expected magnitude.
::testing::AssertionResult near(const TensorView& actual, const TensorView& expected,
                                double tolerance = 1e-5);

// The message of the Error that `action` throws must contain `words`.
::testing::AssertionResult fails_with(std::string_view words, const std::function<void()>& action);

// A path in the checkout, and one in SKIFF_TEST_DATA (by default ../shared).
std::string source_path(std::string_view relative);
std::string data_path(std::string_view relative);
bool has_test_data();  // also fails the test where it is missing in CI

#define SKIFF_NEEDS_TEST_DATA() \
  if (!::skiff::testing::has_test_data()) GTEST_SKIP() << "SKIFF_TEST_DATA has no models"

}  // namespace skiff::testing
