// What the caller decides about a model and its sessions.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/tensor_view.h"
#include "runtime/graph/limits.h"

namespace skiff {

enum class Precision { float32, bfloat16, float16 };

constexpr DType storage_type(Precision precision) {
  if (precision == Precision::float32) return DType::f32;
  return precision == Precision::float16 ? DType::f16 : DType::bf16;
}

// A name in an option stands for itself or, if it ends in *, for all that begin so.
constexpr bool names_node(std::string_view given, std::string_view name) {
  return name == given ||
         (given.ends_with('*') && name.starts_with(given.substr(0, given.size() - 1)));
}

// The app's own operators (runtime/custom/registration.h). Of two with one name, the later counts.
class Registration;
using Registrations = std::vector<std::shared_ptr<const Registration>>;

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
  bool share_threads = false;                      // with the sessions that also ask for it
  DType cache_type = DType::unknown;               // of key-value caches; unknown: the file's
  std::optional<bool> quantize_activations;        // against block-quantized weights
  std::vector<std::string> kept_in_float32;        // nodes, whatever the precision
  Registrations operators;                         // the importers keep their nodes too

  // For finding faults.
  bool optimize = true;
  bool reuse_memory = true;
  std::string kernels;  // preferred: "reference", "xnnpack", "skiff" or a candidate's name
  bool chains = true;   // of nodes that run by rows
  bool emulates_float16 = false;  // products sum in float16 on any CPU, if that is the precision
  bool time_steps = false;
  bool starts_with_symbols = false;  // as if the shapes had changed already
};

}  // namespace skiff
