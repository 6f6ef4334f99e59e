#include "runtime/ops/normalization.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/dispatch.h"
#include "kernels/float_normalization.h"
#include "runtime/ops/reduction.h"
#include "runtime/schedule/candidate.h"
#include "runtime/schedule/candidates/gemm_support.h"

namespace skiff {
namespace {

// In multiply-adds.
double work_of(const Call& call) { return 16 * static_cast<double>(call.out().elements()); }

class FastSoftmax final : public Kernel {
 public:
  explicit FastSoftmax(const KernelRequest& request)
      : op_(request.op_as<Softmax>()), kernels_(vector_kernels<SoftmaxKernels>(request.isa)) {}

  static Fit fit(const KernelRequest& request) {
    return request.all_are(DType::f32) ? Fit::good : Fit::no;
  }

  void run(const Call& call) override {
    const auto outer = static_cast<size_t>(op_.split().outer);
    const auto length = static_cast<size_t>(op_.split().length);
    const auto inner = static_cast<size_t>(op_.split().inner);
    const float* const x = call.in().as<float>();
    float* const y = call.out().as<float>();
    if (inner == 1) {
      call.pool->for_ranges(outer, work_of(call), [&](size_t begin, size_t end, size_t) {
        kernels_.softmax_rows(x + begin * length, y + begin * length, end - begin, length,
                              op_.logarithm());
      });
      return;
    }
    constexpr size_t kStrip = 256;
    const size_t strips = (inner + kStrip - 1) / kStrip;
    call.pool->for_ranges(outer * strips, work_of(call), [&](size_t begin, size_t end, size_t) {
      for (size_t task = begin; task < end; ++task) {
        const size_t column = task % strips * kStrip;
        const size_t first = task / strips * length * inner + column;
        kernels_.softmax_columns(x + first, y + first, length, std::min(kStrip, inner - column),
                                 inner, op_.logarithm());
      }
    });
  }

 private:
  const Softmax& op_;
  const SoftmaxKernels& kernels_;
};

// A Normalize step whose axes are the neighbours [first, last).
struct NormalizedAxes {
  explicit NormalizedAxes(const Normalize& op, const Call& operands)
      : call(operands),
        shape(operands.in().shape),
        how(op.normalization()),
        first(how.axes == 0 ? shape.rank() : std::countr_zero(how.axes)),
        last(first + std::popcount(how.axes)) {}

  bool are_neighbours() const { return how.axes == ((uint32_t{1} << last) - 1) >> first << first; }
  bool groups_only(int axis) const { return how.group == 1 || how.channel_axis == axis; }

  // Whether scale and bias have a value for each position along axes [from, to), and no more.
  bool parameters_span(int from, int to) const {
    Shape wanted = Shape::filled(shape.rank(), 1);
    for (int axis = from; axis < to; ++axis) wanted[axis] = shape[axis];
    const auto fits = [&](size_t at) { return !call.has_input(at) || call.in(at).shape == wanted; };
    return fits(Normalize::kScale) && fits(Normalize::kBias);
  }
  size_t product(int from, int to) const { return static_cast<size_t>(shape.product(from, to)); }

  const Call& call;
  const Shape& shape;
  const Normalization& how;
  int first, last;
};

// Layer and RMS normalization, and the others with channels first.
class NormalizeRows final : public Kernel {
 public:
  explicit NormalizeRows(const KernelRequest& request)
      : op_(request.op_as<Normalize>()),
        kernels_(stored_kernels<NormalizationKernels>(request.isa, request.call.in().type)) {}

  static Fit fit(const KernelRequest& request) {
    const bool fits = has_one_kernel_type(request) &&
                      rows_of(NormalizedAxes(request.op_as<Normalize>(), request.call));
    return fits ? Fit::good : Fit::no;
  }

  bool takes(const Call& call) const override {
    return rows_of(NormalizedAxes(op_, call)).has_value();
  }
  void reshape(const Call& call) override {
    rows_ = rows_of(NormalizedAxes(op_, call)).value_or(rows_);
  }

  void run(const Call& call) override {
    const NormalizeData data{call.in().data, data_or_null(call, Normalize::kScale),
                             data_or_null(call, Normalize::kBias),
                             data_or_null(call, Normalize::kResidual), call.out().data};
    call.pool->for_ranges(static_cast<size_t>(call.out().elements()) / rows_.length, work_of(call),
                          [&](size_t begin, size_t end, size_t) {
                            kernels_.normalize_rows(rows_, data, begin, end);
                          });
  }

 private:
  static std::optional<NormalizedRows> rows_of(const NormalizedAxes& axes) {
    const int first = axes.first;
    if (!axes.are_neighbours() || axes.last != axes.shape.rank() || !axes.groups_only(first - 1)) {
      return {};
    }
    const auto group = static_cast<size_t>(axes.how.group);
    NormalizedRows rows{.length = group * axes.product(first, axes.last),
                        .centers = axes.how.centers,
                        .epsilon = static_cast<float>(axes.how.epsilon)};
    if (group == 1 && axes.parameters_span(first, axes.last)) return rows;
    if (first > 0 && axes.parameters_span(first - 1, first)) {
      rows.run = rows.length / group;
      rows.period = axes.product(first - 1, first) / group;
      return rows;
    }
    return {};
  }

  const Normalize& op_;
  const NormalizationKernels& kernels_;
  NormalizedRows rows_;
};

// Group and instance normalization with channels last. Each band of rows gets moments of its own,
// so sums stay short and do not depend on the number of threads.
class NormalizeColumns final : public Kernel {
 public:
  explicit NormalizeColumns(const KernelRequest& request)
      : op_(request.op_as<Normalize>()),
        how_(op_.normalization()),
        kernels_(stored_kernels<NormalizationKernels>(request.isa, request.call.in().type)) {}

  static Fit fit(const KernelRequest& request) {
    const bool fits = has_one_kernel_type(request) &&
                      !request.call.has_input(Normalize::kResidual) &&
                      has_columns(NormalizedAxes(request.op_as<Normalize>(), request.call));
    return fits ? Fit::good : Fit::no;
  }

  bool takes(const Call& call) const override { return has_columns(NormalizedAxes(op_, call)); }

  void reshape(const Call& call) override {
    const NormalizedAxes axes(op_, call);
    rows_ = axes.product(axes.first, axes.last);
    columns_ = axes.product(axes.last, axes.shape.rank());
    band_ = std::clamp<size_t>(kBandElements / std::max<size_t>(columns_, 1), 32, 256);
    bands_ = (rows_ + band_ - 1) / band_;
  }

  size_t scratch_bytes(const Call& /*call*/) const override {
    return float_bytes(columns_, 2 * bands_ + 3);
  }

  void run(const Call& call) override {
    float* const terms = reinterpret_cast<float*>(call.scratch);
    float* const moments = terms + 3 * columns_;
    const ElementSize element(call.in().type);
    const size_t image = rows_ * columns_;
    const double work = 8 * static_cast<double>(image);
    for (size_t first = 0; first < static_cast<size_t>(call.out().elements()); first += image) {
      const void* const x = element.at(call.in().data, first);
      call.pool->for_ranges(bands_, work, [&](size_t begin, size_t end, size_t) {
        for (size_t band = begin; band < end; ++band) {
          float* const means = moments + 2 * band * columns_;
          kernels_.column_moments(element.at(x, band * band_ * columns_), rows_in(band), columns_,
                                  how_.centers, means, means + columns_);
        }
      });
      for (size_t column = 0; column < columns_; column += static_cast<size_t>(how_.group)) {
        combine_group(call, moments, column, terms);
      }
      call.pool->for_ranges(rows_, work, [&](size_t begin, size_t end, size_t) {
        kernels_.normalize_columns(
            element.at(x, begin * columns_), element.at(call.out().data, first + begin * columns_),
            end - begin, columns_, terms, terms + columns_, terms + 2 * columns_);
      });
    }
  }

 private:
  static constexpr size_t kBandElements = 16384;

  static bool has_columns(const NormalizedAxes& axes) {
    const int rank = axes.shape.rank();
    return axes.are_neighbours() && axes.last < rank && axes.groups_only(rank - 1) &&
           axes.parameters_span(axes.last, rank);
  }

  size_t rows_in(size_t band) const { return std::min(band_, rows_ - band * band_); }

  // Fills in the means, factors and shifts of the group that starts at column `first`.
  void combine_group(const Call& call, const float* moments, size_t first, float* terms) const {
    const size_t end = first + static_cast<size_t>(how_.group);
    const auto average = [&](const auto& term) {
      double sum = 0;
      for (size_t band = 0; band < bands_; ++band) {
        const float* const means = moments + 2 * band * columns_;
        const auto count = static_cast<double>(rows_in(band));
        for (size_t at = first; at < end; ++at) sum += term(count, means[at], means[columns_ + at]);
      }
      return sum / static_cast<double>(rows_ * (end - first));
    };
    const double mean = average([](double count, double own, double) { return count * own; });
    const double variance = average([&](double count, double own, double squares) {
      return squares + count * (own - mean) * (own - mean);
    });
    const auto factor = static_cast<float>(1 / std::sqrt(variance + how_.epsilon));
    const auto parameter = [&](size_t input, size_t at, float absent) {
      return call.has_input(input)
                 ? static_cast<float>(call.in(input).real(static_cast<int64_t>(at)))
                 : absent;
    };
    for (size_t at = first; at < end; ++at) {
      terms[at] = static_cast<float>(mean);
      terms[columns_ + at] = parameter(Normalize::kScale, at, 1) * factor;
      terms[2 * columns_ + at] = parameter(Normalize::kBias, at, 0);
    }
  }

  const Normalize& op_;
  const Normalization& how_;
  const NormalizationKernels& kernels_;
  size_t rows_ = 0, columns_ = 0, band_ = 0, bands_ = 0;
};

constexpr Candidate kCandidates[] = {
    {.op = "Softmax",
     .name = "softmax",
     .fit = FastSoftmax::fit,
     .create = make_kernel<FastSoftmax>,
     .in_place = input_set(0)},
    {.op = "Normalize",
     .name = "normalize_rows",
     .fit = NormalizeRows::fit,
     .create = make_kernel<NormalizeRows>,
     .in_place = input_set(0, Normalize::kResidual)},
    {.op = "Normalize",
     .name = "normalize_columns",
     .fit = NormalizeColumns::fit,
     .create = make_kernel<NormalizeColumns>,
     .in_place = input_set(0)},
};

}  // namespace

std::span<const Candidate> normalization_candidates() { return kCandidates; }

}  // namespace skiff
