// If, Loop and Scan. What a body reads from around it becomes further inputs of its node.
#include "converter/onnx/node.h"

namespace skiff::onnx {
namespace {

void emit_with_captures(OnnxNode& node, std::string_view op, std::vector<TensorId> inputs,
                        const Bodies& bodies, Attributes attributes) {
  inputs.insert(inputs.end(), bodies.captures.begin(), bodies.captures.end());
  const std::vector<TensorId> results =
      node.graph.op_n(op, std::move(inputs), node.output_count(), std::move(attributes));
  for (size_t index = 0; index < results.size(); ++index) node.set_output(index, results[index]);
}

void branch(OnnxNode& node) {
  const Bodies bodies = node.bodies({"then_branch", "else_branch"});
  emit_with_captures(node, "If", {node.input()}, bodies,
                     {{"then_branch", bodies.graphs[0]}, {"else_branch", bodies.graphs[1]}});
}

void loop(OnnxNode& node) {
  const Bodies bodies = node.bodies({"body"});
  std::vector<TensorId> inputs = {
      node.has_input(0) ? node.input(0) : node.graph.integer(INT64_MAX),
      node.has_input(1) ? node.input(1) : node.graph.scalar(1, DType::boolean)};
  for (size_t index = 2; index < node.input_count(); ++index) inputs.push_back(node.input(index));
  const size_t carried = inputs.size() - 2;
  emit_with_captures(node, "Loop", std::move(inputs), bodies,
                     {{"body", bodies.graphs[0]}, {"carried", carried}});
}

// In opset 8 every operand has a batch axis first: a scan over that, of the later operator.
void batched_scan(OnnxNode& node, const Bodies& bodies, Attributes attributes) {
  require_supported(!node.has_input(0), "sequence lengths are not supported");
  const std::vector<TensorId> inputs = node.inputs(1);
  auto batch = std::make_shared<Graph>();
  GraphBuilder builder(*batch);
  batch->inputs.resize(inputs.size() + bodies.captures.size());
  for (TensorId& id : batch->inputs) id = builder.tensor();
  attributes.set({"input_reversed", node.integers("directions")});
  batch->outputs = builder.op_n("Scan", batch->inputs, node.output_count(), std::move(attributes));
  emit_with_captures(node, "Scan", inputs, bodies, {{"body", batch}, {"scanned", inputs.size()}});
}

void scan(OnnxNode& node) {
  const Bodies bodies = node.bodies({"body"});
  const bool batched = node.opset() < 9;
  const int64_t operands = static_cast<int64_t>(node.input_count()) - (batched ? 1 : 0);
  const int64_t scanned = node.integer("num_scan_inputs");
  require(scanned >= 1 && scanned <= operands, "it cannot scan ", scanned, " of its inputs");
  Attributes attributes = {
      {"body", bodies.graphs[0]}, {"carried", operands - scanned}, {"scanned", scanned}};
  if (batched) return batched_scan(node, bodies, std::move(attributes));
  attributes.set({"input_axes", node.integers("scan_input_axes")})
      .set({"input_reversed", node.integers("scan_input_directions")})
      .set({"output_axes", node.integers("scan_output_axes")})
      .set({"output_reversed", node.integers("scan_output_directions")});
  emit_with_captures(node, "Scan", node.inputs(), bodies, std::move(attributes));
}

constexpr Handler kHandlers[] = {{"If", branch}, {"Loop", loop}, {"Scan", scan}};

}  // namespace

std::span<const Handler> control_flow_handlers() { return kHandlers; }

}  // namespace skiff::onnx
