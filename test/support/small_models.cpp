#include "test/support/small_models.h"

#include "runtime/format/writer.h"
#include "runtime/session/declarations.h"

namespace skiff::testing {
namespace {

constexpr int64_t kOpen = kUnknownExtent;

Attributes window(int64_t stride = 1) {
  return {{"strides", stride}, {"pad_mode", "same_upper"}, {"data_layout", "N*C"}};
}

TensorId convolve(TestGraph& g, TensorId x, const Array& weights, int64_t groups = 1) {
  return g.op("Conv", {x, g.weights(weights)},
              window().set({"groups", groups}).set({"kernel_layout", "O*I"}));
}

SmallModel finish(TestGraph& g, TensorId result, SmallModel model) {
  g.output(result);
  model.file = write_module(g.module());
  return model;
}

SmallModel floats_model(Random& random) {
  TestGraph g;
  TensorId x = g.input("x", DType::f32, {1, kOpen, 8, 4});
  x = g.clamp(convolve(g, x, random.array({8, 3, 3, 4})), 0, 6);
  x = g.op("MatMul", {x, g.transpose(g.weights(random.array({5, 8})), {1, 0})});
  return finish(g, g.op("Softmax", {x}),
                {.settings = {{"kernels", "skiff"}},
                 .kernel = "gemm",
                 .rounds = {{random.array({1, 4, 8, 4})}, {random.array({1, 9, 8, 4})}}});
}

// Large enough for a mapped file, mapped buffers and the workers.
SmallModel large_model(Random& random) {
  TestGraph g;
  const TensorId x = g.input("x", DType::f32, {kOpen, 70'000});
  return finish(g, g.binary("add", x, g.weights(random.array({70'000}))),
                {.settings = {{"threads", "2"}},
                 .kernel = "binary",
                 .rounds = {{random.array({2, 70'000})}}});
}

SmallModel bytes_model(Random& random, const std::string& kernels, const std::string& kernel) {
  TestGraph g;
  const TensorId zero = g.scalar(0, DType::i8);
  const auto real = [&](TensorId id) { return g.op("Dequantize", {id, g.scalar(0.125), zero}); };
  const TensorId weights = real(g.weights(random.array({8, 3, 3, 4}, -100, 100, DType::i8)));
  const TensorId y = g.op("Conv", {real(g.input("x", DType::i8, {1, 6, 6, 4})), weights},
                          window().set({"kernel_layout", "O*I"}));
  return finish(g, g.op("Quantize", {y, g.scalar(4), zero}),
                {.settings = {{"kernels", kernels}},
                 .kernel = kernel,
                 .rounds = {{random.array({1, 6, 6, 4}, -100, 100, DType::i8)}}});
}

SmallModel xnnpack_model(Random& random) {
  TestGraph g;
  TensorId x = g.input("x", DType::f32, {1, kOpen, 6, 4});
  x = convolve(g, convolve(g, x, random.array({8, 3, 3, 4})), random.array({8, 3, 3, 1}), 8);
  x = g.op("ConvTranspose", {x, g.weights(random.array({8, 3, 3, 4}))},
           window(2).set({"kernel_layout", "I*O"}));
  return finish(g, x,
                {.settings = {{"kernels", "xnnpack"}},
                 .kernel = "xnnpack/transposed_conv",
                 .rounds = {{random.array({1, 3, 6, 4})}, {random.array({1, 5, 6, 4})}}});
}

// The tensor in the middle is larger than the budget.
SmallModel streaming_model(Random& random) {
  TestGraph g;
  TensorId x = convolve(g, g.input("x", DType::f32, {1, 32, 8, 2}), random.array({32, 1, 1, 2}));
  return finish(g, convolve(g, x, random.array({2, 1, 1, 32})),
                {.settings = {{"memory_budget", "24KiB"}},
                 .kernel = "stream",
                 .rounds = {{random.array({1, 32, 8, 2})}}});
}

std::shared_ptr<const Graph> counting_body() {
  Graph body;
  GraphBuilder builder(body);
  builder.begin_node("count");
  builder.input("trip", DType::i64, {});
  const TensorId goes_on = builder.input("goes_on", DType::boolean, {});
  const TensorId sum = builder.input("sum", DType::f32, {1});
  body.outputs = {goes_on, builder.binary("add", sum, builder.scalar(1))};
  return std::make_shared<Graph>(std::move(body));
}

TensorId add_counting_loop(TestGraph& g) {
  const TensorId count = g.input("count", DType::i64, {});
  const TensorId x = g.input("x", DType::f32, {1});
  return g.op("Loop", {count, g.scalar(1, DType::boolean), x},
              {{"body", counting_body()}, {"carried", 1}});
}

std::shared_ptr<const Graph> branch(std::string_view kind) {
  Graph body;
  GraphBuilder builder(body);
  builder.begin_node(kind);
  body.outputs = {builder.unary(kind, builder.input("x", DType::f32, {1}))};
  return std::make_shared<Graph>(std::move(body));
}

SmallModel control_model() {
  TestGraph g;
  const TensorId sum = add_counting_loop(g);
  const TensorId y = g.op("If", {g.input("flag", DType::boolean, {}), sum},
                          {{"then_branch", branch("neg")}, {"else_branch", branch("sqrt")}});
  const auto round = [](double count, double flag) {
    return std::vector{Array(DType::i64, {}, {count}), floats({1}, {1}),
                       Array(DType::boolean, {}, {flag})};
  };
  return finish(g, y, {.kernel = "run_loop", .rounds = {round(3, 0), round(5, 1)}});
}

// A cache that grows, a sum whose batch is guessed, and a stored value.
SmallModel state_model(Random& random) {
  TestGraph g;
  const TensorId frame = g.input("frame", DType::f32, {2, 1});
  const TensorId cache = g.concat({g.input("cache", DType::f32, {2, kOpen}), frame}, 1);
  const TensorId sum =
      g.binary("add", g.input("sum", DType::f32, {kOpen, 1}), g.slice(frame, 0, 0, 1));
  const TensorId product =
      g.binary("mul", g.op("PersistentInput", {frame}, {{"share_key", 1}}), frame);
  g.op_n("PersistentOutputStorage", {product}, 0, {{"share_key", 1}});
  g[cache].name = "longer";
  g[sum].name = "greater";
  g.output(cache);
  g.output(product);
  g.output(g.reduce("sum", cache, {1}, false));
  g.output(sum);
  Module module = g.module();
  store_state(module, {.state = {{"longer", "cache"}, {"greater", "sum"}}});
  return {write_module(module),
          {},
          "persistent_input",
          {{random.array({2, 1})}, {random.array({2, 1})}}};
}

// Whole numbers, so that the result does not depend on which kernel wins.
SmallModel tuned_model() {
  TestGraph g;
  const TensorId y = g.op(
      "MatMul", {g.input("x", DType::f32, {2, 3}), g.weights(floats({3, 2}, {1, 2, 3, 4, 5, 6}))});
  return finish(g, y,
                {.settings = {{"policy", "profile"}},
                 .kernel = "",
                 .rounds = {{floats({2, 3}, {6, 5, 4, 3, 2, 1})}}});
}

}  // namespace

const std::vector<std::string>& small_model_names() {
  static const std::vector<std::string> names{"floats",        "large",   "bytes",
                                              "xnnpack_bytes", "xnnpack", "streaming",
                                              "control",       "state",   "tuned"};
  return names;
}

SmallModel small_model(std::string_view name) {
  Random random(1);
  if (name == "floats") return floats_model(random);
  if (name == "large") return large_model(random);
  if (name == "bytes") return bytes_model(random, "skiff", "int8_");
  if (name == "xnnpack_bytes") return bytes_model(random, "xnnpack", "xnnpack/qc8_conv");
  if (name == "xnnpack") return xnnpack_model(random);
  if (name == "streaming") return streaming_model(random);
  if (name == "control") return control_model();
  if (name == "state") return state_model(random);
  require_argument(name == "tuned", "there is no small model ", Quoted{name});
  return tuned_model();
}

Blob counting_loop() {
  TestGraph g;
  return finish(g, add_counting_loop(g), {}).file;
}

}  // namespace skiff::testing
