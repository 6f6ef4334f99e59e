// Kernels that order elements. Among equals the lower position comes first.
#pragma once

#include <span>

#include "kernels/reference/reduction.h"

namespace skiff::reference {

// An element of any type as a key of the same order, with NaN above everything.
struct Ranked {
  uint64_t key;
  int64_t position;
};
uint64_t order_key(double value);
// Moves the `count` highest keys to the front, in descending order.
void rank_highest(std::span<Ranked> items, size_t count);

// Writes int64 positions. A NaN wins, for the minimum too.
void arg_reduce(const AxisSplit& split, bool smallest, bool last, const TensorView& x,
                int64_t* positions);

// `scratch` holds split.length items. `positions` may be null.
void top_k(const AxisSplit& split, int64_t k, bool largest, const TensorView& x, void* values,
           int64_t* positions, Ranked* scratch);

}  // namespace skiff::reference
