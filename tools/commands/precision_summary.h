// What a request for 16 bits gave on this CPU.
#pragma once

#include <string>

#include "runtime/session/session.h"
#include "tools/support/json.h"

namespace skiff {

struct PrecisionSummary {
  PrecisionSummary(const Plan& plan, Precision precision);

  std::string line() const;
  Json json() const;

  DType storage;
  DType products;  // what they multiply
  DType sums;
  size_t nodes = 0, narrow_nodes = 0;  // those within chains too, but no casts
};

}  // namespace skiff
