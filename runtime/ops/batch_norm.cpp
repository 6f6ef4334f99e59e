// Batch normalization is a product and a sum by constants, which the passes fold into convolutions.
#include "runtime/ops/operator.h"

namespace skiff {
namespace {

enum Input : size_t { kData, kScale, kBias, kMean, kVariance };

class BatchNormLowering {
 public:
  BatchNormLowering(GraphBuilder& graph, const Node& node)
      : graph_(graph),
        node_(node),
        data_(graph[node.input(kData)]),
        rank_(data_.shape.rank()),
        axis_(rank_ == 1 ? 1 : resolve_axis(node.attributes.integer("axis", 1), rank_)),
        type_(data_.type == DType::f64 ? DType::f64 : DType::f32) {}

  void write() {
    require_float({nullptr, data_.type});
    TensorId x = graph_.cast(node_.input(kData), type_);
    TensorId mean = kAbsent;
    TensorId variance = kAbsent;
    const bool training = node_.attributes.flag("training_mode");
    if (training) {
      mean = batch_mean(x);
      x = graph_.binary("sub", x, mean);
      variance = batch_mean(graph_.unary("square", x));
    } else {
      mean = parameter(kMean);
      variance = parameter(kVariance);
    }
    write_running(1, kMean, training ? mean : kAbsent);
    write_running(2, kVariance, training ? variance : kAbsent);

    const TensorId epsilon = number(node_.attributes.real("epsilon", 1e-5));
    const TensorId scale = node_.input(kScale) != kAbsent ? parameter(kScale) : number(1);
    const TensorId factor =
        graph_.binary("div", scale, graph_.unary("sqrt", graph_.binary("add", variance, epsilon)));
    TensorId offset = node_.input(kBias) != kAbsent ? parameter(kBias) : number(0);
    if (!training) offset = graph_.binary("sub", offset, graph_.binary("mul", mean, factor));
    const TensorId y = graph_.binary("add", graph_.binary("mul", x, factor), offset);
    require(graph_.symbols().assume_equal(graph_[y].shape, data_.shape),
            "its parameters do not fit shape ", data_.shape);
    graph_.assign(node_.output(), graph_.cast(y, data_.type));
  }

 private:
  TensorId number(double value) { return graph_.scalar(value, type_); }

  // An input, with its first axis moved to the channels.
  TensorId parameter(Input index) {
    const TensorId given = node_.input(index);
    require(given != kAbsent, "input ", size_t{index}, " is missing");
    Shape shape = graph_[given].shape;
    while (shape.rank() < rank_ - axis_) shape.push_back(1);
    return graph_.reshape(graph_.cast(given, type_), shape);
  }

  TensorId batch_mean(TensorId x) {
    Shape axes;
    for (int axis = 0; axis < rank_; ++axis) {
      if (axis != axis_) axes.push_back(axis);
    }
    return graph_.reduce("mean", x, axes, true);
  }

  void write_running(size_t output, Input input, TensorId of_batch) {
    if (node_.output(output) == kAbsent) return;
    TensorId result = parameter(input);
    if (of_batch != kAbsent) {
      const double momentum = node_.attributes.real("momentum", 0.9);
      result = graph_.binary("add", graph_.binary("mul", result, number(momentum)),
                             graph_.binary("mul", of_batch, number(1 - momentum)));
    }
    const Tensor& old = graph_[node_.input(input)];
    graph_.assign(node_.output(output), graph_.cast(graph_.reshape(result, old.shape), old.type));
  }

  GraphBuilder& graph_;
  const Node& node_;
  const Tensor& data_;
  int rank_;
  int axis_;
  DType type_;
};

bool lower_batch_norm(GraphBuilder& graph, const Node& node) {
  BatchNormLowering(graph, node).write();
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "BatchNorm",
     .inputs = {1, 5},
     .outputs = {1, 3},
     .attributes = "epsilon momentum training_mode axis",
     .lower = lower_batch_norm,
     .lowers_dynamic = true},
};

}  // namespace

std::span<const OpDef> batch_norm_ops() { return kOps; }

}  // namespace skiff
