// Which bytes of an arena are taken during which nodes.
//
// A segment tree over the nodes holds merged ranges of bytes. Whatever lives during a span is then
// in a logarithmic number of short lists, however many blocks that is.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/memory/offsets.h"

namespace skiff {

class Occupancy {
 public:
  struct Range {
    uint64_t begin, end;
  };

  explicit Occupancy(int nodes);
  int nodes() const { return nodes_; }
  void clear();
  void take(std::span<const Span> spans, Range bytes);

  // Chooses the nodes during which the gaps below must be free.
  void look_at(std::span<const Span> spans);
  uint64_t lowest_gap(uint64_t size) const;
  std::optional<uint64_t> highest_gap(uint64_t size, uint64_t limit) const;

 private:
  using Ranges = std::vector<Range>;  // sorted, and apart from each other
  struct Branch {
    Ranges throughout;  // taken during all its nodes
    Ranges ever;        // taken during any
  };

  template <class Visit>
  void walk(Span span, size_t branch, Span nodes, const Visit& visit);

  int nodes_;
  std::vector<Branch> tree_;  // in pre-order
  std::vector<const Ranges*> seen_;
};

}  // namespace skiff
