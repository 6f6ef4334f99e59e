// Einsum, as NumPy defines it, becomes matrix products taken from left to right.
#include <algorithm>

#include "runtime/ops/operator.h"

namespace skiff {
namespace {

constexpr size_t kMostOperands = 64;

// A tensor with a label for each axis. The axes of an ellipsis are labelled by their distance from
// its end, with characters from 1 on, which sort before all letters.
struct Term {
  TensorId id;
  std::string labels;
};

bool has(std::string_view labels, char label) { return labels.find(label) != labels.npos; }

std::string ellipsis_labels(int count) {
  std::string labels;
  for (; count > 0; --count) labels += static_cast<char>(count);
  return labels;
}

// `ellipsis` is the number of axes that "..." stands for.
std::string labels_of(std::string_view term, int ellipsis) {
  const size_t dots = std::min(term.find("..."), term.size());
  std::string labels(term);
  if (dots != term.size()) labels.erase(dots, 3);
  for (const char label : labels) {
    require((label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z'), "its term ",
            Quoted{term}, " is malformed");
  }
  require(labels.size() <= kMaxRank, "its term ", Quoted{term}, " is too long");
  if (dots != term.size()) labels.insert(dots, ellipsis_labels(ellipsis));
  return labels;
}

// The labels that are among `others`, or those that are not.
std::string filter(std::string_view labels, std::string_view others, bool among) {
  std::string kept;
  for (const char label : labels) {
    if (has(others, label) == among) kept += label;
  }
  return kept;
}

Shape axes_of(const Term& term, std::string_view labels) {
  Shape axes;
  for (const char label : labels) axes.push_back(static_cast<int64_t>(term.labels.find(label)));
  return axes;
}

Shape extents_of(GraphBuilder& graph, const Term& term, std::string_view labels) {
  Shape extents = axes_of(term, labels);
  for (int64_t& axis : extents) axis = graph[term.id].shape[static_cast<int>(axis)];
  return extents;
}

TensorId arranged(GraphBuilder& graph, const Term& term, std::string_view labels) {
  return labels == term.labels ? term.id : graph.transpose(term.id, axes_of(term, labels));
}

void take_diagonals(GraphBuilder& graph, Term& term) {
  for (size_t first = 0; first < term.labels.size();) {
    const char label = term.labels[first];
    const size_t second = term.labels.find(label, first + 1);
    if (second == std::string::npos) {
      ++first;
      continue;
    }
    Shape order;
    for (size_t axis = 0; axis < term.labels.size(); ++axis) {
      if (axis != first && axis != second) order.push_back(static_cast<int64_t>(axis));
    }
    order.append({static_cast<int64_t>(first), static_cast<int64_t>(second)});
    Shape shape = permuted(graph[term.id].shape, order);
    const int64_t side = graph.symbols().fix(shape.back());
    shape = shape.slice(0, shape.rank() - 1);
    require(graph.symbols().fix(shape.back()) == side, "a repeated label has extents ",
            shape.back(), " and ", side);
    shape.back() = side * side;
    const TensorId flat = graph.reshape(graph.transpose(term.id, order), shape);
    term.id = graph.slice(flat, -1, 0, side * side, side + 1);
    term.labels.erase(second, 1).erase(first, 1).push_back(label);
  }
}

void sum_all_but(GraphBuilder& graph, Term& term, std::string_view kept) {
  const Shape axes = axes_of(term, filter(term.labels, kept, false));
  if (axes.empty()) return;
  term = {graph.reduce("sum", term.id, axes, false), filter(term.labels, kept, true)};
}

// Drops the axes of extent 1 that broadcast against `other`.
void drop_broadcast_axes(GraphBuilder& graph, Term& term, const Term& other) {
  for (const char label : filter(term.labels, other.labels, true)) {
    Symbols& symbols = graph.symbols();
    const Extent mine = extents_of(graph, term, {&label, 1})[0];
    const Extent theirs = extents_of(graph, other, {&label, 1})[0];
    if (symbols.assume_equal(mine, theirs) || symbols.assume_equal(theirs, 1)) continue;
    require(symbols.assume_equal(mine, 1), "a label has extents ", symbols.example(mine), " and ",
            symbols.example(theirs));
    term.id = graph.squeeze(term.id, axes_of(term, {&label, 1}));
    term.labels.erase(term.labels.find(label), 1);
  }
}

Term contract(GraphBuilder& graph, Term a, Term b, const std::string& needed) {
  drop_broadcast_axes(graph, a, b);
  drop_broadcast_axes(graph, b, a);
  sum_all_but(graph, a, needed + b.labels);
  sum_all_but(graph, b, needed + a.labels);
  const std::string shared = filter(a.labels, b.labels, true);
  const std::string batch = filter(shared, needed, true);
  const std::string depth = filter(shared, needed, false);
  const std::string rows = filter(a.labels, shared, false);
  const std::string columns = filter(b.labels, shared, false);
  const auto matrices = [&](const Term& term, const std::string& down, const std::string& across) {
    Shape shape = extents_of(graph, term, batch);
    shape.push_back(graph.symbols().elements(extents_of(graph, term, down)));
    shape.push_back(graph.symbols().elements(extents_of(graph, term, across)));
    return graph.reshape(arranged(graph, term, batch + down + across), shape);
  };
  const TensorId left = matrices(a, rows, depth);
  const TensorId right = matrices(b, depth, columns);
  const TensorId product =
      depth.empty() ? graph.binary("mul", left, right) : graph.op("MatMul", {left, right});
  Shape shape = extents_of(graph, a, batch + rows);
  shape.append(extents_of(graph, b, columns));
  return {graph.reshape(product, shape), batch + rows + columns};
}

// The ellipsis, then the letters that occur once, in order.
std::string implicit_result(const std::string& all, int ellipsis) {
  std::string labels = ellipsis_labels(ellipsis);
  for (char label = 'A'; label <= 'z'; ++label) {
    if (std::count(all.begin(), all.end(), label) == 1) labels += label;
  }
  return labels;
}

bool lower_einsum(GraphBuilder& graph, const Node& node) {
  require_supported(node.inputs.size() <= kMostOperands, "it has over ", kMostOperands,
                    " operands");
  std::string equation(node.attributes.word("equation"));
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string_view rest = std::string_view(equation).substr(0, arrow);
  require(static_cast<size_t>(std::count(rest.begin(), rest.end(), ',')) + 1 == node.inputs.size(),
          "its equation ", Quoted{equation}, " does not have ", node.inputs.size(), " operands");
  std::vector<Term> terms;
  std::string all;
  int ellipsis = 0;
  for (const TensorId id : node.inputs) {
    const std::string_view written = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(written.size() + 1, rest.size()));
    const int rank = graph[id].shape.rank();
    const int unnamed = rank - static_cast<int>(labels_of(written, 0).size());
    Term& term = terms.emplace_back(Term{id, labels_of(written, unnamed)});
    require(term.labels.size() == static_cast<size_t>(rank), "its term ", Quoted{written},
            " does not fit ", graph[id].shape);
    ellipsis = std::max(ellipsis, unnamed);
    all += term.labels;
    take_diagonals(graph, term);
  }
  const std::string wanted =
      arrow == std::string::npos
          ? implicit_result(all, ellipsis)
          : labels_of(std::string_view(equation).substr(arrow + 2), ellipsis);
  for (const char label : wanted) {
    require(has(all, label) && wanted.find(label) == wanted.rfind(label), "the result in ",
            Quoted{equation}, " has an unknown or repeated label");
  }
  Term result = terms[0];
  for (size_t index = 1; index < terms.size(); ++index) {
    std::string needed = wanted;
    for (size_t later = index + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = contract(graph, result, terms[index], needed);
  }
  sum_all_but(graph, result, wanted);
  graph.assign(node.output(), arranged(graph, result, wanted));
  return true;
}

constexpr OpDef kOps[] = {
    {.name = "Einsum",
     .inputs = {1, kAnyNumber},
     .attributes = "equation",
     .lower = lower_einsum,
     .lowers_dynamic = true},
};

}  // namespace

std::span<const OpDef> einsum_ops() { return kOps; }

}  // namespace skiff
