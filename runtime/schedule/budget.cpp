#include "runtime/schedule/budget.h"

#include <algorithm>
#include <utility>

#include "kernels/selection.h"
#include "platform/cpu.h"
#include "platform/limit.h"
#include "runtime/schedule/choice.h"
#include "runtime/schedule/streaming.h"

namespace skiff {
namespace {

// Leaves out the kernels that buy speed with much scratch.
constexpr uint64_t kFrugalWorkspace = uint64_t{64} << 10;

// Ours are the kernels that stream, on every CPU.
Graph on_own_kernels(Graph graph, Policy policy, uint64_t workspace_limit) {
  for (Node& node : graph.nodes) {
    node.policy = node.policy.value_or(policy);
    node.policy->flags |= kPreferOwnKernels;
    if (node.policy->workspace_limit == UINT64_MAX && workspace_limit != UINT64_MAX) {
      node.policy->workspace_limit = workspace_limit;
      node.policy->flags |= kWorkspaceIsAdvice;
    }
  }
  return graph;
}

bool may_chain(const Options& options) {
  return options.optimize && options.chains && options.kernels != "reference";
}

size_t smallest_worth_chaining() { return l2_cache_bytes() / 4; }

void expect_weights(const Graph& graph, WeightStore& store) {
  std::vector<const Candidate*> packers = all_candidates();
  std::erase_if(packers, [](const Candidate* each) { return each->packed_bytes == nullptr; });
  uint64_t bytes = 0;
  for (const Node& node : graph.nodes) {
    for (const Candidate* packer : packers) {
      if (std::string_view(node.op) != packer->op) continue;
      bytes += packer->packed_bytes(graph, node);
      break;
    }
  }
  store.expect(static_cast<size_t>(std::min<uint64_t>(bytes, SIZE_MAX)));
}

std::unique_ptr<Plan> with_weights_kept(std::unique_ptr<Plan> plan, WeightStore& store) {
  std::vector<Blob> weights;
  plan->collect_weights(weights);
  store.keep(std::move(weights));
  return plan;
}

class BudgetSearch {
 public:
  BudgetSearch(uint64_t budget, const PlanContext& context, PlanMaker make_plan)
      : budget_(budget), context_(context), make_plan_(make_plan) {}

  bool fits() const { return smallest_ && smallest_->memory().arena_bytes <= budget_; }

  void consider(std::unique_ptr<Plan> plan) {
    if (!smallest_ || plan->memory().arena_bytes < smallest_->memory().arena_bytes) {
      smallest_ = std::move(plan);
    }
  }

  // Estimates leave out fragmentation, so a few ever lower targets are tried. The lowest always
  // is, so that the size which a refusal names is found again when it is asked for.
  void search(const Graph& graph) {
    const ChainFinder finder(graph, context_, 0);
    std::unique_ptr<Plan> unchained = make_plan_(graph);
    const MemoryPlan memory = unchained->memory();
    consider(std::move(unchained));
    const size_t least = finder.least_bytes(memory);
    // Neighbouring targets often give one cut, and a plan takes long to make.
    Cut last;
    const auto is_new = [&](const Cut& cut) {
      return !cut.chains.empty() && cut != std::exchange(last, cut);
    };
    for (const bool tight : {false, true}) {
      for (uint64_t sixteenths = 16; sixteenths >= 10 && !fits(); --sixteenths) {
        const auto target = static_cast<size_t>(budget_ / 16 * sixteenths);
        const std::optional<Cut> cut = finder.fastest_within(memory, target, tight);
        if (!cut) break;
        if (!is_new(*cut)) continue;
        std::unique_ptr<Plan> plan = make_plan_(finder.chained(*cut));
        if (plan->memory().arena_bytes <= budget_) consider(std::move(plan));
      }
    }
    last = {};
    for (size_t sixteenths = 18; sixteenths >= 16 && !fits(); --sixteenths) {
      const std::optional<Cut> cut =
          finder.fastest_within(memory, least / 16 * sixteenths + 16, true);
      if (cut && is_new(*cut)) consider(make_plan_(finder.chained(*cut)));
    }
  }

  // The fastest cut, and then ever more frugal ones.
  void search_chains(const Graph& graph) {
    const ChainFinder finder(graph, context_, smallest_worth_chaining());
    consider(make_plan_(finder.chained(finder.fastest())));
    for (const uint64_t workspace : {UINT64_MAX, kFrugalWorkspace * context_.pool.threads()}) {
      if (fits()) break;
      const Graph own = on_own_kernels(graph, context_.policy, workspace);
      search(own);
      if (!fits()) search(ChainFinder(own, context_, 0).with_chains_gathered());
    }
  }

  std::unique_ptr<Plan> result(const char* option) {
    if (fits()) return std::move(smallest_);
    const std::vector<Node>& nodes = smallest_->graph().nodes;
    const auto peak = static_cast<size_t>(find_peak(smallest_->memory().blocks).node);
    const std::string name = peak < nodes.size() ? nodes[peak].name : "the end";
    fail(Status::limit_exceeded, over_budget(smallest_->memory().arena_bytes, {budget_, option},
                                             text("; the peak is at ", Quoted{name})));
  }

 private:
  uint64_t budget_;
  const PlanContext& context_;
  PlanMaker make_plan_;
  std::unique_ptr<Plan> smallest_;
};

}  // namespace

std::string over_budget(size_t bytes, Budget budget, std::string_view detail) {
  return text("the model needs ", bytes, " bytes of arena and the budget is ", budget.bytes, detail,
              budget.option != nullptr
                  ? text(SetBy{budget.option})
                  : "; the arena that skiff_session_set_arena lends sets this limit");
}

std::unique_ptr<Plan> fastest_plan(Graph graph, const PlanContext& context, PlanMaker make_plan) {
  expect_weights(graph, context.weights);
  std::vector<Blob> packed;  // or the plan would pack them again
  if (may_chain(context.options)) {
    std::vector<Node> nodes;
    {
      const ChainFinder finder(graph, context, smallest_worth_chaining());
      nodes = finder.chained_nodes(finder.fastest());
      packed = finder.weights();
    }
    graph.nodes = std::move(nodes);
  }
  return with_weights_kept(make_plan(std::move(graph)), context.weights);
}

std::unique_ptr<Plan> plan_within(Budget budget, const Graph& graph, const PlanContext& context,
                                  PlanMaker make_plan) {
  use(Component::budget);
  expect_weights(graph, context.weights);
  BudgetSearch search(budget.bytes, context, make_plan);
  if (!may_chain(context.options)) {
    search.consider(make_plan(graph));
  } else {
    search.search_chains(graph);
  }
  return with_weights_kept(search.result(budget.option), context.weights);
}

}  // namespace skiff
