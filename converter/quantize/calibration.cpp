#include "converter/quantize/calibration.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace skiff {
namespace {

constexpr int kSteps = 255;

Quantization parameters_for(Range range) {
  const double step = (range.high - range.low) / kSteps;
  // A tensor that was always zero may have any scale, and one of the usual order upsets no kernel.
  const float scale = step >= FLT_MIN ? static_cast<float>(step) : 1.F / kSteps;
  const double zero_point =
      std::clamp<double>(std::round(-range.low / scale), 0, kSteps) + INT8_MIN;
  return {{scale}, {static_cast<int32_t>(zero_point)}};
}

class Statistics {
 public:
  Range range() const { return range_; }

  // Returns whether all are finite.
  bool widen(std::span<const float> values) {
    float low = 0, high = 0;
    bool finite = true;
    for (const float value : values) {
      low = std::min(low, value);
      high = std::max(high, value);
      finite = finite && std::isfinite(value);
    }
    range_ = {std::min<double>(range_.low, low), std::max<double>(range_.high, high)};
    return finite;
  }

  void narrow(const Saturation& saturation, TensorId id) {
    range_ = saturation.useful_part(id, range_);
  }

  // Zeros, which a ReLU gives in masses, have no error in any range.
  void count(std::span<const float> values) {
    if (range_.low == range_.high) return;
    bins_.resize(kBins);
    const double per_unit = kBins / (range_.high - range_.low);
    for (const float value : values) {
      const double place = (value - range_.low) * per_unit;
      bins_[place > 0 ? static_cast<size_t>(std::min(place, kBins - 1.0)) : 0] +=
          value != 0 ? 1 : 0;
    }
  }

  // Moves one end at a time.
  Range with_least_error() const {
    constexpr int kTrials = 128;
    Range best = range_;
    double least = error_of(best);
    for (double Range::*end : {&Range::high, &Range::low, &Range::high}) {
      for (int trial = 1; trial <= kTrials && range_.*end != 0; ++trial) {
        Range range = best;
        range.*end = range_.*end * trial / kTrials;
        const double error = error_of(range);
        if (error >= least) continue;
        least = error;
        best = range;
      }
    }
    return best;
  }

 private:
  static constexpr int kBins = 2048;

  double error_of(Range range) const {
    const double step = (range.high - range.low) / kSteps;
    const double width = (range_.high - range_.low) / kBins;
    double total = 0;
    for (size_t bin = 0; bin < bins_.size(); ++bin) {
      const double value = range_.low + (static_cast<double>(bin) + 0.5) * width;
      const double cut = value - std::clamp(value, range.low, range.high);
      total += static_cast<double>(bins_[bin]) * (cut * cut + step * step / 12);
    }
    return total;
  }

  Range range_;
  std::vector<int64_t> bins_;
};

// Empty where a branch that was not taken would have given it.
std::span<const float> values_of(const TensorView& output) {
  return {output.as<float>(), output.data != nullptr ? static_cast<size_t>(output.elements()) : 0};
}

}  // namespace

std::vector<TensorId> range_sources(const Regions& regions) {
  std::vector<TensorId> ids;
  for (TensorId id = 0; id < std::ssize(regions.range_source); ++id) {
    if (regions.range_source[id] == id) ids.push_back(id);
  }
  return ids;
}

std::map<TensorId, Calibrated> calibrate(Session& session, const FloatGraph& model,
                                         const Regions& regions, const std::vector<Sample>& samples,
                                         RangeRule rule, const Progress& progress) {
  const std::vector<TensorId> ids = range_sources(regions);
  std::vector<Statistics> statistics(ids.size());
  const size_t passes = rule == RangeRule::least_error ? 2 : 1;
  for (size_t run = 0; run < passes * samples.size(); ++run) {
    const Sample& sample = samples[run % samples.size()];
    sample.feed(session);
    session.run();
    for (size_t i = 0; i < ids.size(); ++i) {
      const std::span<const float> values = values_of(session.output(i));
      if (run >= samples.size()) {
        // A model's results are often read for their extremes, so those are never cut.
        if (regions.feeds_a_layer[ids[i]]) statistics[i].count(values);
      } else if (!statistics[i].widen(values)) {
        fail(Status::run_failed, sample.name, ": tensor ", Quoted{session.declared_output(i).name},
             " is not finite, so it cannot be quantized");
      }
    }
    if (run + 1 == samples.size()) {
      const Saturation saturation(model);
      for (size_t i = 0; i < ids.size(); ++i) statistics[i].narrow(saturation, ids[i]);
    }
    if (progress) progress("calibrating", run + 1, passes * samples.size());
  }
  std::map<TensorId, Calibrated> parameters;
  for (size_t i = 0; i < ids.size(); ++i) {
    parameters[ids[i]] = {parameters_for(statistics[i].with_least_error()), statistics[i].range()};
  }
  return parameters;
}

}  // namespace skiff
