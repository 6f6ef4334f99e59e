#include "kernels/integer_elementwise.h"

#include <algorithm>

#include "kernels/dispatch.h"
#include "kernels/loop_nest.h"
#include "kernels/selection.h"
#include "runtime/ops/integer.h"
#include "runtime/ops/quantization.h"
#include "runtime/schedule/candidate.h"
#include "runtime/schedule/row_kernel.h"

namespace skiff {
namespace {

// In multiply-adds, for the choice of threads.
constexpr double kWorkPerElement = 6;

const IntegerElementwiseKernels& kernels_for(const KernelRequest& request) {
  return vector_kernels<IntegerElementwiseKernels>(request.isa);
}

void for_parts(const Call& call, int64_t count, FunctionRef<void(size_t, size_t, size_t)> task) {
  const int64_t elements = std::max(call.in().elements(), call.out().elements());
  call.pool->for_ranges(static_cast<size_t>(count), kWorkPerElement * static_cast<double>(elements),
                        task);
}

// Maps each element of input 0 on its own, with the help of constants.
class ElementMap : public RowKernel {
 public:
  void reshape(const Call& call) final {
    const Shape& shape = call.out().shape;
    work_ = kWorkPerElement * static_cast<double>(shape.elements());
    if (!streams_) return;
    same_rows_ = {shape[1], shape[1]};
    row_elements_ = shape.product(2, 4);
  }

  bool streams() const final { return streams_; }
  const WindowAxis* rows_of(size_t input) const final { return input == 0 ? &same_rows_ : nullptr; }
  size_t scratch_bytes(const Call&) const final { return 0; }

  void run_rows(const RowCall& call) const final {
    map(call.inputs[0].at<std::byte>(call.first),
        static_cast<size_t>((call.last - call.first) * row_elements_),
        call.output.at<std::byte>(call.first));
  }
  void run(const Call& call) final {
    for_parts(call, call.out().elements(), [&](size_t begin, size_t end, size_t) {
      const auto first = static_cast<int64_t>(begin);
      map(call.in().address(first), end - begin, call.out().address(first));
    });
  }

 protected:
  explicit ElementMap(const KernelRequest& request)
      : kernels_(kernels_for(request)), streams_(request.call.out().rank() == 4) {}
  virtual void map(const void* x, size_t count, void* y) const = 0;

  const IntegerElementwiseKernels& kernels_;

 private:
  bool streams_;
  WindowAxis same_rows_;
  int64_t row_elements_ = 0;
};

// Quantize and Dequantize with one constant scale.
class FastConversion final : public ElementMap {
 public:
  explicit FastConversion(const KernelRequest& request)
      : ElementMap(request),
        quantizes_(request.node.op == "Quantize"),
        scale_(static_cast<float>(LoadedConstant(request.input(1)).real(0))),
        coding_(ByteCoding::of(
            (quantizes_ ? request.call.out() : request.call.in()).type,
            request.call.has_input(2) ? LoadedConstant(request.input(2)).integer(0) : 0)) {}

  static Fit fit(const KernelRequest& request) {
    const Call& call = request.call;
    const bool quantizes = request.node.op == "Quantize";
    const bool fits = is_byte((quantizes ? call.out() : call.in()).type) &&
                      (quantizes ? call.in() : call.out()).type == DType::f32 &&
                      call.in(1).type == DType::f32 && call.in(1).elements() == 1 &&
                      request.is_constant(1) && request.is_constant_or_absent(2) &&
                      request.node.attributes.integer("bits", 0) == 0;
    return fits ? Fit::good : Fit::no;
  }

 private:
  void map(const void* x, size_t count, void* y) const override {
    if (quantizes_) {
      kernels_.quantize(static_cast<const float*>(x), count, scale_, coding_,
                        static_cast<uint8_t*>(y));
    } else {
      kernels_.dequantize(static_cast<const uint8_t*>(x), count, scale_, coding_,
                          static_cast<float*>(y));
    }
  }

  bool quantizes_;
  float scale_;
  ByteCoding coding_;
};

// Dequantize with a scale for each run of neighbouring elements, as rows of embeddings have.
class FastDequantizeRuns final : public Kernel {
 public:
  explicit FastDequantizeRuns(const KernelRequest& request)
      : kernels_(kernels_for(request)), layout_(request.op_as<ScaledConversion>().layout()) {}

  static Fit fit(const KernelRequest& request) {
    const Call& call = request.call;
    const bool fits = is_byte(call.in().type) && call.out().type == DType::f32 &&
                      element_size(call.in(1).type) <= 4 &&
                      has_runs(request.op_as<ScaledConversion>().layout());
    return fits ? Fit::fair : Fit::no;
  }

  bool takes(const Call& /*call*/) const override { return has_runs(layout_); }

  void run(const Call& call) override {
    const int64_t runs = call.in(1).elements();
    const auto length = static_cast<size_t>(call.in().elements() / runs);
    for_parts(call, runs, [&](size_t begin, size_t end, size_t) {
      for (size_t run = begin; run < end; ++run) {
        const auto index = static_cast<int64_t>(run);
        const int64_t zero_point = call.has_input(2) ? call.in(2).integer(index) : 0;
        kernels_.dequantize(call.in().as<uint8_t>() + run * length, length,
                            static_cast<float>(call.in(1).real(index)),
                            ByteCoding::of(call.in().type, zero_point),
                            call.out().as<float>() + run * length);
      }
    });
  }

 private:
  static bool has_runs(const ScaleLayout& layout) {
    return layout.kind == ScaleLayout::Kind::per_tensor ||
           (layout.kind == ScaleLayout::Kind::blocked && layout.inner == 1 &&
            (layout.block >= layout.length || layout.length % layout.block == 0));
  }

  const IntegerElementwiseKernels& kernels_;
  const ScaleLayout& layout_;
};

class FastLookup final : public ElementMap {
 public:
  explicit FastLookup(const KernelRequest& request)
      : ElementMap(request), table_(request.input(1).value.load()) {
    const uint8_t* entries = table_.as<uint8_t>();
    for (int index = 0; index < 256; ++index) {
      adds_ = adds_ && entries[index] == static_cast<uint8_t>(entries[0] + index);
    }
  }

  static Fit fit(const KernelRequest& request) {
    return request.is_constant(1) ? Fit::good : Fit::no;
  }

 private:
  void map(const void* x, size_t count, void* y) const override {
    const auto* from = static_cast<const uint8_t*>(x);
    if (adds_)
      return kernels_.add_wrapping(*table_.as<uint8_t>(), from, count, static_cast<uint8_t*>(y));
    kernels_.look_up(table_.as<uint8_t>(), from, count, static_cast<uint8_t*>(y));
  }

  Blob table_;
  bool adds_ = true;  // as between uint8 and int8
};

class FastDynamicQuantize final : public Kernel {
 public:
  explicit FastDynamicQuantize(const KernelRequest& request) : kernels_(kernels_for(request)) {}

  void run(const Call& call) override {
    const int64_t rows = call.out(1).elements();
    const auto length = static_cast<size_t>(call.in().elements() / rows);
    const float* x = call.in().as<float>();
    auto* y = call.out().as<uint8_t>();
    if (rows > 1) {
      return for_parts(call, rows, [&](size_t begin, size_t end, size_t) {
        for (size_t row = begin; row < end; ++row) {
          Range range;
          kernels_.widen_range(x + row * length, length, &range.low, &range.high);
          const DynamicScale found = settle(call, row, range);
          kernels_.quantize(x + row * length, length, found.scale, {0, found.zero_point},
                            y + row * length);
        }
      });
    }
    auto* ranges = reinterpret_cast<Range*>(call.scratch);
    std::fill_n(ranges, call.pool->threads(), Range{});
    for_parts(call, call.in().elements(), [&](size_t begin, size_t end, size_t part) {
      kernels_.widen_range(x + begin, end - begin, &ranges[part].low, &ranges[part].high);
    });
    Range all;
    for (const Range& range : std::span(ranges, static_cast<size_t>(call.pool->threads()))) {
      all = {std::min(all.low, range.low), std::max(all.high, range.high)};
    }
    const DynamicScale found = settle(call, 0, all);
    for_parts(call, call.in().elements(), [&](size_t begin, size_t end, size_t) {
      kernels_.quantize(x + begin, end - begin, found.scale, {0, found.zero_point}, y + begin);
    });
  }

  size_t scratch_bytes(const Call& call) const override {
    return sizeof(Range) * static_cast<size_t>(call.pool->threads());
  }

 private:
  struct Range {
    float low = 0, high = 0;
  };

  static DynamicScale settle(const Call& call, size_t row, Range range) {
    const DynamicScale found = dynamic_scale(range.low, range.high);
    call.out(1).as<float>()[row] = found.scale;
    call.out(2).as<uint8_t>()[row] = found.zero_point;
    return found;
  }

  const IntegerElementwiseKernels& kernels_;
};

class FastIntegerBinary final : public RowKernel {
 public:
  explicit FastIntegerBinary(const KernelRequest& request)
      : kernels_(kernels_for(request)), rule_(request.op_as<IntegerBinary>().rule()) {}

  void reshape(const Call& call) override {
    const Shape& shape = call.out().shape;
    nest_ = {
        shape,
        {broadcast_strides(call.in(0).shape, shape), broadcast_strides(call.in(1).shape, shape)}};
    work_ = kWorkPerElement * static_cast<double>(shape.elements());
    streams_ = shape.rank() == 4 && call.in(0).shape == shape && call.in(1).shape == shape;
    if (streams_) same_rows_ = {shape[1], shape[1]};
  }

  bool streams() const override { return streams_; }
  const WindowAxis* rows_of(size_t) const override { return &same_rows_; }
  size_t scratch_bytes(const Call&) const override { return 0; }

  void run_rows(const RowCall& call) const override {
    kernels_.binary(rule_, call.inputs[0].at<uint8_t>(call.first), 1,
                    call.inputs[1].at<uint8_t>(call.first), 1,
                    static_cast<size_t>(call.last - call.first) * call.output.row_bytes,
                    call.output.at<uint8_t>(call.first));
  }

  void run(const Call& call) override {
    const int64_t length = nest_.row_length();
    for_parts(call, call.out().elements(), [&](size_t begin, size_t end, size_t) {
      auto row = static_cast<int64_t>(begin) / length,
           column = static_cast<int64_t>(begin) % length;
      LoopNest::Offsets offsets{};
      for (int64_t rows_left = 0; begin < end; ++row, --rows_left, column = 0) {
        if (rows_left == 0) {
          offsets = nest_.row_offsets(row);
          rows_left = nest_.rows_per_plane() - row % nest_.rows_per_plane();
        }
        const size_t count = std::min(static_cast<size_t>(length - column), end - begin);
        const auto operand = [&](int index) {
          return call.in(index).as<uint8_t>() + offsets[index] + column * nest_.step(index);
        };
        kernels_.binary(rule_, operand(0), static_cast<size_t>(nest_.step(0)), operand(1),
                        static_cast<size_t>(nest_.step(1)), count,
                        call.out().as<uint8_t>() + begin);
        begin += count;
        for (const int index : {0, 1}) offsets[index] += nest_.row_step(index);
      }
    });
  }

 private:
  const IntegerElementwiseKernels& kernels_;
  BinaryRule rule_;
  LoopNest nest_;
  WindowAxis same_rows_;
  bool streams_ = false;
};

Fit always(const KernelRequest&) { return Fit::good; }

constexpr Candidate candidate(std::string_view op, std::string_view name,
                              Fit (*fit)(const KernelRequest&),
                              std::unique_ptr<Kernel> (*create)(const KernelRequest&),
                              InputSet in_place = 0) {
  return {.op = op,
          .name = name,
          .source = Candidate::Source::simd_integer,
          .fit = fit,
          .create = create,
          .in_place = in_place};
}

constexpr Candidate kCandidates[] = {
    candidate("Quantize", "quantize", FastConversion::fit, make_kernel<FastConversion>),
    candidate("Dequantize", "dequantize", FastConversion::fit, make_kernel<FastConversion>),
    candidate("Dequantize", "dequantize_runs", FastDequantizeRuns::fit,
              make_kernel<FastDequantizeRuns>),
    candidate("DynamicQuantize", "dynamic_quantize", always, make_kernel<FastDynamicQuantize>),
    candidate("Lookup", "int8_lookup", FastLookup::fit, make_kernel<FastLookup>, input_set(0)),
    candidate("IntegerBinary", "int8_binary", always, make_kernel<FastIntegerBinary>,
              input_set(0, 1)),
};

}  // namespace

std::span<const Candidate> integer_elementwise_candidates() { return kept_rows<kCandidates>(); }

}  // namespace skiff
