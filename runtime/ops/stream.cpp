#include "runtime/ops/operator.h"

namespace skiff {
namespace {

// A chain of nodes that runs by rows; see schedule/streaming.h. The graph in "nodes" has no tensors
// of its own: its nodes name those of the graph around it.
class Stream final : public Operator {
 public:
  explicit Stream(const Node& node)
      : type_(node.attributes.type("type")),
        shape_(node.attributes.shape("shape")),
        multiply_adds_(node.attributes.real("multiply_adds", 0)) {}

  void infer(const Call& call) override { call.set_output(0, type_, call.symbols->value(shape_)); }
  void run(const Call&) override { fail(Status::internal, "a chain has no reference kernel"); }
  double multiply_adds(const Call&) const override { return multiply_adds_; }

 private:
  DType type_;
  Shape shape_;
  double multiply_adds_;
};

constexpr OpDef kOps[] = {
    {.name = "Stream",
     .inputs = {1, kAnyNumber},
     .attributes = "nodes members type shape multiply_adds tight",
     .internal = true,
     .create = make<Stream>},
};

}  // namespace

std::span<const OpDef> stream_ops() { return kOps; }

}  // namespace skiff
