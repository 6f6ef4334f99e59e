#pragma once

#include <string_view>

#include "runtime/graph/graph.h"
#include "runtime/schedule/weight_store.h"

namespace skiff {

// A checked module and its packed weights. Any number of threads may share it.
class Model {
 public:
  Model(Module module, Options options);

  const Module& module() const { return module_; }
  const Options& options() const { return options_; }
  Policy policy() const;
  // An empty name means the first.
  const Graph& entry(std::string_view name) const;
  WeightStore& weights() const { return weights_; }

 private:
  Module module_;
  Options options_;
  mutable WeightStore weights_;
};

}  // namespace skiff
