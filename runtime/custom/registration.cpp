#include "runtime/custom/registration.h"

#include <algorithm>

#include "kernels/selection.h"

namespace skiff {

std::string operator_name(std::string_view domain, std::string_view name) {
  return domain.empty() || domain == "ai.onnx" ? std::string(name) : text(domain, "::", name);
}

bool is_operator_name(std::string_view name) {
  constexpr size_t kLongest = 255;
  const auto is_printable = [](char letter) { return letter >= ' ' && letter <= '~'; };
  return !name.empty() && name.size() <= kLongest &&
         std::all_of(name.begin(), name.end(), is_printable);
}

Registration::Registration(const skiff_operator& given)
    : name(operator_name(given.domain != nullptr ? given.domain : "",
                         given.name != nullptr ? given.name : "")),
      callbacks(given) {
  require_argument(given.name != nullptr && *given.name != '\0', "an operator needs a name");
  require_argument(is_operator_name(name), "an operator's name must be short and in ASCII, unlike ",
                   Quoted{name});
  require_argument(given.run != nullptr, "operator ", Quoted{name}, " has no run function");
}

Registration::~Registration() {
  if (callbacks.release != nullptr) callbacks.release(callbacks.user);
}

std::shared_ptr<const Registration> find_registration(const Registrations& operators,
                                                      std::string_view name) {
  for (size_t index = operators.size(); index-- > 0;) {
    if (operators[index]->name == name) return operators[index];
  }
  return nullptr;
}

void list_custom_operators(const Graph& graph, std::vector<std::string>& names) {
  constexpr size_t kMostOperators = 1024;  // each is looked up in the list
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) list_custom_operators(*attribute.graph, names);
    }
    if (node.op != "Custom") continue;
    use(Component::custom_operators);
    const std::string_view name = node.attributes.word("operator");
    if (std::count(names.begin(), names.end(), name) == 0) names.emplace_back(name);
    require_supported(names.size() <= kMostOperators, "the model has over ", kMostOperators,
                      " custom operators");
  }
}

void require_registered(const Graph& graph, const Registrations& operators) {
  std::vector<std::string> names;
  list_custom_operators(graph, names);
  std::string missing;
  for (const std::string& name : names) {
    if (!find_registration(operators, name))
      missing += text(missing.empty() ? "" : ", ", Quoted{name});
  }
  require_supported(missing.empty(),
                    "the model needs custom operators that are not registered: ", missing,
                    "; only a program that registers them can run it, as "
                    "docs/custom-operators.md shows");
}

}  // namespace skiff
