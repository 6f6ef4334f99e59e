// The tails of object detectors.

#include "converter/tflite/flex_options.h"
#include "converter/tflite/node.h"

namespace skiff::tflite {
namespace {

// The options are a FlexBuffers map, whose keys are the names of the operator's attributes.
void detection_post_process(TfliteNode& node) {
  constexpr size_t kMostBytes = 4096;
  const auto* given = node.source().custom_options();
  require(size_of(given) != 0 && given->size() <= kMostBytes, "its options are damaged");
  node.scope().file().spend(given->size());
  const FlexOptions flex(given->data(), given->size());
  require(flex.is_valid(), "its options are damaged");
  const flexbuffers::Map options = flex.map();

  Attributes attributes;
  for (const char* name : {"max_detections", "max_classes_per_detection", "detections_per_class",
                           "num_classes", "use_regular_nms"}) {
    const flexbuffers::Reference value = options[name];
    require(value.IsNull() || value.IsIntOrUint() || value.IsBool(), name, " is no integer");
    if (!value.IsNull()) attributes.set({name, value.AsInt64()});
  }
  for (const char* name :
       {"nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale"}) {
    require(options[name].IsNumeric(), "its options lack ", name);
    attributes.set({name, options[name].AsDouble()});
  }
  node.graph().op_into(node.outputs(), "DetectionPostProcess", node.inputs(), attributes);
}

// Inputs: boxes, scores, the most boxes, the two thresholds and, in version 5, a sigma. Gives the
// chosen positions, in version 5 their scores, and their count. The lists are filled up with zeros.
void non_max_suppression(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const bool gives_scores = node.variant() == "v5";
  if (gives_scores) {
    const LoadedConstant sigma = node.constant_input(5);
    require_supported(sigma.elements() == 1 && sigma.real(0) == 0,
                      "soft suppression is not supported");
  }
  // TFLite also drops a box whose overlap equals the threshold, so take the next lower float.
  const TensorId overlap = graph.binary(
      "sub", graph.binary("mul", node.input(3), graph.scalar(1 - 0x1p-24)), graph.scalar(0x1p-126));
  const TensorId rows = graph.op("NonMaxSuppression", {graph.unsqueeze(node.input(0), {0}),
                                                       graph.unsqueeze(node.input(1), {0, 1}),
                                                       node.input(2), overlap, node.input(4)});
  const TensorId chosen = graph.op("Gather", {rows, graph.integer(2)}, {{"axis", 1}});
  const TensorId count = node.extents(chosen);
  const TensorId pads =
      graph.concat({node.list({0}), graph.binary("sub", node.int64_input(2), count)}, 0);
  node.emit_cast(graph.op("Pad", {chosen, pads}), 0);
  if (gives_scores) {
    graph.op_into({node.output(1)}, "Pad", {graph.op("Gather", {node.input(1), chosen}), pads});
  }
  node.emit_cast(graph.reshape(count, {}), gives_scores ? 2 : 1);
}

constexpr Handler kHandlers[] = {
    {"TFLite_Detection_PostProcess", detection_post_process, "", Handler::custom},
    {"NON_MAX_SUPPRESSION_V4", non_max_suppression},
    {"NON_MAX_SUPPRESSION_V5", non_max_suppression, "v5"},
};

}  // namespace

std::span<const Handler> detection_handlers() { return kHandlers; }

}  // namespace skiff::tflite
