#pragma once

#include "runtime/schedule/candidate.h"

namespace skiff {

// The row in a table of candidates for a kernel that packs nothing.
template <class T, Candidate::Source kSource = Candidate::Source::simd_float>
constexpr Candidate candidate(std::string_view op, std::string_view name, InputSet in_place = 0) {
  return {.op = op,
          .name = name,
          .source = kSource,
          .fit = T::fit,
          .create = make_kernel<T>,
          .in_place = in_place};
}

}  // namespace skiff
