#pragma once

#include "runtime/ops/operator.h"

namespace skiff {

// A step that writes over a part of the state during a run. It keeps what was there, since a run
// that fails must leave the state as it was.
class Undoable : public Operator {
 public:
  // The session calls this after each run, whether or not the step has run.
  virtual void end_run(bool keeps_writes) = 0;
};

}  // namespace skiff
