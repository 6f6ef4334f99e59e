// Operators whose callbacks are Python's. skiff/_operators.py is the other half.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "runtime/passes/options.h"

namespace skiff {

struct PythonOperator {
  std::shared_ptr<const Registration> registration;
};
using PythonOperators = std::vector<PythonOperator>;

Options with_operators(Options options, const PythonOperators& operators);

// Where KeyboardInterrupt, SystemExit or the like has ended a callback and so cancelled this
// thread's call, makes that Python's present exception.
bool raise_interruption();

void define_operators(nanobind::module_& module);

}  // namespace skiff
