// `skiff bench --prompt N --generate N`
#pragma once

#include "tools/commands/model_arguments.h"

namespace skiff {

struct GeneratorBench {
  int64_t prompt = 0, generate = 0, context = 0;
  std::string encoder;

  void declare(Flags& flags);
  bool is_wanted() const { return prompt != 0 || generate != 0; }
  // With `runs` at 0 it chooses how many. The inputs are for an encoder.
  void run(const ModelArguments& model, const InputArguments& inputs, int64_t runs, int64_t warmup,
           bool json) const;
};

}  // namespace skiff
