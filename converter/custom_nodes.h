// Nodes that the app computes: how importers write them, and how a model with some is planned
// where the app's callbacks are not at hand.
#pragma once

#include <span>

#include "runtime/custom/registration.h"
#include "runtime/graph/builder.h"

namespace skiff {

// Collects a node's attributes in the form of runtime/custom/stored_attributes.h.
class CustomNodeWriter {
 public:
  explicit CustomNodeWriter(GraphBuilder& graph) : graph_(graph) {}

  // Unless it `is_list`, each takes exactly one value.
  void integers(std::string_view key, std::span<const int64_t> values, bool is_list);
  void reals(std::string_view key, std::span<const double> values, bool is_list);
  void strings(std::string_view key, std::span<const std::string_view> values, bool is_list);
  void tensors(std::string_view key, std::span<const TensorId> constants, bool is_list);

  void write(std::string_view name, int64_t version, std::vector<TensorId> inputs,
             std::vector<TensorId> outputs);

 private:
  void begin(std::string_view key, skiff_attribute_kind kind, size_t count, bool is_list);

  GraphBuilder& graph_;
  std::string keys_;
  std::vector<int64_t> kinds_, counts_;
  std::vector<TensorId> constants_;
};

// The names of all that the module's entries need.
std::vector<std::string> custom_operators(const Module& module);

// What a stand-in does with an extent that the file leaves open.
enum class OpenExtents {
  refuse,
  guess,  // that of the first input on the same axis, or 1; enough to see which operators follow
};

// Takes an operator's place in planning. Its outputs are those that the file declares, it needs no
// scratch, and it cannot run; one that guesses gives zeros. `name` is "DOMAIN::NAME" or "NAME".
std::shared_ptr<const Registration> stand_in(std::string_view name,
                                             OpenExtents open = OpenExtents::refuse);
// Gives one to each of the module's operators that has no registration.
void add_stand_ins(const Module& module, Registrations& operators,
                   OpenExtents open = OpenExtents::refuse);
// Whether a stand-in has failed because only the app knows a shape, or can compute a value.
bool needs_real_operator(const Error& error);

// For a model whose inputs get other shapes than the file's.
void forget_custom_shapes(Graph& graph);

}  // namespace skiff
