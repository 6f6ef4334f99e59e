// Options as text. One table serves the C API, the bindings and the command's flags.
#pragma once

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/passes/options.h"
#include "runtime/session/model.h"

namespace skiff {

struct NamedOption {
  // Whether a later value joins the earlier ones. Else it replaces them.
  enum class Repeats { no, for_each_tensor, as_list };

  const char* name;
  const char* form;  // of its value, for help texts
  const char* help;
  void (*set)(Options&, std::string_view value);
  Repeats repeats = Repeats::no;
};

std::span<const NamedOption> named_options();

// Fails on an unknown name or a bad value, and then changes nothing.
void set_option(Options& options, std::string_view name, std::string_view value);

using OptionValues = std::vector<std::pair<std::string, std::string>>;  // by name, in order

// Checks the value, and drops the one that it overrides.
void add_value(OptionValues& values, std::string_view name, std::string_view value);

Options model_options(const OptionValues& values);
// The values add to the model's options. Fails on one that would change how the model was loaded.
Options session_options(const Model& model, const OptionValues& values);

// "1048576", "512KiB" or "2MiB".
uint64_t parse_bytes(std::string_view value, uint64_t high = INT64_MAX);

// "NAME=1x3x224x224". Without "NAME=" the name is empty; without extents the shape is a scalar's.
std::pair<std::string, Shape> parse_named_shape(std::string_view value);

}  // namespace skiff
