// Rows do not depend on each other, so they are the lanes of every loop here, and a panel of them
// is held transposed.
#include "converter/quantize/blocks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/element_type.h"

namespace skiff {
namespace {

constexpr size_t kPanelRows = 96;
using Lanes = std::array<float, kPanelRows>;

// A block's extreme value lies this many steps below zero: the scale's sign puts it on the side
// that has one step more. The first wins a tie.
constexpr float kStepsOf4Bits[] = {8,    7,    6.6F, 6.8F, 7.2F, 7.4F, 7.6F, 7.8F,
                                   8.2F, 8.4F, 8.6F, 8.8F, 9,    9.2F, 9.4F};
constexpr float kStepsOf8Bits = 127;

// A trial of a scale carries errors on only within this many weights, or large blocks would be
// slow.
constexpr size_t kTrialReach = 32;

class PanelRounder {
 public:
  PanelRounder(const MatrixView& weights, const ErrorFeedback* feedback, const BlockMatrix& result)
      : weights_(weights),
        feedback_(feedback),
        result_(result),
        lowest_(result.bits == 4 ? -8 : -127),
        highest_(result.bits == 4 ? 7 : 127),
        carried_(feedback != nullptr ? result.depth : 0),
        original_(result.block),
        wanted_(result.block),
        errors_(result.block),
        levels_(result.block) {}

  void round(size_t first_row) {
    const size_t block = result_.block, rows = std::min(kPanelRows, result_.rows - first_row);
    std::fill(carried_.begin(), carried_.end(), Lanes{});
    for (start_ = result_.depth; start_ != 0;) {
      start_ -= block;
      for (size_t i = 0; i < block; ++i) {
        for (size_t r = 0; r < kPanelRows; ++r) {
          original_[i][r] = r < rows ? weights_(first_row + r, channel(i)) : 0;
        }
      }
      find_wanted();
      const Lanes scales = best_scales();
      round_block(scales, block);
      store(scales, first_row, rows);
      if (feedback_ != nullptr) carry_on(scales);
    }
  }

 private:
  size_t channel(size_t i) const {
    return feedback_ != nullptr ? feedback_->order[start_ + i] : start_ + i;
  }

  // Adds what weight `i` of the block takes over from those after it, up to `end`.
  void add_feedback(Lanes& sum, size_t i, size_t end) const {
    constexpr size_t kHeld = 32;  // in registers
    const float* const shares = &feedback_->shares[(start_ + i) * result_.depth + start_];
    for (size_t first = 0; first < kPanelRows; first += kHeld) {
      float part[kHeld];
      for (size_t r = 0; r < kHeld; ++r) part[r] = sum[first + r];
      for (size_t j = i + 1; j < end; ++j) {
#pragma GCC unroll 32
        for (size_t r = 0; r < kHeld; ++r) part[r] += shares[j] * errors_[j][first + r];
      }
      for (size_t r = 0; r < kHeld; ++r) sum[first + r] = part[r];
    }
  }

  // The values that would best make up for the blocks already rounded.
  void find_wanted() {
    wanted_ = original_;
    for (size_t i = result_.block; feedback_ != nullptr && i-- > 0;) {
      Lanes change = carried_[start_ + i];
      add_feedback(change, i, result_.block);
      for (size_t r = 0; r < kPanelRows; ++r) {
        wanted_[i][r] += change[r];
        errors_[i][r] = -change[r];
      }
    }
  }

  // Sets the levels, and returns each row's cost.
  Lanes round_block(Lanes scales, size_t reach) {
    constexpr float kRounder = 0x1.8p23F;  // a sum with this has no fraction
    const float lowest = lowest_, highest = highest_;
    Lanes inverses, costs{};
    for (size_t r = 0; r < kPanelRows; ++r) inverses[r] = scales[r] != 0 ? 1 / scales[r] : 0;
    for (size_t i = result_.block; i-- > 0;) {
      const Lanes wanted = wanted_[i];
      Lanes target = wanted, levels, errors;
      float cost = 1;
      if (feedback_ != nullptr) {
        add_feedback(target, i, std::min(result_.block, (i / reach + 1) * reach));
        cost = feedback_->costs[start_ + i];
      }
      for (size_t r = 0; r < kPanelRows; ++r) {
        levels[r] =
            std::min(highest, std::max(lowest, target[r] * inverses[r] + kRounder - kRounder));
      }
      for (size_t r = 0; r < kPanelRows; ++r) {
        const float value = levels[r] * scales[r], miss = target[r] - value;
        errors[r] = wanted[r] - value;
        costs[r] += cost * miss * miss;
      }
      levels_[i] = levels;
      errors_[i] = errors;
    }
    return costs;
  }

  Lanes best_scales() {
    Lanes extremes{}, best{}, least;
    for (const Lanes& values : wanted_) {
      for (size_t r = 0; r < kPanelRows; ++r) {
        extremes[r] = std::abs(values[r]) > std::abs(extremes[r]) ? values[r] : extremes[r];
      }
    }
    const auto scales_for = [&](float steps) {
      Lanes scales;
      for (size_t r = 0; r < kPanelRows; ++r) {
        scales[r] = half_to_float(float_to_half(-extremes[r] / steps));
      }
      return scales;
    };
    if (result_.bits == 8) return scales_for(kStepsOf8Bits);
    least.fill(INFINITY);
    for (const float steps : kStepsOf4Bits) {
      const Lanes scales = scales_for(steps), costs = round_block(scales, kTrialReach);
      for (size_t r = 0; r < kPanelRows; ++r) {
        if (!(costs[r] < least[r])) continue;
        least[r] = costs[r];
        best[r] = scales[r];
      }
    }
    return best;
  }

  void store(const Lanes& scales, size_t first_row, size_t rows) const {
    const size_t block = result_.block;
    auto* const bytes = result_.values.as<uint8_t>();
    for (size_t r = 0; r < rows; ++r) {
      const size_t row_start = (first_row + r) * result_.depth;
      const size_t block_index = (row_start + channel(0)) / block;
      result_.scales.as<uint16_t>()[block_index] = float_to_half(scales[r]);
      if (result_.bits == 4) std::fill_n(bytes + block_index * block / 2, block / 2, 0);
      for (size_t i = 0; i < block; ++i) {
        const size_t place = row_start + channel(i);
        const auto level = static_cast<uint8_t>(static_cast<int>(levels_[i][r]));
        if (result_.bits == 8) {
          bytes[place] = level;
        } else {
          bytes[place / 2] |= static_cast<uint8_t>((level & 15) << place % 2 * 4);
        }
      }
    }
  }

  void carry_on(const Lanes& scales) {
    const size_t block = result_.block, depth = result_.depth;
    for (size_t i = 0; i < block; ++i) {
      for (size_t r = 0; r < kPanelRows; ++r) {
        errors_[i][r] = original_[i][r] - levels_[i][r] * scales[r];
      }
    }
    add_product(dense(feedback_->shares.data(), depth, depth).part(0, start_, start_, block),
                dense(errors_[0].data(), block, kPanelRows), carried_[0].data(), kPanelRows,
                scratch_);
  }

  const MatrixView& weights_;
  const ErrorFeedback* feedback_;
  const BlockMatrix& result_;
  float lowest_, highest_;
  std::vector<Lanes> carried_;  // to each weight, from the blocks after its own
  // The present block.
  size_t start_ = 0;
  std::vector<Lanes> original_, wanted_, errors_, levels_;
  std::vector<float> scratch_;
};

}  // namespace

BlockMatrix::BlockMatrix(size_t row_count, size_t row_length, size_t block_size, int value_bits)
    : rows(row_count),
      depth(row_length),
      block(block_size),
      bits(value_bits),
      values(rows * depth / (bits == 4 ? 2 : 1)),
      scales(rows * depth / block * sizeof(uint16_t)) {}

void BlockMatrix::expand_row(size_t row, float* to) const {
  for (size_t place = row * depth; place < (row + 1) * depth;) {
    const float scale = half_to_float(scales.as<uint16_t>()[place / block]);
    for (const size_t end = place + block; place < end; ++place) {
      const int level = bits == 8
                            ? int{values.as<int8_t>()[place]}
                            : ((values.as<uint8_t>()[place / 2] >> place % 2 * 4 & 15) ^ 8) - 8;
      *to++ = scale * static_cast<float>(level);
    }
  }
}

BlockMatrix round_in_blocks(const MatrixView& weights, size_t block, int bits,
                            const ErrorFeedback* feedback, const ThreadPool& pool) {
  constexpr double kWorkForEachWeight = 1000;
  BlockMatrix result(weights.rows, weights.columns, block, bits);
  std::vector<PanelRounder> rounders(static_cast<size_t>(pool.threads()),
                                     PanelRounder(weights, feedback, result));
  pool.for_each((weights.rows + kPanelRows - 1) / kPanelRows,
                kWorkForEachWeight * static_cast<double>(weights.rows * weights.columns),
                [&](size_t panel, size_t thread) { rounders[thread].round(panel * kPanelRows); });
  return result;
}

}  // namespace skiff
