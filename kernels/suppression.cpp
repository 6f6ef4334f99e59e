#include "kernels/suppression.h"

#include <algorithm>
#include <limits>

#include "kernels/reference/suppression.h"
#include "platform/error.h"
#include "platform/interruption.h"

namespace skiff {
namespace {

// Where fewer boxes can be kept, finding the clusters costs more than it saves.
constexpr size_t kLeastClustered = 512;

// Its kept boxes are [first, end) of the columns.
struct Cluster {
  uint32_t first, end;
};

// The arrays in scratch memory, each with an element for every box.
struct Workspace {
  static constexpr size_t kBytesPerBox =
      3 * sizeof(Keyed) + sizeof(Cluster) + sizeof(uint32_t) + 5 * sizeof(float);

  Workspace(std::byte* scratch, size_t boxes)
      : candidates(reinterpret_cast<Keyed*>(scratch)),
        by_left(candidates + boxes),
        spare(by_left + boxes),
        clusters(reinterpret_cast<Cluster*>(spare + boxes)),
        cluster_of(reinterpret_cast<uint32_t*>(clusters + boxes)) {
    auto* sides = reinterpret_cast<float*>(cluster_of + boxes);
    kept = {sides, sides + boxes, sides + 2 * boxes, sides + 3 * boxes, sides + 4 * boxes};
  }

  Keyed *candidates, *by_left, *spare;
  Cluster* clusters;
  uint32_t* cluster_of;  // by box
  BoxColumns kept;
};

reference::Box box_at(const Suppression& how, const float* boxes, size_t index) {
  return reference::box_of(boxes + 4 * index, how.centred);
}

// Sweeps from left to right, and begins a cluster wherever no earlier box reaches.
void find_clusters(const Suppression& how, const float* boxes, size_t count,
                   const Workspace& space) {
  for (size_t i = 0; i < count; ++i) {
    const uint32_t index = space.candidates[i].position;
    space.by_left[i] = {rank_key(box_at(how, boxes, index).left, false), index};
  }
  sort_by_key(space.by_left, count, space.spare);
  float reach = -std::numeric_limits<float>::infinity();
  uint32_t clusters = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const uint32_t index = space.by_left[i].position;
    const reference::Box box = box_at(how, boxes, index);
    if (i == 0 || box.left >= reach) space.clusters[clusters++] = {i, i};
    space.cluster_of[index] = clusters - 1;
    reach = std::max(reach, box.right);
  }
}

}  // namespace

size_t suppression_scratch_bytes(size_t boxes) {
  return checked_size(static_cast<int64_t>(boxes) * int64_t{Workspace::kBytesPerBox} +
                      int64_t{kBoxSlack * sizeof(float)});
}

size_t suppress(const RankingKernels& kernels, const Suppression& how, const float* boxes,
                const float* scores, std::byte* scratch, int64_t* kept, size_t pitch) {
  const Workspace space(scratch, how.boxes);
  const int32_t bound = how.lowest ? rank_key(*how.lowest, true) : kAboveAllKeys;
  const size_t count = kernels.collect(scores, 0, how.boxes, true, bound, space.candidates);
  sort_by_key(space.candidates, count, space.spare);
  // Below 0, even boxes that do not touch drop each other.
  const bool is_clustered = std::min(count, how.most) >= kLeastClustered && how.overlap >= 0;
  if (is_clustered) find_clusters(how, boxes, count, space);

  Cluster all{0, 0};
  size_t found = 0;
  WorkMeter meter;
  for (size_t i = 0; i < count && found < how.most; ++i) {
    const auto [key, index] = space.candidates[i];
    if (how.lowest && key == -kNanMagnitude) continue;  // it sorts first, but exceeds nothing
    Cluster& cluster = is_clustered ? space.clusters[space.cluster_of[index]] : all;
    const reference::Box box = box_at(how, boxes, index);
    space.kept.top[cluster.end] = box.top;
    space.kept.left[cluster.end] = box.left;
    space.kept.bottom[cluster.end] = box.bottom;
    space.kept.right[cluster.end] = box.right;
    space.kept.area[cluster.end] = box.area();
    meter.add(cluster.end - cluster.first);
    if (kernels.overlaps(space.kept, cluster.first, cluster.end, how.overlap)) continue;
    ++cluster.end;
    kept[pitch * found++] = index;
  }
  return found;
}

}  // namespace skiff
