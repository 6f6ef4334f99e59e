// Turns a failure of the C API back into the exception that Python's translator takes.
#pragma once

#include "runtime/api/c_api.h"
#include "runtime/session/blame.h"

namespace skiff {

inline void check(skiff_status status) {
  if (status == SKIFF_OK) return;
  if (c_api::last_error_is_mismatch()) throw InputMismatch(skiff_last_error());
  throw Error(static_cast<Status>(status), skiff_last_error());
}

}  // namespace skiff
