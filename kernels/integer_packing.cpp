#include "kernels/integer_packing.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/integer_octets.h"
#include "kernels/packing.h"
#include "platform/error.h"
#include "platform/interruption.h"

namespace skiff {
namespace {

// Up to this many weights are stored as the int16 that a kernel without quads multiplies. More are
// widened in each run, which then reads half as much from memory.
constexpr size_t kMostWideWeights = 128 << 10;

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

// Stores the weights as int8, four to a lane.
void scatter_quads(const uint8_t* bytes, size_t count, int32_t flip, size_t step_stride,
                   std::byte* to) {
  const auto to_signed = static_cast<uint32_t>(flip ^ 0x80);
  const uint8_t* const last = bytes + count / 4 * 4;
#pragma GCC unroll 4
  for (; bytes != last; bytes += 4, to += step_stride) {
    uint32_t quad = 0;
    std::memcpy(&quad, bytes, 4);
    quad ^= to_signed * 0x01010101;
    std::memcpy(to, &quad, 4);
  }
  for (size_t at = 0; at < count % 4; ++at) to[at] = static_cast<std::byte>(bytes[at] ^ to_signed);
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

IntegerPacking::IntegerPacking(const IntegerLinearKernels& kernels, IntegerMethodKind kind,
                               const ConvGeometry& geometry, std::span<const int32_t> zeros,
                               bool small)
    : kernels_(kernels),
      kind_(kind),
      kernel_height_(static_cast<size_t>(geometry.height.kernel)),
      kernel_width_(static_cast<size_t>(geometry.width.kernel)),
      depth_(static_cast<size_t>(geometry.taps() * geometry.group_inputs())),
      groups_(kind == IntegerMethodKind::product ? static_cast<size_t>(geometry.groups) : 1),
      channels_(static_cast<size_t>(geometry.output_channels) / groups_),
      padded_channels_(align_up(channels_, kernels.lanes)),
      one_zero_(std::all_of(zeros.begin(), zeros.end(), [&](int32_t z) { return z == zeros[0]; })) {
  const bool symmetric = one_zero_ && zeros[0] == 128;
  if (kind == IntegerMethodKind::product) {
    wide_ = !kernels.has_quads && !small && channels_ * depth_ <= kMostWideWeights;
  } else {
    wide_ = !kernels.has_quads || !symmetric || kind == IntegerMethodKind::winograd;
  }
  keeps_zeros_ = !wide_ && !symmetric;
  lane_values_ = kernels.has_quads && !wide_ ? 4 : 2;
  const auto lanes_for = [&](size_t count) { return (count + lane_values_ - 1) / lane_values_; };
  steps_ = lanes_for(depth_);
  if (kind == IntegerMethodKind::depthwise) steps_ = kernel_width_ * lanes_for(kernel_height_);
  if (kind == IntegerMethodKind::winograd) steps_ = 36 * lanes_for(depth_ / 9);
  const size_t column_bytes = kTables * 4 + steps_ * lane_values_ * (wide_ ? 2 : 1);
  group_bytes_ = align_up(checked_size(checked_multiply(static_cast<int64_t>(column_bytes),
                                                        static_cast<int64_t>(padded_channels_))));
}

const IntegerMethod& IntegerPacking::method() const {
  if (kind_ == IntegerMethodKind::depthwise) return kernels_.depthwise;
  return kind_ == IntegerMethodKind::winograd ? kernels_.winograd : kernels_.product;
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

void IntegerPacking::pack_channel(const IntegerWeights& weights, size_t channel,
                                  std::span<int16_t> values, std::span<int16_t> arranged,
                                  int32_t x_zero, std::byte* to) const {
  const int32_t zero = weights.zeros[channel];
  const int32_t base = wide_ ? zero : 128;
  const uint8_t* source = weights.bytes + channel * depth_;
  const uint32_t sum = total_distance(source, depth_, static_cast<uint8_t>(weights.flip), 0) -
                       static_cast<uint32_t>(depth_) * static_cast<uint32_t>(zero);
  const bool is_product = kind_ == IntegerMethodKind::product;
  if (!is_product) {
    widen(source, depth_, weights.flip, base, values.data());
    arrange(values, arranged);
  } else if (lane_values_ == 2) {
    widen(source, depth_, weights.flip, base, arranged.data());
  }

  const size_t column = channel % channels_;
  const size_t granule = method().channel_granule;
  const size_t first = column / granule * granule;
  const size_t step_stride = std::min(granule, padded_channels_ - first) * lane_values_;
  const size_t lane = column % kernels_.lanes;
  const bool planar = kernels_.planar_pairs && lane_values_ == 2;
  const size_t at = first * arranged.size() + (column - first - lane) * lane_values_ +
                    lane * (planar ? 1 : lane_values_);
  const size_t member_stride = planar ? kernels_.lanes : 1;
  std::byte* stored = to + kTables * 4 * padded_channels_;
  if (is_product && lane_values_ == 4) {
    scatter_quads(source, depth_, weights.flip, step_stride, stored + at);
  } else if (wide_) {
    scatter<int16_t, 2>(arranged, member_stride, step_stride,
                        reinterpret_cast<int16_t*>(stored) + at);
  } else if (lane_values_ == 2) {
    scatter<int8_t, 2>(arranged, member_stride, step_stride,
                       reinterpret_cast<int8_t*>(stored) + at);
  } else {
    scatter<int8_t, 4>(arranged, 1, step_stride, reinterpret_cast<int8_t*>(stored) + at);
  }

  set_tables(weights, channel, sum, x_zero, to);
}

void IntegerPacking::set_tables(const IntegerWeights& weights, size_t channel, uint32_t sum,
                                int32_t x_zero, std::byte* to) const {
  const size_t column = channel % channels_;
  // What the kernel takes off each input on its own.
  int32_t counted_from = lane_values_ == 4 ? kernels_.quad_flip : 0;
  if (kind_ == IntegerMethodKind::winograd) counted_from = 128;
  const ChannelRule& rule = weights.rules[channel];
  const auto set = [&](Table table, auto value) {
    std::memcpy(to + 4 * (table * padded_channels_ + column), &value, 4);
  };
  const auto missing = static_cast<uint32_t>(x_zero < 0 ? 0 : x_zero - counted_from);
  set(kStarts, static_cast<uint32_t>(rule.shift) - missing * sum);
  set(kFactors, rule.factor);
  set(kOffsets, rule.offset);
  set(kColumnSums, sum);
  set(kWeightZeros, weights.zeros[channel] - 128);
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
    const size_t columns = align_up(count, kernels_.lanes);
    const OctetPanel panel{weights.bytes + first * depth_, weights.flip,
                           weights.zeros.subspan(first, count), depth_, columns};
    const size_t before = positions.size();
    // The panels so far may be worse than the average, but not by much.
    const size_t allowed = std::min(most_extras, (first_extra.size() + 2) * regular / 2);
    if (!write_octets(panel, allowed, end, positions, sums.data())) return {};
    end += (regular + positions.size() - before) * 8 * columns;
    first_extra.push_back(static_cast<uint32_t>(positions.size()));
    for (size_t index = 0; index < count; ++index) {
      set_tables(weights, first + index, sums[index], x_zero, draft.data() + sizeof(Header));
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
  if (kernels_.has_octets && kind_ == IntegerMethodKind::product && groups_ == 1) {
    if (Blob octets = pack_octets(weights, x_zero, allocate); octets.size != 0) return octets;
  }
  Blob packed =
      allocate(sizeof(Header) + checked_size(checked_multiply(static_cast<int64_t>(groups_),
                                                              static_cast<int64_t>(group_bytes_))));
  std::byte* to = const_cast<std::byte*>(packed.data) + sizeof(Header);
  // Whole panels, so that no two threads write to one cache line.
  const size_t granule = method().channel_granule, all = groups_ * channels_;
  const auto pack_panels = [&](size_t begin, size_t end, size_t) {
    std::vector<int16_t> values(depth_), arranged(steps_ * lane_values_);
    for (size_t channel = begin * granule; channel < std::min(end * granule, all); ++channel) {
      pack_channel(weights, channel, values, arranged, x_zero,
                   to + channel / channels_ * group_bytes_);
    }
  };
  pack_in_ranges(pool, (all + granule - 1) / granule, packed.size, pack_panels);
  return packed;
}

PackedIntegers IntegerPacking::group(const std::byte* packed, size_t index) const {
  const auto table = [&](Table which) -> const void* {
    return packed + sizeof(Header) + index * group_bytes_ + 4 * which * padded_channels_;
  };
  PackedIntegers result{
      .weights = table(kTables),
      .starts = static_cast<const uint32_t*>(table(kStarts)),
      .factors = static_cast<const float*>(table(kFactors)),
      .offsets = static_cast<const float*>(table(kOffsets)),
      .column_sums = static_cast<const uint32_t*>(table(kColumnSums)),
      .weight_zeros = keeps_zeros_ ? static_cast<const uint32_t*>(table(kWeightZeros)) : nullptr,
      .one_weight_zero = one_zero_,
      .wide = wide_};
  if (const uint64_t bytes = reinterpret_cast<const Header*>(packed)->octet_bytes; bytes != 0) {
    const auto* index_table = static_cast<const uint32_t*>(table(kTables)) + bytes / 4;
    const size_t granule = method().channel_granule;
    result.octets = {index_table, index_table + (channels_ + granule - 1) / granule + 1};
    result.weight_zeros = nullptr;
    result.wide = false;
  }
  return result;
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
