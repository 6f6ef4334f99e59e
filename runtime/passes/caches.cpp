#include "runtime/passes/caches.h"

#include <algorithm>

#include "runtime/graph/structure.h"
#include "runtime/passes/rewriter.h"

namespace skiff {
namespace {

int64_t reads_of(const Graph& graph, TensorId id) {
  int64_t reads = std::count(graph.outputs.begin(), graph.outputs.end(), id);
  for (const Node& node : graph.nodes)
    reads += std::count(node.inputs.begin(), node.inputs.end(), id);
  return reads;
}

// Whether a TensorScatter is the only reader of the state, but for a Pad that adds zeros to its
// end.
bool scatters_into(Graph& graph, const Node& scatter, TensorId past, int axis) {
  const TensorId target = scatter.input(0);
  Shape shape = graph[target].shape;
  if (scatter.attributes.word("mode", "linear") != "linear" ||
      resolve_axis(scatter.attributes.integer("axis", -2), shape.rank()) != axis ||
      reads_of(graph, target) != 1 || reads_of(graph, past) != 1) {
    return false;
  }
  if (target == past) return true;
  const Node* pad = writer_of(graph, target);
  if (pad == nullptr || pad->op != "Pad" || pad->input(0) != past || pad->input(2) != kAbsent ||
      pad->attributes.word("mode", "constant") != "constant") {
    return false;
  }
  const std::vector<Extent> pads = elements_of(graph, pad->input(1));
  const Extent length = std::exchange(shape[axis], graph[past].shape[axis]);
  return std::all_of(pads.begin(), pads.begin() + std::ssize(pads) / 2,
                     [](Extent count) { return count == 0; }) &&
         graph.symbols->assume_equal(shape, graph[past].shape) &&
         graph.symbols->assume_at_most(shape[axis], length);
}

// How a run gets from the state to its output.
enum class Update { keeps, appends, scatters, fills };

void give_store(Graph& graph, Cache& cache, Update update, const Options& options) {
  Symbols& symbols = *graph.symbols;
  const TensorId past = graph.inputs[cache.input];
  const TensorId present = graph.outputs[cache.output];
  Shape full = graph[update == Update::keeps ? past : present].shape;
  cache.length = full[cache.axis];
  cache.grows = cache.grows && !(update == Update::fills && cache.fills_once);
  if (cache.grows) {
    const Extent doubled = symbols.maximum(symbols.multiply(cache.length, 2), kLeastCacheRoom);
    const Extent more = symbols.multiply(symbols.less(cache.room, cache.length),
                                         symbols.subtract(doubled, cache.room));
    full[cache.axis] = cache.is_bounded ? symbols.maximum(cache.room, cache.length)
                                        : symbols.add(cache.room, more);
  }

  GraphBuilder builder(graph);
  const auto shaped = [&](const Shape& shape) {
    const TensorId id = builder.constant(graph[past].type, shape, Constant());
    graph[id].name = graph[past].name;
    graph[id].is_inferred = true;
    graph[id].example_bytes = checked_bytes(graph[id].type, symbols.example(shape));
    return id;
  };
  graph.inputs.push_back(cache.store = shaped(full));
  graph.inputs[cache.input] = shaped(graph[past].shape);
  const TensorId before = builder.integer(graph[past].shape[cache.axis]);
  const Attributes axis = {{"axis", cache.axis}};
  graph.nodes.insert(graph.nodes.begin(),
                     {graph[past].name, "CacheRead", {cache.store, before}, {past}, axis});
  if (update == Update::keeps) {
    graph.outputs[cache.output] = builder.expressions(graph[past].type, {0}, {});
    return;
  }

  const auto writer = graph.nodes.begin() + (writer_of(graph, present) - graph.nodes.data());
  const TensorId rows = update == Update::fills ? present : writer->input(1);
  const TensorId filled = shaped(full), after = builder.integer(cache.length);
  const TensorId done = graph.outputs[cache.output] = shaped({0});
  Node next{writer->name, "CacheAppend", {cache.store, before, rows}, {filled, done}, axis};
  cache.fresh = graph[rows].shape[cache.axis];
  cache.overwrites = update == Update::scatters;
  if (cache.overwrites) next.inputs.insert(next.inputs.end(), {writer->input(2), after});
  if (update != Update::fills) {
    *writer = std::move(next);
    next = {writer->name, "CacheRead", {filled, after}, {present}, axis};
    // A plan for prompts leaves single tokens to a simpler one.
    if (full.rank() == kCacheRank && !options.prepared_only) symbols.assume_at_most(2, cache.fresh);
  }
  graph.nodes.insert(writer + 1, std::move(next));
}

// Returns the obstacle, if there is one.
const char* rewrite_update(Graph& graph, Cache& cache, const Options& options) {
  const TensorId past = graph.inputs[cache.input];
  const TensorId present = graph.outputs[cache.output];
  const Node* writer = writer_of(graph, present);
  Update update = Update::fills;
  if (cache.is_kept) {
    update = Update::keeps;
  } else if (writer == nullptr) {
    return "no step computes its output";
  } else if (stage_of(graph, *writer) > 0) {
    return "the length of its new part depends on data";
  } else if (writer->op == "Concat" && reads_of(graph, past) != 0) {
    if (writer->inputs.size() != 2 || writer->input(0) != past)
      return "its Concat does not join the state itself and one new part";
    update = Update::appends;
  } else if (writer->op == "TensorScatter") {
    if (!scatters_into(graph, *writer, past, cache.axis))
      return "its TensorScatter is circular, or not the only reader of the state";
    update = Update::scatters;
  } else {
    // The first step of a merged decoder ignores the past.
    Shape empty = graph[present].shape;
    empty[cache.axis] = 0;
    if (empty.rank() != kCacheRank || reads_of(graph, past) != 0 ||
        !graph.symbols->assume_equal(graph[past].shape, empty)) {
      return "its output is not the result of a Concat or a TensorScatter";
    }
  }
  give_store(graph, cache, update, options);
  return "";
}

}  // namespace

void append_in_place(Graph& graph, std::span<Cache> caches, const Options& options) {
  // Exporters start a cache by joining its past to nothing.
  Rewriter rewriter(graph, options);
  rewriter.sweep([&](const Node& node) {
    const bool copies = node.op == "Concat" && node.inputs.size() == 1;
    if (copies) rewriter.assign(node.output(), node.input(0));
    return copies;
  });
  for (Cache& cache : caches) {
    if (cache.store == kAbsent) cache.obstacle = rewrite_update(graph, cache, options);
  }
}

}  // namespace skiff
