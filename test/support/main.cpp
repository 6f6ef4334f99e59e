#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "platform/cpu.h"
#include "runtime/session/operators.h"

// XNNPACK detects the CPU once, so each instruction set gets a process: SKIFF_TEST_ISA names it.
int main(int argc, char** argv) {
  skiff::register_operators();
  testing::InitGoogleTest(&argc, argv);
  if (const char* name = std::getenv("SKIFF_TEST_ISA")) {
    const skiff::Isa isa = skiff::parse_isa(name);
    const std::vector<skiff::Isa> supported = skiff::supported_isas();
    if (std::count(supported.begin(), supported.end(), isa) == 0) {
      constexpr int kSkipped = 77;
      std::printf("skipped: this CPU has no %s\n", name);
      return kSkipped;
    }
    skiff::cap_isa(isa);
  }
  return RUN_ALL_TESTS();
}
