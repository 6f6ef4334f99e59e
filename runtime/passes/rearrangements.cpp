#include "runtime/passes/rearrangements.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "runtime/ops/movement.h"
#include "runtime/ops/rearrange.h"
#include "runtime/passes/strided_view.h"

namespace skiff {
namespace {

using MaybeView = std::optional<StridedView>;
// What a node gives for a view of its input, or nothing if it is no permutation.
using Follow = FunctionRef<MaybeView(const StridedView&, const Node&)>;

// Writes a view that reads all of `source` once as a Transpose, between reshapes if need be.
bool write_transpose(Rewriter& graph, TensorId source, const StridedView& view, const Node& node) {
  StridedView::Axis runs;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const StridedView::Axis digits = view.merged(axis, axis + 1);
    if (digits.empty()) runs.push_back({1, 0});
    for (const StridedView::Run& run : digits) runs.push_back(run);
  }
  if (std::ssize(runs) > kMaxRank) return false;
  // An extent of 1 keeps its place, and the others take the rest in the order of their strides.
  Shape places, order, extents;
  for (size_t index = 0; index < runs.size(); ++index) {
    if (runs[index].extent != 1) places.push_back(static_cast<int64_t>(index));
  }
  uint32_t taken = 0;
  for (const StridedView::Run& run : runs) {
    int slower = 0;
    for (const StridedView::Run& other : runs) {
      slower += run.extent != 1 && other.extent != 1 && other.stride != run.stride &&
                graph.symbols().common_factor(other.stride, run.stride) == run.stride;
    }
    order.push_back(run.extent != 1 ? places[slower] : order.rank());
    extents.push_back(run.extent);
    taken |= uint32_t{1} << order.back();
  }
  if (taken + 1 != uint32_t{1} << order.rank()) return false;  // expressions left the order open
  const Shape split = permuted(extents, inverse_order(order));
  const Shape shape = graph[node.output()].shape;
  graph.op_into(node.outputs, "Reorder",
                {source, graph.integers(split), extents == shape ? kAbsent : graph.integers(shape)},
                {{"order", order}});
  return true;
}

// `permutations` names the operators that `follow` knows beside Reshape.
bool merge_with_previous(Rewriter& graph, const Node& node, std::string_view permutations,
                         Follow follow) {
  if (word_index(permutations, node.op) < 0 || graph.is_empty(node.output())) return false;
  std::vector<const Node*> chain{&node};
  do {
    chain.push_back(graph.private_producer(chain.back()->input(0)));
    if (chain.back() == nullptr) return false;
  } while (chain.back()->op == "Reshape");
  if (word_index(permutations, chain.back()->op) < 0) return false;
  const TensorId source = chain.back()->input(0);
  MaybeView view = StridedView(graph.symbols(), graph[source].shape);
  for (; view && !chain.empty(); chain.pop_back()) view = follow(*view, *chain.back());
  return view && write_transpose(graph, source, *view, node);
}

// Where tokens become a channels-first image, they already lie as its pixels do channels-last.
bool sink_into_image(Rewriter& graph, const Node& reshape) {
  const Node* transpose = graph.private_producer(reshape.input(0), "Transpose");
  const Shape shape = graph[reshape.output()].shape;
  if (transpose == nullptr || shape.rank() < 4 || shape.rank() > 5 ||
      graph.is_empty(reshape.output()))
    return false;
  const Shape order = shape.rank() == 4 ? Shape{0, 3, 1, 2} : Shape{0, 4, 1, 2, 3};
  const Shape undo = inverse_order(order);
  const TensorId source = transpose->input(0);
  MaybeView view = StridedView(graph.symbols(), graph[source].shape).through(graph, *transpose);
  if (view) view = view->reshaped(shape);
  const auto is_dense = [](const StridedView& of) { return of.merged(0, of.rank()).size() <= 1; };
  if (!view || is_dense(*view) || !is_dense(view->transposed(undo))) return false;
  graph.op_into(reshape.outputs, "Reorder", {source, graph.integers(permuted(shape, undo))},
                {{"order", order}});
  return true;
}

// The moves that lead from one tensor to another, where each keeps runs of elements together.
class RowMoves {
 public:
  // `gathers` holds the index tensor of each Gather that this pass has written.
  RowMoves(Rewriter& graph, std::set<TensorId>& gathers) : graph_(graph), gathers_(gathers) {}

  // Writes the Gather, where that saves a copy.
  bool replace(const Node& node) {
    constexpr size_t kShortestRow = 64;  // in bytes; shorter ones are not worth an index
    if (!keeps_rows(node)) return false;
    const Tensor& output = graph_[node.output()];
    const Shape shape = output.shape;
    const size_t size = element_size(output.type);
    row_ = shape.back();
    if (!trace(node) || copies_ < 2 || (node.op != "Concat" && !has_gather_) ||
        static_cast<size_t>(row_) * size < kShortestRow ||
        !graph_.afford(elements_ / static_cast<double>(row_) * sizeof(int64_t))) {
      return false;
    }
    const TensorId indices = graph_.integers(indices_after(node));
    graph_.op_into(node.outputs, "Reorder",
                   {source_, graph_.integers(Shape{-1, row_}), graph_.integers(shape), indices});
    gathers_.insert(indices);
    return true;
  }

 private:
  using Indices = std::vector<int64_t>;
  static constexpr int kMostNodes = 32;

  bool keeps_rows(const Node& node) const {
    if (word_index("Reshape Transpose Slice Concat Gather", node.op) < 0 ||
        has_dynamic_operand(graph_.graph(), node) || graph_.is_empty(node.output())) {
      return false;
    }
    const Shape& from = graph_[node.input(0)].shape;
    const Shape& to = graph_[node.output()].shape;
    if (from.empty() || to.empty()) return false;
    if (node.op == "Gather") return gathers_.contains(node.input(1));
    if (node.op == "Transpose")
      return transpose_order(node.attributes, to.rank()).back() == to.rank() - 1;
    return node.op != "Slice" ||
           (to.back() == from.back() && slice_box_of(graph_.graph(), node).steps.back() == 1);
  }

  static std::span<const TensorId> data_of(const Node& node) {
    return {node.inputs.data(), node.op == "Concat" ? node.inputs.size() : 1};
  }

  // Whether all of the node's data comes from one source.
  bool trace(const Node& node) {
    copies_ += node.op != "Reshape" ? 1 : 0;
    has_gather_ = has_gather_ || node.op == "Gather";
    elements_ += static_cast<double>(graph_[node.output()].shape.elements());
    for (const TensorId id : data_of(node)) {
      if (++nodes_ > kMostNodes || graph_.is_empty(id)) return false;
      row_ = std::gcd(row_, graph_[id].shape.back());
      elements_ += static_cast<double>(graph_[id].shape.elements());
      const Node* before = graph_.producer(id);
      // An earlier Concat has had its own turn, and could not become a Gather.
      if (before != nullptr && before->op != "Concat" && keeps_rows(*before)) {
        if (!trace(*before)) return false;
      } else {
        if (source_ != kAbsent && source_ != id) return false;
        source_ = id;
      }
    }
    return true;
  }

  Shape in_rows(TensorId id) const {
    Shape shape = graph_[id].shape;
    shape.back() /= row_;
    return shape;
  }

  // For each row of a tensor, the row of the source that it holds.
  Indices indices_of(TensorId id) const {
    if (id != source_) return indices_after(*graph_.producer(id));
    Indices indices(static_cast<size_t>(in_rows(id).elements()));
    std::iota(indices.begin(), indices.end(), 0);
    return indices;
  }

  Indices indices_after(const Node& node) const {
    if (node.op == "Reshape") return indices_of(node.input(0));
    const Shape shape = in_rows(node.output());
    Indices result(static_cast<size_t>(shape.elements()));
    int64_t* to = result.data();
    for (const TensorId id : data_of(node)) {
      const Indices given = indices_of(id);
      const int64_t* from = given.data();
      Shape extents = shape, strides = in_rows(id).strides();
      if (node.op == "Gather") {
        const LoadedConstant picks(graph_[node.input(1)]);
        for (int64_t index = 0; index < shape[0]; ++index)
          to = std::copy_n(from + picks.integer(index) * shape[1], shape[1], to);
        break;
      }
      int64_t advance = 0;
      if (node.op == "Transpose") {
        strides = permuted(strides, transpose_order(node.attributes, shape.rank()));
      } else if (node.op == "Slice") {
        const SliceBox box = slice_box_of(graph_.graph(), node);
        from += dot(box.begin, strides);
        for (int axis = 0; axis < shape.rank(); ++axis) strides[axis] *= box.steps[axis];
      } else {
        const int axis = resolve_axis(node.attributes.integer("axis", 0), shape.rank());
        extents = in_rows(id);
        advance = extents.product(axis, shape.rank());
      }
      StridedCopy(extents, strides, shape.strides(), DType::i64).run(from, to);
      to += advance;
    }
    return result;
  }

  Rewriter& graph_;
  std::set<TensorId>& gathers_;
  TensorId source_ = kAbsent;
  int64_t row_ = 0;      // in elements; it divides the last extent of every tensor on the way
  double elements_ = 0;  // of those tensors
  int nodes_ = 0, copies_ = 0;
  bool has_gather_ = false;
};

}  // namespace

bool sink_across_reshapes(Rewriter& graph, const Node& node) {
  if (node.op == "Reshape") return sink_into_image(graph, node);
  return merge_with_previous(
      graph, node, "Transpose",
      [&](const StridedView& view, const Node& step) { return view.through(graph, step); });
}

void merge_block_shuffles(Rewriter& graph) {
  const auto follow = [&](const StridedView& view, const Node& step) -> MaybeView {
    if (step.op == "Reshape" || step.op == "Transpose") return view.through(graph, step);
    if (has_dynamic_operand(graph.graph(), step)) return {};
    const auto [split, order, output] = BlockShuffle(step).steps(graph[step.input(0)].shape);
    const MaybeView blocks = view.reshaped(split);
    return blocks ? blocks->transposed(order).reshaped(output) : std::nullopt;
  };
  graph.sweep([&](const Node& node) {
    return merge_with_previous(graph, node, "Transpose DepthToSpace SpaceToDepth", follow);
  });
}

void gather_reordered_rows(Rewriter& graph) {
  std::set<TensorId> gathers;
  graph.sweep([&](const Node& node) {
    if (node.op != "Concat" && (node.op != "Transpose" || gathers.empty())) return false;
    return RowMoves(graph, gathers).replace(node);
  });
}

}  // namespace skiff
