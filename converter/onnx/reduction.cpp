// Reductions, and other operators that work along an axis.
#include "converter/onnx/node.h"

namespace skiff::onnx {
namespace {

void reduce(OnnxNode& node) {
  node.emit("Reduce", {node.input(), node.list_operand(1, "axes")},
            {{"kind", node.variant()},
             {"keep_dims", node.flag("keepdims", true)},
             {"empty_axes_keep", node.flag("noop_with_empty_axes")}});
}

// Before opset 13 these saw their input as a matrix.
Attributes softmax_axis(OnnxNode& node) {
  const bool flatten = node.opset() < 13;
  return {{"axis", node.integer("axis", flatten ? 1 : -1)}, {"flatten", flatten}};
}

void softmax(OnnxNode& node) {
  node.emit("Softmax", {node.input()}, softmax_axis(node).set({"log", node.variant() == "log"}));
}

constexpr Handler kHandlers[] = {
    {"LogSoftmax", softmax, "log"},
    {"ReduceL1", reduce, "l1"},
    {"ReduceL2", reduce, "l2"},
    {"ReduceLogSum", reduce, "log_sum"},
    {"ReduceLogSumExp", reduce, "log_sum_exp"},
    {"ReduceMax", reduce, "max"},
    {"ReduceMean", reduce, "mean"},
    {"ReduceMin", reduce, "min"},
    {"ReduceProd", reduce, "prod"},
    {"ReduceSum", reduce, "sum"},
    {"ReduceSumSquare", reduce, "sum_square"},
    {"Softmax", softmax},
};

}  // namespace

std::span<const Handler> reduction_handlers() { return kHandlers; }

}  // namespace skiff::onnx
