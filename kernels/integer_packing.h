// Lays weights out for the kernels of integer_linear.h.
#pragma once

#include "kernels/integer_linear.h"
#include "kernels/reference/integer_linear.h"
#include "platform/memory.h"
#include "platform/thread_pool.h"

namespace skiff {

enum class IntegerMethodKind { product, depthwise, winograd };

// Where everything lies within one operator's packed bytes.
class IntegerPacking {
 public:
  // `zeros` has each channel's zero point, counted as uint8. `small` keeps a weight in one byte.
  IntegerPacking(const IntegerLinearKernels& kernels, IntegerMethodKind kind,
                 const ConvGeometry& geometry, std::span<const int32_t> zeros, bool small);

  const IntegerMethod& method() const;
  bool wide() const { return wide_; }
  size_t groups() const { return groups_; }
  size_t channels() const { return channels_; }  // of each group

  // Gives zeroed bytes that may be written.
  using Allocate = FunctionRef<Blob(size_t)>;

  // `x_zero`, counted as uint8, is negative where only the run knows it.
  Blob pack(const IntegerWeights& weights, int32_t x_zero, const ThreadPool& pool,
            Allocate allocate) const;
  PackedIntegers group(const std::byte* packed, size_t index) const;

 private:
  // Begins the packed bytes.
  struct alignas(kAlignment) Header {
    uint64_t octet_bytes;  // of the weights, or 0 where they are no octets
  };
  enum Table : size_t { kStarts, kFactors, kOffsets, kColumnSums, kWeightZeros, kTables };

  void pack_channel(const IntegerWeights& weights, size_t channel, std::span<int16_t> values,
                    std::span<int16_t> arranged, int32_t x_zero, std::byte* to) const;
  Blob pack_octets(const IntegerWeights& weights, int32_t x_zero, Allocate allocate) const;
  // `sum` is that of the channel's weights less their zero point.
  void set_tables(const IntegerWeights& weights, size_t channel, uint32_t sum, int32_t x_zero,
                  std::byte* to) const;
  void arrange(std::span<const int16_t> values, std::span<int16_t> arranged) const;

  const IntegerLinearKernels& kernels_;
  IntegerMethodKind kind_;
  size_t kernel_height_, kernel_width_, depth_, groups_, channels_, padded_channels_;
  bool wide_, keeps_zeros_, one_zero_;
  size_t lane_values_;  // two or four
  size_t steps_;        // lanes of weights in a channel
  size_t group_bytes_;
};

// Whether no sum can reach the bound that the Winograd method needs.
bool suits_winograd(const ConvGeometry& geometry, const IntegerWeights& weights);

}  // namespace skiff
