#include "runtime/passes/strided_view.h"

#include <algorithm>
#include <numeric>

#include "runtime/ops/movement.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

// Takes the slowest digit, of `extent`, off a run whose extent is a multiple of that.
StridedView::Run split_off(StridedView::Run& run, int64_t extent) {
  run.extent /= extent;
  return {extent, run.stride * run.extent};
}

}  // namespace

StridedView::StridedView(const Shape& shape) : axes_(static_cast<size_t>(shape.rank())) {
  const Shape strides = shape.strides();
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1) axes_[axis] = {{shape[axis], strides[axis]}};
  }
}

StridedView::Axis StridedView::merged(int begin, int end) const {
  Axis runs;
  for (int axis = begin; axis < end; ++axis) {
    for (const Run& run : axes_[axis]) {
      if (!runs.empty() && runs.back().stride == run.stride * run.extent) {
        runs.back() = {runs.back().extent * run.extent, run.stride};
      } else if (run.extent > 1) {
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
  return {first_, std::move(axes)};
}

StridedView StridedView::broadcast_to(const Shape& shape) const {
  std::vector<Axis> axes(static_cast<size_t>(shape.rank() - rank()));
  axes.insert(axes.end(), axes_.begin(), axes_.end());
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axes[axis].empty() && shape[axis] > 1) axes[axis] = {{shape[axis], 0}};
  }
  return {first_, std::move(axes)};
}

std::optional<StridedView> StridedView::reshaped(const Shape& shape) const {
  Axis runs = merged(0, rank());
  auto run = runs.begin();
  std::vector<Axis> axes;
  for (int64_t missing : shape) {
    Axis& axis = axes.emplace_back();
    while (missing > 1) {
      const int64_t extent = std::gcd(missing, run->extent);
      if (extent == 1) return {};
      axis.push_back(split_off(*run, extent));
      missing /= extent;
      if (run->extent == 1) ++run;
    }
  }
  return StridedView(first_, std::move(axes));
}

StridedView StridedView::inverse() const {
  const Axis runs = merged(0, rank());
  Axis back(runs.size());
  int64_t stride = 1;
  for (auto run = runs.rbegin(); run != runs.rend(); stride *= run->extent, ++run) {
    const auto slower = [&](const Run& other) { return other.stride > run->stride; };
    back[std::count_if(runs.begin(), runs.end(), slower)] = {run->extent, stride};
  }
  return {0, {back}};
}

bool StridedView::slice(int axis, int64_t begin, int64_t extent, int64_t step) {
  const std::optional<int64_t> old = stride(axis);
  if (!old) return false;
  first_ += begin * *old;
  axes_[axis] = extent > 1 ? Axis{{extent, *old * step}} : Axis();
  return true;
}

bool StridedView::can_follow(Rewriter& graph, const Node& node) {
  if (word_index("Gather Reshape Transpose Slice Expand", node.op) < 0 ||
      has_dynamic_operand(graph.graph(), node)) {
    return false;
  }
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
  if (node.op == "Gather") {
    const int axis = resolve_axis(node.attributes.integer("axis", 0), rank());
    const int64_t index = LoadedConstant(graph[node.input(1)]).integer(0);
    if (index < -from[axis] || index >= from[axis]) return {};
    if (!part.slice(axis, index < 0 ? index + from[axis] : index, 1, 1)) return {};
    return part.reshaped(to);
  }
  const SliceBox box = slice_box_of(graph.graph(), node);
  for (int axis = 0; axis < rank(); ++axis) {
    const bool whole = box.extents[axis] == from[axis] && box.steps[axis] == 1;
    if (!whole && !part.slice(axis, box.begin[axis], box.extents[axis], box.steps[axis])) return {};
  }
  return part;
}

bool align_runs(std::span<StridedView::Axis> axes) {
  for (size_t digit = 0; digit < axes[0].size(); ++digit) {
    int64_t extent = 0;
    for (const StridedView::Axis& axis : axes) extent = std::gcd(extent, axis[digit].extent);
    if (extent == 1) return false;
    for (StridedView::Axis& axis : axes) {
      if (axis[digit].extent == extent) continue;
      const StridedView::Run slowest = split_off(axis[digit], extent);
      axis.insert(axis.begin() + static_cast<ptrdiff_t>(digit), slowest);
    }
  }
  return true;
}

void cancel_transposes_across_reshapes(Rewriter& graph) {
  graph.sweep([&](const Node& node) {
    const Node* reshape =
        node.op == "Transpose" ? graph.producer(node.input(0), "Reshape") : nullptr;
    const Node* first =
        reshape != nullptr ? graph.producer(reshape->input(0), "Transpose") : nullptr;
    if (first == nullptr || has_dynamic_operand(graph.graph(), *first)) return false;
    const Shape& shape = graph[node.output()].shape;
    if (shape.elements() == 0) return false;
    std::optional<StridedView> view = StridedView(graph[first->input(0)].shape);
    for (const Node* step : {first, reshape, &node}) {
      if (view) view = view->through(graph, *step);
    }
    if (!view || view->merged(0, view->rank()).size() > 1) return false;
    graph.op_into(node.outputs, "Reshape", {first->input(0), graph.integers(shape)});
    return true;
  });
}

}  // namespace skiff
