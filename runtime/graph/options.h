// What the caller decides about a model and its sessions.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "kernels/tensor_view.h"

namespace skiff {

struct Limits {
  int64_t file_bytes = INT32_MAX;
  int64_t nodes = 1'000'000;
  int64_t rank = kMaxRank;
  int64_t tensor_bytes = INT32_MAX;
  int64_t arena_bytes = int64_t{8} << 30;
  int64_t weight_bytes = int64_t{8} << 30;
  int64_t nesting_depth = 32;
  int64_t loop_iterations = 1'000'000;
  int64_t fold_work = int64_t{1} << 36;  // bytes and multiply-adds, for each stage of a prepare

  bool operator==(const Limits&) const = default;
};

// How kernels are chosen. The flags are those of the schema's ExecutionStrategy.
struct Policy {
  enum Flag : uint32_t { heuristic = 1, profile = 2, reproducible = 4, optimized = 8 };
  uint32_t flags = heuristic;
  uint64_t workspace_limit = UINT64_MAX;

  bool has(Flag flag) const { return (flags & flag) != 0; }
};

enum class Precision { float32, bfloat16, float16 };

struct Options {
  // Read when a model is loaded.
  Limits limits;
  std::optional<uint32_t> policy_flags;  // overrule the file's
  std::optional<uint64_t> workspace_limit;
  Precision precision = Precision::float32;
  std::string cache_directory;

  // Read when a session is created.
  std::string entry;                               // empty: the first
  int threads = 1;                                 // 0: one for each fast core
  std::optional<uint64_t> memory_budget;           // overrules the file's; 0 means none
  std::map<std::string, Shape> largest_shapes;     // by input name
  std::map<std::string, int64_t> largest_extents;  // by the name of a tensor that a run counts
  bool prepared_only = false;                      // a run may neither compile nor allocate
  std::map<std::string, std::string> state;        // output name -> the input that it feeds
  int64_t deadline_ms = 0;                         // for each run; 0 means none
  std::optional<uint64_t> seed;                    // of random operators; none: from the system

  // For finding faults.
  bool optimize = true;
  bool reuse_memory = true;
  std::string kernels;  // preferred: "reference", "xnnpack", "skiff" or a candidate's name
  bool time_steps = false;
  bool starts_with_symbols = false;  // as if the shapes had changed already
};

}  // namespace skiff
