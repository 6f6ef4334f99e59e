// What an import has cost so far, and what it had to refuse.
//
// Functions, subgraphs and shared parts let a small file unfold without end. So all work is
// counted, in bytes read or held, against a budget that grows with the size of the file.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "platform/function_ref.h"
#include "runtime/graph/builder.h"

namespace skiff {

class Ledger {
 public:
  // Fails on a file above the limit.
  Ledger(size_t file_bytes, const Limits& limits);

  const Limits& limits() const { return limits_; }

  void spend(uint64_t count, uint64_t bytes_each = 1);
  // The limit on nodes holds for those of the file, and for those that are made from them.
  void count_source_node() { count_node(source_nodes_); }
  void count_made_node() { count_node(made_nodes_); }
  // The size of a constant that is about to be written out in full.
  size_t dense_bytes(DType type, const Shape& shape) const;

  // Runs `action`, and returns whether it succeeded. What is unsupported goes on a list; any other
  // error ends the import.
  bool attempt(FunctionRef<std::string()> place, FunctionRef<void()> action);
  // For an operator that Skiff lacks, so that the list can end by saying how to keep it.
  void note_unknown(std::string name) { unknown_.insert(std::move(name)); }
  void fail_on_problems() const;

 private:
  void count_node(int64_t& count) const;

  const Limits& limits_;
  uint64_t budget_;
  int64_t source_nodes_ = 0;
  int64_t made_nodes_ = 0;
  std::vector<std::string> problems_;
  std::set<std::string> unknown_;
};

// Pays for each node, and tries its attributes at once, so that what an operator refuses joins the
// list under the name that the file has for it.
class CheckingBuilder final : public GraphBuilder {
 public:
  CheckingBuilder(Graph& graph, Ledger& ledger) : GraphBuilder(graph), ledger_(ledger) {}
  void add(Node node) override;

 private:
  Ledger& ledger_;
};

}  // namespace skiff
