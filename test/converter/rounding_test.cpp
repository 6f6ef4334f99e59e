#include "converter/quantize/allocation.h"
#include "converter/quantize/blocks.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

std::vector<float> normal_values(size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

// Each channel mostly repeats the one before it.
std::vector<float> correlated_inputs(size_t rows, size_t depth, unsigned seed) {
  std::vector<float> values = normal_values(rows * depth, seed);
  for (size_t i = 0; i < values.size(); ++i) {
    if (i % depth != 0) values[i] = 0.95F * values[i - 1] + 0.3F * values[i];
  }
  return values;
}

double squared_products(const MatrixView& inputs, const std::vector<float>& row) {
  double sum = 0;
  for (size_t token = 0; token < inputs.rows; ++token) {
    double product = 0;
    for (size_t i = 0; i < row.size(); ++i) product += double{inputs(token, i)} * row[i];
    sum += product * product;
  }
  return sum;
}

double output_error(const MatrixView& inputs, const MatrixView& weights,
                    const BlockMatrix& rounded) {
  double sum = 0;
  std::vector<float> errors(weights.columns);
  for (size_t row = 0; row < weights.rows; ++row) {
    rounded.expand_row(row, errors.data());
    for (size_t i = 0; i < errors.size(); ++i) errors[i] -= weights(row, i);
    sum += squared_products(inputs, errors);
  }
  return sum;
}

TEST(ErrorFeedback, AddsUpToTheErrorOfTheOutputs) {
  for (const size_t depth : {16, 112, 240}) {
    const std::vector<float> x = correlated_inputs(500, depth, 1), error = normal_values(depth, 2);
    const MatrixView inputs = dense(x.data(), 500, depth);
    const ThreadPool pool(2);
    SecondMoments moments(depth);
    moments.add(inputs.part(0, 123, 0, depth), pool);
    moments.add(inputs.part(123, 377, 0, depth), pool);
    const ErrorFeedback feedback = moments.feedback(16, 1e-6F, pool);
    double sum = 0;
    for (size_t i = 0; i < depth; ++i) {
      double term = error[feedback.order[i]];
      for (size_t j = i + 1; j < depth; ++j) {
        term += double{feedback.shares[i * depth + j]} * error[feedback.order[j]];
      }
      sum += feedback.costs[i] * term * term;
    }
    // The costs have a unit of their own, which the first one shows.
    std::vector<float> first(depth);
    first[feedback.order[0]] = 1;
    const double unit = squared_products(inputs, first) / feedback.costs[0];
    EXPECT_NEAR(sum * unit / squared_products(inputs, error), 1, 1e-3) << depth;
  }
}

TEST(RoundInBlocks, FeedbackCutsTheErrorOnOtherInputs) {
  constexpr size_t kRows = 101, kDepth = 128;
  const std::vector<float> w = normal_values(kRows * kDepth, 1);
  const std::vector<float> seen = correlated_inputs(1000, kDepth, 2);
  const std::vector<float> other = correlated_inputs(50, kDepth, 3);
  const MatrixView weights = dense(w.data(), kDepth, kRows).transposed();
  const ThreadPool pool;
  SecondMoments moments(kDepth);
  moments.add(dense(seen.data(), 1000, kDepth), pool);
  for (const size_t block : {16, 32, 128}) {
    for (const int bits : {4, 8}) {
      const ErrorFeedback feedback = moments.feedback(block, 0.01F, pool);
      const auto error = [&](const ErrorFeedback* with) {
        return output_error(dense(other.data(), 50, kDepth), weights,
                            round_in_blocks(weights, block, bits, with, pool));
      };
      EXPECT_LT(error(&feedback), 0.3 * error(nullptr)) << block << " " << bits;
    }
  }
}

TEST(RoundInBlocks, KeepsWhatFourBitsHoldEvenWithoutInputs) {
  std::vector<float> w(3 * 32), row(32);
  for (size_t i = 0; i < 32; ++i) {
    w[i] = static_cast<float>(i % 16) / 4 - 2;
    w[32 + i] = static_cast<float>(i % 15) - 7;
  }
  const ThreadPool pool;
  SecondMoments moments(32);
  moments.add(dense(row.data(), 1, 32), pool);
  const ErrorFeedback of_zeros = moments.feedback(32, 0.1F, pool);
  for (const ErrorFeedback* feedback : std::array<const ErrorFeedback*, 2>{&of_zeros, nullptr}) {
    const BlockMatrix rounded = round_in_blocks(dense(w.data(), 3, 32), 32, 4, feedback, pool);
    for (size_t index = 0; index < 3; ++index) {
      rounded.expand_row(index, row.data());
      EXPECT_TRUE(std::equal(row.begin(), row.end(), &w[index * 32])) << index;
    }
  }
}

TEST(ChooseUpgrades, IsAsGoodAsTryingEverySet) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    std::vector<Upgrade> upgrades(8);
    for (Upgrade& each : upgrades) each = {1 + random() % 100, static_cast<double>(random() % 50)};
    const uint64_t budget = random() % 400;
    const auto gain_of = [&](const auto& is_chosen) {
      Upgrade total{};
      for (size_t i = 0; i < upgrades.size(); ++i) {
        if (is_chosen(i)) total = {total.bytes + upgrades[i].bytes, total.gain + upgrades[i].gain};
      }
      return total.bytes <= budget ? total.gain : -1;
    };
    double best = 0;
    for (unsigned set = 0; set < 256; ++set) {
      best = std::max(best, gain_of([&](size_t i) { return (set >> i & 1) != 0; }));
    }
    const std::vector<bool> chosen = choose_upgrades(upgrades, budget);
    EXPECT_EQ(gain_of([&](size_t i) { return chosen[i]; }), best);
  }
}

}  // namespace
}  // namespace skiff::testing
