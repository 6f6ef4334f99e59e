#pragma once

#include <string_view>

#include "runtime/graph/graph.h"
#include "runtime/passes/options.h"
#include "runtime/schedule/weight_store.h"

namespace skiff {

// A checked module and its packed weights. Any number of threads may share it.
class Model {
 public:
  // `file` is what the module was read from, for check_file().
  Model(Module module, Options options, Blob file = {});

  const Module& module() const { return module_; }
  const Options& options() const { return options_; }
  Policy policy() const;
  // An empty name means the first.
  const Graph& entry(std::string_view name) const;
  WeightStore& weights() const { return weights_; }
  // Fails where reading the model's constants could fault, because its mapped file has changed.
  void check_file() const;

 private:
  Module module_;
  Options options_;
  Blob file_;
  mutable WeightStore weights_;
};

}  // namespace skiff
