// What bounds a model, and how its kernels are chosen.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/tensor_view.h"

namespace skiff {

// The defaults lie above a decoder of 8 billion float32 weights, where pointers can reach one.
struct Limits {
  static constexpr bool kIsWide = sizeof(void*) >= 8;

  int64_t file_bytes = kIsWide ? int64_t{64} << 30 : INT32_MAX;
  int64_t nodes = 1'000'000;
  int64_t rank = kMaxRank;
  int64_t tensor_bytes = kIsWide ? UINT32_MAX : INT32_MAX;
  int64_t arena_bytes = int64_t{8} << 30;
  int64_t weight_bytes = int64_t{64} << 30;
  int64_t nesting_depth = 32;
  int64_t loop_iterations = 1'000'000;
  // Bytes and multiply-adds, for each phase of a compile. Where the caller gives none, Model sets
  // it by the size of the weights.
  std::optional<int64_t> fold_work;

  int64_t most_fold_work() const { return fold_work.value_or(int64_t{1} << 36); }

  bool operator==(const Limits&) const = default;
};

// How kernels are chosen. The flags are those of the schema's ExecutionStrategy.
struct Policy {
  enum Flag : uint32_t { heuristic = 1, profile = 2, reproducible = 4, optimized = 8 };
  uint32_t flags = heuristic;
  uint64_t workspace_limit = UINT64_MAX;

  bool has(Flag flag) const { return (flags & flag) != 0; }
};

}  // namespace skiff
