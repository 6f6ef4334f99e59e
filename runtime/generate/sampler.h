// Picks a token from logits, without sorting them and without allocating. The steps and their order
// are those of Hugging Face's transformers: penalty, temperature, top-k, top-p.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace skiff {

struct Sampling {
  float temperature = 0;  // 0 picks the best
  int64_t top_k = 0;      // 0 keeps all
  float top_p = 1;
  float repetition_penalty = 1;
  uint64_t seed = 0;
};

class Sampler {
 public:
  explicit Sampler(size_t vocabulary);

  // The draw follows from the seed and the length of the context alone.
  int32_t pick(const float* logits, std::span<const int32_t> context, const Sampling& sampling);

 private:
  float kth_best(size_t k);
  int32_t draw(size_t count, float top_p, uint64_t seed);

  size_t vocabulary_;
  std::vector<float> scores_;
  std::vector<float> peaks_;  // of each block of them
  std::vector<float> heap_;
  std::vector<int32_t> ids_;  // of the scores that are still in the running
};

}  // namespace skiff
