// An operator that the app has registered, and how nodes find theirs.
#pragma once

#include <string>

#include "runtime/graph/graph.h"
#include "runtime/passes/options.h"
#include "skiff_operator.h"

namespace skiff {

// "DOMAIN::NAME", or the name alone in ONNX's own domain and in TFLite.
std::string operator_name(std::string_view domain, std::string_view name);
// Such a name is printed as it is, so it must be short and of printable ASCII.
bool is_operator_name(std::string_view name);

class Registration {
 public:
  // Takes over the user pointer, unless it fails.
  explicit Registration(const skiff_operator& given);
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  ~Registration();

  const std::string name;
  const skiff_operator callbacks;  // its strings are gone
};

// Null where there is none.
std::shared_ptr<const Registration> find_registration(const Registrations& operators,
                                                      std::string_view name);

// Adds the names of the operators that the graph's Custom nodes need, bodies included, each once.
void list_custom_operators(const Graph& graph, std::vector<std::string>& names);

// Fails with all that are missing.
void require_registered(const Graph& graph, const Registrations& operators);

}  // namespace skiff
