#include "converter/ledger.h"

#include <algorithm>
#include <cctype>

#include "platform/limit.h"
#include "runtime/ops/registry.h"

namespace skiff {
namespace {

constexpr uint64_t kLeastBudget = uint64_t{256} << 20;
constexpr uint64_t kBudgetPerByte = 128;

// The name comes from a model, and the line may be pasted into a shell.
std::string shell_word(std::string_view name) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("._:-").find(letter) != std::string::npos;
  };
  return std::all_of(name.begin(), name.end(), is_plain) ? std::string(name) : "DOMAIN::NAME";
}

}  // namespace

Ledger::Ledger(size_t file_bytes, const Limits& limits)
    : limits_(limits), budget_(kLeastBudget + kBudgetPerByte * file_bytes) {
  if (file_bytes > static_cast<uint64_t>(limits.file_bytes)) {
    fail_at_limit("max_file_bytes", "the file has ", file_bytes, " bytes, above the limit of ",
                  limits.file_bytes);
  }
}

void Ledger::spend(uint64_t count, uint64_t bytes_each) {
  if (count > budget_ / bytes_each) {
    fail(Status::limit_exceeded, "the model expands to far more than the size of its file");
  }
  budget_ -= count * bytes_each;
}

void Ledger::count_node(int64_t& count) const {
  if (++count > limits_.nodes) {
    fail_at_limit("max_nodes", "the model has more than ", limits_.nodes, " nodes");
  }
}

size_t Ledger::dense_bytes(DType type, const Shape& shape) const {
  const size_t bytes = checked_bytes(type, shape);
  if (bytes > static_cast<uint64_t>(limits_.tensor_bytes)) {
    fail_at_limit("max_tensor_bytes", type, " ", shape, " is above the limit of ",
                  limits_.tensor_bytes, " bytes");
  }
  return bytes;
}

bool Ledger::attempt(FunctionRef<std::string()> place, FunctionRef<void()> action) {
  try {
    action();
    return true;
  } catch (Error& error) {
    error.locate(place());
    if (error.status() != Status::unsupported) throw;
    problems_.emplace_back(error.what());
    // Throwing takes as long as making a few tensors.
    spend(4 * sizeof(Tensor) + problems_.back().size());
    return false;
  }
}

void Ledger::fail_on_problems() const {
  if (problems_.empty()) return;
  std::string message = problems_[0];
  if (problems_.size() > 1) {
    message = text(problems_.size(), " parts of the model are not supported:");
    for (const std::string& problem : problems_) message += "\n  " + problem;
  }
  if (!unknown_.empty()) {
    message += "\nYour program can register what Skiff lacks. Keep those nodes with `skiff convert";
    for (const std::string& name : unknown_) message += text(" --custom ", shell_word(name));
    message += "`, and see docs/custom-operators.md.";
  }
  throw Error(Status::unsupported, std::move(message));
}

void CheckingBuilder::add(Node node) {
  ledger_.count_made_node();
  ledger_.spend(sizeof(Node) + node.name.size());
  // One more for the constant that a handler often makes beside it.
  ledger_.spend(node.outputs.size() + 1, sizeof(Tensor));
  const OpDef& def = op_def(node.op);
  check_signature(node, def);
  if (def.create != nullptr) def.create(node);
  GraphBuilder::add(std::move(node));
}

}  // namespace skiff
