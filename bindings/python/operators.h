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

void define_operators(nanobind::module_& module);

}  // namespace skiff
