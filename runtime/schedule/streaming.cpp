#include "runtime/schedule/streaming.h"

#include <algorithm>
#include <limits>
#include <map>

#include "kernels/stored_types.h"
#include "platform/cpu.h"
#include "platform/interruption.h"

namespace skiff {
namespace {

constexpr size_t kLongestChain = 40;

// Costs, in multiply-adds that take as long.
constexpr double kCostOfBand = 3000;
constexpr double kCostOfByteWrittenAndRead = 1.5;  // beyond the second-level cache
constexpr double kCostOfByteInMemory = 2.5;        // on top, beyond every cache
constexpr double kLargestCachedTensor = 4 << 20;
// ARM cores have a small second-level cache, and close behind it a shared one. Rings that reach
// into that still beat whole tensors, which go to a phone's slow memory.
constexpr double kLeastRoomOnArm = 1 << 20;
constexpr double kCostOfWeightByteReread = 0.25;

// A user asks for 16 bits to save memory too. So such a tensor is chained wherever it would be in
// float32, although it may fit a cache whole.
size_t bytes_to_save(const Tensor& tensor) {
  return tensor.bytes() * (is_narrow_float(tensor.type) ? 2 : 1);
}

// What the later members of a chain ask of a tensor, around the middle of the image.
struct Demand {
  int64_t upper_end = 0;            // of the rows that the upper half of the output needs
  int64_t lower_start = INT64_MAX;  // of those that the lower half needs
  int64_t oldest = INT64_MAX;       // row still in use when the upper half ends
  bool whole = false;
};

}  // namespace

ChainFinder::ChainFinder(const Graph& graph, const PlanContext& context, size_t smallest_bytes)
    : graph_(graph),
      pool_(context.pool),
      policy_(context.policy),
      last_reader_(graph.tensors.size()) {
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    check_interruption();
    const Node& node = graph.nodes[index];
    size_t largest = node.output() != kAbsent ? bytes_to_save(graph[node.output()]) : 0;
    for (const TensorId id : node.inputs) {
      if (id == kAbsent) continue;
      last_reader_[id] = index;
      if (!graph[id].is_constant()) largest = std::max(largest, bytes_to_save(graph[id]));
    }
    members_.push_back(largest < smallest_bytes ? nullptr : at_node(node, [&] {
      return ChainMember::create(graph, node, context, held_);
    }));
  }
  for (const TensorId id : graph.outputs) last_reader_[id] = SIZE_MAX;
}

// Walks upstream from the last node, taking in one more at each step.
std::vector<ChainFinder::Option> ChainFinder::options_ending_at(size_t last, bool tight) const {
  std::vector<Option> options;
  if (!members_[last]) return options;
  const auto cache = static_cast<double>(l2_cache_bytes());
  const double room = includes(active_isa(), Isa::neon) ? std::max(cache, kLeastRoomOnArm) : cache;
  const int64_t batch = members_[last]->output().shape[0];
  const int64_t middle = members_[last]->aligned({members_[last]->height() / 2, 0}).first;
  const auto threads = static_cast<double>(pool_.threads());
  std::map<TensorId, Demand> demands{{graph_.nodes[last].output(), {middle, middle, middle}}};
  double cost = 0;
  double saved = 0;
  double reread = 0;
  size_t weights = 0;
  size_t rings = 0;
  size_t scratch = 0;
  for (size_t first = last + 1; first-- != 0 && last - first < kLongestChain && members_[first];) {
    const ChainMember& member = *members_[first];
    const Node& node = member.node();
    const Demand demand = demands[node.output()];
    if (first != last &&
        (last_reader_[node.output()] > last || demand.whole || member.output().shape[0] != batch)) {
      break;
    }
    const int64_t band = member.band_rows(tight);
    const int64_t height = member.height();
    const RowRange shared = member.aligned(
        {std::min(demand.lower_start, height - 1), std::max<int64_t>(demand.upper_end, 1)});
    const int64_t bands_per_image = (height + band - 1) / band;
    const auto bands = static_cast<double>(batch * bands_per_image);
    const auto bytes = static_cast<double>(bytes_to_save(graph_[node.output()]));
    const double work = member.multiply_adds() + 2 * bytes;
    cost += bands * kCostOfBand;
    cost += work * (threads - 1) *
            static_cast<double>(std::max<int64_t>(shared.last - shared.first, 0)) /
            static_cast<double>(height);
    reread += bands * static_cast<double>(member.weight_bytes()) * kCostOfWeightByteReread;
    weights += member.weight_bytes();
    scratch = std::max(scratch, member.kernel().row_scratch_bytes(band));
    if (first == last) {
      // Threads wait for the one with the most rows.
      const int64_t granule = member.kernel().row_granule();
      const int64_t granules = (height + granule - 1) / granule;
      if (granules < 4 * pool_.threads() && pool_.threads() > 1) cost += work / 4;
    } else {
      const int64_t rows = std::max<int64_t>(shared.last - demand.oldest, 0) + band - 1;
      rings += static_cast<size_t>(std::min(std::max(rows / band, int64_t{1}) * band, height)) *
               member.row_bytes();
      saved += bytes * kCostOfByteWrittenAndRead *
               std::clamp(2 * bytes / threads / cache - 0.5, 0.0, 1.0);
      if (bytes > kLargestCachedTensor && static_cast<double>(rings) < kLargestCachedTensor) {
        cost -= bytes * kCostOfByteInMemory;
      }
      // Rings and weights that outgrow the cache push each other out.
      const double crowding =
          std::clamp(static_cast<double>(rings + weights + scratch) / room - 0.5, 0.0, 1.0);
      options.push_back(
          {first, cost - saved + crowding * (saved + reread), (rings + scratch) * pool_.threads()});
    }
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (node.inputs[input] == kAbsent) continue;
      Demand& upstream = demands[node.inputs[input]];
      const RowKernel& kernel = member.kernel();
      if (!member.reads(input) || kernel.rows_of(input) == nullptr) {
        upstream.whole = true;
        continue;
      }
      const RowRange latest =
          kernel.rows_read(input, {std::max<int64_t>(shared.last - band, 0), shared.last});
      upstream.upper_end = std::max(upstream.upper_end, latest.last);
      upstream.oldest = std::min(upstream.oldest, latest.first);
      upstream.lower_start = std::min(
          upstream.lower_start, kernel.rows_read(input, {shared.first, shared.first + 1}).first);
    }
  }
  return options;
}

std::vector<std::vector<ChainFinder::Option>> ChainFinder::all_options(const MemoryPlan* unchained,
                                                                       bool tight) const {
  const size_t count = members_.size();
  std::vector<size_t> live(count + 2);
  std::vector<size_t> born(count + 2);
  if (unchained != nullptr) {
    for (const Block& block : unchained->blocks) {
      // The plan may end with copies that the graph lacks.
      live[std::min<size_t>(block.first, count)] += block.size;
      live[std::min<size_t>(block.last, count) + 1] -= block.size;
      born[std::min<size_t>(block.first, count)] += block.size;
    }
    for (const TensorId id : graph_.inputs) born[0] -= std::min(born[0], graph_[id].bytes());
  }
  std::vector<std::vector<Option>> options(count);
  for (size_t last = 0; last < count; ++last) {
    live[last + 1] += live[last];
    options[last] = options_ending_at(last, tight);
    for (Option& option : options[last]) {
      option.bytes += live[option.first] - born[option.first] + members_[last]->output().bytes();
    }
    options[last].insert(options[last].begin(), {last, 0, live[last]});
  }
  return options;
}

std::optional<Cut> ChainFinder::cheapest(const std::vector<std::vector<Option>>& options,
                                         size_t bytes, bool tight) {
  constexpr double kImpossible = std::numeric_limits<double>::infinity();
  std::vector<double> cost(options.size() + 1, kImpossible);  // of the nodes before each
  std::vector<size_t> first(options.size());
  cost[0] = 0;
  for (size_t last = 0; last < options.size(); ++last) {
    for (const Option& option : options[last]) {
      if (option.bytes > bytes || cost[option.first] + option.cost >= cost[last + 1]) continue;
      cost[last + 1] = cost[option.first] + option.cost;
      first[last] = option.first;
    }
  }
  if (cost.back() == kImpossible) return {};
  Cut cut{{}, tight};
  for (size_t end = options.size(); end != 0; end = first[end - 1]) {
    if (first[end - 1] != end - 1) cut.chains.push_back({first[end - 1], end - 1});
  }
  std::reverse(cut.chains.begin(), cut.chains.end());
  return cut;
}

Cut ChainFinder::fastest() const {
  return cheapest(all_options(nullptr, false), SIZE_MAX, false).value_or(Cut{});
}

std::optional<Cut> ChainFinder::fastest_within(const MemoryPlan& unchained, size_t bytes,
                                               bool tight) const {
  return cheapest(all_options(&unchained, tight), bytes, tight);
}

size_t ChainFinder::least_bytes(const MemoryPlan& unchained) const {
  std::vector<size_t> peak{0};  // of the nodes before each
  for (const std::vector<Option>& options : all_options(&unchained, true)) {
    size_t least = SIZE_MAX;
    for (const Option& option : options)
      least = std::min(least, std::max(peak[option.first], option.bytes));
    peak.push_back(least);
  }
  return peak.back();
}

Node ChainFinder::chain_node(const Chain& chain, bool tight) const {
  const auto body = std::make_shared<Graph>();
  Node node{text(graph_.nodes[chain.first].name, " .. ", graph_.nodes[chain.last].name), "Stream"};
  std::vector<TensorId> known;
  double multiply_adds = 0;
  std::string kernels;  // as `inspect` shows them
  for (size_t index = chain.first; index <= chain.last; ++index) {
    const Node& member = graph_.nodes[index];
    for (size_t input = 0; input < member.inputs.size(); ++input) {
      const TensorId id = member.inputs[input];
      if (!members_[index]->reads(input) || std::count(known.begin(), known.end(), id) != 0)
        continue;
      known.push_back(id);
      node.inputs.push_back(id);
    }
    known.push_back(member.output());
    multiply_adds += members_[index]->multiply_adds();
    kernels += text(kernels.empty() ? "(" : "+", members_[index]->candidate().name);
    body->nodes.push_back(member);
    body->nodes.back().policy = member.policy.value_or(policy_);
  }
  node.outputs = graph_.nodes[chain.last].outputs;
  node.policy = Policy{};  // its rings are tensors, to which no workspace limit applies
  const Tensor& output = graph_[node.output()];
  node.attributes = {
      {"nodes", body},         {"members", kernels + ")"},       {"type", output.type},
      {"shape", output.shape}, {"multiply_adds", multiply_adds}, {"tight", tight}};
  return node;
}

Graph ChainFinder::with_chains_gathered() const {
  constexpr size_t kUnread = SIZE_MAX;
  constexpr size_t kNeededWhole = SIZE_MAX - 1;
  std::vector<size_t> read_in(graph_.tensors.size(), kUnread);  // the chain, by its last node
  for (const TensorId id : graph_.outputs) read_in[id] = kNeededWhole;
  std::vector<std::vector<size_t>> chains(members_.size());
  for (size_t index = members_.size(); index-- != 0;) {
    const Node& node = graph_.nodes[index];
    const ChainMember* member = members_[index].get();
    const bool joins = member != nullptr && read_in[node.output()] < kNeededWhole;
    const size_t end = joins ? read_in[node.output()] : index;
    chains[end].push_back(index);
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (node.inputs[input] == kAbsent) continue;
      size_t& chain = read_in[node.inputs[input]];
      const bool by_rows = member != nullptr && member->kernel().rows_of(input) != nullptr;
      chain = by_rows && (chain == kUnread || chain == end) ? end : kNeededWhole;
    }
  }
  Graph graph = graph_;
  graph.nodes.clear();
  for (const std::vector<size_t>& chain : chains) {
    for (size_t at = chain.size(); at-- != 0;) graph.nodes.push_back(graph_.nodes[chain[at]]);
  }
  return graph;
}

Graph ChainFinder::chained(const Cut& cut) const {
  Graph graph = graph_;
  if (!cut.chains.empty()) graph.nodes = chained_nodes(cut);
  return graph;
}

std::vector<Node> ChainFinder::chained_nodes(const Cut& cut) const {
  std::vector<Node> nodes;
  auto chain = cut.chains.begin();
  for (size_t index = 0; index < graph_.nodes.size(); ++index) {
    if (chain == cut.chains.end() || index != chain->first) {
      nodes.push_back(graph_.nodes[index]);
      continue;
    }
    nodes.push_back(chain_node(*chain, cut.tight));
    index = chain++->last;
  }
  return nodes;
}

}  // namespace skiff
