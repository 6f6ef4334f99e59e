#include "tools/commands/precision_summary.h"

#include "kernels/gemm.h"
#include "platform/cpu.h"

namespace skiff {
namespace {

void count_nodes(const Plan& plan, PrecisionSummary& summary) {
  const auto count = [&](const Node& node) {
    if (node.op == "Cast" || node.output() == kAbsent) return;
    ++summary.nodes;
    if (plan.graph()[node.output()].type == summary.storage) ++summary.narrow_nodes;
  };
  for (const Step& step : plan.steps()) {
    if (step.node->op != "Stream") {
      count(*step.node);
      continue;
    }
    for (const Node& member : step.node->attributes.graph("nodes").nodes) count(member);
  }
}

}  // namespace

PrecisionSummary::PrecisionSummary(const Plan& plan, Precision precision)
    : storage(storage_type(precision)) {
  const Operands operands = native_operands(active_isa(), storage);
  products = operands == Operands::f32 ? DType::f32 : storage;
  sums = operands == Operands::f16 ? DType::f16 : DType::f32;
  count_nodes(plan, *this);
}

std::string PrecisionSummary::line() const {
  if (narrow_nodes == 0)
    return text("no node of this model gains from ", storage, ", so none uses it");
  const std::string stored = text(narrow_nodes, " of ", nodes, " nodes store ", storage);
  if (sums == storage) return text(stored, ", and compute in it");
  if (products == storage) return text(stored, ", multiply in it, and sum in float32");
  return text(stored, "; this CPU computes in float32, so that saves memory but no arithmetic");
}

Json PrecisionSummary::json() const {
  return Json::object()
      .set("storage", type_name(storage))
      .set("products", type_name(products))
      .set("sums", type_name(sums))
      .set("nodes", nodes)
      .set("narrow_nodes", narrow_nodes);
}

}  // namespace skiff
