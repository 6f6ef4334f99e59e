// The rules of conditional execution on a plain graph. A predicate owns a mask, masks form a tree,
// and a node runs under at most one of them. docs/format-operators.md states the rules.
#pragma once

#include "runtime/graph/graph.h"

namespace skiff {

enum class PredicateMode { cases, cases_or_fallback, piecewise };
enum class LogicalMode { any, all, odd, none, not_all, even };
enum class StaticInfer { shape_value, shape_only, none };
enum class MergeMode { exact_one, exact_one_same_shape, sum, sum_cond_out };

inline constexpr char kPredicateWords[] = "case case_fallback piecewise";
inline constexpr char kLogicalWords[] = "or and xor nor nand xnor";
inline constexpr char kStaticInferWords[] = "shape_value shape_only none";
inline constexpr char kGradModeWords[] = "sum sum_cond_out";
inline constexpr char kMergeWords[] = "exact_one exact_one_same_shape sum sum_cond_out";

// Fails on a broken rule. The nodes are sorted and their signatures checked. The outputs of a body
// must be unconditional.
void check_masks(const Graph& graph, const Limits& limits, bool is_body);

// Folding may turn a masked tensor into a constant, which has no mask. So before that, this hands
// the predicate itself to whatever depends on a mask: merges, predicates, effects and outputs.
void make_masks_explicit(Graph& graph, const Limits& limits);

}  // namespace skiff
