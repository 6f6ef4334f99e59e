// Arithmetic below float32, as far as the active instruction set allows it.
#pragma once

namespace skiff {

bool has_bfloat16_products();
bool has_float16_arithmetic();

}  // namespace skiff
