#include "runtime/memory/parts.h"

#include <algorithm>
#include <bit>

#include "kernels/selection.h"
#include "runtime/ops/extents.h"
#include "runtime/passes/patterns.h"

namespace skiff {
namespace {

// The live bytes at each node, as a segment tree that knows their maximum.
class Profile {
 public:
  explicit Profile(size_t nodes) : leaves_(nodes), added_(2 * nodes), highest_(2 * nodes) {}

  void add(const Block& block, int64_t sign) {
    const size_t first = leaves_ + static_cast<size_t>(block.first);
    const size_t last = leaves_ + static_cast<size_t>(block.last);
    const auto raise = [&](size_t branch) {
      added_[branch] += sign * static_cast<int64_t>(block.size);
      highest_[branch] += sign * static_cast<int64_t>(block.size);
    };
    for (size_t low = first, high = last + 1; low < high; low /= 2, high /= 2) {
      if (low % 2 != 0) raise(low++);
      if (high % 2 != 0) raise(--high);
    }
    for (const size_t leaf : {first, last}) {
      for (size_t branch = leaf / 2; branch != 0; branch /= 2) {
        highest_[branch] =
            added_[branch] + std::max(highest_[2 * branch], highest_[2 * branch + 1]);
      }
    }
  }
  int64_t peak() const { return highest_[1]; }

 private:
  size_t leaves_;
  std::vector<int64_t> added_, highest_;
};

class PartPlacer {
 public:
  PartPlacer(const Graph& graph, std::vector<int> last_writes, MemoryPlan& plan)
      : graph_(graph),
        plan_(plan),
        last_writes_(std::move(last_writes)),
        moved_(plan.blocks.size()),
        is_pinned_(plan.blocks.size()),
        profile_(std::bit_ceil(graph.nodes.size() + 1)) {
    for (const Block& block : plan.blocks) profile_.add(block, 1);
    allowed_ = profile_.peak();
    // These change their size.
    for (const Node& node : graph.nodes) {
      for (const TensorId id : node.outputs) {
        if (id != kAbsent && (node.begins_stage != 0 || graph[id].is_dynamic()) &&
            plan.tensors[id].block != kNoBlock)
          is_pinned_[plan.tensors[id].block] = true;
      }
    }
    // A caller's buffer can take the place of these.
    for (const auto* ids : {&graph.inputs, &graph.outputs}) {
      for (const TensorId id : *ids) {
        if (plan.tensors[id].block != kNoBlock) is_pinned_[plan.tensors[id].block] = true;
      }
    }
  }

  void run() {
    for (int index = 0; index < static_cast<int>(graph_.nodes.size()); ++index) {
      const Node& node = graph_.nodes[index];
      if (node.op == "Concat" && !has_dynamic_operand(graph_, node)) place_concat(index);
      if (const auto offset = contiguous_slice_offset(graph_, node)) place_slice(index, *offset);
    }
    for (Placement& placement : plan_.tensors) placement = resolve(placement);
  }

 private:
  // Follows the moves, and shortens the way for the next time.
  Placement resolve(Placement placement) {
    while (placement.block != kNoBlock && moved_[placement.block].block != kNoBlock) {
      Placement& next = moved_[placement.block];
      if (const Placement after = moved_[next.block]; after.block != kNoBlock) {
        next = {after.block, next.offset + after.offset};
      }
      placement = {next.block, placement.offset + next.offset};
    }
    return placement;
  }

  // The block that is exactly this tensor's bytes, if it may move.
  int movable_block(TensorId id) {
    const int block = resolve(plan_.tensors[id]).block;
    const bool movable =
        block != kNoBlock && !is_pinned_[block] && plan_.blocks[block].size == graph_[id].bytes();
    return movable ? block : kNoBlock;
  }

  // `parts` are blocks, with their offsets in `whole`.
  bool try_move(std::span<const Placement> parts, int whole) {
    Block merged = plan_.blocks[whole];
    for (const Placement& part : parts) {
      merged.first = std::min(merged.first, plan_.blocks[part.block].first);
      merged.last = std::max(merged.last, plan_.blocks[part.block].last);
    }
    const auto change = [&](int64_t sign) {
      profile_.add(merged, sign);
      profile_.add(plan_.blocks[whole], -sign);
      for (const Placement& part : parts) profile_.add(plan_.blocks[part.block], -sign);
    };
    change(1);
    if (profile_.peak() > allowed_) {
      change(-1);
      return false;
    }
    plan_.blocks[whole] = merged;
    for (const Placement& part : parts) {
      plan_.blocks[part.block].size = 0;
      moved_[part.block] = {whole, part.offset};
    }
    return true;
  }

  // Nothing may write to either from here on.
  void place_slice(int index, size_t offset) {
    const Node& node = graph_.nodes[index];
    const Placement whole = resolve(plan_.tensors[node.input(0)]);
    const Placement part{movable_block(node.output()), whole.offset + offset};
    if (whole.block == kNoBlock || part.block == kNoBlock) return;
    if (last_writes_[whole.block] > index || last_writes_[part.block] > index) return;
    plan_.needs_no_step[index] = try_move({&part, 1}, whole.block);
  }

  void place_concat(int index) {
    const Node& node = graph_.nodes[index];
    const Shape& shape = graph_[node.output()].shape;
    const int axis = resolve_axis(node.attributes.integer("axis", 0), shape.rank());
    if (shape.product(0, axis) != 1) return;
    const int whole = plan_.tensors[node.output()].block;
    std::vector<Placement> parts;
    size_t offset = 0;
    size_t copied = 0;
    for (const TensorId id : node.inputs) {
      const size_t bytes = graph_[id].bytes();
      const int block = bytes != 0 ? movable_block(id) : kNoBlock;
      // Neither may be overwritten while the other is still to be read.
      if (block != kNoBlock && last_writes_[block] < index &&
          (plan_.blocks[block].last == index || last_writes_[whole] == index)) {
        parts.push_back({block, offset});
        is_pinned_[block] = true;  // it may be listed again
      } else {
        copied += bytes;
      }
      offset += bytes;
    }
    for (const Placement& part : parts) is_pinned_[part.block] = false;
    if (try_move(parts, whole)) {
      plan_.needs_no_step[index] = copied == 0;
      return;
    }
    for (size_t left = parts.size(); left-- > 0;) try_move({&parts[left], 1}, whole);
  }

  const Graph& graph_;
  MemoryPlan& plan_;
  std::vector<int> last_writes_;
  std::vector<Placement> moved_;  // by block
  std::vector<bool> is_pinned_;
  Profile profile_;
  int64_t allowed_ = 0;
};

}  // namespace

std::optional<size_t> contiguous_slice_offset(const Graph& graph, const Node& node) {
  if constexpr (!has_operator("Slice")) return {};
  if (node.op != "Slice" || has_dynamic_operand(graph, node)) return {};
  const Tensor& whole = graph[node.input(0)];
  if (whole.has_value() || graph[node.output()].bytes() == 0) return {};
  const SliceBox box = slice_box_of(graph, node);
  // After the first axis with more than one position, all must be whole.
  bool is_inside = false;
  for (int axis = 0; axis < whole.shape.rank(); ++axis) {
    if (box.steps[axis] != 1 || (is_inside && box.extents[axis] != whole.shape[axis])) return {};
    is_inside = is_inside || box.extents[axis] > 1;
  }
  return static_cast<size_t>(dot(box.begin, whole.shape.strides())) * element_size(whole.type);
}

void place_parts_in_wholes(const Graph& graph, std::vector<int> last_writes, MemoryPlan& plan) {
  if constexpr (!has_operator("Slice") && !has_operator("Concat")) return;
  const auto has_parts = [](const Node& node) { return node.op == "Slice" || node.op == "Concat"; };
  if (std::none_of(graph.nodes.begin(), graph.nodes.end(), has_parts)) return;
  PartPlacer(graph, std::move(last_writes), plan).run();
}

}  // namespace skiff
