#include "runtime/passes/strided_view.h"

#include <algorithm>
#include <numeric>

#include "runtime/ops/movement.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

// Takes the slowest digit, of `extent`, off a run whose extent is a multiple of that.
StridedView::Run split_off(Symbols& symbols, StridedView::Run& run, Extent extent) {
  run.extent = symbols.divide(run.extent, extent);
  return {extent, symbols.multiply(run.stride, run.extent)};
}

}  // namespace

StridedView::StridedView(Symbols& symbols, const Shape& shape)
    : symbols_(&symbols), axes_(static_cast<size_t>(shape.rank())) {
  const Shape strides = symbols.strides(shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != 1) axes_[axis] = {{shape[axis], strides[axis]}};
  }
}

StridedView::Axis StridedView::merged(int begin, int end) const {
  Axis runs;
  for (int axis = begin; axis < end; ++axis) {
    for (const Run& run : axes_[axis]) {
      if (!runs.empty() && runs.back().stride == symbols_->multiply(run.stride, run.extent)) {
        runs.back() = {symbols_->multiply(runs.back().extent, run.extent), run.stride};
      } else if (run.extent != 1) {
        runs.push_back(run);
      }
    }
  }
  return runs;
}

std::optional<int64_t> StridedView::stride(int axis) const {
  const Axis runs = merged(axis, axis + 1);
  if (runs.size() > 1) return {};
  return runs.empty() ? 0 : runs[0].stride;
}

StridedView StridedView::transposed(const Shape& order) const {
  std::vector<Axis> axes;
  for (const int64_t axis : order) axes.push_back(axes_[static_cast<size_t>(axis)]);
  return {*symbols_, first_, std::move(axes)};
}

StridedView StridedView::broadcast_to(const Shape& shape) const {
  std::vector<Axis> axes(static_cast<size_t>(shape.rank() - rank()));
  axes.insert(axes.end(), axes_.begin(), axes_.end());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axes[axis].empty() && shape[axis] != 1) axes[axis] = {{shape[axis], 0}};
  }
  return {*symbols_, first_, std::move(axes)};
}

std::optional<StridedView> StridedView::reshaped(const Shape& shape) const {
  Axis runs = merged(0, rank());
  auto run = runs.begin();
  std::vector<Axis> axes;
  for (int64_t missing : shape) {
    Axis& axis = axes.emplace_back();
    while (missing != 1) {
      const Extent extent = run == runs.end() ? 1 : symbols_->common_factor(missing, run->extent);
      if (extent == 1) return {};
      axis.push_back(split_off(*symbols_, *run, extent));
      missing = symbols_->divide(missing, extent);
      if (run->extent == 1) ++run;
    }
  }
  if (run != runs.end()) return {};
  return StridedView(*symbols_, first_, std::move(axes));
}

StridedView StridedView::inverse() const {
  const Axis runs = merged(0, rank());
  Axis back(runs.size());
  Extent stride = 1;
  for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
    // Each stride is a multiple of all that are faster.
    const auto slower = [&](const Run& other) {
      return other.stride != run->stride &&
             symbols_->common_factor(other.stride, run->stride) == run->stride;
    };
    back[std::count_if(runs.begin(), runs.end(), slower)] = {run->extent, stride};
    stride = symbols_->multiply(stride, run->extent);
  }
  return {*symbols_, 0, {back}};
}

bool StridedView::slice(int axis, Extent begin, Extent extent, int64_t step) {
  const std::optional<Extent> old = stride(axis);
  if (!old) return false;
  first_ = symbols_->add(first_, symbols_->multiply(begin, *old));
  axes_[axis] = extent != 1 ? Axis{{extent, symbols_->multiply(*old, step)}} : Axis();
  return true;
}

bool StridedView::can_follow(Rewriter& graph, const Node& node) {
  if (!has_trait(node, kRestrides)) return false;
  return node.op != "Gather" ||
         (graph.scalar_value(node.input(1)) && node.attributes.integer("batch_dims", 0) == 0);
}

std::optional<StridedView> StridedView::through(Rewriter& graph, const Node& node) const {
  const Shape& from = graph[node.input(0)].shape;
  const Shape& to = graph[node.output()].shape;
  if (node.op == "Reshape") return reshaped(to);
  if (node.op == "Transpose") return transposed(transpose_order(node.attributes, rank()));
  if (node.op == "Expand") return broadcast_to(to);
  StridedView part = *this;
  if (node.op == "CacheRead") {
    const auto axis = static_cast<int>(node.attributes.integer("axis"));
    return part.slice(axis, 0, to[axis], 1) ? std::optional(part) : std::nullopt;
  }
  if (node.op == "Gather") {
    const int axis = resolve_axis(node.attributes.integer("axis", 0), rank());
    const int64_t index = LoadedConstant(graph[node.input(1)]).integer(0);
    if (is_symbolic(from[axis]) || index < -from[axis] || index >= from[axis]) return {};
    if (!part.slice(axis, index < 0 ? index + from[axis] : index, 1, 1)) return {};
    return part.reshaped(to);
  }
  const SliceBox box = slice_box_of(graph.graph(), node);
  for (int axis = 0; axis < rank(); ++axis) {
    const bool whole = to[axis] == from[axis] && box.steps[axis] == 1;
    if (!whole && !part.slice(axis, box.begin[axis], to[axis], box.steps[axis])) return {};
  }
  return part;
}

bool align_runs(Symbols& symbols, std::span<StridedView::Axis> axes) {
  for (size_t digit = 0; digit < axes[0].size(); ++digit) {
    int64_t extent = 0;
    for (const StridedView::Axis& axis : axes)
      extent = digit < axis.size() ? symbols.common_factor(extent, axis[digit].extent) : 1;
    if (extent == 1) return false;
    for (StridedView::Axis& axis : axes) {
      if (axis[digit].extent == extent) continue;
      const StridedView::Run slowest = split_off(symbols, axis[digit], extent);
      axis.insert(axis.begin() + static_cast<ptrdiff_t>(digit), slowest);
    }
  }
  return std::all_of(axes.begin(), axes.end(),
                     [&](const StridedView::Axis& axis) { return axis.size() == axes[0].size(); });
}

void cancel_transposes_across_reshapes(Rewriter& graph) {
  graph.sweep([&](const Node& node) {
    const Node* reshape =
        node.op == "Transpose" ? graph.producer(node.input(0), "Reshape") : nullptr;
    const Node* first =
        reshape != nullptr ? graph.producer(reshape->input(0), "Transpose") : nullptr;
    if (first == nullptr) return false;
    const Shape& shape = graph[node.output()].shape;
    if (graph.is_empty(node.output())) return false;
    std::optional<StridedView> view = StridedView(graph.symbols(), graph[first->input(0)].shape);
    for (const Node* step : {first, reshape, &node}) {
      if (view) view = view->through(graph, *step);
    }
    if (!view || view->merged(0, view->rank()).size() > 1) return false;
    graph.op_into(node.outputs, "Reshape", {first->input(0), graph.integers(shape)});
    return true;
  });
}

}  // namespace skiff
