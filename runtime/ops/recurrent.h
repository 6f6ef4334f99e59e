#pragma once

#include "kernels/reference/recurrent.h"
#include "runtime/ops/operator.h"

namespace skiff {

// LSTM, GRU and RNN, with the operands and the order of gates that ONNX gives them:
//
//   (x, w, r, bias?, lengths?, initial_h?, initial_c?, peepholes?) -> y?, last_h?, last_c?
//
// As in ONNX Runtime, a sequence whose length is given as 0 ends in states of zeros.
//
// An LSTM may also have a projection [D, P, H] of its hidden state, that projection's bias [D, P],
// and scales [D, 4 H] with which it normalizes each gate before the bias.
//
// "activations" is a list of words, with one of "alphas" and "betas" for each.
class Recurrent final : public Operator {
 public:
  enum Input : size_t {
    x,
    w,
    r,
    bias,
    lengths,
    initial_h,
    initial_c,
    peepholes,
    projection,
    projection_bias,
    norm_scales,
  };

  explicit Recurrent(const Node& node);

  void infer(const Call& call) override;
  size_t scratch_bytes(const Call& call) const override;
  void run(const Call& call) override;
  double multiply_adds(const Call& call) const override;

  const reference::Recurrence& recurrence() const { return recurrence_; }
  // Fails on a length that is out of range. Returns whether the lengths change nothing.
  bool check_lengths(const Call& call) const;

 private:
  reference::Recurrence recurrence_;
  int64_t declared_hidden_;
};

}  // namespace skiff
