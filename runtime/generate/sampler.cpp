#include "runtime/generate/sampler.h"

#include <algorithm>
#include <cmath>

#include "kernels/dispatch.h"
#include "kernels/float_normalization.h"
#include "kernels/reference/random.h"
#include "platform/cpu.h"
#include "platform/error.h"

namespace skiff {
namespace {

// A token that is this far below the best, in nats, would be drawn once in 10^13 times.
constexpr float kNegligible = 30;

}  // namespace

void Sampling::check() const {
  const auto expect = [](bool condition, const char* name, double value, const char* range) {
    require_argument(condition && std::isfinite(value), name, " is ", value, ", but must be ",
                     range);
  };
  expect(temperature >= 0, "temperature", temperature, "0 or more");
  expect(top_k >= 0, "top_k", static_cast<double>(top_k), "0 or more");
  expect(top_p > 0 && top_p <= 1, "top_p", top_p, "above 0 and at most 1");
  expect(repetition_penalty > 0, "repetition_penalty", repetition_penalty, "above 0");
}

float Sampler::kth_best(size_t k) {
  float* const heap = heap_.data();
  std::fill_n(heap, k, -INFINITY);
  for (const float score : scores_) {
    if (!(score > heap[0])) continue;
    std::pop_heap(heap, heap + k, std::greater<>());
    heap[k - 1] = score;
    std::push_heap(heap, heap + k, std::greater<>());
  }
  return heap[0];
}

// A token is in the nucleus if the likelier ones hold less than top_p. Where the one drawn is not,
// the next draw is among those, which still include the whole nucleus.
int32_t Sampler::draw(size_t count, float top_p, uint64_t seed) {
  float* const shares = scores_.data();
  int32_t* const ids = ids_.data();
  SplitMix64 random(seed);
  for (double mass = 1;;) {
    size_t drawn = 0;
    for (double rest = random.uniform() * mass; drawn < count && (rest -= shares[drawn]) >= 0;)
      ++drawn;
    // Rounding can leave the sum a little short.
    if (drawn == count) continue;
    const int32_t token = ids[drawn];
    if (top_p == 1) return token;
    const float own = shares[drawn];
    size_t kept = 0;
    for (size_t index = 0; index < count; ++index) {
      const float share = shares[kept] = shares[index];
      ids[kept] = ids[index];
      kept += share > own ? 1 : 0;
    }
    count = kept;
    mass = 0;
    for (size_t index = 0; index < count; ++index) mass += shares[index];
    if (mass < top_p) return token;
  }
}

int32_t Sampler::pick(const float* logits, std::span<const int32_t> context,
                      const Sampling& sampling) {
  float* const scores = scores_.data();
  const size_t size = scores_.size();
  std::copy_n(logits, size, scores);
  if (const float penalty = sampling.repetition_penalty; penalty != 1) {
    for (const int32_t token : context)
      scores[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
  }
  size_t best = 0;
  float peak = -INFINITY;
  for (size_t index = 0; index < size; ++index) {
    if (scores[index] > peak) [[unlikely]]
      peak = scores[best = index];
  }
  if (!std::isfinite(peak)) fail(Status::run_failed, "the model's logits have no finite maximum");
  if (sampling.temperature == 0 || sampling.top_k == 1) return static_cast<int32_t>(best);

  float least = std::max(peak - kNegligible * sampling.temperature, -0x1p126F);
  if (sampling.top_k != 0 && static_cast<uint64_t>(sampling.top_k) < size)
    least = std::max(least, kth_best(static_cast<size_t>(sampling.top_k)));
  least = std::min(least, peak);
  const float scale = 1 / std::max(sampling.temperature, 0x1p-126F);
  int32_t* const ids = ids_.data();
  size_t count = 0;
  for (size_t index = 0; index < size; ++index) {
    const float score = scores[index];
    scores[count] = (score - peak) * scale;
    ids[count] = static_cast<int32_t>(index);
    count += score >= least ? 1 : 0;
  }
  vector_kernels<NormalizationKernels>(active_isa()).softmax_rows(scores, scores, 1, count, false);
  // Mixed twice, so that neither near seeds nor near positions give sequences that overlap.
  return draw(count, sampling.top_p,
              SplitMix64(SplitMix64(sampling.seed).next() + context.size()).next());
}

}  // namespace skiff
