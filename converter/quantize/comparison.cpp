#include "converter/quantize/comparison.h"

#include <algorithm>
#include <cmath>

#include "platform/clock.h"

namespace skiff {
namespace {

int64_t best_class(const TensorView& scores) {
  int64_t best = 0;
  for (int64_t i = 1; i < scores.shape[1]; ++i) {
    if (scores.real(i) > scores.real(best)) best = i;
  }
  return best;
}

// Both outputs at one place. The same infinity in both, as in masked scores, counts for nothing.
std::pair<double, double> values_at(const TensorView& expected, const TensorView& actual,
                                    int64_t i) {
  const double a = expected.real(i), b = actual.real(i);
  return a == b && std::isinf(a) ? std::pair(0.0, 0.0) : std::pair(a, b);
}

// std::max would pass over a NaN.
double nan_as_worst(double error) { return std::isnan(error) ? INFINITY : error; }

void accumulate(ChannelSums& channels, const TensorView& expected, const TensorView& actual) {
  const auto count = static_cast<size_t>(expected.shape[channels.axis]);
  if (channels.values != 0 && channels.signal.size() != count) channels.varies = true;
  if (channels.varies) return;
  channels.signal.resize(count);
  channels.noise.resize(count);
  const int64_t inner = expected.shape.product(channels.axis + 1, expected.rank());
  for (int64_t i = 0, end = expected.elements(); i < end; ++i) {
    const size_t channel = static_cast<size_t>(i / inner) % count;
    const auto [a, b] = values_at(expected, actual, i);
    channels.signal[channel] += a * a;
    channels.noise[channel] += (a - b) * (a - b);
  }
  channels.values += expected.elements() / static_cast<int64_t>(count);
}

// How far the channels' sizes differ: the logarithm of their mean over their geometric mean.
std::optional<double> unevenness(const ChannelSums& channels) {
  double sum = 0, logarithms = 0, count = 0;
  for (const double signal : channels.signal) {
    if (!(signal > 0)) continue;
    sum += signal;
    logarithms += std::log(signal);
    ++count;
  }
  if (count < 2) return {};
  return std::log(sum / count) - logarithms / count;
}

void accumulate(OutputError& error, const TensorView& expected, const TensorView& actual) {
  if (expected.data == nullptr && actual.data == nullptr) return;
  if (expected.data == nullptr || actual.data == nullptr || expected.shape != actual.shape) {
    ++error.other_shapes;
    return;
  }
  for (int64_t i = 0, count = expected.elements(); i < count; ++i) {
    const auto [a, b] = values_at(expected, actual, i);
    error.signal += a * a;
    error.quantized += b * b;
    error.noise += (a - b) * (a - b);
    error.product += a * b;
    error.largest = std::max(error.largest, nan_as_worst(std::abs(a - b)));
  }
  const Shape& shape = expected.shape;
  if (shape.rank() >= 2 && shape.elements() != 0 && is_float(expected.type)) {
    if (error.channels.empty()) error.channels = {{1}, {shape.rank() - 1}};
    for (ChannelSums& channels : error.channels) {
      if (channels.axis < shape.rank()) accumulate(channels, expected, actual);
    }
  }
  if (shape.rank() != 2 || shape[0] != 1 || shape[1] < 2 || !is_float(expected.type)) return;
  ++error.rows;
  if (best_class(expected) == best_class(actual)) ++error.same_best;
}

double median_milliseconds(Session& session) {
  constexpr double kSeconds = 0.1;
  constexpr size_t kLeastRuns = 3, kMostRuns = 200;
  std::vector<double> times;
  for (const double end = monotonic_seconds() + kSeconds;
       times.size() < kLeastRuns || (times.size() < kMostRuns && monotonic_seconds() < end);) {
    const double start = monotonic_seconds();
    session.run();
    times.push_back((monotonic_seconds() - start) * 1e3);
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

}  // namespace

double OutputError::cosine() const {
  return noise == 0 ? 1 : product / std::sqrt(signal * quantized);
}

// Nothing says which axis has the channels, so it is the one that can hide the most.
std::optional<ChannelErrors> OutputError::channel_errors() const {
  constexpr int64_t kLeastValues = 8;
  // Of three axes, the longest is mostly anchors or time, whose sizes differ a little by chance.
  constexpr double kDoubtOfLongest = 1;
  const bool has_three_axes = !channels.empty() && channels[1].axis == 2;
  if (has_three_axes && channels[1].signal.size() == 1) return {};
  const ChannelSums* chosen = nullptr;
  double most = -INFINITY;
  for (size_t i = 0; i < channels.size(); ++i) {
    const ChannelSums& each = channels[i];
    const std::optional<double> measured = unevenness(each);
    if (each.varies || each.values < kLeastValues || !measured) continue;
    const bool is_longest = has_three_axes && each.signal.size() > channels[1 - i].signal.size();
    const double score = *measured - (is_longest ? kDoubtOfLongest : 0);
    if (!(score > most)) continue;
    most = score;
    chosen = &each;
  }
  if (chosen == nullptr) return {};
  std::vector<std::pair<double, size_t>> errors;
  for (size_t i = 0; i < chosen->signal.size(); ++i) {
    if (!(chosen->signal[i] > 0)) continue;
    const double error = relative_error(chosen->noise[i], chosen->signal[i]);
    errors.emplace_back(nan_as_worst(error), i);
  }
  std::sort(errors.begin(), errors.end());
  const double median =
      (errors[(errors.size() - 1) / 2].first + errors[errors.size() / 2].first) / 2;
  return ChannelErrors{chosen->axis, errors.back().second, errors.back().first, median};
}

double relative_error(double noise, double signal) {
  return noise == 0 ? 0 : std::sqrt(noise / signal);
}

double Comparison::largest_relative_error() const {
  double largest = 0;
  for (const OutputError& error : outputs) {
    largest = std::max(largest, nan_as_worst(relative_error(error.noise, error.signal)));
  }
  return largest;
}

Comparison compare_models(Session& original, Session& quantized, std::span<const Sample> samples,
                          const Progress& progress) {
  Comparison result;
  for (size_t index = 0; index < original.output_count(); ++index) {
    result.outputs.push_back({original.declared_output(index).name});
  }
  for (size_t done = 0; done < samples.size(); ++done) {
    for (Session* session : {&original, &quantized}) {
      samples[done].feed(*session);
      session->run();
    }
    for (size_t index = 0; index < result.outputs.size(); ++index) {
      accumulate(result.outputs[index], original.output(index), quantized.output(index));
    }
    if (progress) progress("comparing", done + 1, samples.size());
  }
  result.float_ms = median_milliseconds(original);
  result.quantized_ms = median_milliseconds(quantized);
  return result;
}

}  // namespace skiff
