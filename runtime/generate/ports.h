// What each input and output of an exported decoder is for. Exporters agree on the names.
#pragma once

#include <vector>

#include "runtime/graph/graph.h"

namespace skiff {

enum class Role {
  ids,
  mask,         // ones, over the past and the new tokens
  positions,    // of the new tokens
  branch,       // of a merged decoder: whether there is a past
  source,       // the encoder's output
  source_mask,  // ones, over that
  cache,        // keys or values of self-attention, which every run lengthens
  cross_cache,  // those of the source, which a merged decoder's first run computes
};

inline bool is_cache(Role role) { return role == Role::cache || role == Role::cross_cache; }

struct Port {
  Role role;
  size_t output = 0;  // for a cache: the output that gives it
  int axis = 0;       // and that of its length
};

struct Ports {
  std::vector<Port> inputs;  // one for each of the graph's
  size_t logits = 0;         // among the outputs

  // The first input with that role, or inputs.size().
  size_t find(Role role) const;
  bool has(Role role) const { return find(role) != inputs.size(); }
};

// Fails with `unsupported`, and names the input or output that it cannot place.
Ports find_ports(const Graph& graph);

// Whether find_ports() succeeds on the first entry. It looks only at inputs and outputs.
bool is_decoder(const Module& module);

}  // namespace skiff
