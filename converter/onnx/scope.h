// What the names of an ONNX graph or function stand for while it is imported.
#pragma once

#include <map>
#include <set>
#include <tuple>

#include "converter/onnx/tensor_reader.h"
#include "runtime/graph/builder.h"
#include "runtime/passes/options.h"

namespace skiff::onnx {

// Skiff has only tensors, so sequences and optional values must dissolve during the import.
struct Value {
  enum class Kind {
    tensor,   // also an optional value that holds one
    list,     // a sequence of `items`
    parts,    // a sequence cut from `tensor`; how many parts it has may depend on the shape
    carried,  // a sequence that entered a loop's body as input `tensor`, and then gained `items`
    nothing,  // an empty optional value
    refused,  // made by a node that is already on the list of problems
    unset,    // an output for which the handler has no value
  };
  Kind kind = Kind::tensor;
  TensorId tensor = kAbsent;
  int packed_bits = 0;  // of the elements of a constant that `tensor` holds widened to 8 bits
  std::vector<TensorId> items;
  TensorId part_sizes = kAbsent;
  int64_t axis = 0;
  bool keep_axis = true;
};

// Parsing a byte takes about as long as filling this many, and a number of one byte becomes eight.
inline constexpr uint64_t kCostOfParsing = 8;

// What all scopes of one model share.
struct Import {
  Ledger& ledger;
  TensorReader tensors;
  Opsets opsets;
  // By domain, name and overload.
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, FunctionProto>
      functions;
  Registrations kept;  // the operators whose nodes become Custom ones
};

// The call of a local function within which nodes are imported.
struct FunctionCall {
  const FunctionProto& function;
  const NodeProto& caller;
  std::string name;
  std::set<std::string_view> left_out;  // inputs of the function
};

// From a tensor of the enclosing graph to the input that stands for it.
using Captures = std::map<TensorId, TensorId>;

// A GatherBlockQuantized of whole rows, in case a later MatMulNBits has the same weights.
struct BlockLookup {
  TensorId table, scales, zero_points;
  int64_t bits, block;
  TensorId indices, rows;
};

class Scope {
 public:
  // Of a graph. It sees the names of `outer`, which is null for the main graph.
  Scope(Import& import, GraphBuilder& builder, Scope* outer);
  // Of a function, which writes into its caller's graph and sees none of its names.
  Scope(Scope& caller, const FunctionCall& call);

  Import& import() { return import_; }
  Ledger& ledger() { return import_.ledger; }
  GraphBuilder& builder() { return builder_; }
  const FunctionCall* call() const { return call_; }
  const Captures& captures() const { return captures_; }

  std::vector<BlockLookup> block_lookups;
  // What the graph says of its tensors' types and shapes. Empty unless some operators are kept.
  std::map<std::string_view, Message> value_infos;

  // Within a function, a name follows that of the calling node.
  std::string qualified(std::string_view name);

  // Announces a node's output. Reading it early is fine: the nodes are sorted afterwards.
  void declare(std::string_view name);
  void declare_initializer(std::string_view name, Message message, bool sparse);
  bool has_initializer(std::string_view name) const;
  void define(std::string_view name, const Value& value);
  // Gives up on a name, unless it has a value.
  void abandon(std::string_view name, Value::Kind kind);

  Value value(std::string_view name);
  TensorId tensor(std::string_view name);
  // Like tensor(), but also takes one of 2 or 4 bits.
  Value widened(std::string_view name);
  TensorId add(Tensor tensor);
  // An earlier constant in place of the latest tensor, if that is an equal axis or extent. PyTorch
  // writes thousands of those, and each would cost memory in every plan.
  TensorId shared_constant(TensorId latest);

 private:
  struct Entry {
    std::optional<Value> value;
    TensorId early = kAbsent;  // what was handed out before the value came
    std::optional<Message> initializer;
    bool sparse = false;
  };

  Entry& add_entry(std::string_view name);
  Value read_initializer(std::string_view name, const Entry& entry);
  TensorId capture(TensorId outer);

  Import& import_;
  GraphBuilder& builder_;
  Scope* outer_;
  const FunctionCall* call_;
  int64_t depth_;
  std::map<std::string_view, Entry> entries_;
  Captures captures_;
  std::map<Key, TensorId> short_constants_;
};

// Gives the tensor the type and shape that are declared. A nested graph's operands need no type, so
// `type_needed` is for the main graph's inputs. Defined in importer.cpp.
void apply_declaration(const ValueInfoProto& info, bool type_needed, Tensor& tensor);

// Fills `graph` and returns what it reads from `outer`. Defined in importer.cpp.
Captures import_graph(Message message, Graph& graph, Import& import, Scope* outer);

}  // namespace skiff::onnx
