#include "kernels/integer_packing.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/dispatch.h"
#include "kernels/integer_octets.h"
#include "kernels/packing.h"
#include "kernels/selection.h"
#include "platform/error.h"
#include "platform/interruption.h"

namespace skiff {
namespace {

// Where a layer multiplies in int16, up to this many weights are stored so. More stay bytes and are
// widened in each run, which then reads half as much from memory. That takes an i16_i8 row, which
// ARM lacks: there such a layer is stored as int16 whatever its size.
constexpr size_t kMostWideWeights = 128 << 10;

#if defined(__aarch64__) || defined(__arm__)
constexpr bool kIsArm = true;
#else
constexpr bool kIsArm = false;  // which spares the work and the code that no kernel here needs
#endif

// G of Winograd's F(4, 3) times 24, but for the factors that the output transform supplies.
void transform_weights(int a, int b, int c, int* to, size_t stride) {
  const int values[] = {
      6 * a, -2 * (a + b + c), -2 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 6 * c};
  for (size_t index = 0; index < 6; ++index) to[index * stride] = values[index];
}

// The sum of |weight - zero|, with both counted as uint8.
uint32_t total_distance(const uint8_t* bytes, size_t count, uint8_t flip, uint8_t zero) {
  // Compilers vectorize a sum of absolute differences best where it has no tail and two arrays.
  constexpr size_t kRun = 16;
  uint8_t zeros[kRun];
  std::memset(zeros, zero, kRun);
  size_t at = 0;
  uint32_t sum = 0;
  for (; at + kRun <= count; at += kRun) {
    int total = 0;
    for (size_t index = 0; index < kRun; ++index)
      total += std::abs(static_cast<uint8_t>(bytes[at + index] ^ flip) - zeros[index]);
    sum += static_cast<uint32_t>(total);
  }
  for (; at < count; ++at) sum += static_cast<uint32_t>(std::abs((bytes[at] ^ flip) - zero));
  return sum;
}

void widen(const uint8_t* bytes, size_t count, int32_t flip, int32_t base, int16_t* to) {
  using Bytes = uint8_t __attribute__((vector_size(8)));
  using Words = int16_t __attribute__((vector_size(16)));
  size_t at = 0;
  for (; at + sizeof(Bytes) <= count; at += sizeof(Bytes)) {
    Bytes given;
    std::memcpy(&given, bytes + at, sizeof given);
    const Words words = (__builtin_convertvector(given, Words) ^ static_cast<int16_t>(flip)) -
                        static_cast<int16_t>(base);
    std::memcpy(to + at, &words, sizeof words);
  }
  for (; at < count; ++at) to[at] = static_cast<int16_t>((bytes[at] ^ flip) - base);
}

// Stores the weights as int8, in runs of the size of a Run. A group is one run or two.
template <class Run, size_t kRuns>
void scatter_runs(const uint8_t* bytes, size_t count, int32_t flip, size_t run_stride,
                  size_t group_stride, std::byte* to) {
  constexpr size_t kGroup = kRuns * sizeof(Run);
  const auto to_signed = static_cast<uint8_t>(flip ^ 0x80);
  const uint8_t* const last = bytes + count / kGroup * kGroup;
#pragma GCC unroll 4
  for (; bytes != last; bytes += kGroup, to += group_stride) {
    for (size_t index = 0; index < kRuns; ++index) {
      Run run = 0;
      std::memcpy(&run, bytes + index * sizeof run, sizeof run);
      run ^= static_cast<Run>(to_signed * (UINT64_MAX / 255));
      std::memcpy(to + index * run_stride, &run, sizeof run);
    }
  }
  for (size_t at = 0; at < count % kGroup; ++at)
    to[at / sizeof(Run) * run_stride + at % sizeof(Run)] =
        static_cast<std::byte>(bytes[at] ^ to_signed);
}

template <class Stored, size_t Group>
void scatter(std::span<const int16_t> values, size_t member_stride, size_t step_stride,
             Stored* to) {
  for (size_t at = 0; at < values.size(); at += Group, to += step_stride) {
    for (size_t member = 0; member < Group; ++member) {
      to[member * member_stride] = static_cast<Stored>(values[at + member]);
    }
  }
}

}  // namespace

// One group being packed.
struct IntegerPacking::Job {
  const Layout& layout;
  const IntegerWeights& weights;
  int32_t x_zero;
  std::byte* to;
};

IntegerPacking::IntegerPacking(Isa isa, IntegerMethodKind kind, const ConvGeometry& geometry,
                               std::span<const int32_t> zeros, bool small)
    : kind_(kind),
      kernel_height_(static_cast<size_t>(geometry.height.kernel)),
      kernel_width_(static_cast<size_t>(geometry.width.kernel)),
      depth_(static_cast<size_t>(geometry.taps() * geometry.group_inputs())),
      groups_(kind == IntegerMethodKind::product ? static_cast<size_t>(geometry.groups) : 1),
      channels_(static_cast<size_t>(geometry.output_channels) / groups_),
      one_zero_(std::all_of(zeros.begin(), zeros.end(), [&](int32_t z) { return z == zeros[0]; })),
      is_symmetric_(one_zero_ && zeros[0] == 128) {
  const auto& depthwise = dot_product_kernels<IntegerDepthwiseKernels>(isa);
  lanes_ = depthwise.lanes;
  padded_channels_ = align_up(channels_, lanes_);
  if (kind == IntegerMethodKind::depthwise) {
    method_ = &depthwise.method;
    best_ = {nullptr, false, depthwise.quad_flip, 4, 4};
    if (!depthwise.has_quads || !is_symmetric_)
      best_ = {nullptr, true, 0, 2, depthwise.planar_pairs ? 1U : 2U};
    measure(best_);
    return;
  }
  const auto find = [&](Operands operands) { return find_integer_kernel(operands, isa); };
  const bool is_product = kind == IntegerMethodKind::product;
  const auto& linear = vector_kernels<IntegerLinearKernels>(isa);
  method_ = is_product ? &linear.product : &linear.winograd;
  const bool is_narrow = is_product && (small || channels_ * depth_ > kMostWideWeights);
  const MicroKernel* const narrow = is_narrow ? find(Operands::i16_i8) : nullptr;
  // A selective build for ARM may have neither.
  if (const MicroKernel* wide = narrow != nullptr ? narrow : find(Operands::i16_i16))
    best_ = fallback_ = layout_for(*wide);
  for (const Operands operands : {Operands::u8_i8, Operands::i8_i8}) {
    if (const MicroKernel* bytes = is_product ? find(operands) : nullptr)
      best_ = layout_for(*bytes);
  }
}

IntegerPacking::Layout IntegerPacking::layout_for(const MicroKernel& kernel) const {
  Layout layout{&kernel, kernel.operands == Operands::i16_i16,
                static_cast<uint8_t>(kernel.operands == Operands::i8_i8 ? 0x80 : 0), kernel.group,
                kernel.run};
  measure(layout);
  return layout;
}

void IntegerPacking::measure(Layout& layout) const {
  const auto padded = [&](size_t count) { return align_up(count, layout.group); };
  layout.values = padded(depth_);
  if (kind_ == IntegerMethodKind::depthwise) layout.values = kernel_width_ * padded(kernel_height_);
  if (kind_ == IntegerMethodKind::winograd) layout.values = 36 * padded(depth_ / 9);
  const size_t column_bytes = kTables * 4 + layout.values * (layout.wide ? 2 : 1);
  layout.group_bytes = align_up(checked_size(checked_multiply(
      static_cast<int64_t>(column_bytes), static_cast<int64_t>(padded_channels_))));
}

// From [taps, inputs] to the order in which the kernel reads. The gaps stay zero.
void IntegerPacking::arrange(std::span<const int16_t> values, std::span<int16_t> arranged) const {
  if (kind_ == IntegerMethodKind::depthwise) {
    const size_t column_stride = arranged.size() / kernel_width_;
    for (size_t row = 0; row < kernel_height_; ++row) {
      for (size_t column = 0; column < kernel_width_; ++column)
        arranged[column * column_stride + row] = values[row * kernel_width_ + column];
    }
  } else {
    const size_t inputs = depth_ / 9, point_stride = arranged.size() / 36;
    for (size_t input = 0; input < inputs; ++input) {
      const auto tap = [&](size_t index) { return values[index * inputs + input]; };
      int half[6][3], full[36];
      for (size_t j = 0; j < 3; ++j)
        transform_weights(tap(j), tap(3 + j), tap(6 + j), &half[0][0] + j, 3);
      for (size_t i = 0; i < 6; ++i)
        transform_weights(half[i][0], half[i][1], half[i][2], full + 6 * i, 1);
      for (size_t point = 0; point < 36; ++point) {
        arranged[point * point_stride + input] = static_cast<int16_t>(full[point]);
      }
    }
  }
}

void IntegerPacking::pack_channel(const Job& job, size_t channel, std::span<int16_t> values,
                                  std::span<int16_t> arranged) const {
  const Layout& layout = job.layout;
  const int32_t flip = job.weights.flip, zero = job.weights.zeros[channel];
  const int32_t base = layout.wide ? zero : 128;
  const uint8_t* source = job.weights.bytes + channel * depth_;
  const uint32_t sum = total_distance(source, depth_, static_cast<uint8_t>(flip), 0) -
                       static_cast<uint32_t>(depth_) * static_cast<uint32_t>(zero);
  const bool is_product = kind_ == IntegerMethodKind::product;
  if (!is_product) {
    widen(source, depth_, flip, base, values.data());
    arrange(values, arranged);
  } else if (layout.group == 2) {
    widen(source, depth_, flip, base, arranged.data());
  }

  const size_t column = channel % channels_;
  const size_t granule = method().channel_granule;
  const size_t first = column / granule * granule, lane = column % lanes_;
  const size_t group_stride = std::min(granule, padded_channels_ - first) * layout.group;
  const size_t run_stride = lanes_ * layout.run;
  const size_t at =
      first * layout.values + (column - first - lane) * layout.group + lane * layout.run;
  const size_t member_stride = layout.run == 1 ? run_stride : 1;
  std::byte* stored = job.to + kTables * 4 * padded_channels_;
  if (is_product && layout.group > 2) {
    auto scatter_bytes = scatter_runs<uint32_t, 1>;
    if (kIsArm && layout.run != 4)
      scatter_bytes = layout.run == 2 ? scatter_runs<uint16_t, 2> : scatter_runs<uint64_t, 1>;
    scatter_bytes(source, depth_, flip, run_stride, group_stride, stored + at);
  } else if (layout.wide) {
    scatter<int16_t, 2>(arranged, member_stride, group_stride,
                        reinterpret_cast<int16_t*>(stored) + at);
  } else if (layout.group == 2) {
    scatter<int8_t, 2>(arranged, member_stride, group_stride,
                       reinterpret_cast<int8_t*>(stored) + at);
  } else {
    scatter<int8_t, 4>(arranged, 1, group_stride, reinterpret_cast<int8_t*>(stored) + at);
  }

  set_tables(job, channel, sum);
}

void IntegerPacking::set_tables(const Job& job, size_t channel, uint32_t sum) const {
  const size_t column = channel % channels_;
  const int32_t x_zero = job.x_zero, zero = job.weights.zeros[channel];
  // What the kernel takes off each input on its own.
  const int32_t counted_from = kind_ == IntegerMethodKind::winograd ? 128 : job.layout.x_flip;
  const ChannelRule& rule = job.weights.rules[channel];
  const auto set = [&](Table table, auto value) {
    std::memcpy(job.to + 4 * table * padded_channels_ + sizeof value * column, &value,
                sizeof value);
  };
  const auto missing = static_cast<uint32_t>(x_zero < 0 ? 0 : x_zero - counted_from);
  set(kStarts, static_cast<uint32_t>(rule.shift) - missing * sum);
  set(kFactors, rule.factor);
  set(kOffsets, rule.offset);
  set(kColumnSums, sum);
  set(kWeightZeros, zero - 128);
  if (!kIsArm || sizeof(void*) < 8) return;
  bool is_modest = x_zero >= 0 && depth_ < 1 << 16;
  if (is_modest) {
    const int64_t total =
        total_distance(job.weights.bytes + channel * depth_, depth_,
                       static_cast<uint8_t>(job.weights.flip), static_cast<uint8_t>(zero));
    const int64_t positive = (total + static_cast<int32_t>(sum)) / 2, negative = total - positive;
    is_modest = rule.is_modest(-positive * x_zero - negative * (255 - x_zero),
                               positive * (255 - x_zero) + negative * x_zero);
  }
  set(kImmodest, static_cast<uint8_t>(is_modest ? 0 : 1));
}

// Empty where so many extra octets are needed that pairs are faster.
Blob IntegerPacking::pack_octets(const IntegerWeights& weights, int32_t x_zero,
                                 Allocate allocate) const {
  const size_t granule = method().channel_granule;
  const size_t panels = (channels_ + granule - 1) / granule;
  const size_t regular = (depth_ + 7) / 8;
  const size_t most_extras = panels * regular * 2 / 5;
  const size_t tables = sizeof(Header) + kTables * 4 * padded_channels_;
  const Buffer draft = Buffer::zeroed(tables + (panels * regular + most_extras) * 8 * granule);
  std::vector<uint32_t> first_extra{0}, positions;
  std::vector<uint32_t> sums(granule);
  int8_t* end = draft.as<int8_t>() + tables;
  for (size_t first = 0; first < channels_; first += granule) {
    check_interruption();  // a panel begins where the last one ends, so there is one thread
    const size_t count = std::min(granule, channels_ - first);
    const size_t columns = align_up(count, lanes_);
    const OctetPanel panel{weights.bytes + first * depth_, weights.flip,
                           weights.zeros.subspan(first, count), depth_, columns};
    const size_t before = positions.size();
    // The panels so far may be worse than the average, but not by much.
    const size_t allowed = std::min(most_extras, (first_extra.size() + 2) * regular / 2);
    if (!write_octets(panel, allowed, end, positions, sums.data())) return {};
    end += (regular + positions.size() - before) * 8 * columns;
    first_extra.push_back(static_cast<uint32_t>(positions.size()));
    for (size_t index = 0; index < count; ++index) {
      set_tables({best_, weights, x_zero, draft.data() + sizeof(Header)}, first + index,
                 sums[index]);
    }
  }
  const auto used = static_cast<size_t>(end - draft.as<int8_t>());
  draft.as<Header>()->octet_bytes = used - tables;
  first_extra.insert(first_extra.end(), positions.begin(), positions.end());
  Blob packed = allocate(used + first_extra.size() * sizeof(uint32_t));
  auto* to = const_cast<std::byte*>(packed.data);
  std::memcpy(to, draft.data(), used);
  std::memcpy(to + used, first_extra.data(), packed.size - used);
  return packed;
}

Blob IntegerPacking::pack(const IntegerWeights& weights, int32_t x_zero, const ThreadPool& pool,
                          Allocate allocate) const {
  const WeightLimit limit = best_.kernel != nullptr ? best_.kernel->limit : WeightLimit::none;
  if (!kIsArm && limit == WeightLimit::octets && groups_ == 1) {
    if (Blob octets = pack_octets(weights, x_zero, allocate); octets.size != 0) return octets;
  }
  // On ARM without the dot product, one pair of -128 moves the whole layer to int16, which doubles
  // its packed weights. Weights that are quantized to [-127, 127] never cause that.
  const bool is_fallback =
      limit == WeightLimit::octets ||
      (kIsArm && limit == WeightLimit::no_two_lowest &&
       has_two_lowest({weights.bytes, groups_ * channels_ * depth_}, weights.flip, depth_));
  if (kIsArm && is_fallback) use(Component::int16_products);
  const Layout& layout = is_fallback ? fallback_ : best_;
  Blob packed = allocate(sizeof(Header) +
                         checked_size(checked_multiply(static_cast<int64_t>(groups_),
                                                       static_cast<int64_t>(layout.group_bytes))));
  auto* const header = const_cast<Header*>(packed.as<Header>());
  header->is_fallback = is_fallback;
  auto* const to = reinterpret_cast<std::byte*>(header + 1);
  // Whole panels, so that no two threads write to one cache line.
  const size_t granule = method().channel_granule, all = groups_ * channels_;
  const auto pack_panels = [&](size_t begin, size_t end, size_t) {
    std::vector<int16_t> values(depth_), arranged(layout.values);
    for (size_t channel = begin * granule; channel < std::min(end * granule, all); ++channel) {
      pack_channel({layout, weights, x_zero, to + channel / channels_ * layout.group_bytes},
                   channel, values, arranged);
    }
  };
  pack_in_ranges(pool, (all + granule - 1) / granule, packed.size, pack_panels);
  return packed;
}

PackedIntegers IntegerPacking::group(const std::byte* packed, size_t index) const {
  const auto& header = *reinterpret_cast<const Header*>(packed);
  const Layout& layout = header.is_fallback ? fallback_ : best_;
  const auto table = [&](Table which) -> const void* {
    return packed + sizeof(Header) + index * layout.group_bytes + 4 * which * padded_channels_;
  };
  const bool keeps_zeros = !layout.wide && !is_symmetric_ && header.octet_bytes == 0;
  PackedIntegers result{
      .kernel = layout.kernel,
      .weights = table(kTables),
      .starts = static_cast<const uint32_t*>(table(kStarts)),
      .factors = static_cast<const float*>(table(kFactors)),
      .offsets = static_cast<const float*>(table(kOffsets)),
      .column_sums = static_cast<const uint32_t*>(table(kColumnSums)),
      .weight_zeros = keeps_zeros ? static_cast<const uint32_t*>(table(kWeightZeros)) : nullptr,
      .immodest = static_cast<const uint8_t*>(table(kImmodest)),
      .x_flip = layout.x_flip,
      .one_weight_zero = one_zero_,
      .wide = layout.wide};
  if (header.octet_bytes != 0) {
    const auto* index_table = static_cast<const uint32_t*>(table(kTables)) + header.octet_bytes / 4;
    const size_t granule = method().channel_granule;
    result.octets = {index_table, index_table + (channels_ + granule - 1) / granule + 1};
  }
  return result;
}

bool has_two_lowest(std::span<const uint8_t> weights, int32_t flip, size_t depth) {
  const uint8_t* const end = weights.data() + weights.size();
  for (const uint8_t* at = weights.data();; ++at) {
    at = static_cast<const uint8_t*>(std::memchr(at, flip, static_cast<size_t>(end - at)));
    if (at == nullptr || end - at <= 2) return false;
    if (at[2] == flip && static_cast<size_t>(at - weights.data()) % depth % 4 < 2) return true;
  }
}

bool suits_winograd(const ConvGeometry& geometry, const IntegerWeights& weights) {
  const auto depth = static_cast<size_t>(geometry.taps() * geometry.group_inputs());
  if (depth > UINT32_MAX / 255) return false;
  const uint8_t* next = weights.bytes;
  for (const int32_t zero : weights.zeros) {
    const int64_t total =
        total_distance(next, depth, static_cast<uint8_t>(weights.flip), static_cast<uint8_t>(zero));
    next += depth;
    if (128 * total >= int64_t{1} << 25) return false;
  }
  return true;
}

}  // namespace skiff
