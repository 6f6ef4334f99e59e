// What If, Loop and Scan share. Their lowerings run passes and their kernels hold plans, so this
// folder lies above passes/ and schedule/.
#pragma once

#include <span>
#include <vector>

#include "runtime/passes/rewriter.h"

namespace skiff {

// Among the inputs of a Loop and of its body, after the count and the condition.
inline constexpr size_t kFirstCarried = 2;

// Lowerings are only ever called by one.
inline Rewriter& as_rewriter(GraphBuilder& graph) { return static_cast<Rewriter&>(graph); }

// The graph in the node's attribute. Fails unless it has that many inputs and outputs.
const Graph& body_of(const Node& node, std::string_view name, size_t inputs, size_t outputs);

// Adds the body's nodes, under the mask of `predicate` if there is one, and returns its outputs.
std::vector<TensorId> inline_body(Rewriter& graph, const Node& owner, const Graph& body,
                                  std::span<const TensorId> arguments,
                                  TensorId predicate = kAbsent);

// Fails unless the tensor has one element.
void require_single(Rewriter& graph, TensorId id, const char* role);

// The rows of control_ops().
bool lower_if(GraphBuilder& builder, const Node& node);
bool lower_loop(GraphBuilder& builder, const Node& node);
bool lower_scan(GraphBuilder& builder, const Node& node);
void loop_extents(const ExtentCall& call);
std::unique_ptr<Operator> make_loop_runner(const Node& node);

}  // namespace skiff
