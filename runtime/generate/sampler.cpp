#include "runtime/generate/sampler.h"

#include <algorithm>
#include <cmath>

#include "kernels/dispatch.h"
#include "kernels/float_normalization.h"
#include "kernels/reference/random.h"
#include "platform/cpu.h"
#include "platform/error.h"
#include "platform/memory.h"

namespace skiff {
namespace {

// A token that is this far below the best, in nats, would be drawn once in 10^13 times.
constexpr float kNegligible = 30;

// Most blocks of this many scores hold none that matters, which their maximum shows.
constexpr size_t kBlock = 64;

// It passes over NaNs.
float block_maximum(const float* scores) {
  using Four = float __attribute__((vector_size(16), aligned(4), may_alias));
  const auto larger = [](Four a, Four b) { return a > b ? a : b; };
  const Four* const vectors = reinterpret_cast<const Four*>(scores);
  Four even = Four{} - INFINITY, odd = even;
  for (size_t index = 0; index < kBlock / 4; index += 2) {
    even = larger(vectors[index], even);
    odd = larger(vectors[index + 1], odd);
  }
  even = larger(even, odd);
  return std::max(std::max(even[0], even[1]), std::max(even[2], even[3]));
}

}  // namespace

Sampler::Sampler(size_t vocabulary)
    : vocabulary_(vocabulary),
      scores_(align_up(vocabulary, kBlock)),
      peaks_(scores_.size() / kBlock),
      heap_(vocabulary),
      ids_(scores_.size()) {}

float Sampler::kth_best(size_t k) {
  float* const heap = heap_.data();
  std::fill_n(heap, k, -INFINITY);
  for (size_t block = 0; block < peaks_.size(); ++block) {
    if (peaks_[block] <= heap[0]) continue;
    for (const float score : std::span(scores_).subspan(block * kBlock, kBlock)) {
      if (!(score > heap[0])) continue;
      std::pop_heap(heap, heap + k, std::greater<>());
      heap[k - 1] = score;
      std::push_heap(heap, heap + k, std::greater<>());
    }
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
  std::fill(std::copy_n(logits, vocabulary_, scores), scores + scores_.size(), -INFINITY);
  if (const float penalty = sampling.repetition_penalty; penalty != 1) {
    for (const int32_t token : context)
      scores[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
  }
  for (size_t block = 0; block < peaks_.size(); ++block)
    peaks_[block] = block_maximum(scores + block * kBlock);
  const auto best_block = std::max_element(peaks_.begin(), peaks_.end());
  const float peak = *best_block;
  if (!std::isfinite(peak)) fail(Status::run_failed, "the model's logits have no finite maximum");
  if (sampling.temperature == 0 || sampling.top_k == 1) {
    auto best = static_cast<size_t>(best_block - peaks_.begin()) * kBlock;
    while (scores[best] != peak) ++best;
    return static_cast<int32_t>(best);
  }

  float least = std::max(peak - kNegligible * sampling.temperature, -0x1p126F);
  if (sampling.top_k != 0 && static_cast<uint64_t>(sampling.top_k) < vocabulary_)
    least = std::max(least, kth_best(static_cast<size_t>(sampling.top_k)));
  least = std::min(least, peak);
  const float scale = 1 / std::max(sampling.temperature, 0x1p-126F);
  int32_t* const ids = ids_.data();
  size_t count = 0;
  for (size_t block = 0; block < peaks_.size(); ++block) {
    if (peaks_[block] < least) continue;
    for (size_t index = block * kBlock; index < (block + 1) * kBlock; ++index) {
      const float score = scores[index];
      scores[count] = (score - peak) * scale;
      ids[count] = static_cast<int32_t>(index);
      count += score >= least ? 1 : 0;
    }
  }
  vector_kernels<SoftmaxKernels>(active_isa()).softmax_rows(scores, scores, 1, count, false);
  // Mixed twice, so that neither near seeds nor near positions give sequences that overlap.
  return draw(count, sampling.top_p,
              SplitMix64(SplitMix64(sampling.seed).next() + context.size()).next());
}

}  // namespace skiff
