// ONNX Runtime's mixtures of experts. Each expert is a branch, which runs on all tokens if any has
// chosen it. So decoding reads only the chosen experts' weights.
#include <cmath>

#include "converter/onnx/block_quantized.h"
#include "converter/onnx/node.h"
#include "converter/onnx/shapes.h"

namespace skiff::onnx {
namespace {

// One of the up to three products, for all experts: [experts, outputs, inputs], or those packed
// into bytes with their scales. All but the weights may be absent.
struct Layer {
  TensorId weights, bias, scales, zero_points;
};

class Experts {
 public:
  explicit Experts(OnnxNode& node)
      : node_(node),
        graph_(node.graph),
        activation_(node.choice("activation_type", "relu gelu silu swiglu identity")),
        fusion_(node.integer("swiglu_fusion", 0)),
        alpha_(node.real("activation_alpha", 1)),
        beta_(node.real("activation_beta", 0)),
        limit_(node.real("swiglu_limit", HUGE_VAL)) {
    node.require_default("use_sparse_mixer", 0);
    node.require_default("swiglu_limit_after_activation", 0);
    const bool quantized = node.variant() == "quantized";
    if (quantized) read_packing();
    for (size_t index = 0; index < 3; ++index) {
      const auto at = [&](size_t input) { return node.optional_input(input); };
      layers_[index] =
          quantized ? Layer{at(2 + 3 * index), at(4 + 3 * index), at(3 + 3 * index), at(11 + index)}
                    : Layer{at(2 + 2 * index), at(3 + 2 * index), kAbsent, kAbsent};
      const bool has_weights = layers_[index].weights != kAbsent;
      require(index == 2 || has_weights, "its weights are missing");
      require(!quantized || !has_weights || layers_[index].scales != kAbsent,
              "its scales are missing");
    }
    const bool is_fused = activation_ == "swiglu" && layers_[2].weights == kAbsent;
    require_supported(
        is_fused ? fusion_ == 1 || fusion_ == 2 : fusion_ == 0 || activation_ != "swiglu",
        "swiglu_fusion ", fusion_, " does not fit its weights");
  }

  void import() {
    const Tensor* first = node_.constant_input(2);
    require_supported(first != nullptr && first->shape.rank() == 3,
                      "its weights must be a constant of rank 3");
    const int64_t count = first->shape[0];
    constexpr size_t kTensorsInExpert = 256;
    const TensorId given = node_.input(0);
    const TensorId x = graph_.op("Flatten", {given}, {{"axis", -1}});
    const TensorId shares = routing_weights();
    const TensorId is_used = graph_.binary("greater", graph_.reduce("max", shares, {0}, false),
                                           graph_.scalar_like(0, x));
    TensorId sum = graph_.op("Expand", {graph_.scalar_like(0, x), graph_.op("Shape", {x})});
    for (int64_t expert = 0; expert < count; ++expert) {
      node_.spend_on_tensors(kTensorsInExpert);
      std::vector<TensorId> arguments{sum, x, graph_.slice(shares, 1, expert, expert + 1)};
      for (const Layer& layer : layers_) {
        arguments.push_back(weights_of(layer, expert));
        arguments.push_back(part_of(layer.bias, expert));
      }
      sum = branch_on(graph_, part_of(is_used, expert), arguments,
                      [&](GraphBuilder& body, std::vector<TensorId> in, bool runs) {
                        return std::vector{runs ? add_expert(body, in) : in[0]};
                      })[0];
    }
    node_.emit("Reshape", {sum, graph_.op("Shape", {given})});
  }

 private:
  void read_packing() {
    node_.choice("quant_type", "int");
    node_.ignore("accuracy_level");  // the least that the caller accepts
    require_supported(node_.integer("weights_prepacked", 0) != 1,
                      "its weights are laid out for a GPU; export the model for the CPU");
    bits_ = node_.integer("expert_weight_bits", 4);
    require_supported(bits_ == 2 || bits_ == 4 || bits_ == 8, "weights of ", bits_,
                      " bits are not supported");
    for (const char* name :
         {"fc1_expert_weight_bits", "fc2_expert_weight_bits", "fc3_expert_weight_bits"})
      node_.require_default(name, bits_);
    block_ = node_.integer("block_size", 0);
  }

  // [tokens, experts], with zeros for all but each token's k best.
  TensorId routing_weights() {
    const TensorId logits = node_.input(1);
    const std::vector<TensorId> best = graph_.op_n(
        "TopK", {logits, graph_.integers(Shape{node_.integer("k", 1)})}, 2, {{"axis", 1}});
    // The quantized operator always normalizes.
    const bool normalizes = node_.flag("normalize_routing_weights") || bits_ != 0;
    const TensorId weights =
        normalizes
            ? graph_.op("Softmax", {best[0]})
            : graph_.op("GatherElements", {graph_.op("Softmax", {logits}), best[1]}, {{"axis", 1}});
    const TensorId zeros =
        graph_.op("Expand", {graph_.scalar_like(0, logits), graph_.op("Shape", {logits})});
    return graph_.op("ScatterElements", {zeros, best[1], weights}, {{"axis", 1}});
  }

  TensorId part_of(TensorId all, int64_t expert) {
    return all == kAbsent ? kAbsent : graph_.op("Gather", {all, graph_.integer(expert)});
  }

  TensorId weights_of(const Layer& layer, int64_t expert) {
    const TensorId weights = part_of(layer.weights, expert);
    if (weights == kAbsent || bits_ == 0) return weights;
    const TensorId scales = part_of(layer.scales, expert);
    const TensorId zero_points =
        block_zero_points(graph_, part_of(layer.zero_points, expert), scales, bits_);
    const TensorId real =
        graph_.op("Dequantize", {unpack_rows(graph_, weights, bits_), scales, zero_points},
                  {{"axis", block_ > 0 ? 1 : 0}, {"block_size", std::max<int64_t>(block_, 0)}});
    return graph_.op("CastLike", {real, node_.input(0)});
  }

  // `in` has the sum so far, the tokens, their weights, and each layer's weights and bias.
  TensorId add_expert(GraphBuilder& body, const std::vector<TensorId>& in) const {
    const auto layer = [&](size_t index, TensorId x) {
      return body.op("MatMul", {x, in[3 + 2 * index], in[4 + 2 * index]}, {{"transpose_b", true}});
    };
    TensorId hidden = layer(0, in[1]);
    TensorId linear = in[7] != kAbsent ? layer(2, in[1]) : kAbsent;
    if (activation_ == "swiglu") {
      if (fusion_ == 1) {
        linear = body.slice(hidden, 1, 1, kMaxExtent, 2);
        hidden = body.slice(hidden, 1, 0, kMaxExtent, 2);
      } else if (fusion_ == 2) {
        const std::vector<TensorId> halves = body.op_n("Split", {hidden}, 2, {{"axis", 1}});
        hidden = halves[0];
        linear = halves[1];
      }
      hidden = body.clamp(hidden, -HUGE_VAL, limit_);
      const TensorId scaled = body.binary("mul", hidden, body.scalar_like(alpha_, hidden));
      hidden = body.binary("mul", hidden, body.unary("sigmoid", scaled));
      linear =
          body.binary("add", body.clamp(linear, -limit_, limit_), body.scalar_like(beta_, linear));
    } else if (activation_ == "relu") {
      hidden = body.clamp(hidden, 0, HUGE_VAL);
    } else if (activation_ != "identity") {
      hidden = body.unary(activation_ == "gelu" ? "gelu_tanh" : "silu", hidden);
    }
    if (linear != kAbsent) hidden = body.binary("mul", hidden, linear);
    return body.binary("add", in[0], body.binary("mul", layer(1, hidden), in[2]));
  }

  OnnxNode& node_;
  GraphBuilder& graph_;
  std::string_view activation_;
  int64_t fusion_;
  double alpha_, beta_, limit_;
  int64_t bits_ = 0, block_ = 0;  // no bits: the weights are floats
  Layer layers_[3];
};

void mixture_of_experts(OnnxNode& node) { Experts(node).import(); }

constexpr Handler kHandlers[] = {
    {"MoE", mixture_of_experts, {}, kMicrosoft},
    {"QMoE", mixture_of_experts, "quantized", kMicrosoft},
};

}  // namespace

std::span<const Handler> experts_handlers() { return kHandlers; }

}  // namespace skiff::onnx
