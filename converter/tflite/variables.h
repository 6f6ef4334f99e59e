// TFLite's variables as plain values. An entry loads those that it uses and stores those that it
// assigns; in between, each assignment only changes which tensor the variable stands for. A body
// takes and returns them as further operands.
#pragma once

#include <map>

#include "converter/tflite/scope.h"

namespace skiff::tflite {

// The share key under which the session keeps it.
using VariableKey = int64_t;

// The variables of one graph.
struct Variables {
  struct Use {
    TensorId first = kAbsent;  // what it was when the graph began, if anything has asked
    TensorId value = kAbsent;
    const fb::Tensor* model = nullptr;  // a tensor of its type and shape
  };
  std::map<VariableKey, Use> uses;
  // Of an entry: what CALL_ONCE assigns.
  std::optional<std::map<VariableKey, Use>> initial;
  bool is_initializing = false;
};

VariableKey variable_key(std::string_view container, std::string_view name);
// For a tensor that is marked as a variable, as the state of an LSTM is.
VariableKey variable_key(const Scope& scope, const fb::Tensor& stored);

// Runs the model's CALL_ONCE subgraphs for the entry, unless that is done.
void initialize_variables(Scope& entry);

// Before any assignment the value is `otherwise`, or where that is absent, zeros like `model`.
TensorId read_variable(Scope& scope, VariableKey key, const fb::Tensor& model,
                       TensorId otherwise = kAbsent);
void assign_variable(Scope& scope, VariableKey key, const fb::Tensor& model, TensorId value);
// At the end of an entry.
void store_variables(Scope& entry);

}  // namespace skiff::tflite
