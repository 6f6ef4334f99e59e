#include "runtime/graph/builder.h"
#include <algorithm>
#include <cstring>

namespace skiff {

void GraphBuilder::begin_node(std::string_view name, std::optional<Policy> policy) {
  node_name_ = own_name_ = std::string(name);
  node_policy_ = policy;
}

void GraphBuilder::add(Node node) { graph_.nodes.push_back(std::move(node)); }

TensorId GraphBuilder::op(std::string_view op, std::vector<TensorId> inputs,
                          Attributes attributes) {
  return op_n(op, std::move(inputs), 1, std::move(attributes))[0];
}

std::vector<TensorId> GraphBuilder::op_n(std::string_view op, std::vector<TensorId> inputs,
                                         size_t outputs, Attributes attributes) {
  std::vector<TensorId> made(outputs);
  for (TensorId& id : made) id = tensor();
  op_into(made, op, std::move(inputs), std::move(attributes));
  return made;
}

void GraphBuilder::op_into(std::vector<TensorId> outputs, std::string_view op,
                           std::vector<TensorId> inputs, Attributes attributes) {
  add({std::string(node_name_), op, std::move(inputs), std::move(outputs), std::move(attributes),
       node_policy_});
}

void GraphBuilder::assign(TensorId target, TensorId source) {
  op_into({target}, "Identity", {source});
}

TensorId GraphBuilder::tensor(std::string_view name) {
  graph_.tensors.emplace_back().name = name;
  return static_cast<TensorId>(graph_.tensors.size() - 1);
}

TensorId GraphBuilder::input(std::string_view name, DType type, const Shape& shape) {
  const TensorId id = constant(type, shape, Constant());
  graph_[id].name = name;
  graph_.inputs.push_back(id);
  return id;
}

TensorId GraphBuilder::constant(DType type, const Shape& shape, Constant value) {
  const TensorId id = tensor();
  Tensor& made = graph_[id];
  made.type = type;
  made.shape = shape;
  made.has_shape = true;
  made.value = std::move(value);
  return id;
}

TensorId GraphBuilder::constant(DType type, const Shape& shape, const void* elements) {
  return constant(type, shape, Constant(Blob::copy_of(elements, checked_bytes(type, shape))));
}

TensorId GraphBuilder::expressions(DType type, const Shape& shape,
                                   std::span<const Extent> elements) {
  std::vector<Extent> simplest(elements.begin(), elements.end());
  if (graph_.symbols) {
    for (Extent& element : simplest) element = symbols().simplest(element);
  }
  if (graph_.symbols && std::any_of(simplest.begin(), simplest.end(), is_symbolic)) {
    const TensorId id = constant(type, shape, Constant());
    graph_[id].elements = std::move(simplest);
    return id;
  }
  const size_t size = element_size(type);
  const Buffer bytes(checked_bytes(type, shape));
  for (size_t index = 0; index < simplest.size(); ++index)
    std::memcpy(bytes.data() + index * size, &simplest[index], size);
  return constant(type, shape, Constant(bytes));
}

TensorId GraphBuilder::integers(std::span<const int64_t> values) {
  return expressions(DType::i64, {static_cast<int64_t>(values.size())}, values);
}

TensorId GraphBuilder::integer(int64_t value) { return expressions(DType::i64, {}, {&value, 1}); }

TensorId GraphBuilder::scalar(double value, DType type) {
  const Buffer element(element_size(type));
  store_elements(type, &value, 1, element.data());
  return constant(type, {}, Constant(element));
}

TensorId GraphBuilder::scalar_like(double value, TensorId like) {
  if (graph_[like].type != DType::unknown && !graph_[like].quantization) {
    return scalar(value, graph_[like].type);
  }
  return op("CastLike", {scalar(value, DType::f64), like});
}

TensorId GraphBuilder::unary(std::string_view kind, TensorId x) {
  return op("Unary", {x}, {{"kind", kind}});
}

TensorId GraphBuilder::clamp(TensorId x, double low, double high) {
  return op("Unary", {x}, {{"kind", "clamp"}, {"alpha", low}, {"beta", high}});
}

TensorId GraphBuilder::binary(std::string_view kind, TensorId a, TensorId b) {
  return op("Binary", {a, b}, {{"kind", kind}});
}

TensorId GraphBuilder::cast(TensorId x, DType type) { return op("Cast", {x}, {{"to", type}}); }

TensorId GraphBuilder::reshape(TensorId x, const Shape& shape) {
  return op("Reshape", {x, integers(shape)});
}

TensorId GraphBuilder::transpose(TensorId x, const Shape& order) {
  return op("Transpose", {x}, {{"order", order}});
}

TensorId GraphBuilder::unsqueeze(TensorId x, const Shape& axes) {
  return op("Unsqueeze", {x, integers(axes)});
}

TensorId GraphBuilder::squeeze(TensorId x, const Shape& axes) {
  return op("Squeeze", {x, integers(axes)});
}

TensorId GraphBuilder::slice(TensorId x, int64_t axis, int64_t begin, int64_t end, int64_t step) {
  return op("Slice", {x, integers(Shape{begin}), integers(Shape{end}), integers(Shape{axis}),
                      integers(Shape{step})});
}

TensorId GraphBuilder::concat(std::vector<TensorId> parts, int64_t axis) {
  return op("Concat", std::move(parts), {{"axis", axis}});
}

TensorId GraphBuilder::reduce(std::string_view kind, TensorId x, const Shape& axes,
                              bool keep_dims) {
  return op("Reduce", {x, integers(axes)}, {{"kind", kind}, {"keep_dims", keep_dims}});
}

}  // namespace skiff
