// Four float lanes, which every instruction set has. Part of vector.h.
#pragma once

#include <cstddef>
#include <cstdint>

#define SKIFF_INLINE [[gnu::always_inline]] inline

namespace skiff::SKIFF_ISA {

using Quad = float __attribute__((vector_size(16)));

template <class V>
SKIFF_INLINE V load_as(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
SKIFF_INLINE void store_as(void* to, V value) {
  __builtin_memcpy(to, &value, sizeof value);
}

// Up to four lanes; the others are 0.
SKIFF_INLINE Quad load_quad(const float* from, size_t count) {
  if (count >= 4) return load_as<Quad>(from);
  Quad value{};
  if (count >= 1) value[0] = from[0];
  if (count >= 2) value[1] = from[1];
  if (count >= 3) value[2] = from[2];
  return value;
}

SKIFF_INLINE void store_quad(float* to, Quad value, size_t count) {
  if (count >= 4) return store_as(to, value);
  if (count >= 1) to[0] = value[0];
  if (count >= 2) to[1] = value[1];
  if (count >= 3) to[2] = value[2];
}

}  // namespace skiff::SKIFF_ISA
