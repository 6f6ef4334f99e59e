#include "converter/quantize/matrices.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "converter/quantize/layers.h"
#include "kernels/gemm.h"
#include "platform/cpu.h"
#include "runtime/ops/movement.h"

namespace skiff {
namespace {

constexpr std::array<std::string_view, 2> kBranches = {"then_branch", "else_branch"};

// Copies of an If's branches. Input i of each is input i + 1 of the node.
struct BranchCopies : std::array<Graph, 2> {
  explicit BranchCopies(const Node& node)
      : std::array<Graph, 2>{node.attributes.graph(kBranches[0]),
                             node.attributes.graph(kBranches[1])} {
    for (const Graph& body : *this) {
      require(body.inputs.size() + 1 == node.inputs.size(), describe(node.name, node.op),
              ": its branches do not take its inputs");
    }
  }

  void store_in(Node& node) {
    for (size_t side = 0; side < 2; ++side) {
      node.attributes.set(
          {kBranches[side], std::make_shared<const Graph>(std::move((*this)[side]))});
    }
  }
};

// A tensor that is a stored matrix, or its transpose.
struct Source {
  const Tensor* constant = nullptr;
  bool is_transposed = false;
};

bool equal(const MatrixView& a, const MatrixView& b) {
  constexpr size_t kStrip = 16;  // so that a transposed one is read by whole cache lines
  for (size_t first = 0; first < a.rows; first += kStrip) {
    for (size_t column = 0; column < a.columns; ++column) {
      for (size_t row = first; row < std::min(a.rows, first + kStrip); ++row) {
        if (a(row, column) != b(row, column)) return false;
      }
    }
  }
  return true;
}

Tensor transposed(Tensor constant) {
  const LoadedMatrix from(constant, 1);
  const Buffer to(constant.bytes());
  GemmDriver(active_isa())
      .copies.transpose(from.columns, from.rows, from.data, static_cast<ptrdiff_t>(from.rows),
                        to.as<float>(), static_cast<ptrdiff_t>(from.columns));
  constant.shape = {constant.shape[1], constant.shape[0]};
  constant.value = Constant(to);
  return constant;
}

class Sharer {
 public:
  Sharer(Graph& outermost, const Limits& limits) : outermost_(outermost), limits_(limits) {}

  std::vector<Matrix> share() {
    visit(outermost_, {}, [&](size_t index) { return matrices_[index].id; });
    std::vector<TensorId> ids;
    for (const Matrix& matrix : matrices_) ids.push_back(matrix.id);
    edit_readers(outermost_, ids, [&](GraphBuilder&, Node& reader, size_t index) {
      if (reader.op != "MatMul") return;
      reader.attributes.erase("transpose_b");
      if (matrices_[index].channel_axis == 0) reader.attributes.set({"transpose_b", true});
    });
    drop_unused(outermost_, limits_);
    return std::move(matrices_);
  }

 private:
  // Gives a matrix's id in the graph that is being visited.
  using Lookup = FunctionRef<TensorId(size_t index)>;

  void visit(Graph& graph, std::map<TensorId, Source> sources, Lookup lookup) {
    const auto source_of = [&](TensorId id) {
      if (const auto found = sources.find(id); found != sources.end()) return found->second;
      const bool fits = id != kAbsent && graph[id].is_constant() && graph[id].type == DType::f32 &&
                        graph[id].shape.rank() == 2 &&
                        graph[id].shape.elements() >= kLeastWeights &&
                        std::count(graph.inputs.begin(), graph.inputs.end(), id) == 0;
      return Source{fits ? &graph[id] : nullptr};
    };
    for (Node& node : graph.nodes) {
      if (node.op == "If") {
        std::vector<Source> arguments;
        for (size_t i = 1; i < node.inputs.size(); ++i)
          arguments.push_back(source_of(node.input(i)));
        visit_branches(node, arguments, lookup);
      } else if (node.op == "Identity" || node.op == "Transpose") {
        Source source = source_of(node.input(0));
        if (source.constant == nullptr) continue;
        if (node.op == "Transpose" && transpose_order(node.attributes, 2)[0] == 1)
          source.is_transposed = !source.is_transposed;
        sources[node.output()] = source;
      } else if (const std::optional<size_t> input = matrix_input(node)) {
        const Source source = source_of(node.input(*input));
        const bool is_table = node.op == "Gather";
        if (source.constant == nullptr) continue;
        const bool by_rows =
            is_table || node.attributes.flag("transpose_b") != source.is_transposed;
        const size_t index = find_or_add(
            is_table && source.is_transposed ? transposed(*source.constant) : *source.constant,
            by_rows ? 0 : 1, is_table);
        matrices_[index].readers.push_back(node.name);
        if (&graph != &outermost_) ++matrices_[index].readers_in_branches;
        node.inputs[*input] = lookup(index);
      }
    }
  }

  void visit_branches(Node& node, const std::vector<Source>& arguments, Lookup lookup) {
    BranchCopies bodies(node);
    std::map<size_t, size_t> positions;  // of the matrices among the arguments
    for (Graph& body : bodies) {
      std::map<TensorId, Source> sources;
      for (size_t i = 0; i < arguments.size(); ++i) sources[body.inputs[i]] = arguments[i];
      visit(body, std::move(sources), [&](size_t index) {
        const auto [entry, is_new] = positions.try_emplace(index, body.inputs.size());
        if (is_new) {
          node.inputs.push_back(lookup(index));
          for (Graph& each : bodies) each.inputs.push_back(GraphBuilder(each).tensor());
        }
        return body.inputs[entry->second];
      });
    }
    if (!positions.empty()) drop_unread_arguments(node, bodies);
    bodies.store_in(node);
  }

  // They would keep the float weights in the file.
  void drop_unread_arguments(Node& node, BranchCopies& bodies) const {
    std::vector<bool> is_read(bodies[0].inputs.size());
    for (Graph& body : bodies) {
      drop_unused(body, limits_);
      std::set<TensorId> read(body.outputs.begin(), body.outputs.end());
      for (const Node& each : body.nodes) read.insert(each.inputs.begin(), each.inputs.end());
      for (size_t i = 0; i < is_read.size(); ++i) {
        if (read.contains(body.inputs[i])) is_read[i] = true;
      }
    }
    for (auto i = static_cast<ptrdiff_t>(is_read.size()); i-- > 0;) {
      if (is_read[static_cast<size_t>(i)]) continue;
      node.inputs.erase(node.inputs.begin() + i + 1);
      for (Graph& body : bodies) body.inputs.erase(body.inputs.begin() + i);
    }
  }

  size_t find_or_add(const Tensor& constant, int channel_axis, bool is_table) {
    const LoadedMatrix values(constant, channel_axis);
    std::vector<float> start;
    for (size_t i = 0; i < std::min<size_t>(values.columns, 16); ++i) start.push_back(values(0, i));
    const auto is_same = [&](size_t index) {
      const Matrix& other = matrices_[index];
      return other.channels == values.rows && other.depth == values.columns &&
             starts_[index] == start &&
             equal(values, LoadedMatrix(outermost_[other.id], other.channel_axis));
    };
    size_t index = 0;
    while (index < matrices_.size() && !is_same(index)) ++index;
    const bool is_new = index == matrices_.size();
    if (is_new) {
      matrices_.emplace_back().id = GraphBuilder(outermost_).tensor();
      starts_.push_back(start);
    }
    Matrix& matrix = matrices_[index];
    // A Gather cannot take the transpose, and a MatMul can.
    if (is_new || is_table) {
      outermost_[matrix.id] = constant;
      matrix.channel_axis = channel_axis;
      matrix.channels = values.rows;
      matrix.depth = values.columns;
    }
    (is_table ? matrix.is_table : matrix.is_multiplied) = true;
    return index;
  }

  Graph& outermost_;
  const Limits& limits_;
  std::vector<Matrix> matrices_;
  std::vector<std::vector<float>> starts_;  // of each, since loading an unaligned one copies it
};

void edit_readers_of(Graph& graph, const std::map<TensorId, size_t>& positions, ReaderEdit edit) {
  GraphBuilder builder(graph);
  for (Node& node : std::exchange(graph.nodes, {})) {
    builder.begin_node(node.name, node.policy);
    const auto is_wanted = [&](TensorId id) { return positions.contains(id); };
    const std::optional<size_t> input = matrix_input(node);
    if (input && is_wanted(node.input(*input))) {
      edit(builder, node, positions.at(node.input(*input)));
    } else if (node.op == "If" && std::any_of(node.inputs.begin(), node.inputs.end(), is_wanted)) {
      edit_branches(node, [&](Graph& body) {
        std::map<TensorId, size_t> inner;
        for (size_t i = 0; i < body.inputs.size(); ++i) {
          if (is_wanted(node.input(i + 1))) inner[body.inputs[i]] = positions.at(node.input(i + 1));
        }
        edit_readers_of(body, inner, edit);
      });
    }
    graph.nodes.push_back(std::move(node));
  }
}

// Not fnmatch(), since names are full of brackets.
bool matches(std::string_view pattern, std::string_view name) {
  size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  do {
    const size_t found = name.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + star);
    pattern.remove_prefix(star + 1);
    star = pattern.find('*');
  } while (star != std::string_view::npos);
  return name.ends_with(pattern);
}

bool has_node(const Graph& graph, std::string_view pattern) {
  return std::any_of(graph.nodes.begin(), graph.nodes.end(), [&](const Node& node) {
    return matches(pattern, node.name) ||
           std::any_of(node.attributes.begin(), node.attributes.end(), [&](const Attribute& each) {
             return each.graph && has_node(*each.graph, pattern);
           });
  });
}

}  // namespace

LoadedMatrix::LoadedMatrix(const Tensor& constant, int channel_axis)
    : storage(LoadedConstant(constant).storage) {
  const MatrixView stored = dense(storage.as<float>(), static_cast<size_t>(constant.shape[0]),
                                  static_cast<size_t>(constant.shape[1]));
  MatrixView::operator=(channel_axis == 0 ? stored : stored.transposed());
}

std::vector<Matrix> share_matrices(Graph& graph, const Limits& limits) {
  return Sharer(graph, limits).share();
}

std::optional<size_t> matrix_input(const Node& node) {
  if (node.op == "MatMul") return 1;
  if (node.op == "Gather" && node.attributes.integer("axis", 0) == 0) return 0;
  return {};
}

void edit_readers(Graph& graph, std::span<const TensorId> ids, ReaderEdit edit) {
  std::map<TensorId, size_t> positions;
  for (size_t position = 0; position < ids.size(); ++position) positions[ids[position]] = position;
  edit_readers_of(graph, positions, edit);
}

void edit_branches(Node& node, FunctionRef<void(Graph&)> edit) {
  BranchCopies bodies(node);
  for (Graph& body : bodies) edit(body);
  bodies.store_in(node);
}

void redirect(Graph& graph, TensorId from, TensorId to) {
  for (Node& node : graph.nodes) std::replace(node.inputs.begin(), node.inputs.end(), from, to);
}

bool matches_any(std::span<const std::string> patterns, std::span<const std::string> names) {
  return std::any_of(patterns.begin(), patterns.end(), [&](const std::string& pattern) {
    return std::any_of(names.begin(), names.end(),
                       [&](const std::string& name) { return matches(pattern, name); });
  });
}

void require_nodes(const Graph& graph, std::span<const std::string> patterns) {
  for (const std::string& pattern : patterns) {
    require_argument(has_node(graph, pattern), "the model has no node ", Quoted{pattern},
                     " to keep in float");
  }
}

}  // namespace skiff
