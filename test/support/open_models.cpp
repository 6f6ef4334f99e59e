#include "test/support/open_models.h"

namespace skiff::testing {

Module pyramid_network() {
  Random random(1);
  TestGraph g;
  const auto convolve = [&](TensorId x, const Shape& weights, int64_t stride, int64_t groups = 1) {
    const TensorId y = g.op(
        "Conv",
        {x, g.weights(random.array(weights, -0.2, 0.2)), g.weights(random.array({weights[0]}))},
        {{"pads", weights[2] / 2}, {"strides", stride}, {"groups", groups}});
    return g.clamp(y, 0, 6);
  };
  const TensorId x = g.input("x", DType::f32, {1, 3, kUnknownExtent, kUnknownExtent});
  TensorId fine = convolve(convolve(x, {16, 3, 3, 3}, 1), {16, 1, 3, 3}, 1, 16);
  fine = g.binary("add", fine, convolve(fine, {16, 16, 3, 3}, 1));
  TensorId coarse = g.op("Pool", {fine}, {{"kernel", {3, 3}}, {"strides", 2}, {"pads", 1}});
  coarse = convolve(coarse, {16, 16, 1, 1}, 1);
  coarse = g.op("Resize", {coarse, kAbsent, g.op("Shape", {fine})}, {{"mode", "linear"}});
  const TensorId joined = convolve(g.concat({fine, coarse}, 1), {8, 32, 1, 1}, 1);
  g.output(g.reshape(g.transpose(joined, {0, 2, 3, 1}), {1, -1, 8}));
  return g.module();
}

Module encoder_network() {
  Random random(2);
  TestGraph g;
  TensorId x = g.input("x", DType::f32, {kUnknownExtent, kUnknownExtent, 32});
  const TensorId mask = g.input("mask", DType::f32, {kUnknownExtent, kUnknownExtent});
  const TensorId leading = g.slice(g.op("Shape", {x}), 0, 0, 2);
  const auto shaped = [&](TensorId id, const Shape& rest) {
    return g.op("Reshape", {id, g.concat({leading, g.integers(rest)}, 0)});
  };
  const auto project = [&](TensorId id) {
    return g.op("MatMul", {id, g.weights(random.array({32, 32}, -0.3, 0.3))});
  };
  x = g.binary("add", x,
               g.op("Slice", {g.weights(random.array({512, 32})), g.integers(Shape{0}),
                              g.slice(leading, 0, 1, 2)}));
  const TensorId q = g.transpose(shaped(project(x), {4, 8}), {0, 2, 1, 3});
  const TensorId k = g.transpose(shaped(project(x), {4, 8}), {0, 2, 3, 1});
  const TensorId v = g.transpose(shaped(project(x), {4, 8}), {0, 2, 1, 3});
  const TensorId scores = g.binary("add", g.op("MatMul", {q, k}), g.unsqueeze(mask, {1, 2}));
  const TensorId mixed = g.transpose(g.op("MatMul", {g.op("Softmax", {scores}), v}), {0, 2, 1, 3});
  g.output(g.op("Normalize", {g.binary("add", x, project(shaped(mixed, {-1})))}));
  return g.module();
}

Module counting_network() {
  Random random(3);
  TestGraph g;
  const TensorId x = g.input("x", DType::f32, {kUnknownExtent, 4});
  const TensorId keep = g.binary("greater", g.reshape(g.slice(x, 1, 0, 1), {-1}), g.scalar(0));
  const TensorId kept = g.op("Compress", {x, keep}, {{"axis", 0}});
  g[kept].name = "kept";
  const TensorId pictures =
      g.binary("mul", g.unsqueeze(kept, {2, 3}), g.weights(random.array({4, 16, 16})));
  const TensorId y = g.op("Conv", {pictures, g.weights(random.array({4, 4, 3, 3}))}, {{"pads", 1}});
  // The second term has to outlast the move of every block.
  g.output(g.binary("add", g.reduce("sum", y, {1, 2, 3}, false),
                    g.reduce("max", g.unary("abs", x), {0, 1}, false)));
  return g.module();
}

}  // namespace skiff::testing
