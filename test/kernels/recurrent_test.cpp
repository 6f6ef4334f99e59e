#include "test/support/harness.h"

namespace skiff::testing {
namespace {

TEST(RecurrentKernels, MatchTheReference) {
  Random random(1);
  for (int trial = 0; trial < 240; ++trial) {
    SCOPED_TRACE(trial);
    const int cell = trial % 3;
    const char* const op = std::array{"RNN", "GRU", "LSTM"}[cell];
    const int64_t hidden = trial < 6 ? 130 : random.one_of({1, 3, 4, 8, 16, 17, 35});
    const int64_t rows = std::array{1, 3, 4}[cell] * hidden;
    const int64_t input = random.one_of({1, 2, 7, 24});
    const int64_t steps = hidden < 10 ? random.one_of({1, 2, 9, 70}) : random.one_of({1, 5});
    const int64_t batch = trial < 6 ? 9 : random.one_of({1, 1, 2, 3, 7, steps < 5 ? 66 : 4});
    const int direction = static_cast<int>(random.between(0, 2));
    const int64_t directions = direction == 2 ? 2 : 1;
    const bool batch_first = random.chance();
    Attributes attributes = {{"direction", word_at("forward reverse bidirectional", direction)},
                             {"batch_first", batch_first}};
    if (cell == 0 && random.chance()) attributes.set({"activations", "relu relu"});
    if (cell == 1) attributes.set({"linear_before_reset", random.chance()});
    if (cell == 2 && random.chance()) attributes.set({"cell_clip", 0.5});
    const bool is_general = trial >= 150;
    if (is_general) {
      // A threshold would turn a rounding error into a step.
      constexpr char kSmooth[] =
          "sigmoid tanh relu affine leaky_relu scaled_tanh hard_sigmoid elu softsign softplus "
          "clamp";
      std::string words;
      std::vector<double> alphas, betas;
      for (int index = 0; index < 6; ++index) {
        words +=
            text(index == 0 ? "" : " ", word_at(kSmooth, static_cast<int>(random.between(0, 10))));
        alphas.push_back(random.real(0.1, 0.3));
        betas.push_back(random.real(0.3, 0.5));
      }
      attributes.set({"activations", words}).set({"alphas", alphas}).set({"betas", betas});
      // Without a limit, gates above 1 make a long sequence overflow.
      if (steps > 2 || random.chance()) attributes.set({"clip", 0.5});
      if (cell == 2) attributes.set({"input_forget", random.chance()});
    }

    TestGraph g;
    const auto ordered = [&](int64_t first, int64_t last) {
      return batch_first ? Shape{batch, first, last} : Shape{first, batch, last};
    };
    const auto state = [&] {
      return random.chance() ? g.feed(random.array(ordered(directions, hidden))) : kAbsent;
    };
    const double scale = 1.0 / static_cast<double>(hidden);
    Array lengths(DType::i32, {batch});
    for (int64_t i = 0; i < batch; ++i) lengths.set_integer(i, random.between(0, steps));
    std::vector<TensorId> inputs = {
        g.feed(random.array(ordered(steps, input))),
        g.weights(random.array({directions, rows, input})),
        g.weights(random.array({directions, rows, hidden}, -scale, scale)),
        random.chance(0.8) ? g.weights(random.array({directions, 2 * rows})) : kAbsent,
        random.chance(0.3) ? g.feed(lengths) : kAbsent,
        state()};
    if (cell == 2) inputs.push_back(state());
    if (cell == 2 && is_general && random.chance())
      inputs.push_back(g.weights(random.array({directions, 3 * hidden})));
    std::vector<TensorId> outputs = {random.chance(0.8) ? g.tensor() : kAbsent, g.tensor()};
    if (cell == 2) outputs.push_back(g.tensor());
    g.op_into(outputs, op, inputs, attributes);
    for (const TensorId id : outputs) {
      if (id != kAbsent) g.output(id);
    }
    Options options;
    options.threads = trial < 6 ? 3 : 1;
    const Outcome outcome = g.expect_as_plain(options);
    ASSERT_EQ(outcome.kernels.size(), 1U);
    EXPECT_FALSE(outcome.kernels[0].starts_with("reference"));
  }
}

// Both products of an attention, with the length along either axis of the cache.
TEST(CacheProducts, MatchTheReference) {
  Random random(2);
  for (int trial = 0; trial < 24; ++trial) {
    SCOPED_TRACE(trial);
    const int64_t depth = random.one_of({1, 5, 16, 37, 150});
    const int64_t fresh = random.one_of({1, 3, 35});
    const int axis = 1 + trial % 2;
    const auto along = [&](int64_t length) {
      return axis == 1 ? Shape{2, length, depth} : Shape{2, depth, length};
    };
    TestGraph g;
    const TensorId past = g.input("past", DType::f32, along(kUnknownExtent));
    const TensorId present = g.concat({past, g.input("new", DType::f32, along(fresh))}, axis);
    const TensorId query = g.input("query", DType::f32, {2, 3, depth});
    const TensorId scores = g.op("MatMul", {query, present}, {{"transpose_b", axis == 1}});
    g.output(g.op("MatMul", {scores, present}, {{"transpose_b", axis == 2}}));
    g.output(present);
    g[present].name = "present";
    Options options;
    options.state = {{"present", "past"}};
    const auto model = std::make_shared<Model>(g.module(), Options());
    Session fast(model, options);
    options.kernels = "reference";
    Session reference(model, options);
    Session untied(model, plain_options());
    Array cache = random.array(along(2));
    fast.set_input(0, cache);
    reference.set_input(0, cache);
    for (int step = 0; step < 4; ++step) {
      const std::vector<Array> inputs = {cache, random.array(along(fresh)),
                                         random.array({2, 3, depth})};
      const Outcome expected = run(untied, inputs);
      cache = expected.outputs[1];
      for (Session* session : {&fast, &reference}) {
        session->bind_input(1, inputs[1]);
        session->bind_input(2, inputs[2]);
        session->run();
        EXPECT_TRUE(near(session->output(0), expected.outputs[0]));
        EXPECT_TRUE(near(session->output(1), cache, 0));
      }
    }
    int products = 0;
    for (const Step& step : fast.plan()->steps())
      products += step.kernel_name.ends_with("/matrix_vector");
    EXPECT_EQ(products, 2);
  }
}

}  // namespace
}  // namespace skiff::testing
