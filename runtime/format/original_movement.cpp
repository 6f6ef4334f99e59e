// The original operators that move elements without looking at them.
#include <algorithm>

#include "runtime/format/translation.h"
#include "runtime/ops/operator.h"

namespace skiff {
namespace {

void concat(Translation& graph) {
  const TensorId first = graph.input();
  std::vector<TensorId> parts;
  for (size_t index = 0; index < graph.input_count(); ++index) {
    parts.push_back(graph.in_layout_of(graph.input(index), first));
  }
  graph.give_like(graph.concat(parts, graph.table<fb::Concat>().axis()), first);
}

void stack(Translation& graph) {
  const auto& table = graph.table<fb::Stack>();
  const bool of_scalars = length_of(table.isScale()) != 0 && table.isScale()->Get(0) != 0;
  const TensorId first = graph.input();
  std::vector<TensorId> parts;
  for (size_t index = 0; index < graph.input_count(); ++index) {
    const TensorId part = graph.in_layout_of(graph.input(index), first);
    parts.push_back(of_scalars ? graph.reshape(part, {1}) : graph.unsqueeze(part, {table.axis()}));
  }
  graph.give(graph.concat(parts, of_scalars ? 0 : table.axis()));
}

void reshape(Translation& graph) {
  Shape shape = graph.file().shape(graph.table<fb::Reshape>().shape());
  if (shape.empty() && graph.has_input(1) && graph[graph.input(1)].is_constant()) {
    shape = LoadedConstant(graph[graph.input(1)]).integers();
  }
  const TensorId x = graph.input();
  if (!shape.empty()) {
    return graph.give(graph.op("Reshape", {x, graph.integers(shape)}, {{"zero_copies", true}}));
  }
  const std::optional<Shape> stored = graph.stored_shape();
  require(stored.has_value(), "it has no shape, and its output has no dims");
  graph.give(graph.reshape(x, *stored));
}

void squeeze(Translation& graph) {
  const Shape axes = graph.file().shape(graph.table<fb::Squeeze>().axis());
  const TensorId x = graph.input();
  TensorId y = graph.squeeze(x, axes);
  // Without axes, the stored dims say which extents of 1 stay.
  if (const auto stored = graph.stored_shape(); stored && axes.empty()) {
    Shape kept;
    for (const int64_t extent : *stored) {
      if (extent != 1) kept.push_back(extent);
    }
    if (kept == graph.shape(y) && kept != *stored) y = graph.reshape(y, *stored);
  }
  graph.give(y);
}

// TensorFlow's strided slice. Bit i of a mask is about entry i of the lists.
struct SliceFields {
  Shape begin, end, stride;
  int32_t begin_mask = 0, end_mask = 0, ellipsis_mask = 0, new_axis_mask = 0, shrink_mask = 0;
};

void strided_slice(Translation& graph, const SliceFields& fields) {
  const TensorId x = graph.input();
  const Shape from = graph.shape(x);
  const int count = std::max({fields.begin.rank(), fields.end.rank(), fields.stride.rank()});
  const auto is_set = [](int32_t mask, int entry) { return (mask >> entry & 1) != 0; };
  int ellipses = 0;
  int unnamed = from.rank();  // the axes that an ellipsis stands for
  for (int entry = 0; entry < count; ++entry) {
    ellipses += is_set(fields.ellipsis_mask, entry) ? 1 : 0;
    unnamed -= is_set(fields.ellipsis_mask | fields.new_axis_mask, entry) ? 0 : 1;
  }
  require(ellipses <= 1, "it has more than one ellipsis");
  require(unnamed >= 0, "it slices more axes than ", from, " has");

  Shape begins, ends, axes, steps, shrunk, added;
  for (int entry = 0, axis = 0, result_axis = 0; entry < count; ++entry) {
    if (is_set(fields.ellipsis_mask, entry)) {
      axis += unnamed;
      result_axis += unnamed;
      continue;
    }
    if (is_set(fields.new_axis_mask, entry)) {
      added.push_back(result_axis++);
      continue;
    }
    int64_t step =
        entry < fields.stride.rank() && fields.stride[entry] != 0 ? fields.stride[entry] : 1;
    const bool has_begin = entry < fields.begin.rank() && !is_set(fields.begin_mask, entry);
    const bool has_end = entry < fields.end.rank() && !is_set(fields.end_mask, entry);
    int64_t begin = has_begin ? fields.begin[entry] : (step > 0 ? 0 : -1);
    int64_t end = has_end ? fields.end[entry] : (step > 0 ? from[axis] : -from[axis] - 1);
    if (is_set(fields.shrink_mask, entry)) {
      begin = entry < fields.begin.rank() ? fields.begin[entry] : 0;
      require(begin >= -from[axis] && begin < from[axis], "index ", begin,
              " is out of range for axis ", axis, " of ", from);
      if (begin < 0) begin += from[axis];
      end = begin + 1;
      step = 1;
      shrunk.push_back(axis);
    } else {
      ++result_axis;
    }
    begins.push_back(begin);
    ends.push_back(end);
    steps.push_back(step);
    axes.push_back(axis++);
  }
  TensorId y = graph.op("Slice", {x, graph.integers(begins), graph.integers(ends),
                                  graph.integers(axes), graph.integers(steps)});
  if (shrunk.empty() && added.empty()) return graph.give_like(y, x);
  if (!shrunk.empty()) y = graph.squeeze(y, shrunk);
  graph.give(added.empty() ? y : graph.unsqueeze(y, added));
}

template <class Table>
SliceFields slice_lists(Translation& graph) {
  const auto& table = graph.table<Table>();
  Container& file = graph.file();
  return {file.shape(table.begin()), file.shape(table.end()), file.shape(table.stride())};
}

void masked_slice(Translation& graph) {
  const auto& table = graph.table<fb::StridedSlice>();
  SliceFields fields = slice_lists<fb::StridedSlice>(graph);
  fields.begin_mask = table.beginMask();
  fields.end_mask = table.endMask();
  fields.ellipsis_mask = table.ellipsisMask();
  fields.new_axis_mask = table.newAxisMask();
  fields.shrink_mask = table.shrinkAxisMask();
  strided_slice(graph, fields);
}

void crop(Translation& graph) {
  const auto& table = graph.table<fb::CaffeCrop>();
  const TensorId x = graph.input();
  const Shape from = graph.shape(x);
  const Shape sizes = graph.has_input(1) ? graph.shape(graph.in_layout_of(graph.input(1), x))
                                         : graph.input_shape(1);
  require(sizes.rank() == from.rank(), "its reference ", sizes, " does not fit its input ", from);
  const int first = resolve_axis(table.axis(), from.rank());
  const Shape offsets = graph.file().shape(table.offsets());
  require(offsets.rank() <= 1 || offsets.rank() == from.rank() - first, "it has ", offsets.rank(),
          " offsets for ", from.rank() - first, " axes");
  SliceFields fields{Shape::filled(from.rank(), 0), from};
  for (int axis = first; axis < from.rank(); ++axis) {
    const int64_t offset =
        offsets.empty() ? 0 : offsets[std::min(axis - first, offsets.rank() - 1)];
    require(offset >= 0 && offset <= from[axis] - sizes[axis], "a crop of ", sizes, " at offsets ",
            offsets, " leaves its input ", from);
    fields.begin[axis] = offset;
    fields.end[axis] = offset + sizes[axis];
  }
  strided_slice(graph, fields);
}

void pad(Translation& graph) {
  const auto& table = graph.table<fb::Pad>();
  const auto mode = static_cast<int>(table.paddingmode());
  require_supported(mode >= 0 && mode <= 2, "padding mode ", mode, " is unknown");
  const TensorId x = graph.input();
  const auto rank = static_cast<size_t>(graph.shape(x).rank());
  const std::vector<int64_t> pairs = graph.file().list<int64_t>(table.paddings());
  require(pairs.size() == 2 * rank, "it has ", pairs.size(), " paddings for ", rank, " axes");
  std::vector<int64_t> pads(pairs.size());
  for (size_t index = 0; index < pairs.size(); ++index) {
    require(pairs[index] >= 0, "padding ", pairs[index], " is negative");
    pads[index % 2 * rank + index / 2] = pairs[index];
  }
  const Attributes attributes{{"mode", word_at("constant reflect symmetric", mode)}};
  graph.give_like(graph.op("Pad", {x, graph.integers(pads)}, attributes), x);
}

void tile(Translation& graph) {
  const TensorId x = graph.input();
  const Shape multiples = graph.file().shape(graph.table<fb::Tile>().multiples());
  graph.give_like(graph.op("Tile", {x, graph.integers(multiples)}), x);
}

void net_output(Translation& graph) {
  if (graph.output_count() == 1) return graph.give_like(graph.input(), graph.input());
  for (size_t index = 0; index < graph.output_count(); ++index) {
    graph.give(graph.input(index), index);
  }
}

}  // namespace

void translate_movement(Translation& graph) {
  using Tag = fb::OpT;
  graph.pass_on_quantization();
  switch (graph.tag()) {
    case Tag::Concat: return concat(graph);
    case Tag::Stack: return stack(graph);
    case Tag::Reshape: return reshape(graph);
    case Tag::Squeeze: return squeeze(graph);
    case Tag::ExpandDims:
      return graph.give(graph.unsqueeze(graph.input(), {graph.table<fb::ExpandDims>().dim()}));
    case Tag::Slice: return strided_slice(graph, slice_lists<fb::Slice>(graph));
    case Tag::StridedSlice: return masked_slice(graph);
    case Tag::CaffeCrop: return crop(graph);
    case Tag::Pad: return pad(graph);
    case Tag::Tile: return tile(graph);
    case Tag::NetOutput: return net_output(graph);
    default: fail(Status::internal, "this operator has no rule");
  }
}

}  // namespace skiff
