// Built once for each target, which SKIFF_FUZZ_TARGET names.
#include "test/fuzz/targets/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace skiff;
  static const fuzz::Target target = fuzz::find_target(SKIFF_FUZZ_TARGET);
  target({reinterpret_cast<const std::byte*>(data), size}, fuzz::small_limits());
  return 0;
}
