// Operators whose output is the bytes of their input, once a condition has been checked.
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

// Inputs are x and optionally the ratio and whether the model is training.
bool lower_dropout(GraphBuilder& graph, const Node& node) {
  const auto parameter = [&](size_t index, double fallback) {
    if (node.input(index) == kAbsent) return fallback;
    const Tensor& tensor = graph[node.input(index)];
    require_supported(tensor.is_constant(), "its ratio and mode must be known before the run");
    return single_real(LoadedConstant(tensor), "ratio or mode");
  };
  require_supported(parameter(2, 0) == 0 || parameter(1, 0.5) == 0,
                    "in training mode it needs random numbers; export the model for inference");
  graph.assign(node.output(), node.input(0));
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "BitCast", .attributes = "to", .in_place = input_set(0), .create = make<BitCast>},
    {.name = "Dropout",
     .inputs = {1, 3},
     .shape_values = input_set(1, 2),
     .lower = lower_dropout,
     .lowers_dynamic = true},
};

}  // namespace

std::span<const OpDef> identities_ops() { return kOps; }

}  // namespace skiff
