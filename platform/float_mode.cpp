#include "platform/float_mode.h"

#if defined(__SSE2__)
#include <xmmintrin.h>
#endif

namespace skiff {
namespace {

size_t read_float_mode() {
  size_t mode = 0;
#if defined(__SSE2__)
  mode = _mm_getcsr();
#elif defined(__aarch64__)
  asm volatile("mrs %0, fpcr" : "=r"(mode));
#elif defined(__arm__)
  asm volatile("vmrs %0, fpscr" : "=r"(mode));
#endif
  return mode;
}

void write_float_mode([[maybe_unused]] size_t mode) {
#if defined(__SSE2__)
  _mm_setcsr(static_cast<unsigned>(mode));
#elif defined(__aarch64__)
  asm volatile("msr fpcr, %0" : : "r"(mode));
#elif defined(__arm__)
  asm volatile("vmsr fpscr, %0" : : "r"(mode));
#endif
}

#if defined(__SSE2__)
constexpr size_t kFlushDenormals = 0x8040;  // FTZ and DAZ
#else
constexpr size_t kFlushDenormals = size_t{1} << 24;  // FZ
#endif

size_t with_flushing(size_t mode, bool flushes) {
  return flushes ? mode | kFlushDenormals : mode & ~kFlushDenormals;
}

}  // namespace

FloatMode::FloatMode(bool flushes) : saved_(read_float_mode()), flushes_(flushes) {
  if (with_flushing(saved_, flushes) != saved_) write_float_mode(with_flushing(saved_, flushes));
}

FloatMode::~FloatMode() {
  if (with_flushing(saved_, flushes_) != saved_) write_float_mode(saved_);
}

void FloatMode::change() {
  flushes_ = !flushes_;
  write_float_mode(with_flushing(saved_, flushes_));
}

bool denormals_are_flushed() { return (read_float_mode() & kFlushDenormals) != 0; }

}  // namespace skiff
