#include "kernels/packing.h"

#include <algorithm>

#include "platform/interruption.h"

namespace skiff {

void pack_in_ranges(const ThreadPool& pool, size_t count, size_t bytes,
                    FunctionRef<void(size_t, size_t, size_t)> pack) {
  constexpr size_t kBytesPerRange = 256 << 10;
  constexpr double kWorkPerByte = 8;  // in multiply-adds; most of it goes to page faults
  const size_t ranges = std::min(count, bytes / kBytesPerRange + 1);
  const auto start = [&](size_t range) {
    return static_cast<size_t>(uint64_t{count} * range / ranges);
  };
  pool.for_each(ranges, kWorkPerByte * static_cast<double>(bytes),
                [&](size_t range, size_t thread) {
                  check_interruption();
                  pack(start(range), start(range + 1), thread);
                });
}

}  // namespace skiff
