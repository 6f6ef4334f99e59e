// Loop(trip count, condition, carried..., captured...) gives the last carried values, then what
// each iteration emits, stacked. Its body maps (iteration, condition, carried..., captured...) to
// (condition, carried..., emitted...).
//
// A loop becomes one RunLoop step with a specialized body. Where shapes follow the iteration and
// prepare can count the trips, it is unrolled instead, so that no iteration has shapes to bind.
#include <algorithm>
#include <numeric>
#include <utility>

#include "platform/limit.h"
#include "runtime/control/bodies.h"
#include "runtime/passes/optimize.h"
#include "runtime/passes/specialize.h"
#include "runtime/passes/symbolic_shapes.h"

namespace skiff {
namespace {

constexpr size_t kMostUnrolledTensors = 1 << 16;
constexpr int kMostRounds = 4;
// Of Limits::tensor_bytes, what a tensor gets whose length only a run can tell.
constexpr int64_t kOpenShare = 128;
constexpr uint64_t kBudgetShare = 32;  // the same of a memory budget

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
    graph.spent()->body_nodes += nodes;
    if (nodes_ > limit / 8 || graph.spent()->body_nodes > limit) {
      fail_at_limit("max_nodes", "its nested loops expand to too many nodes");
    }
  }

 private:
  static inline thread_local int depth_ = 0;
  static inline thread_local int64_t nodes_ = 0;
};

class LoopLowering {
 public:
  LoopLowering(Rewriter& graph, Node node, size_t carried)
      : graph_(graph),
        node_(std::move(node)),
        limits_(graph.options().limits),
        carried_(carried),
        body_(body_of(node_, "body", node_.inputs.size(), node_.outputs.size() + 1)),
        varying_(node_.inputs.size()) {
    TensorId& count = node_.inputs[0];
    require_single(graph, count, "trip count");
    require(is_integer(graph[count].type), "its trip count is ", graph[count].type,
            ", not an integer");
    require_single(graph, node_.input(1), "condition");
    // It is the length of the stacked outputs.
    if (emits() && graph.follows_from_inputs(count)) count = graph.with_value(count);
    if (graph[count].has_value()) {
      count_ = graph.symbols().maximum(elements_of(graph.graph(), count)[0], 0);
      most_trips_ = graph.symbols().example(count_);
    }
    for (size_t index = 0; index < carried; ++index)
      room_.push_back(graph.example(node_.inputs[kFirstCarried + index]));
  }

  void lower() {
    try {
      lower_with_body();
    } catch (const Error& error) {
      if (!breaks_rule(error) || !pass_empty_through()) throw;
    }
  }

 private:
  // A body need not fit empty tensors if it never runs on them.
  bool pass_empty_through() {
    const auto is_empty = [&](TensorId id) { return graph_.example(id).elements() == 0; };
    if (emits() || std::none_of(node_.inputs.begin(), node_.inputs.end(), is_empty)) return false;
    const TensorId count = graph_.with_value(node_.inputs[0]);
    if (!graph_.symbols().assume_at_most(elements_of(graph_.graph(), count)[0], 0)) return false;
    for (size_t index = 0; index < carried_; ++index)
      graph_.assign(node_.outputs[index], node_.inputs[kFirstCarried + index]);
    return true;
  }

  void lower_with_body() {
    const auto is_constant = [&](TensorId id) { return graph_[id].is_constant(); };
    if (std::all_of(node_.inputs.begin(), node_.inputs.end(), is_constant) && unroll()) return;
    const Graph plain = with_operands();
    Graph body = specialized(plain);
    const bool steady = !body.symbols->failure && !widen(body);
    if ((!steady || reads_varying_ || (emits() && !is_counted(body))) && unroll()) return;
    for (int round = 1; !steady && !body.symbols->failure && round < kMostRounds; ++round) {
      body = specialized(plain);
      if (!body.symbols->failure && !widen(body)) break;
    }
    if (body.symbols->failure) throw Error(*body.symbols->failure);
    add_runner(plain, std::move(body));
  }

  bool emits() const { return node_.outputs.size() > carried_; }
  bool is_carried(size_t input) const {
    return input >= kFirstCarried && input < kFirstCarried + carried_;
  }

  // What an attempt leaves behind has no reader, and disappears.
  bool unroll() {
    if (std::exchange(tried_unrolling_, true) || !graph_[node_.input(0)].is_constant())
      return false;
    const size_t start = graph_.graph().tensors.size();
    std::vector<TensorId> arguments = node_.inputs;
    std::vector<std::vector<TensorId>> emitted(node_.outputs.size() - carried_);
    int64_t trips = 0;
    for (; trips < most_trips_; ++trips) {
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
  Graph with_operands() const {
    Graph body = body_;
    for (size_t index = 0; index < body.inputs.size(); ++index) {
      Tensor& input = body[body.inputs[index]];
      const Tensor& given = graph_[node_.inputs[index]];
      input = {input.name, given.type, {}, false, {}, input.quantization};
      if (index == 0) {
        input.type = DType::i64;
      } else if (index == 1) {
        const uint8_t yes = 1;
        input.type = DType::boolean;
        input.value = Constant(Blob::copy_of(&yes, 1));
      } else if (!is_carried(index)) {
        input.value = given.value;
        input.shape = given.is_constant() ? given.shape : Shape();
      }
    }
    return body;
  }

  Graph specialized(const Graph& plain) {
    RepeatedWork::charge(graph_, body_);
    static constexpr int64_t kFirstIteration = 0;
    Example example{.inputs = {{{}, &kFirstIteration}, {}}, .open_values = true, .is_body = true};
    std::vector<Blob> values;
    for (size_t index = kFirstCarried; index < node_.inputs.size(); ++index) {
      const TensorId id = node_.inputs[index];
      const Tensor& given = graph_[id];
      InputFacts& facts =
          example.inputs.emplace_back(InputFacts{graph_.example(id), nullptr, varying_[index]});
      for (int axis = 0; axis < given.shape.rank(); ++axis)
        facts.open_axes |= is_symbolic(given.shape[axis]) ? uint32_t{1} << axis : 0;
      if (given.has_value() && given.shape.elements() <= kMostExpressions)
        facts.data = values.emplace_back(example_value(graph_.graph(), id)).data;
    }
    Graph body = specialize(plain, example, graph_.options());
    for (size_t index = 0; index < kFirstCarried + carried_; ++index)
      reads_varying_ = reads_varying_ || example.inputs[index].was_read;
    return body;
  }

  bool is_counted(const Graph& body) const {
    const Tensor& condition = body[body.outputs[0]];
    require(example_of(body, body.outputs[0]).elements() == 1, "its body's condition has shape ",
            condition.shape, ", but must be a single value");
    return graph_[node_.input(0)].has_value() && most_trips_ <= limits_.loop_iterations &&
           graph_.scalar_value(node_.input(1)).value_or(0) != 0 && condition.is_constant() &&
           LoadedConstant(condition).real(0) != 0;
  }

  // How many iterations a tensor gets room for at first, that grows by `bytes` in each.
  int64_t affordable_trips(size_t bytes) const {
    int64_t share =
        limits_.tensor_bytes / (most_trips_ <= limits_.loop_iterations ? 2 : kOpenShare);
    if (const uint64_t budget = graph_.options().memory_budget.value_or(0); budget != 0)
      share = std::min(share, static_cast<int64_t>(budget / kBudgetShare));
    const int64_t room =
        std::max<int64_t>(1, share / std::max<int64_t>(1, static_cast<int64_t>(bytes)));
    return std::min({most_trips_, limits_.loop_iterations, room});
  }

  // Opens the axes on which the body gives back other extents than it takes. Returns whether it has
  // to be specialized again.
  bool widen(const Graph& body) {
    bool changed = false;
    for (size_t index = 0; index < carried_; ++index) {
      const Tensor& before = body[body.inputs[kFirstCarried + index]];
      const Tensor& after = body[body.outputs[1 + index]];
      require(after.type == before.type, "its body turns carried value ", index, " from ",
              before.type, " into ", after.type);
      uint32_t& varying = varying_[kFirstCarried + index];
      const uint32_t known = varying;
      const bool same_rank = after.shape.rank() == before.shape.rank();
      for (int axis = 0; axis < before.shape.rank(); ++axis) {
        if (!same_rank || after.shape[axis] != before.shape[axis]) varying |= uint32_t{1} << axis;
      }
      if (!same_rank) varying |= kRankVaries;
      if (varying == known) continue;
      changed = true;

      const Shape first = body.symbols->example(before.shape);
      Shape& room = room_[index] = body.symbols->example(after.shape);
      if (!same_rank) continue;
      const int64_t trips =
          affordable_trips(after.bytes() - std::min(after.bytes(), before.bytes()));
      for (int axis = 0; axis < room.rank(); ++axis) {
        const int64_t growth = std::max<int64_t>(0, room[axis] - first[axis]);
        room[axis] = checked_add(first[axis], checked_multiply(growth, trips));
      }
      checked_bytes(after.type, room);
    }
    return changed;
  }

  // An extent of the body as one of the graph around it, if it is the same in every iteration.
  Extent outside(const Graph& body, Extent extent) const {
    for (size_t index = kFirstCarried; is_symbolic(extent) && index < body.inputs.size(); ++index) {
      const Shape& shape = body[body.inputs[index]].shape;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (shape[axis] == extent && (varying_[index] >> axis & 1) == 0)
          return graph_[node_.inputs[index]].shape[axis];
      }
    }
    return is_symbolic(extent) ? kUnknownExtent : extent;
  }

  void add_runner(const Graph& plain, Graph body) {
    const bool counted = is_counted(body);
    size_t row_bytes = 0;
    for (const TensorId id : std::span(body.outputs).subspan(1 + carried_))
      row_bytes = std::max(row_bytes, body[id].bytes());

    std::vector<Extent> shapes, rooms;
    for (size_t index = 0; index < node_.outputs.size(); ++index) {
      Shape shape, room;
      if (index < carried_) {
        const uint32_t varying = varying_[kFirstCarried + index];
        room = room_[index];
        shape = (varying & kRankVaries) != 0 ? Shape::filled(room.rank(), kUnknownExtent)
                                             : graph_[node_.inputs[kFirstCarried + index]].shape;
        for (int axis = 0; axis < shape.rank(); ++axis) {
          if ((varying >> axis & 1) != 0) shape[axis] = kUnknownExtent;
        }
      } else {
        shape = {counted ? count_ : kUnknownExtent};
        room = {affordable_trips(row_bytes)};
        for (const Extent extent : body[body.outputs[1 + index]].shape) {
          shape.push_back(outside(body, extent));
          room.push_back(body.symbols->example(extent));
        }
      }
      append_shape(shapes, shape);
      append_shape(rooms, room);
    }

    Node runner = node_;
    runner.op = "RunLoop";
    const auto varies = [](uint32_t axes) { return axes != 0; };
    if (!body.symbols->empty() || std::any_of(varying_.begin(), varying_.end(), varies))
      runner.begins_stage = kNewStage;
    // The body holds the captured constants itself.
    for (size_t index = kFirstCarried + carried_; index < runner.inputs.size(); ++index) {
      if (graph_[runner.inputs[index]].is_constant()) runner.inputs[index] = runner.inputs[1];
    }
    optimize(body, graph_.options());
    runner.attributes = {{"body", std::make_shared<const Graph>(std::move(body))},
                         {"carried", carried_},
                         {"shapes", shapes},
                         {"room", rooms}};
    if (runner.begins_stage != 0)
      runner.attributes.set({"plain", std::make_shared<const Graph>(plain)});
    graph_.add(std::move(runner));
  }

  // As loop_extents() reads them: the rank, then the extents.
  static void append_shape(std::vector<Extent>& list, const Shape& shape) {
    list.push_back(shape.rank());
    list.insert(list.end(), shape.begin(), shape.end());
  }

  static constexpr uint32_t kRankVaries = uint32_t{1} << kMaxRank;

  Rewriter& graph_;
  Node node_;
  const Limits& limits_;
  size_t carried_;
  const Graph& body_;
  Extent count_ = kUnknownExtent;
  int64_t most_trips_ = INT64_MAX;  // for the example
  std::vector<uint32_t> varying_;   // by input: the axes that iterations change
  std::vector<Shape> room_;         // by carried value
  bool reads_varying_ = false;      // a shape depends on the iteration or on a carried value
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
