// If, Loop and Scan. What a body reads from around it becomes further inputs of its node.
#include <algorithm>
#include <numeric>
#include "converter/onnx/node.h"
#include "converter/onnx/sequences.h"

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
  // A sequence is not carried. What the body appends to it becomes a further stacked output.
  Graph& body = *bodies.graphs[0];
  std::vector<size_t> order(node.output_count());  // the node's outputs, as the Loop has them
  std::iota(order.begin(), order.end(), 0);
  size_t sequences = 0;
  for (size_t index = 2; index < node.input_count(); ++index) {
    const Value::Kind kind = node.value(index).kind;
    const bool is_sequence = kind == Value::Kind::list || kind == Value::Kind::parts;
    const auto at = static_cast<ptrdiff_t>(inputs.size());
    if (at >= std::ssize(body.inputs) || !stands_for_sequence(body[body.inputs[at]])) {
      inputs.push_back(node.input(index));
      continue;
    }
    require_supported(is_sequence || kind == Value::Kind::refused,
                      "its body takes a sequence that is not known before the run");
    require(at - 1 < std::ssize(body.outputs) && order.size() + 1 == body.outputs.size() &&
                index - 2 < order.size(),
            "its outputs do not match those of its body");
    body[body.inputs[at]] = {};
    body.inputs.erase(body.inputs.begin() + at);
    std::rotate(body.outputs.begin() + at - 1, body.outputs.begin() + at, body.outputs.end());
    std::rotate(order.begin() + at - 2, order.begin() + at - 1, order.end());
    ++sequences;
  }
  const size_t carried = inputs.size() - 2;
  inputs.insert(inputs.end(), bodies.captures.begin(), bodies.captures.end());
  const std::vector<TensorId> results = node.graph.op_n(
      "Loop", std::move(inputs), order.size(), {{"body", bodies.graphs[0]}, {"carried", carried}});
  for (size_t index = 0; index < results.size(); ++index) {
    if (index + sequences < results.size()) {
      node.set_output(order[index], results[index]);
    } else if (const Value start = node.value(order[index] + 2);
               start.kind == Value::Kind::refused) {
      node.set_value(order[index], start);
    } else {
      node.set_value(order[index], extended(node.graph, start, results[index]));
    }
  }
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
