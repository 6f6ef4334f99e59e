// Which nodes of a graph some values depend on. The importers translate only those, so the others
// need not be supported. Each format has its own kind of value, and says who reads and writes it.
#pragma once

#include <cstddef>
#include <map>
#include <vector>

namespace skiff {

// The positions of the nodes that write each value. A variable may have several, in any order.
template <class Value>
using Writers = std::multimap<Value, size_t>;

// `add_reads(position, values)` appends what a node reads. It is called once for each needed node.
template <class Value>
std::vector<bool> needed_nodes(size_t node_count, Writers<Value> writers, std::vector<Value> wanted,
                               const auto& add_reads) {
  std::vector<bool> is_needed(node_count);
  while (!wanted.empty()) {
    const auto [first, last] = writers.equal_range(wanted.back());
    wanted.pop_back();
    for (auto writer = first; writer != last; ++writer) {
      if (is_needed[writer->second]) continue;
      is_needed[writer->second] = true;
      add_reads(writer->second, wanted);
    }
    writers.erase(first, last);
  }
  return is_needed;
}

}  // namespace skiff
