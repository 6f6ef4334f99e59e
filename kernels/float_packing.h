// Lays float32 weights out for the kernels of gemm.h, convolution.h and recurrent.h, and rounds
// them to the type of the GemmDriver.
#pragma once

#include "kernels/convolution.h"
#include "kernels/gemm.h"
#include "kernels/winograd_1d.h"
#include "platform/memory.h"
#include "platform/thread_pool.h"

namespace skiff {

// Of `copies` times `count` floats. Fails where that cannot be addressed.
size_t float_bytes(size_t count, size_t copies, DType type = DType::f32);

// `count` dense k x n matrices, one after another. Element (i, j) is at i * row + j * column.
struct Matrices {
  const float* data;
  size_t count, n, k;
  ptrdiff_t row, column;
};
Buffer pack_matrices(const GemmDriver& gemm, const Matrices& b, const ThreadPool& pool);
void pack_into(const GemmDriver& gemm, const Matrices& b, void* packed, const ThreadPool& pool);

// These take weights as ConvGeometry describes them.
void pack_depthwise(const GemmDriver& gemm, const ConvGeometry& g, const float* weights,
                    void* packed);
size_t winograd_packed_bytes(const GemmDriver& gemm, const ConvGeometry& g, int tile);
size_t winograd_packing_bytes(const ConvGeometry& g, const ThreadPool& pool);  // of scratch
void pack_winograd(const GemmDriver& gemm, const WinogradPacking& winograd, const ConvGeometry& g,
                   int tile, const float* weights, void* packed, float* scratch,
                   const ThreadPool& pool);
// `weights` is [groups][outputs][kernel][inputs].
Buffer pack_winograd_1d(const GemmDriver& gemm, const Winograd1dKernels& winograd,
                        const Winograd1d& w, const float* weights, const ThreadPool& pool);
// A transposed convolution is an ordinary one for each phase: for the output rows that are equal
// modulo the stride. Each gets a matrix of [phase's taps, inputs] by [stride along a row, outputs].
// phase_weights() gives it unpacked, as the weights of that convolution.
Buffer phase_weights(const GemmDriver& gemm, const ConvGeometry& g, int64_t phase,
                     const float* weights);
Buffer pack_phases(const GemmDriver& gemm, const ConvGeometry& g, const float* weights,
                   const ThreadPool& pool);

// Weights are [directions, gates, hidden, depth].
struct GateWeights {
  const float* data;
  const float* bias;  // [gates, hidden] for each direction, twice that far apart; or null
  size_t directions, gates, hidden, depth;
};
// For the steps of recurrent.h.
Buffer pack_gates(const GateWeights& weights, size_t lanes, const ThreadPool& pool);
// For a product that gives the sums of those steps. Each direction has its bias, and then its B.
Buffer pack_gates_for_product(const GemmDriver& gemm, const GateWeights& weights,
                              const ThreadPool& pool);

}  // namespace skiff
