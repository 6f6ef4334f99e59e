// Operators whose output is, as a rule, the bytes of their input.
#include <cstring>

#include "runtime/ops/operands.h"

namespace skiff {
namespace {

class BitCast final : public Operator {
 public:
  explicit BitCast(const Node& node) : to_(node.attributes.type("to")) {}

  void infer(const Call& call) override {
    require(element_size(to_) == element_size(call.in().type), call.in().type, " and ", to_,
            " differ in size");
    call.set_output(0, to_, call.in().shape);
  }
  void run(const Call& call) override {
    std::memmove(call.out().data, call.in().data, call.in().bytes());
  }

 private:
  DType to_;
};

// Dropout(x, ratio?, training?) -> y, mask? Outside training, y is x and the mask is all true.
bool lower_dropout(GraphBuilder& graph, const Node& node) {
  const auto parameter = [&](size_t index, double fallback) {
    if (node.input(index) == kAbsent) return fallback;
    return single_real(LoadedConstant(graph[node.input(index)]), "ratio or mode");
  };
  const TensorId x = node.input(0);
  const double ratio = parameter(2, 0) == 0 ? 0 : parameter(1, 0.5);
  require(ratio >= 0 && ratio < 1, "its ratio ", ratio, " is not in [0, 1)");
  const TensorId shape = graph.op("Shape", {x});
  if (ratio == 0) {
    graph.assign(node.output(), x);
    if (node.output(1) != kAbsent)
      graph.op_into({node.output(1)}, "Expand", {graph.scalar(1, DType::boolean), shape});
    return true;
  }
  const TensorId uniform = graph.op("Random", {shape}, node.attributes);
  const TensorId kept = graph.binary("greater_equal", uniform, graph.scalar(ratio));
  const DType type = graph[x].type;
  const TensorId factors =
      graph.op("Select", {kept, graph.scalar(1 / (1 - ratio), type), graph.scalar(0, type)});
  graph.assign(node.output(), graph.binary("mul", x, factors));
  graph.assign(node.output(1), kept);
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "BitCast",
     .traits = kTypeBound,
     .attributes = "to",
     .in_place = input_set(0),
     .create = make<BitCast>},
    {.name = "Dropout",
     .inputs = {1, 3},
     .outputs = {1, 2},
     .attributes = "seed",
     .shape_values = input_set(1, 2),
     .fixed_values = input_set(1, 2),
     .lower = lower_dropout,
     .lowers_dynamic = true},
};

}  // namespace

std::span<const OpDef> identities_ops() { return kOps; }

}  // namespace skiff
