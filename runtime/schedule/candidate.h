// The fast ways to compute a node. Each file in candidates/ has a table of them, and ties an
// operator's geometry to the pointers and sizes that kernels/ takes.
#pragma once

#include <initializer_list>
#include <vector>

#include "platform/isa.h"
#include "runtime/ops/operator.h"
#include "runtime/passes/options.h"
#include "runtime/schedule/weight_store.h"

namespace skiff {

struct KernelRequest {
  const Graph& graph;
  const Node& node;
  const Operator& op;  // inferred; it outlives the kernel, and is inferred again for new extents
  const Call& call;    // types and shapes, without data
  const Options& options;
  Policy policy;
  Isa isa;
  bool dynamic;  // the extents are examples, perhaps of 0 or 1, and may change
  WeightStore& weights;
  std::vector<Blob>& held;  // the plan's weights

  template <class T>
  const T& op_as() const {
    return static_cast<const T&>(op);
  }
  const Tensor& input(size_t index) const { return graph[node.input(index)]; }
  bool is_constant(size_t index) const {
    return call.has_input(index) && input(index).is_constant();
  }
  bool is_constant_or_absent(size_t index) const {
    return !call.has_input(index) || is_constant(index);
  }
  // Whether all operands are of this type.
  bool all_are(DType type) const;

  // Packs constants once for the whole model; the result lives as long as the plan. `method` must
  // cover all that the result depends on, other than the values, types and shapes of `sources`
  // (kAbsent ones are skipped) and the instruction set.
  Blob pack(Key method, std::initializer_list<TensorId> sources, FunctionRef<Blob()> make) const;
};

// How well a candidate suits a node, by rule. The reference kernel is below all of these but `no`.
enum class Fit { no, poor, fair, good, best };

struct Candidate {
  enum class Source {
    simd_float,    // ours, named by the instruction set of the float kernels
    simd_integer,  // ours, named by that of the integer kernels
    xnnpack,       // reads up to 16 bytes past its inputs
  };

  std::string_view op;
  std::string_view name;
  Source source = Source::simd_float;
  // A kernel that fits and packs something also takes() the example extents, unless they are empty.
  Fit (*fit)(const KernelRequest&) = nullptr;
  std::unique_ptr<Kernel> (*create)(const KernelRequest&) = nullptr;
  InputSet packs = 0;        // where constant, these are not read in a run, and have no data
  InputSet in_place = 0;     // as in OpDef, which speaks for the reference kernel alone
  bool reproducible = true;  // the same bits in every run and on any number of threads
  // For one that packs into WeightStore::allocate(): about how many bytes, for this node.
  uint64_t (*packed_bytes)(const Graph&, const Node&) = nullptr;
};

template <class T>
std::unique_ptr<Kernel> make_kernel(const KernelRequest& request) {
  return std::unique_ptr<Kernel>(new T(request));
}

// The one table of kernels.
const std::vector<const Candidate*>& all_candidates();

// As `inspect` shows it: "avx2/gemm", "xnnpack/conv".
std::string kernel_name(const Candidate& candidate, Isa isa);

}  // namespace skiff
