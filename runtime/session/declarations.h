// What a model's file declares about its state and bounds, and what the options say over it.
#pragma once

#include <array>
#include <optional>

#include "runtime/graph/graph.h"
#include "runtime/passes/options.h"

namespace skiff {

// What the module declares for the entry that the options choose. The first has precedence.
std::array<const Declarations*, 2> declared_in(const Module& module, const Options& options);

// The type that a key-value cache is stored in, by its name. It is unknown for any other word.
DType cache_type_named(std::string_view name);

// As the options give it, or else the module, or else float32.
DType cache_type(const Module& module, const Options& options);

// As the options declare it, or else the module.
std::optional<Shape> largest_shape(const Module& module, const Options& options,
                                   const std::string& input);

// Those that the options do not set.
void add_stored_extents(const Module& module, Options& options);

// Adds Options::state and the largest shapes and extents to the module's declarations. Where the
// options name one of several entries, the bounds are for that one alone.
void store_state(Module& module, const Options& options);

}  // namespace skiff
