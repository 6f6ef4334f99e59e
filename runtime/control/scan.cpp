// Scan(carried..., scanned..., captured...) is a Loop whose body gets one slice of each scanned
// input: (carried..., slices..., captured...) to (carried..., emitted...).
#include <algorithm>

#include "runtime/control/bodies.h"

namespace skiff {
namespace {

int64_t entry_or_zero(const Node& node, std::string_view name, size_t index) {
  const std::span<const int64_t> list = node.attributes.integers(name);
  require(list.empty() || index < list.size(), "its ", name, " has too few entries");
  return list.empty() ? 0 : list[index];
}

TensorId reversed(GraphBuilder& graph, TensorId x, int axis) {
  return graph.slice(x, axis, -1, INT64_MIN / 2, -1);
}

// The body with a Loop's signature. It takes the scanned inputs whole, and slices them first.
Graph as_loop_body(const Node& node, Graph body, size_t carried, std::span<const int> axes) {
  const std::vector<TensorId> given = std::exchange(body.inputs, {});
  const std::vector<Node> nodes = std::exchange(body.nodes, {});
  GraphBuilder builder(body);
  builder.begin_node(node.name);
  const TensorId iteration = builder.input("", DType::i64, {});
  body.outputs.insert(body.outputs.begin(), builder.input("", DType::boolean, {}));
  for (size_t index = 0; index < given.size(); ++index) {
    const bool scanned = index >= carried && index < carried + axes.size();
    body.inputs.push_back(scanned ? builder.tensor() : given[index]);
    if (!scanned) continue;
    builder.op_into({given[index]}, "Gather", {body.inputs.back(), iteration},
                    {{"axis", axes[index - carried]}});
  }
  body.nodes.insert(body.nodes.end(), nodes.begin(), nodes.end());
  return body;
}

}  // namespace

bool lower_scan(GraphBuilder& builder, const Node& node) {
  const int64_t carried_count = node.attributes.integer("carried", 0);
  const int64_t scanned = node.attributes.integer("scanned", 0);
  require(carried_count >= 0 && carried_count <= static_cast<int64_t>(node.outputs.size()) &&
              scanned >= 1 && scanned <= static_cast<int64_t>(node.inputs.size()) - carried_count,
          "it cannot carry ", carried_count, " values and scan ", scanned);
  const auto carried = static_cast<size_t>(carried_count);
  const Graph& body = body_of(node, "body", node.inputs.size(), node.outputs.size());

  std::vector<TensorId> inputs = node.inputs;
  std::vector<int> axes;
  const Tensor& first = builder[inputs[carried]];
  for (size_t index = 0; index < static_cast<size_t>(scanned); ++index) {
    TensorId& id = inputs[carried + index];
    const Tensor& tensor = builder[id];
    axes.push_back(resolve_axis(entry_or_zero(node, "input_axes", index), tensor.shape.rank()));
    require(builder.symbols().assume_equal(tensor.shape[axes.back()], first.shape[axes[0]]),
            "it scans shapes ", first.shape, " and ", tensor.shape, ", which differ in length");
    if (entry_or_zero(node, "input_reversed", index) != 0) id = reversed(builder, id, axes.back());
  }
  const TensorId length =
      builder.op("Shape", {inputs[carried]}, {{"start", axes[0]}, {"end", axes[0] + 1}});
  inputs.insert(inputs.begin(), {length, builder.scalar(1, DType::boolean)});
  const std::vector<TensorId> results = builder.op_n(
      "Loop", std::move(inputs), node.outputs.size(),
      {{"body", std::make_shared<const Graph>(as_loop_body(node, body, carried, axes))},
       {"carried", carried}});

  for (size_t index = 0; index < results.size(); ++index) {
    TensorId result = results[index];
    if (index >= carried) {
      if (entry_or_zero(node, "output_reversed", index - carried) != 0) {
        result = reversed(builder, result, 0);
      }
      const int rank = builder[result].shape.rank();
      const int axis = resolve_axis(entry_or_zero(node, "output_axes", index - carried), rank);
      Shape order = identity_order(rank);
      std::rotate(order.begin(), order.begin() + 1, order.begin() + axis + 1);
      if (axis != 0) result = builder.transpose(result, order);
    }
    builder.assign(node.outputs[index], result);
  }
  return true;
}

}  // namespace skiff
