// The operators that passes make from Dequantize, a float operator and Quantize. Their parameters
// are attributes: "scale", "zero_point" and "type" of the output with its range "low" and "high",
// and the first two with the prefix "a_" or "b_" for the inputs.
#pragma once

#include <vector>

#include "kernels/integer_elementwise.h"
#include "kernels/reference/integer_linear.h"
#include "runtime/ops/pooling.h"
#include "runtime/ops/resize.h"

namespace skiff {

constexpr bool is_byte(DType type) { return type == DType::i8 || type == DType::u8; }

// The parameters of a tensor that is quantized to 8 bits as a whole.
struct ByteScale {
  DType type = DType::u8;
  double scale = 1;
  int64_t zero_point = 0;
  int64_t low = INT32_MIN, high = INT32_MAX;  // an activation's, within those of the type

  static ByteScale read(const Attributes& attributes, std::string_view prefix = "");
  void write(Attributes& attributes, std::string_view prefix = "") const;
  ByteCoding coding() const;
  bool operator==(const ByteScale&) const = default;
};

// `kind` is add, sub or mul.
BinaryRule binary_rule(BinaryKind kind, const ByteScale& a, const ByteScale& b,
                       const ByteScale& out);

// IntegerConv, on channels-last data, and IntegerMatMul, of x [..., K] with weights [N, K]. The
// output is 8-bit, float32 (with an "activation"), or the int32 sums. An 8-bit residual has the
// prefix "b_", and is added to the quantized result to give an output with the prefix "sum_".
class IntegerLinear final : public Operator {
 public:
  enum Input : size_t {
    kX,
    kWeights,
    kBias,  // float64 [N], optional
    kResidual,
    kUnits,        // float64 [N]: the real value of 1 in the sum
    kWeightZeros,  // [N], of the weights' type
    kScale,        // a further factor: one, or one for each pixel; optional, for float32 results
    kZeroPoint,    // of x, likewise; constant for 8-bit results
    kInputs
  };

  explicit IntegerLinear(const Node& node);

  void infer(const Call& call) override;
  size_t scratch_bytes(const Call& call) const override;
  void run(const Call& call) override;
  double multiply_adds(const Call& call) const override;

  // Whether a sum of `depth` products with weights of that magnitude surely fits in 32 bits.
  static bool sums_fit(int64_t depth, int64_t largest_weight);

  const ConvGeometry& geometry() const { return geometry_; }
  const IntegerResult& result() const { return result_; }
  // What is still to be applied to a float32 result.
  const UnaryFunction& late_activation() const { return late_activation_; }

  // Works out the tables of IntegerWeights from the constant inputs.
  void fill_tables(const TensorView* bias, const TensorView& units, const TensorView& zero_points,
                   int32_t* zeros, ChannelRule* rules) const;
  // All pixels of one image, but for the weights. The zero point is read where the call has it.
  IntegerJob job(const Call& call, int64_t image) const;

 private:
  bool is_matrix_product_;
  WindowAttributes window_;
  int64_t groups_;
  ByteScale own_;
  DType type_;
  IntegerResult result_;
  UnaryFunction late_activation_;
  ConvGeometry geometry_;
};

// Add, subtract or multiply, with broadcasting.
class IntegerBinary final : public Operator {
 public:
  explicit IntegerBinary(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;

  const BinaryRule& rule() const { return rule_; }

 private:
  DType type_;
  BinaryRule rule_;
};

// Planar average pooling, with the attributes of Pool.
class IntegerPool final : public Operator {
 public:
  explicit IntegerPool(const Node& node);

  void infer(const Call& call) override;
  void run(const Call& call) override;

  // Without its rows.
  const IntegerPoolJob& job() const { return job_; }

 private:
  Pooling pooling_;
  DType type_;
  IntegerPoolJob job_;
};

// Linear resizing of the height and width of [N, H, W, C], with the operands of Resize.
class IntegerResize final : public Operator {
 public:
  explicit IntegerResize(const Node& node);

  void infer(const Call& call) override;
  void reshape(const Call& call) override;
  void run(const Call& call) override;

  // For axis 1 or 2. The weights of the rows include the change of scale.
  void fill_taps(int axis, std::vector<LinearTaps>& taps) const;
  ByteCoding in() const { return in_.coding(); }
  ByteCoding out() const { return out_.coding(); }

 private:
  Resize resize_;
  ByteScale in_, out_;
  std::vector<LinearTaps> rows_, columns_;
};

}  // namespace skiff
