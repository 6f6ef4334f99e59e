// Attention whose past is one matrix S for each head. For every token,
//   S *= exp(decay);  u = v, or beta (v - k S);  S += k (x) u;  output = scale q S.
#include <algorithm>
#include <cmath>

#include "kernels/reference/access.h"
#include "platform/interruption.h"
#include "runtime/ops/operands.h"

namespace skiff {
namespace {

using reference::load;

// Query, key and value are [batch, tokens, heads * size]. The state is [batch, heads, key size,
// value size]. Decay has one value for each head or each key element, beta one in all or each head.
class LinearAttention final : public Operator {
 public:
  explicit LinearAttention(const Node& node)
      : query_heads_(positive_extent(node.attributes.integer("query_heads"), "query_heads")),
        heads_(positive_extent(node.attributes.integer("key_heads"), "key_heads")),
        scale_(node.attributes.real("scale", 0)) {
    require(query_heads_ % heads_ == 0, heads_, " key heads do not divide ", query_heads_,
            " query heads");
  }

  void infer(const Call& call) override {
    const TensorView& query = call.in(kQuery);
    require_float(query);
    require_rank(query, "query", 3);
    require_rank(call.in(kValue), "value", 3);
    const int64_t batch = query.shape[0], tokens = query.shape[1];
    key_size_ = query.shape[2] / query_heads_;
    value_size_ = call.in(kValue).shape[2] / heads_;
    const auto check = [&](size_t input, const char* role, int64_t width, int64_t other = -1) {
      if (!call.has_input(input) || call.in(input).shape == Shape{batch, tokens, other}) return;
      require_shape(call.in(input), role, {batch, tokens, width});
    };
    check(kQuery, "query", query_heads_ * key_size_);
    check(kKey, "key", heads_ * key_size_);
    check(kValue, "value", heads_ * value_size_);
    check(kDecay, "decay", heads_ * key_size_, heads_);
    check(kBeta, "beta", heads_, 1);
    const Shape state{batch, heads_, key_size_, value_size_};
    if (call.has_input(kState)) require_shape(call.in(kState), "state", state);
    call.set_output(0, query.type, {batch, tokens, query_heads_ * value_size_});
    call.set_output(1, call.has_input(kState) ? call.in(kState).type : query.type, state);
  }

  size_t scratch_bytes(const Call& /*call*/) const override {
    return checked_bytes(DType::f64, {key_size_ + 1, value_size_});
  }

  double multiply_adds(const Call& call) const override {
    return 4 * static_cast<double>(call.out().elements()) * static_cast<double>(key_size_);
  }

  void run(const Call& call) override {
    auto* state = reinterpret_cast<double*>(call.scratch);
    const int64_t size = key_size_ * value_size_, tokens = call.in().shape[1];
    WorkMeter meter;
    for (int64_t index = 0; index < call.in().shape[0] * heads_; ++index) {
      for (int64_t i = 0; i < size; ++i) {
        state[i] = call.has_input(kState) ? load(call.in(kState), index * size + i) : 0;
      }
      for (int64_t token = 0; token < tokens; ++token) {
        step(call, (index / heads_ * tokens + token) * heads_ + index % heads_, state, meter);
      }
      for (int64_t i = 0; call.has_output(1) && i < size; ++i) {
        reference::store(call.out(1), index * size + i, state[i]);
      }
    }
  }

 private:
  enum Input : size_t { kQuery, kKey, kValue, kState, kDecay, kBeta };

  // result = vector `row` of `x`, times the state.
  void multiply(const TensorView& x, int64_t row, const double* state, double* result) const {
    std::fill_n(result, value_size_, 0);
    for (int64_t k = 0; k < key_size_; ++k) {
      const double factor = load(x, row * key_size_ + k);
      for (int64_t v = 0; v < value_size_; ++v) result[v] += factor * state[k * value_size_ + v];
    }
  }

  // `row` counts through [batch, tokens, heads].
  void step(const Call& call, int64_t row, double* state, WorkMeter& meter) const {
    double* vector = state + key_size_ * value_size_;
    for (int64_t k = 0; call.has_input(kDecay) && k < key_size_; ++k) {
      const TensorView& decay = call.in(kDecay);
      const double gate =
          std::exp(load(decay, decay.shape[2] == heads_ ? row : row * key_size_ + k));
      for (int64_t v = 0; v < value_size_; ++v) state[k * value_size_ + v] *= gate;
    }
    double beta = 1;
    std::fill_n(vector, value_size_, 0);
    if (call.has_input(kBeta)) {
      beta = load(call.in(kBeta), call.in(kBeta).shape[2] == heads_ ? row : row / heads_);
      multiply(call.in(kKey), row, state, vector);
    }
    for (int64_t v = 0; v < value_size_; ++v) {
      vector[v] = beta * (load(call.in(kValue), row * value_size_ + v) - vector[v]);
    }
    for (int64_t k = 0; k < key_size_; ++k) {
      const double key = load(call.in(kKey), row * key_size_ + k);
      for (int64_t v = 0; v < value_size_; ++v) state[k * value_size_ + v] += key * vector[v];
    }
    const double scale = scale_ != 0 ? scale_ : 1 / std::sqrt(static_cast<double>(key_size_));
    const int64_t group = query_heads_ / heads_;
    for (int64_t query = row * group; query < (row + 1) * group; ++query) {
      meter.add(key_size_ * value_size_);
      multiply(call.in(kQuery), query, state, vector);
      for (int64_t v = 0; v < value_size_; ++v) {
        reference::store(call.out(), query * value_size_ + v, scale * vector[v]);
      }
    }
  }

  int64_t query_heads_, heads_;
  double scale_;
  int64_t key_size_ = 0, value_size_ = 0;
};

constexpr OpDef kOps[] = {{.name = "LinearAttention",
                           .inputs = {3, 6},
                           .outputs = {1, 2},
                           .attributes = "query_heads key_heads scale",
                           .create = make<LinearAttention>}};

}  // namespace

std::span<const OpDef> linear_attention_ops() { return kOps; }

}  // namespace skiff
