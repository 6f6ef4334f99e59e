// Times every candidate kernel on typical layers. `of_peak` is the share of the core's measured
// float32 peak, which Winograd and integer kernels can exceed.
#include <benchmark/benchmark.h>

#include <set>

#include "kernels/peak.h"
#include "platform/cpu.h"
#include "test/support/micro_kernel_names.h"
#include "test/support/quantized_graph.h"

#ifdef __GLIBC__
#include "test/benchmarks/slow_thread.h"
#include "test/support/core_choice.h"
#endif

namespace skiff::testing {
namespace {

using Layer = std::function<TensorId(QuantizedGraph&)>;

Attributes window(int64_t stride) {
  return {{"strides", stride}, {"pad_mode", "same_upper"}, {"data_layout", "N*C"}};
}

TensorId image(QuantizedGraph& g, int64_t size, int64_t channels, bool bytes = false) {
  const Shape shape{1, size, size, channels};
  return bytes ? g.quantized_input(shape, 0.02) : g.feed(g.random.array(shape));
}

TensorId weights(QuantizedGraph& g, const Shape& shape, bool bytes) {
  if (!bytes) return g.weights(g.random.array(shape));
  return g.dequantized(g.weights(g.random.array(shape, -127, 127, DType::i8)), {0.001}, {0},
                       DType::i8);
}

TensorId result(QuantizedGraph& g, TensorId y, bool bytes) {
  return bytes ? g.quantized(y, 0.05, 0, DType::i8) : y;
}

Layer conv(int64_t size, int64_t inputs, int64_t outputs, int64_t kernel, int64_t stride,
           int64_t groups, bool bytes) {
  return [=](QuantizedGraph& g) {
    const TensorId x = image(g, size, inputs, bytes);
    const TensorId w = weights(g, {outputs, inputs / groups, kernel, kernel}, bytes);
    return result(g, g.clamp(g.op("Conv", {x, w}, window(stride).set({"groups", groups})), 0, 6),
                  bytes);
  };
}

Layer matmul(int64_t m, int64_t n, int64_t k, bool bytes) {
  return [=](QuantizedGraph& g) {
    const TensorId x = bytes ? g.quantized_input({m, k}, 0.02) : g.feed(g.random.array({m, k}));
    return result(g, g.op("MatMul", {x, weights(g, {k, n}, bytes)}), bytes);
  };
}

Layer on_image(const char* op, const Attributes& attributes, bool bytes = false) {
  return [=](QuantizedGraph& g) {
    std::vector<TensorId> inputs{image(g, 56, 64, bytes)};
    const std::string name = op;
    if (name == "Binary" || name == "Concat") inputs.push_back(image(g, 56, 64, bytes));
    if (name == "Reduce") inputs.push_back(g.integers(Shape{1, 2}));
    if (name == "Resize") inputs = {inputs[0], kAbsent, g.integers(Shape{1, 112, 112, 64})};
    if (name == "ConvTranspose") inputs.push_back(weights(g, {64, 32, 4, 4}, bytes));
    if (name == "Attention") inputs = {inputs[0], inputs[0], inputs[0]};
    return result(g, g.op(op, inputs, attributes), bytes);
  };
}

Layer block_matmul(int64_t m, int64_t n, int64_t k, double most) {
  return [=](QuantizedGraph& g) {
    const TensorId w = g.op("Dequantize",
                            {g.weights(g.random.array({n, k}, -most, most, DType::i8)),
                             g.weights(g.random.array({n, k / 32}, -1, 1, DType::f16))},
                            {{"block_size", 32}, {"to", DType::f32}});
    return g.op("MatMul", {g.feed(g.random.array({m, k})), w},
                {{"transpose_b", true}, {"quantize_activations", true}});
  };
}

std::vector<std::pair<std::string, Layer>> layers() {
  std::vector<std::pair<std::string, Layer>> all;
  for (const bool bytes : {false, true}) {
    const auto add = [&](const char* name, const Layer& layer) {
      all.emplace_back(text(bytes ? "int8/" : "float32/", name), layer);
    };
    add("conv_1x1/56x56x24-144", conv(56, 24, 144, 1, 1, 1, bytes));
    add("conv_1x1/14x14x1024-256", conv(14, 1024, 256, 1, 1, 1, bytes));
    add("conv_3x3/56x56x64", conv(56, 64, 64, 3, 1, 1, bytes));
    add("conv_3x3/7x7x512", conv(7, 512, 512, 3, 1, 1, bytes));
    add("conv_3x3_stride_2/224x224x3-32", conv(224, 3, 32, 3, 2, 1, bytes));
    add("depthwise_3x3/28x28x192", conv(28, 192, 192, 3, 1, 192, bytes));
    add("depthwise_5x5_stride_2/28x28x120", conv(28, 120, 120, 5, 2, 120, bytes));
    add("matmul/128x384-1536", matmul(128, 1536, 384, bytes));
    add("matmul/1x768-3072", matmul(1, 3072, 768, bytes));
    add("max_pool", on_image("Pool", window(2).set({"kernel", 3}), bytes));
    add("add", on_image("Binary", {{"kind", "add"}}, bytes));
    add("silu", on_image("Unary", {{"kind", "silu"}}, bytes));
    add("resize", on_image("Resize", {{"mode", "linear"}}, bytes));
    add("mean", on_image("Reduce", {{"kind", "mean"}}, bytes));
    if (bytes) break;
    add("transposed_conv", on_image("ConvTranspose", window(2)));
    add("concat", on_image("Concat", {{"axis", 3}}));
    add("transpose", on_image("Transpose", {{"order", {0, 3, 1, 2}}}));
    add("softmax", on_image("Softmax", {}));
    add("layer_norm", on_image("Normalize", {{"axes", -1}}));
    add("attention", on_image("Attention", {}));
  }
  for (const auto& [name, most] : {std::pair("int4", 7), std::pair("int8", 127)}) {
    all.emplace_back(text(name, "_blocks/matmul/128x576-1536"), block_matmul(128, 1536, 576, most));
    all.emplace_back(text(name, "_blocks/matmul/1x576-1536"), block_matmul(1, 1536, 576, most));
  }
  return all;
}

std::unique_ptr<Session> session_for(const Layer& layer, std::string_view kernel, int threads = 1) {
  QuantizedGraph graph(1, DType::f32);
  graph.output(layer(graph));
  Options options;
  options.kernels = kernel;
  options.threads = threads;
  auto session =
      std::make_unique<Session>(std::make_shared<Model>(graph.module(), options), options);
  for (size_t index = 0; index < graph.fed().size(); ++index)
    session->set_input(index, graph.fed()[index]);
  return session;
}

void time_layer(benchmark::State& state, const Layer& layer, std::string_view kernel) {
  static const double peak = measure_core_peak();
  const std::unique_ptr<Session> session = session_for(layer, kernel);
  for ([[maybe_unused]] const auto& iteration : state) session->run();
  const Step& step = session->plan()->steps().back();
  constexpr auto kRate = benchmark::Counter::kIsIterationInvariantRate;
  state.SetBytesProcessed(state.iterations() *
                          static_cast<int64_t>(step.call.in().bytes() + step.call.out().bytes()));
  if (step.multiply_adds == 0) return;
  state.counters["multiply_adds"] = {step.multiply_adds, kRate};
  state.counters["of_peak"] = {step.multiply_adds / peak, kRate};
}

// A strip that stays in the first-level cache. Its values do not matter.
void time_micro_kernel(benchmark::State& state, const MicroKernel* kernel) {
  constexpr size_t kRows = 24, kSteps = 64;
  const size_t columns = size_t{kernel->vectors} * kernel->lanes;
  const Buffer a = Buffer::zeroed(4 * kRows * kSteps), b = Buffer::zeroed(4 * kSteps * columns);
  const Buffer bias = Buffer::zeroed(4 * columns), c(4 * kRows * columns);
  for ([[maybe_unused]] const auto& iteration : state) {
    if (kernel->multiply_floats != nullptr) {
      FloatStrip strip{.rows = kRows,
                       .vectors = kernel->vectors,
                       .k = kSteps,
                       .a = a.as<float>(),
                       .a_row = kSteps,
                       .b = b.as<float>(),
                       .bias = bias.as<float>(),
                       .c = c.as<float>(),
                       .c_row = static_cast<ptrdiff_t>(columns),
                       .prefetch = b.as<char>()};
      kernel->multiply_floats(strip);
    } else {
      IntegerStrip strip{.rows = kRows,
                         .vectors = kernel->vectors,
                         .steps = kSteps,
                         .a = a.as<uint8_t>(),
                         .a_row = 4 * kSteps,
                         .b = b.as<int8_t>(),
                         .starts = bias.as<uint32_t>(),
                         .sums = c.as<uint32_t>(),
                         .sums_row = kernel->vectors};
      kernel->multiply_integers(strip);
    }
  }
  const size_t in_step = std::min<size_t>(kernel->group, 4);
  state.counters["multiply_adds"] = {static_cast<double>(kRows * kSteps * columns * in_step),
                                     benchmark::Counter::kIsIterationInvariantRate};
}

#ifdef __GLIBC__
// Times as shares of one thread's, in turns: of a slowed thread, and of that one beside another.
void time_unequal_threads(benchmark::State& state, const Layer& layer) {
  const std::unique_ptr<Session> one = session_for(layer, ""), two = session_for(layer, "", 2);
  const auto seconds = [](Session& session) {
    session.run();
    const double start = monotonic_seconds();
    for (int run = 0; run < 2; ++run) session.run();
    return monotonic_seconds() - start;
  };
  std::vector<double> slowed, unequal, equal;
  const CoreChoice cores;
  for ([[maybe_unused]] const auto& iteration : state) {
    // Cores differ in speed, so one thread is timed on a core that is not the slowed one.
    cores.move_to(equal.size());
    const double alone = seconds(*one);
    cores.move_to(equal.size() + 1);
    equal.push_back(seconds(*two) / alone);
    const SlowThread slow(1.0 / 3);
    slowed.push_back(seconds(*one) / alone);
    unequal.push_back(seconds(*two) / alone);
  }
  const auto median = [](std::vector<double>& ratios) {
    std::sort(ratios.begin(), ratios.end());
    return ratios[ratios.size() / 2];
  };
  state.counters["slowed"] = median(slowed);
  state.counters["slowed_and_other"] = median(unequal);
  state.counters["two_equal"] = median(equal);
}
#endif

void register_benchmarks() {
#ifdef __GLIBC__
  const std::pair<const char*, Layer> large[] = {
      {"float32/conv_1x1", conv(56, 512, 512, 1, 1, 1, false)},
      {"float32/conv_3x3", conv(112, 128, 128, 3, 1, 1, false)},
      {"float32/conv_3x3_stride_2", conv(112, 128, 256, 3, 2, 1, false)},
      {"int8/conv_3x3_stride_2", conv(112, 256, 512, 3, 2, 1, true)}};
  for (const auto& [name, layer] : large)
    benchmark::RegisterBenchmark(text("unequal_threads/", name).c_str(), time_unequal_threads,
                                 layer)
        ->Iterations(32);
#endif
  for (const auto table :
       {float_micro_kernels(), narrow_micro_kernels(), integer_micro_kernels()}) {
    for (const MicroKernel* kernel : table) {
      if (!includes(active_isa(), kernel->needs)) continue;
      benchmark::RegisterBenchmark(text("micro/", describe(*kernel)).c_str(), time_micro_kernel,
                                   kernel);
    }
  }
  for (const auto& [name, layer] : layers()) {
    const std::string op = session_for(layer, "")->plan()->steps().back().node->op.str();
    std::set<std::string> seen;
    for (const Candidate* candidate : all_candidates()) {
      if (candidate->op != op) continue;
      const std::string used =
          session_for(layer, candidate->name)->plan()->steps().back().kernel_name;
      if (used != kernel_name(*candidate, active_isa()) || !seen.insert(used).second) continue;
      benchmark::RegisterBenchmark(text(name, "/", used).c_str(), time_layer, layer,
                                   candidate->name)
          ->Unit(benchmark::kMicrosecond);
    }
  }
}

}  // namespace
}  // namespace skiff::testing

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc == 2) skiff::cap_isa(skiff::parse_isa(argv[1]));
  skiff::testing::register_benchmarks();
  benchmark::RunSpecifiedBenchmarks();
}
