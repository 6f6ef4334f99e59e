// What a layer's inputs say about the cost of an error in its weights.
//
// An error e in one row of weights adds e' H e to the squared error of the outputs, where H holds
// the inputs' second moments. Through H's Cholesky factor that is a sum of squares, in each of
// which a weight's error meets only those of the weights after it. So rounding from the last to the
// first lets each make up for those before it. This is GPTQ, without its inverse.
#pragma once

#include <vector>

#include "converter/quantize/linear_algebra.h"

namespace skiff {

// e' H e is the sum over i of costs[i] * (e[i] + the sum over j > i of shares[i][j] * e[j])^2,
// where i and j are places in `order`.
struct ErrorFeedback {
  // Of the input channels: whole blocks stay together, and the largest inputs come last.
  std::vector<size_t> order;
  std::vector<float> costs;
  std::vector<float> shares;  // square; only the part above the diagonal counts
};

class SecondMoments {
 public:
  explicit SecondMoments(size_t channels) : channels_(channels), sums_(channels * channels) {}

  // A row for each token.
  void add(const MatrixView& inputs, const ThreadPool& pool);

  // `damping`, as a share of the median channel's square, is the cost of an error as such. It keeps
  // the weights near their values in directions that the inputs seen so far leave free.
  ErrorFeedback feedback(size_t block, float damping, const ThreadPool& pool) const;

 private:
  size_t channels_;
  std::vector<float> sums_;  // the lower triangle
};

}  // namespace skiff
