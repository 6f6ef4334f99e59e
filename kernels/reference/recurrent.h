// LSTM, GRU and the plain recurrent cell, as ONNX defines them.
#pragma once

#include <array>

#include "kernels/recurrent.h"
#include "kernels/tensor_view.h"

namespace skiff::reference {

struct Recurrence : RecurrentGeometry {
  std::array<std::array<GateFunction, 3>, 2> functions;  // by direction
  double clip = 0;                                       // of what the gates get; 0 means none
  double projection_clip = 0;
  bool couples_gates = false;  // the forget gate is one minus the input gate
};

// The operands, in the order of the node's inputs. Only the first three are never null.
struct RecurrentOperands {
  const TensorView *x, *w, *r, *bias, *lengths, *initial_h, *initial_c, *peepholes;
  const TensorView *projection, *projection_bias, *norm_scales;
  const TensorView *y, *last_h, *last_c;
};

size_t recurrent_scratch(const RecurrentGeometry& geometry);  // doubles
void recur(const Recurrence& recurrence, const RecurrentOperands& operands, double* scratch);

}  // namespace skiff::reference
