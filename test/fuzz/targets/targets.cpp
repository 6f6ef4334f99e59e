#include "test/fuzz/targets/targets.h"

#include <cmath>
#include <cstring>

#include "converter/convert.h"
#include "converter/inputs/exif.h"
#include "converter/inputs/npy.h"
#include "converter/inputs/npz.h"
#include "converter/inputs/wav.h"
#include "converter/onnx/importer.h"
#include "converter/probe.h"
#include "converter/tflite/importer.h"
#include "runtime/format/reader.h"
#include "runtime/format/writer.h"
#include "test/support/harness.h"

namespace skiff::fuzz {
namespace {

using testing::Array;

constexpr int64_t kMostWork = 1 << 21;

bool unless_refused(FunctionRef<bool()> action) {
  try {
    return action();
  } catch (const Error& error) {
    if (error.status() == Status::internal) throw;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the C API reports it
  }
  return false;
}

// In a file the constants lie side by side, where AddressSanitizer cannot see a read past one.
[[maybe_unused]] void separate_constants(Graph& graph) {
  for (Tensor& tensor : graph.tensors) {
    if (!tensor.is_constant() || !tensor.value.is_stored()) continue;
    const Blob bytes = tensor.value.load();
    const size_t misalignment = reinterpret_cast<uintptr_t>(bytes.data) % kAlignment;
    const Buffer copy(misalignment + bytes.size);
    if (bytes.size != 0) std::memcpy(copy.data() + misalignment, bytes.data, bytes.size);
    tensor.value = Constant(Blob(copy).slice(copy.data() + misalignment, bytes.size));
  }
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) separate_constants(const_cast<Graph&>(*attribute.graph));
    }
  }
}

// Sets a few elements and repeats them.
Array input_for(const Session& session, size_t index, FunctionRef<void(const Array&, int64_t)> set,
                const Shape* shape = nullptr) {
  constexpr int64_t kDistinct = 6;
  Array input(session.declared_input(index).type,
              shape != nullptr ? *shape : *session.input_shape(index));
  for (int64_t i = 0; i < std::min(input.elements(), kDistinct); ++i) {
    session.decides_shapes(index) ? input.set_integer(i, 1) : set(input, i);
  }
  for (size_t done = kDistinct * element_size(input.type); done < input.bytes(); done *= 2) {
    std::memcpy(input.as<std::byte>() + done, input.data, std::min(done, input.bytes() - done));
  }
  return input;
}

// Mostly valid as an index too.
constexpr auto kSetSmall = [](const Array& input, int64_t i) { input.set_integer(i, i % 2); };

void set_extreme(const Array& input, int64_t index, uint64_t choice) {
  constexpr double kReals[] = {NAN, INFINITY, -INFINITY, 3e38, -3e38, 3e9, -1.5, 1e-40};
  constexpr int64_t kIntegers[] = {INT64_MAX, INT64_MIN, INT32_MAX, INT32_MIN, -1, -128, 127, 3};
  choice = (choice >> (3 * index)) % 8;
  is_float(input.type) ? input.set_real(index, kReals[choice])
                       : input.set_integer(index, kIntegers[choice]);
}

// A plan tells its work beforehand. Much of it is no fault, but would be taken for a hang.
double work_of(const Plan& plan) {
  double work = 0;
  for (const Step& step : plan.steps()) {
    const Plan* nested = step.session_op != nullptr ? step.session_op->nested_plan() : nullptr;
    work += step.multiply_adds + (nested != nullptr ? work_of(*nested) : 0);
  }
  return work;
}

uint64_t hash_of(const Blob& bytes) { return Key::of_bytes(bytes.data, bytes.size).low; }

// Returns the outputs' shapes, unless the run is refused or counts some of them. The inputs have
// the values that suit `first`, so that all sessions get the same.
std::vector<Shape> shapes_after_run(Session& session, const Session& first,
                                    const std::vector<Shape>& shapes) {
  std::vector<Shape> results;
  unless_refused([&] {
    std::vector<Array> inputs;
    session.reset_state();
    for (size_t index = 0; index < shapes.size(); ++index) {
      session.set_input_shape(index, shapes[index]);
      session.bind_input(index,
                         inputs.emplace_back(input_for(first, index, kSetSmall, &shapes[index])));
    }
    session.prepare();
    if (work_of(*session.plan()) > static_cast<double>(kMostWork)) return false;
    const testing::Outcome outcome = testing::run(session, inputs);
    if (!session.plan()->symbols().stages().empty()) return false;
    for (const Array& output : outcome.outputs) results.push_back(output.shape);
    return true;
  });
  return results;
}

bool declares_anything(const Module& module) {
  const auto& [ties, shapes, extents] = module.declared;
  return !ties.empty() || !shapes.empty() || !extents.empty() || !module.declared_for.empty();
}

// Opens every axis of the inputs. Each round changes all extents of one value, and a plan with
// symbols must then give the shapes that a new session gives.
void run_with_other_shapes(Module module, Options options, const Session& first, uint64_t choice) {
  std::vector<Shape> shapes;
  std::vector<int64_t> extents;
  Graph& entry = module.entries[0];
  for (size_t index = 0; index < first.input_count(); ++index) {
    const Shape& shape = shapes.emplace_back(*first.input_shape(index));
    extents.insert(extents.end(), shape.begin(), shape.end());
    entry[entry.inputs[index]].shape = Shape::filled(shape.rank(), kUnknownExtent);
  }
  const auto model = std::make_shared<const Model>(std::move(module), options);
  Options with_symbols = options;
  with_symbols.starts_with_symbols = true;
  Session session(model, with_symbols);
  shapes_after_run(session, first, shapes);
  for (int round = 0; round < 3 && !extents.empty(); ++round, choice >>= 16) {
    const int64_t old = extents[choice % extents.size()];
    const int64_t others[] = {0, 1, old + 1, old + 3, 2 * old, old / 2};
    std::vector<Shape> changed = shapes;
    for (Shape& shape : changed)
      std::replace(shape.begin(), shape.end(), old, others[(choice >> 8) % 6]);
    const std::vector<Shape> got = shapes_after_run(session, first, changed);
    if (got.empty() || declares_anything(session.module())) continue;
    Session fresh(model, options);
    const std::vector<Shape> expected = shapes_after_run(fresh, first, changed);
    for (size_t index = 0; index < expected.size(); ++index) {
      if (got[index] != expected[index])
        fail(Status::internal, "symbols give ", got[index], " in place of ", expected[index]);
    }
  }
}

// Inputs and outputs are bound to memory that ends at a guard page.
bool run_entries(Module module, Options options, const Blob& source) {
#ifdef SKIFF_SANITIZED
  for (Graph& graph : module.entries) separate_constants(graph);
#endif
  const auto model = std::make_shared<const Model>(std::move(module), options);
  constexpr size_t kMostEntries = 4;
  const std::vector<Graph>& entries = model->module().entries;
  for (size_t entry = 0; entry < std::min(entries.size(), kMostEntries); ++entry) {
    options.entry = entries[entry].name;
    Session session(model, options);
    if (!prepare_with_guesses(session)) return false;
    const int64_t most_work = std::max(kMostWork, options.limits.most_fold_work());
    if (work_of(*session.plan()) > static_cast<double>(most_work)) return false;
    std::vector<Array> inputs(session.input_count());
    for (size_t index = 0; index < inputs.size(); ++index)
      inputs[index] = input_for(session, index, kSetSmall);
    testing::run(session, inputs);
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (session.is_state(index)) continue;
      const uint64_t choice = hash_of(source) >> index % 32;
      inputs[index] = input_for(
          session, index, [&](const Array& input, int64_t i) { set_extreme(input, i, choice); });
      session.bind_input(index, inputs[index]);
    }
    unless_refused([&] {
      session.run();
      return true;
    });
    if (entry != 0 || hash_of(source) % 3 == 0) continue;
    unless_refused([&] {
      run_with_other_shapes(model->module(), options, session, hash_of(source) / 3);
      return true;
    });
  }
  return true;
}

bool ms(const Blob& bytes, const Options& options) {
  return unless_refused(
      [&] { return run_entries(read_module(bytes, options.limits), options, bytes); });
}

// Writes the module in either version, and runs that file.
bool through_file(const Module& module, const Options& options, const Blob& source) {
  return ms(write_module(module, 1 + hash_of(source) / 7 % 2), options);
}

// Runs it as it is, or now and then as `skiff convert` would write it.
bool run_imported(Module module, const Options& options, const Blob& source) {
  if (hash_of(source) % 7 != 0) return run_entries(std::move(module), options, source);
  finish_module(module, options);
  return through_file(module, options, source);
}

bool onnx(const Blob& bytes, const Options& options) {
  const std::string path = testing::source_path("examples/demo/shapes.onnx");
  return unless_refused(
      [&] { return run_imported(import_onnx(bytes, path, options.limits), options, bytes); });
}

bool tflite(const Blob& bytes, const Options& options) {
  return unless_refused(
      [&] { return run_imported(import_tflite(bytes, options.limits), options, bytes); });
}

OwnedTensor read_array(const Blob& bytes) {
  if (is_wav(bytes)) return decode_wav(bytes).samples;
  if (std::string_view(bytes.as<char>(), bytes.size).starts_with("PK")) {
    return read_npz(bytes, npz_names(bytes).size() - 1);
  }
  return read_npy(bytes);
}

// Also the other input files but for pictures' pixels.
bool npy(const Blob& bytes, const Options& options) {
  if (exif_orientation(bytes) != 1) return true;
  return unless_refused([&] {
    const Array array = Array::copy_of(read_array(bytes));
    testing::TestGraph graph;
    graph.output(graph.cast(graph.feed(array), DType::f32));
    graph.run(options);
    return true;
  });
}

// Runs on the reference kernels, now and then in 16 bits, and then through a file.
bool graph(const Blob& bytes, const Options& options) {
  Module module;
  module.entries.push_back(graph_from(bytes, options));
  Options plain = testing::plain_options();
  plain.limits = options.limits;
  plain.deadline_ms = options.deadline_ms;
  unless_refused([&] { return run_entries(module, plain, bytes); });
  if (const uint64_t choice = hash_of(bytes) >> 56 & 7; choice < 4) {
    Options narrow = options;
    narrow.precision = choice % 2 == 0 ? Precision::float16 : Precision::bfloat16;
    narrow.emulates_float16 = choice == 0;
    unless_refused([&] { return run_entries(module, narrow, bytes); });
  }
  return unless_refused([&] { return through_file(module, options, bytes); });
}

}  // namespace

Options options_for(const Blob& bytes) {
  Options options;
  options.limits.nodes = 2000;
  options.limits.tensor_bytes = 1 << 18;
  options.limits.arena_bytes = 1 << 23;
  options.limits.weight_bytes = 1 << 24;
  options.limits.fold_work = kMostWork;
  options.limits.loop_iterations = 50;
  options.deadline_ms = 200;
  const uint64_t hash = hash_of(bytes);
  const auto one_in = [&](uint64_t count, int byte) { return (hash >> 8 * byte) % count == 0; };
  if (one_in(4, 0)) options.kernels = one_in(4, 1) ? "reference" : "xnnpack";
  if (one_in(16, 2)) options.threads = 3;
  if (one_in(8, 3)) options.memory_budget = uint64_t{512} << (hash >> 61);
  options.optimize = !one_in(16, 4);
  options.reuse_memory = !one_in(16, 5);
  if (one_in(8, 6)) options.limits.fold_work = (int64_t{16} << (hash >> 61) * 2) - 16;
  return options;
}

Target find_target(std::string_view name) {
  constexpr Target kTargets[] = {ms, onnx, tflite, npy, run_with_cache, graph};
  const int index = word_index(kTargetNames, name);
  require_argument(index >= 0, "there is no fuzz target ", Quoted{name});
  return kTargets[index];
}

}  // namespace skiff::fuzz
