// The model is blamed only on evidence. It is specialized again for other input shapes, which shows
// the axes of the failing node's operands that follow the inputs. Then the node alone is tried with
// likely extents on those axes. If it takes none, no input could have satisfied it.
#include "runtime/session/blame.h"

#include <algorithm>

#include "runtime/ops/registry.h"
#include "runtime/passes/rewriter.h"
#include "runtime/session/state.h"

namespace skiff {
namespace {

// The extents of the probes, after one that doubles them. The first stays above 1 after an image
// network's downsampling and is within the positions of most transformers. The second is for audio.
constexpr int64_t kDoubled = 0;
constexpr int64_t kProbeExtents[] = {kDoubled, 256, 1 << 16};
// A probe needs only arithmetic on shapes to be folded.
constexpr int64_t kProbeFoldWork = 1 << 22;
// Longer than most windows, and a multiple of most group counts and block sizes.
constexpr int64_t kRoomyExtent = 5760;
constexpr size_t kMostTries = 4096;
// In elements or bytes. A probe's tensors are never allocated, but their sizes must not overflow.
constexpr int64_t kMostProbed = int64_t{1} << 52;

bool can_probe(const Shape& shape) {
  double elements = 1;
  for (const int64_t extent : shape) {
    if (extent > kMaxExtent) return false;
    elements *= static_cast<double>(std::max<int64_t>(extent, 1));
  }
  return elements <= static_cast<double>(kMostProbed);
}

// One bit for each input. Beyond 64 they share bits, which only blames more of them.
using InputBits = uint64_t;
InputBits bit_of(size_t input) { return InputBits{1} << input % 64; }

// A specialization, up to the first node that fails.
struct Attempt {
  Attempt(const Graph& plain, std::span<const InputFacts> inputs, const Options& options) {
    try {
      Example example{{inputs.begin(), inputs.end()}};
      // A flag that has a value has been planned for.
      const auto has_value = [](const InputFacts& input) { return input.data != nullptr; };
      if (std::any_of(inputs.begin(), inputs.end(), has_value))
        example.branches = Branches::planned_apart;
      graph = ready_to_specialize(plain, example, options);
      std::vector<InputBits> sources_of(graph.tensors.size());
      for (size_t index = 0; index < inputs.size(); ++index) {
        if (inputs[index].data != nullptr || !is_fixed(plain[plain.inputs[index]])) {
          sources_of[graph.inputs[index]] = bit_of(index);
        }
      }
      Rewriter rewriter(graph, options, &example);
      const auto add = [&](const Node& next) {
        node = next;
        for (const TensorId id : node.inputs) sources |= id == kAbsent ? 0 : sources_of[id];
        rewriter.add(next);
        sources_of.resize(graph.tensors.size(), sources);
        for (const TensorId id : node.outputs) {
          if (id != kAbsent) sources_of[id] = sources;
        }
        sources = 0;
        ++nodes_passed;
        return true;
      };
      rewriter.sweep(add);
    } catch (const Error& error) {
      rethrow_if_cancelled(error);
      if (breaks_rule(error)) message = error.what();
    }
  }

  Graph graph;
  size_t nodes_passed = 0;
  Node node;
  InputBits sources = 0;  // the open inputs that the failing node depends on
  std::string message;    // empty unless a rule was broken
};

// The inputs with every open extent doubled, or else as one large sample.
std::vector<InputFacts> other_shapes(const Graph& plain, std::span<const InputFacts> inputs,
                                     int64_t extent) {
  std::vector<InputFacts> others(inputs.begin(), inputs.end());
  for (size_t index = 0; index < others.size(); ++index) {
    const Tensor& declared = plain[plain.inputs[index]];
    Shape& shape = others[index].shape;
    for (int axis = 0; axis < declared.shape.rank() && others[index].data == nullptr; ++axis) {
      if (declared.shape[axis] != kUnknownExtent) continue;
      const int64_t large = axis == 0 && shape.rank() > 1 ? 1 : extent;
      shape[axis] = extent == kDoubled ? std::max<int64_t>(2 * shape[axis], 2) : large;
    }
  }
  return others;
}

// Whether the node fails whatever is at `open_extents`, which point into its operands' shapes.
bool fails_for_all(Attempt& failed, const std::vector<int64_t*>& open_extents,
                   const Options& options) {
  std::vector<int64_t> choices{1, kRoomyExtent};
  const int64_t groups =
      std::clamp<int64_t>(failed.node.attributes.integer("groups", 1), 1, kMaxExtent);
  for (const TensorId id : failed.node.inputs) {
    if (id == kAbsent) continue;
    for (const int64_t& extent : failed.graph[id].shape) {
      const bool is_open = std::count(open_extents.begin(), open_extents.end(), &extent) != 0;
      for (const int64_t choice : {extent, std::min(extent * groups, kMaxExtent)}) {
        if (!is_open && std::count(choices.begin(), choices.end(), choice) == 0)
          choices.push_back(choice);
      }
    }
  }
  size_t tries = 1;
  for (size_t axis = 0; axis < open_extents.size(); ++axis) {
    tries *= choices.size();
    if (tries > kMostTries) return false;
  }
  Rewriter rewriter(failed.graph, options);
  while (tries-- > 0) {
    size_t digits = tries;
    for (int64_t* extent : open_extents) {
      *extent = choices[digits % choices.size()];
      digits /= choices.size();
    }
    for (const TensorId id : failed.node.inputs) {
      if (id != kAbsent && !can_probe(failed.graph[id].shape)) return false;
    }
    try {
      rewriter.add(failed.node);
      return false;
    } catch (const Error& error) {
      if (!breaks_rule(error)) return false;
    }
  }
  return true;
}

bool is_fault_of_model(Attempt& failed, const Graph& plain, std::span<const InputFacts> inputs,
                       Options options) {
  options.limits.tensor_bytes = kMostProbed;
  options.limits.fold_work = std::min(options.limits.most_fold_work(), kProbeFoldWork);
  for (size_t index = 0; index < inputs.size(); ++index) {
    // There is no telling which other values or ranks would be worth a try.
    const bool cannot_vary = inputs[index].data != nullptr || !plain[plain.inputs[index]].has_shape;
    if (cannot_vary && (failed.sources & bit_of(index)) != 0) return false;
  }
  const Node& node = failed.node;
  std::vector<int64_t*> open_extents;
  bool same_message = true;
  for (const int64_t probe : kProbeExtents) {
    const std::vector<InputFacts> shapes = other_shapes(plain, inputs, probe);
    const auto is_too_large = [](const InputFacts& input) { return !can_probe(input.shape); };
    if (std::any_of(shapes.begin(), shapes.end(), is_too_large)) return false;
    const Attempt other(plain, shapes, options);
    if (other.message.empty() || other.nodes_passed != failed.nodes_passed) return false;
    same_message = same_message && other.message == failed.message;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (node.inputs[index] == kAbsent) continue;
      Tensor& first = failed.graph[node.inputs[index]];
      const Tensor& second = other.graph[other.node.inputs[index]];
      if (first.is_dynamic() || first.shape.rank() != second.shape.rank()) return false;
      if (first.value && !(second.value && first.value.key() == second.value.key())) return false;
      // A known value must keep its shape, or folding would read beyond its bytes.
      if (first.has_value() && first.shape != second.shape) return false;
      for (int axis = 0; axis < first.shape.rank(); ++axis) {
        int64_t* extent = &first.shape[axis];
        if (*extent != second.shape[axis] &&
            std::count(open_extents.begin(), open_extents.end(), extent) == 0) {
          open_extents.push_back(extent);
        }
      }
    }
  }
  // The choices of extents suit operands that must agree with each other. They miss what a body,
  // an attribute or an operand's value asks for.
  const bool has_body = node.op == "If" || node.op == "Loop" || node.op == "Scan";
  const bool compares_operands = node.inputs.size() > 1 && op_def(node.op).shape_values == 0;
  return !has_body && (same_message || compares_operands) &&
         fails_for_all(failed, open_extents, options);
}

}  // namespace

std::vector<size_t> inputs_to_blame(const Graph& plain, std::span<const InputFacts> inputs,
                                    const Options& options) {
  Attempt failed(plain, inputs, options);
  std::vector<size_t> blamed;
  if (failed.message.empty() || failed.sources == 0 ||
      is_fault_of_model(failed, plain, inputs, options))
    return blamed;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if ((failed.sources & bit_of(index)) != 0) blamed.push_back(index);
  }
  return blamed;
}

}  // namespace skiff
