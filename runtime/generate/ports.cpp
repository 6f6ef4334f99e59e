#include "runtime/generate/ports.h"

#include <algorithm>

namespace skiff {
namespace {

struct Convention {
  std::string_view name;
  Role role;
  int rank;
};

constexpr Convention kConventions[] = {
    {"input_ids", Role::ids, 2},
    {"decoder_input_ids", Role::ids, 2},
    {"attention_mask", Role::mask, 2},
    {"decoder_attention_mask", Role::mask, 2},
    {"position_ids", Role::positions, 2},
    {"cache_position", Role::positions, 1},
    {"use_cache_branch", Role::branch, 1},
    {"encoder_hidden_states", Role::source, 3},
    {"encoder_attention_mask", Role::source_mask, 2},
};

template <class... Parts>
void require_placed(bool condition, const Tensor& input, const Parts&... parts) {
  require_supported(condition, "the generator cannot place input ", Quoted{input.name}, ": ",
                    parts...);
}

size_t find_output(const Graph& graph, std::string_view name) {
  size_t index = 0;
  while (index < graph.outputs.size() && graph[graph.outputs[index]].name != name) ++index;
  return index;
}

// "past_key_values.0.key" goes with "present.0.key", and "past_0" with "present_0".
Port cache_port(const Graph& graph, const Tensor& input) {
  std::string_view rest = std::string_view(input.name).substr(4);
  size_t output = find_output(graph, text("present", rest));
  if (output == graph.outputs.size() && rest.starts_with("_key_values")) {
    rest.remove_prefix(11);
    output = find_output(graph, text("present", rest));
  }
  const bool is_cross = rest.find(".encoder.") != std::string_view::npos;
  require_placed(output != graph.outputs.size(), input, "there is no output ",
                 Quoted{text("present", rest)}, is_cross ? "; use the merged decoder" : "");
  const int rank = input.shape.rank();
  require_placed(rank >= 3, input, "a cache has at least three axes");
  const int axis = input.shape[rank - 2] == kUnknownExtent ? rank - 2 : rank - 1;
  require_placed(input.shape[axis] == kUnknownExtent, input, "its shape ", input.shape,
                 " leaves no length open");
  return {is_cross ? Role::cross_cache : Role::cache, output, axis};
}

Port port_of(const Graph& graph, const Tensor& input) {
  if (input.name.starts_with("past")) return cache_port(graph, input);
  const Convention* known = std::find_if(std::begin(kConventions), std::end(kConventions),
                                         [&](const auto& each) { return each.name == input.name; });
  require_placed(known != std::end(kConventions), input,
                 "it knows input_ids, attention_mask, position_ids, cache_position, "
                 "use_cache_branch, encoder_hidden_states, encoder_attention_mask and past*");
  require_placed(input.shape.rank() == known->rank, input, "its shape is ", input.shape,
                 ", and not of rank ", known->rank);
  const bool counts = known->role == Role::ids || known->role == Role::positions;
  require_placed(!counts || input.type == DType::i64 || input.type == DType::i32, input, "it is ",
                 input.type, ", not int64 or int32");
  return {known->role};
}

}  // namespace

size_t Ports::find(Role role) const {
  size_t index = 0;
  while (index < inputs.size() && inputs[index].role != role) ++index;
  return index;
}

Ports find_ports(const Graph& graph) {
  Ports ports;
  for (const TensorId id : graph.inputs) ports.inputs.push_back(port_of(graph, graph[id]));
  require_supported(ports.has(Role::ids), "the generator finds no input \"input_ids\"");
  ports.logits = find_output(graph, "logits");
  require_supported(ports.logits != graph.outputs.size(),
                    "the generator finds no output \"logits\"; export the model with its head");
  require_supported(ports.has(Role::cache),
                    "the generator finds no input such as \"past_key_values.0.key\"; export the "
                    "model with its past, and an encoder's decoder merged");
  for (size_t index = 0; index < ports.inputs.size(); ++index) {
    const Role role = ports.inputs[index].role;
    const Tensor& input = graph[graph.inputs[index]];
    require_placed(ports.find(role) == index || role == Role::positions || is_cache(role), input,
                   "an earlier input has the same meaning");
    require_placed(
        (role != Role::cross_cache && role != Role::source_mask) || ports.has(Role::source), input,
        "there is no input \"encoder_hidden_states\"");
    require_placed(role != Role::cross_cache || ports.has(Role::branch), input,
                   "there is no input \"use_cache_branch\"; use the merged decoder");
  }
  return ports;
}

bool is_decoder(const Module& module) {
  try {
    return !module.entries.empty() && find_ports(module.entries[0]).has(Role::ids);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace skiff
