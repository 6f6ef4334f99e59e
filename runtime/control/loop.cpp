// Loop(trip count, condition, carried..., captured...) gives the last carried values, then what
// each iteration emits, stacked. Its body maps (iteration, condition, carried..., captured...) to
// (condition, carried..., emitted...).
//
// A loop becomes one RunLoop step with a specialized body. Where shapes follow the iteration and
// prepare can count the trips, it is unrolled instead, which keeps every shape fixed.
#include <algorithm>
#include <numeric>
#include <utility>

#include "platform/limit.h"
#include "runtime/control/bodies.h"
#include "runtime/passes/optimize.h"
#include "runtime/passes/specialize.h"

namespace skiff {
namespace {

constexpr size_t kMostUnrolledTensors = 1 << 16;
constexpr int kMostRounds = 4;
// Of Limits::tensor_bytes, what a tensor gets whose length only a run can tell.
constexpr int64_t kOpenShare = 128;

// About what it takes to copy a graph and to look through it, in tensors.
size_t bulk_of(const Graph& graph) {
  constexpr size_t kWordsInTensor = 64;
  size_t tensors = graph.tensors.size();
  size_t words = graph.outputs.size();
  for (const Tensor& tensor : graph.tensors) {
    words += tensor.name.size() / 8 + tensor.quantization.scales.size();
    for (const std::string& name : tensor.extent_names) words += name.size() / 8;
  }
  for (const Node& node : graph.nodes) {
    words += node.inputs.size() + 16;
    for (const Attribute& each : node.attributes) {
      words += each.integers.size() + each.reals.size() + each.word.size() / 8;
      if (each.graph) tensors += bulk_of(*each.graph);
    }
  }
  return tensors + words / kWordsInTensor;
}

// A body may be specialized several times, and so may each loop in it. This bounds the product.
class RepeatedWork {
 public:
  RepeatedWork() {
    if (depth_++ == 0) nodes_ = 0;
  }
  RepeatedWork(const RepeatedWork&) = delete;
  RepeatedWork& operator=(const RepeatedWork&) = delete;
  ~RepeatedWork() { --depth_; }

  static void charge(Rewriter& graph, const Graph& body) {
    const auto nodes = static_cast<int64_t>(std::max(body.nodes.size() + 1, bulk_of(body) / 8));
    const int64_t limit = graph.options().limits.nodes;
    nodes_ += nodes;
    graph.spent().body_nodes += nodes;
    if (nodes_ > limit / 8 || graph.spent().body_nodes > limit) {
      fail_at_limit("max_nodes", "its nested loops expand to too many nodes");
    }
  }

 private:
  static inline thread_local int depth_ = 0;
  static inline thread_local int64_t nodes_ = 0;
};

const Constant& value_or_bound(const Tensor& tensor) {
  return tensor.is_constant() ? tensor.value : tensor.value_at_capacity;
}

class LoopLowering {
 public:
  LoopLowering(Rewriter& graph, const Node& node, size_t carried)
      : graph_(graph),
        node_(node),
        limits_(graph.options().limits),
        carried_(carried),
        body_(body_of(node, "body", node.inputs.size(), node.outputs.size() + 1)) {
    const Tensor& count = graph[node.input(0)];
    require_single(count, "trip count");
    require(is_integer(count.type), "its trip count is ", count.type, ", not an integer");
    require_single(graph[node.input(1)], "condition");
    if (value_or_bound(count)) {
      count_ = std::max<int64_t>(0, LoadedConstant(count, value_or_bound(count).load()).integer(0));
    }
    for (size_t index = 0; index < carried; ++index) {
      const Tensor& initial = graph[node.inputs[kFirstCarried + index]];
      values_.push_back({initial.shape, initial.dynamic});
    }
  }

  void lower() {
    if (prefers_unrolling() && unroll()) return;
    Graph body = specialized();
    const bool steady = !widen(body);
    const bool counted = graph_[node_.input(0)].is_constant() &&
                         count_ <= limits_.loop_iterations &&
                         graph_.scalar_value(node_.input(1)).value_or(0) != 0 && never_stops(body);
    const bool emits = node_.outputs.size() > carried_;
    if ((!steady || (emits && !counted)) && unroll()) return;
    for (int round = 1; !steady; ++round) {
      require_supported(round < kMostRounds, "the shapes that it carries do not settle");
      body = specialized();
      if (!widen(body)) break;
    }
    add_runner(std::move(body), counted);
  }

 private:
  struct Carried {
    Shape capacity;
    bool dynamic = false;
    bool grown = false;
  };

  bool prefers_unrolling() const {
    const auto is_constant = [&](TensorId id) { return graph_[id].is_constant(); };
    if (std::all_of(node_.inputs.begin(), node_.inputs.end(), is_constant)) return true;
    const std::vector<bool> deciding = inputs_that_decide_shapes(body_);
    const auto end = deciding.begin() + static_cast<ptrdiff_t>(kFirstCarried + carried_);
    return std::find(deciding.begin(), end, true) != end;
  }

  // What an attempt leaves behind has no reader, and disappears.
  bool unroll() {
    if (std::exchange(tried_unrolling_, true) || !graph_[node_.input(0)].is_constant())
      return false;
    const size_t start = graph_.graph().tensors.size();
    std::vector<TensorId> arguments = node_.inputs;
    std::vector<std::vector<TensorId>> emitted(node_.outputs.size() - carried_);
    int64_t trips = 0;
    for (; trips < count_; ++trips) {
      const std::optional<double> goes_on = graph_.scalar_value(arguments[1]);
      if (goes_on == 0.0) break;
      const size_t tensors = graph_.graph().tensors.size();
      if (!goes_on || trips >= limits_.loop_iterations || tensors - start > kMostUnrolledTensors ||
          static_cast<int64_t>(tensors) > limits_.nodes / 2) {
        return false;
      }
      RepeatedWork::charge(graph_, body_);
      arguments[0] = graph_.integer(trips);
      const std::vector<TensorId> results = inline_body(graph_, node_, body_, arguments);
      std::copy_n(results.begin(), carried_ + 1, arguments.begin() + 1);
      for (size_t index = 0; index < emitted.size(); ++index) {
        emitted[index].push_back(graph_.unsqueeze(results[1 + carried_ + index], {0}));
      }
    }
    if (trips == 0 && !emitted.empty()) return false;
    for (size_t index = 0; index < node_.outputs.size(); ++index) {
      graph_.assign(node_.outputs[index], index < carried_
                                              ? arguments[kFirstCarried + index]
                                              : graph_.concat(emitted[index - carried_], 0));
    }
    return true;
  }

  // The condition and captured constants become constants of the body, and stay among its inputs.
  Graph specialized() const {
    RepeatedWork::charge(graph_, body_);
    Graph body = body_;
    const int64_t last = count_ <= limits_.loop_iterations ? std::max<int64_t>(count_ - 1, 0) : 0;
    for (size_t index = 0; index < body.inputs.size(); ++index) {
      Tensor& input = body[body.inputs[index]];
      const Tensor declared = input;
      input = index < kFirstCarried ? Tensor() : graph_[node_.inputs[index]];
      input.name = declared.name;
      input.quantization = declared.quantization;
      input.has_shape = true;
      input.compact = input.compact_scale = input.compact_zero_point = input.origin = kAbsent;
      if (index == 0) {
        input.type = DType::i64;
        input.value_at_capacity = Constant(Blob::copy_of(&last, sizeof(last))).transient();
      } else if (index == 1) {
        const uint8_t yes = 1;
        input.type = DType::boolean;
        input.value = Constant(Blob::copy_of(&yes, 1));
      } else if (index < kFirstCarried + carried_) {
        const Carried& value = values_[index - kFirstCarried];
        const bool may_be_shape = is_integer(input.type) && value.capacity == input.shape &&
                                  input.shape.elements() <= kMaxRank;
        input.value_at_capacity = may_be_shape ? value_or_bound(input) : Constant();
        input.value = {};
        input.shape = value.capacity;
        input.dynamic = value.dynamic;
      }
    }
    return specialize(body, {}, graph_.options());
  }

  static bool never_stops(const Graph& body) {
    const Tensor& condition = body[body.outputs[0]];
    require_single(condition, "body's condition");
    return condition.is_constant() && LoadedConstant(condition).real(0) != 0;
  }

  // How many iterations a tensor has room for, that grows by `bytes` in each.
  int64_t affordable_trips(size_t bytes) const {
    const int64_t share =
        limits_.tensor_bytes / (count_ <= limits_.loop_iterations ? 2 : kOpenShare);
    const int64_t room =
        std::max<int64_t>(1, share / std::max<int64_t>(1, static_cast<int64_t>(bytes)));
    return std::min({count_, limits_.loop_iterations, room});
  }

  // Makes room for what the body gives back. Returns whether it has to be specialized again.
  bool widen(const Graph& body) {
    bool changed = false;
    for (size_t index = 0; index < carried_; ++index) {
      Carried& value = values_[index];
      const Tensor& before = body[body.inputs[kFirstCarried + index]];
      const Tensor& after = body[body.outputs[1 + index]];
      require(after.type == before.type, "its body turns carried value ", index, " from ",
              before.type, " into ", after.type);
      const bool differs = after.shape != before.shape;
      if (value.grown || (!differs && (value.dynamic || !after.dynamic))) continue;
      changed = value.dynamic = true;
      value.grown = differs;
      if (after.shape.rank() != before.shape.rank()) {
        if (after.bytes() >= before.bytes()) value.capacity = after.shape;
        continue;
      }
      const int64_t trips =
          affordable_trips(after.bytes() - std::min(after.bytes(), before.bytes()));
      for (int axis = 0; axis < after.shape.rank(); ++axis) {
        const int64_t growth = std::max<int64_t>(0, after.shape[axis] - before.shape[axis]);
        value.capacity[axis] = checked_add(value.capacity[axis], checked_multiply(growth, trips));
      }
      checked_bytes(after.type, value.capacity);
    }
    return changed;
  }

  void add_runner(Graph body, bool counted) {
    std::vector<bool> dynamic;
    size_t row_bytes = 0;
    for (size_t index = 0; index < node_.outputs.size(); ++index) {
      const Tensor& result = body[body.outputs[1 + index]];
      dynamic.push_back(index < carried_ ? values_[index].dynamic : !counted || result.dynamic);
      if (index >= carried_) row_bytes = std::max(row_bytes, result.bytes());
    }
    never_stops(body);
    if (graph_.options().optimize) optimize(body, graph_.options());
    // The body holds the captured constants itself.
    std::vector<TensorId> inputs = node_.inputs;
    for (size_t index = kFirstCarried + carried_; index < inputs.size(); ++index) {
      if (graph_[inputs[index]].is_constant()) inputs[index] = inputs[1];
    }
    graph_.op_into(node_.outputs, "RunLoop", std::move(inputs),
                   {{"body", std::make_shared<const Graph>(std::move(body))},
                    {"carried", carried_},
                    {"rows", counted ? count_ : affordable_trips(row_bytes)}});
    for (size_t index = 0; index < dynamic.size(); ++index) {
      graph_[node_.outputs[index]].dynamic = dynamic[index];
    }
  }

  Rewriter& graph_;
  const Node& node_;
  const Limits& limits_;
  size_t carried_;
  const Graph& body_;
  int64_t count_ = INT64_MAX;  // the most trips there can be
  std::vector<Carried> values_;
  bool tried_unrolling_ = false;
};

// For each of the body's tensors, the input that it merely repeats, or itself.
std::vector<TensorId> repeated_inputs(GraphBuilder& graph, const Node& loop, const Graph& body) {
  std::vector<TensorId> sources(body.tensors.size());
  std::iota(sources.begin(), sources.end(), 0);
  std::vector<DType> types(sources.size(), DType::unknown);
  for (size_t index = 0; index < body.inputs.size(); ++index) {
    types[body.inputs[index]] = graph[loop.inputs[index]].type;
  }
  for (const Node& node : body.nodes) {
    const bool casts = node.op == "Cast";
    if (!casts && node.op != "Identity") continue;
    const TensorId source = sources[node.input(0)];
    if (casts ? node.attributes.type("to") == types[source]
              : body[node.output()].quantization == body[node.input(0)].quantization) {
      sources[node.output()] = source;
    }
  }
  return sources;
}

// What the body hands back unchanged is captured rather than carried. TFLite passes its weights so,
// and only captured constants can be packed. Returns false if there is none.
bool capture_invariants(GraphBuilder& graph, const Node& node, size_t carried) {
  Graph body = body_of(node, "body", node.inputs.size(), node.outputs.size() + 1);
  const std::vector<TensorId> sources = repeated_inputs(graph, node, body);
  Node loop = node;
  size_t kept = 0;
  for (size_t index = 0; index < carried; ++index) {
    const size_t input = kFirstCarried + index;
    if (sources[body.outputs[1 + index]] != body.inputs[input]) {
      ++kept;
      continue;
    }
    graph.assign(node.outputs[index], node.inputs[input]);
    loop.inputs.push_back(std::exchange(loop.inputs[input], kAbsent));
    body.inputs.push_back(std::exchange(body.inputs[input], kAbsent));
    loop.outputs[index] = body.outputs[1 + index] = kAbsent;
  }
  if (kept == carried) return false;
  for (auto* ids : {&loop.inputs, &loop.outputs, &body.inputs, &body.outputs})
    std::erase(*ids, kAbsent);
  loop.attributes = {{"body", std::make_shared<const Graph>(std::move(body))}, {"carried", kept}};
  graph.add(std::move(loop));
  return true;
}

}  // namespace

bool lower_loop(GraphBuilder& builder, const Node& node) {
  const int64_t carried = node.attributes.integer("carried", 0);
  const size_t most = std::min(node.inputs.size() - kFirstCarried, node.outputs.size());
  require(carried >= 0 && carried <= static_cast<int64_t>(most), "it cannot carry ", carried,
          " values");
  if (capture_invariants(builder, node, static_cast<size_t>(carried))) return true;
  const RepeatedWork work;
  LoopLowering(as_rewriter(builder), node, static_cast<size_t>(carried)).lower();
  return true;
}

}  // namespace skiff
