#include "test/fuzz/targets/targets.h"

#include <cstring>

#include "converter/inputs/npy.h"
#include "converter/onnx/importer.h"
#include "converter/probe.h"
#include "converter/tflite/importer.h"
#include "runtime/format/reader.h"
#include "runtime/format/writer.h"
#include "test/support/harness.h"

namespace skiff::fuzz {
namespace {

using testing::Array;

bool unless_refused(FunctionRef<bool()> action) {
  try {
    return action();
  } catch (const Error& error) {
    if (error.status() == Status::internal) throw;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the C API reports it
  }
  return false;
}

// Small values, which are mostly valid as indices too.
Array input_for(const Session& session, size_t index) {
  Array input(session.declared_input(index).type, *session.input_shape(index));
  const bool varies = !session.decides_shapes(index);
  for (int64_t i = 0, count = input.elements(); i < count; ++i)
    input.set_integer(i, varies ? i % 2 : 1);
  return input;
}

// Inputs and outputs are bound to memory that ends at a guard page.
bool run_entries(Module module, Options options) {
  const auto model = std::make_shared<const Model>(std::move(module), options);
  constexpr size_t kMostEntries = 4;
  const std::vector<Graph>& entries = model->module().entries;
  for (size_t entry = 0; entry < std::min(entries.size(), kMostEntries); ++entry) {
    options.entry = entries[entry].name;
    Session session(model, options);
    if (!prepare_with_guesses(session)) return false;
    std::vector<Array> inputs;
    for (size_t index = 0; index < session.input_count(); ++index)
      inputs.push_back(input_for(session, index));
    testing::run(session, inputs);
  }
  return true;
}

bool ms(const Blob& bytes, const Options& options) {
  return unless_refused([&] { return run_entries(read_module(bytes, options.limits), options); });
}

bool onnx(const Blob& bytes, const Options& options) {
  return unless_refused(
      [&] { return run_entries(import_onnx(bytes, "", options.limits), options); });
}

bool tflite(const Blob& bytes, const Options& options) {
  return unless_refused([&] { return run_entries(import_tflite(bytes, options.limits), options); });
}

bool npy(const Blob& bytes, const Options& /*options*/) {
  return unless_refused([&] {
    Array::copy_of(read_npy(bytes));
    return true;
  });
}

// Runs on the reference kernels, and then through a file with options that the length chooses.
bool graph(const Blob& bytes, const Options& options) {
  Module module;
  module.entries.push_back(graph_from(bytes, options));
  Options plain = options;
  plain.optimize = false;
  plain.kernels = "reference";
  unless_refused([&] { return run_entries(module, plain); });
  Options fast = options;
  fast.kernels = bytes.size % 2 == 0 ? "" : "xnnpack";
  fast.threads = bytes.size % 3 == 0 ? 3 : 1;
  if (bytes.size % 5 == 0) fast.memory_budget = bytes.size;
  return unless_refused([&] { return ms(write_module(module), fast); });
}

}  // namespace

Options small_limits() {
  Options options;
  options.limits.nodes = 2000;
  options.limits.tensor_bytes = 1 << 20;
  options.limits.arena_bytes = 1 << 24;
  options.limits.fold_work = 1 << 24;
  options.limits.loop_iterations = 100;
  options.deadline_ms = 1000;
  return options;
}

Target find_target(std::string_view name) {
  constexpr Target kTargets[] = {ms, onnx, tflite, npy, graph};
  const int index = word_index("ms onnx tflite npy graph", name);
  require_argument(index >= 0, "there is no fuzz target ", Quoted{name});
  return kTargets[index];
}

}  // namespace skiff::fuzz
