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

void accumulate(OutputError& error, const TensorView& expected, const TensorView& actual) {
  if (expected.data == nullptr && actual.data == nullptr) return;
  if (expected.data == nullptr || actual.data == nullptr || expected.shape != actual.shape) {
    ++error.other_shapes;
    return;
  }
  for (int64_t i = 0, count = expected.elements(); i < count; ++i) {
    const double a = expected.real(i);
    const double b = actual.real(i);
    error.signal += a * a;
    error.quantized += b * b;
    error.noise += (a - b) * (a - b);
    error.product += a * b;
    error.largest = std::max(error.largest, std::abs(a - b));
  }
  const Shape& shape = expected.shape;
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
