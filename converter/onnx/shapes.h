// For handlers whose result depends on shapes, which are not known during the import. What
// follows from shapes alone is folded away when a session is prepared.
#pragma once

#include "platform/function_ref.h"
#include "runtime/graph/builder.h"

namespace skiff::onnx {

// As int64 [1]. A negative axis counts from the end.
TensorId extent_of(GraphBuilder& graph, TensorId x, int64_t axis);
// Whether x has this rank, as bool [1].
TensorId has_rank(GraphBuilder& graph, TensorId x, int64_t rank);
// 0, 1, ... below `count`, which has one element.
TensorId range_below(GraphBuilder& graph, TensorId count);
// A 0 in `shape` keeps the extent that x has there.
TensorId reshape_keeping(GraphBuilder& graph, TensorId x, TensorId shape);
TensorId reshape_keeping(GraphBuilder& graph, TensorId x, const Shape& shape);
// With `count` zeros after the end of an axis.
TensorId pad_end(GraphBuilder& graph, TensorId x, int64_t axis, TensorId count);

// Writes one side of a branch into `body`, where `arguments` stand for those of the branch.
using BranchSide = FunctionRef<std::vector<TensorId>(
    GraphBuilder& body, std::vector<TensorId> arguments, bool condition)>;
// An If, so that a side need only fit the shapes for which it is taken. Arguments may be absent.
std::vector<TensorId> branch_on(GraphBuilder& graph, TensorId condition,
                                const std::vector<TensorId>& arguments, BranchSide side);

}  // namespace skiff::onnx
