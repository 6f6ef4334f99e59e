// Lays weights out for the kernels of integer_linear.h.
#pragma once

#include "kernels/integer_linear.h"
#include "kernels/reference/integer_linear.h"
#include "platform/memory.h"
#include "platform/thread_pool.h"

namespace skiff {

enum class IntegerMethodKind { product, depthwise, winograd };

// Chooses the micro-kernel for one operator, and knows where everything lies in its packed bytes.
class IntegerPacking {
 public:
  // `zeros` has each channel's zero point, counted as uint8. `small` keeps a weight in one byte
  // where the table has a row for that. ARM has none for weights that break a row's WeightLimit, so
  // such a layer takes two bytes for each.
  IntegerPacking(Isa isa, IntegerMethodKind kind, const ConvGeometry& geometry,
                 std::span<const int32_t> zeros, bool small);

  const IntegerMethod& method() const { return *method_; }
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
    bool is_fallback;
  };
  enum Table : size_t {
    kStarts,
    kFactors,
    kOffsets,
    kColumnSums,
    kWeightZeros,
    kImmodest,
    kTables
  };

  // How one kernel wants the weights.
  struct Layout {
    const MicroKernel* kernel = nullptr;
    bool wide = false;
    uint8_t x_flip = 0;
    size_t group = 0, run = 0;  // as in MicroKernel
    size_t values = 0;          // of a channel, with padding
    size_t group_bytes = 0;
  };
  struct Job;

  Layout layout_for(const MicroKernel& kernel) const;
  void measure(Layout& layout) const;
  void pack_channel(const Job& job, size_t channel, std::span<int16_t> values,
                    std::span<int16_t> arranged) const;
  Blob pack_octets(const IntegerWeights& weights, int32_t x_zero, Allocate allocate) const;
  // `sum` is that of the channel's weights less their zero point.
  void set_tables(const Job& job, size_t channel, uint32_t sum) const;
  void arrange(std::span<const int16_t> values, std::span<int16_t> arranged) const;

  IntegerMethodKind kind_;
  const IntegerMethod* method_;
  size_t kernel_height_, kernel_width_, depth_, groups_, channels_, lanes_, padded_channels_;
  bool one_zero_, is_symmetric_;
  Layout best_, fallback_;  // the second is for weights beyond the first one's limit
};

// Whether rows of `depth` weights break WeightLimit::no_two_lowest. `flip` is as in IntegerWeights.
bool has_two_lowest(std::span<const uint8_t> weights, int32_t flip, size_t depth);

// Whether no sum can reach the bound that the Winograd method needs.
bool suits_winograd(const ConvGeometry& geometry, const IntegerWeights& weights);

}  // namespace skiff
