#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"

namespace skiff {

// Appends nodes and tensors to a graph. Importers, lowerings, passes and tests all write with it.
class GraphBuilder {
 public:
  explicit GraphBuilder(Graph& graph) : graph_(graph) {}
  GraphBuilder(const GraphBuilder&) = delete;
  GraphBuilder& operator=(const GraphBuilder&) = delete;
  virtual ~GraphBuilder() = default;

  Graph& graph() { return graph_; }
  Symbols& symbols() { return *graph_.symbols; }  // not for a plain graph
  Tensor& operator[](TensorId id) { return graph_[id]; }

  // The nodes made from here on stand for a node of this name, and errors speak of it.
  void begin_node(std::string_view name, std::optional<Policy> policy = {});

  virtual void add(Node node);

  // Each makes a node: with one new output, with several, or with outputs that exist.
  TensorId op(std::string_view op, std::vector<TensorId> inputs, Attributes attributes = {});
  std::vector<TensorId> op_n(std::string_view op, std::vector<TensorId> inputs, size_t outputs,
                             Attributes attributes = {});
  void op_into(std::vector<TensorId> outputs, std::string_view op, std::vector<TensorId> inputs,
               Attributes attributes = {});

  // Gives `target`, which nothing produces yet, the value of `source`.
  virtual void assign(TensorId target, TensorId source);

  TensorId tensor(std::string_view name = "");
  TensorId input(std::string_view name, DType type, const Shape& shape);
  TensorId constant(DType type, const Shape& shape, Constant value);
  TensorId constant(DType type, const Shape& shape, const void* elements);
  // A constant, unless some of the elements are expressions.
  TensorId expressions(DType type, const Shape& shape, std::span<const Extent> elements);
  // Once a graph has symbols, these take expressions too.
  TensorId integers(std::span<const int64_t> values);  // int64 [n]
  TensorId integers(const Shape& values) { return integers({values.begin(), values.end()}); }
  TensorId integer(int64_t value);  // int64 []
  TensorId scalar(double value, DType type = DType::f32);
  TensorId scalar_like(double value, TensorId like);

  TensorId unary(std::string_view kind, TensorId x);
  TensorId clamp(TensorId x, double low, double high);
  TensorId binary(std::string_view kind, TensorId a, TensorId b);
  TensorId cast(TensorId x, DType type);
  TensorId reshape(TensorId x, const Shape& shape);  // one extent may be -1
  TensorId transpose(TensorId x, const Shape& order);
  TensorId unsqueeze(TensorId x, const Shape& axes);
  TensorId squeeze(TensorId x, const Shape& axes);
  TensorId slice(TensorId x, int64_t axis, int64_t begin, int64_t end, int64_t step = 1);
  TensorId concat(std::vector<TensorId> parts, int64_t axis);
  TensorId reduce(std::string_view kind, TensorId x, const Shape& axes, bool keep_dims);

 protected:
  Graph& graph_;
  std::string_view node_name_;
  std::optional<Policy> node_policy_;

 private:
  std::string own_name_;  // what begin_node() was given
};

}  // namespace skiff
