// What an operator is: a row in its family's table, a shape rule and a reference kernel, or a
// lowering to other operators. docs/adding-an-operator.md walks through one.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "platform/thread_pool.h"
#include "runtime/graph/builder.h"
#include "runtime/graph/graph.h"

namespace skiff {

class RunControl;

// The operands of one step. An absent optional one is null.
struct Call {
  std::span<TensorView* const> inputs;
  std::span<TensorView* const> outputs;
  std::byte* scratch = nullptr;  // aligned, and undefined at the start of every run
  const ThreadPool* pool = nullptr;
  const RunControl* control = nullptr;  // null while constants are folded
  const Symbols* symbols = nullptr;     // for the expressions in an internal operator's attributes

  bool has_input(size_t index) const { return index < inputs.size() && inputs[index] != nullptr; }
  bool has_output(size_t index) const {
    return index < outputs.size() && outputs[index] != nullptr;
  }
  const TensorView& in(size_t index = 0) const { return *inputs[index]; }
  TensorView& out(size_t index = 0) const { return *outputs[index]; }
  const TensorView* optional_in(size_t index) const {
    return has_input(index) ? inputs[index] : nullptr;
  }
  // Whether an output has elements. A step without outputs checks something, which is work too.
  bool has_work() const;
  // For shape rules. Does nothing where the output is absent.
  void set_output(size_t index, DType type, const Shape& shape) const;
};

// One way to compute one step. It belongs to one session, so it may keep what it has worked out.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  // Whether it can follow its operator to these extents. Types, ranks and constants never change.
  virtual bool takes(const Call& /*call*/) const { return true; }
  // Sees the extents, not yet the data: before the first run, and again whenever they change.
  // It allocates nothing while they are within the largest that it has seen.
  virtual void reshape(const Call& /*call*/) {}
  virtual size_t scratch_bytes(const Call& /*call*/) const { return 0; }
  // Never allocates. Is not called where every output is empty. May throw on bad data.
  // Pointers can differ from one run to the next.
  virtual void run(const Call& call) = 0;
};

// A node's parsed attributes, its shape rule and, as run(), its reference kernel.
class Operator : public Kernel {
 public:
  // Checks the inputs and sets each output's type and shape. Only the inputs in
  // OpDef::shape_values have data. Never allocates, since it is called for every new shape.
  virtual void infer(const Call& call) = 0;
  // Multiply-adds, where they outnumber the elements.
  virtual double multiply_adds(const Call& /*call*/) const { return 0; }

  // Where OpDef::data_dependent is set: the axis of an output that run() finds, or -1.
  virtual int counted_axis(size_t /*output*/) const { return -1; }
};

inline constexpr size_t kAnyNumber = SIZE_MAX;

// The first `required` operands must be present; if `most` is kAnyNumber, all must.
struct Arity {
  size_t required = 1;
  size_t most = 1;
};

// A set of inputs by position. The last bit stands for all further ones.
using InputSet = uint32_t;
template <class... Index>
constexpr InputSet input_set(Index... index) {
  return (InputSet{0} | ... | (InputSet{1} << index));
}
constexpr bool contains(InputSet set, size_t index) {
  return (set >> (index < 31 ? index : 31) & 1) != 0;
}

class ExtentCall;

// What a pass may assume of an operator. Leaving one out is always safe for a new operator.
enum OpTrait : uint32_t {
  kMovesInput = 1 << 0,      // every output element is an element of input 0
  kMovesAllInputs = 1 << 1,  // or of any input
  kShrinks = 1 << 2,         // its input may be far larger than its output
  kRestrides = 1 << 3,       // StridedView::through() can follow it
  kMapsChannels = 1 << 4,    // channel_map() can follow it
  kStaysNarrow = 1 << 5,     // it only copies, so widening float16 would cost and gain nothing
  kTypeBound = 1 << 6,       // its operands' types are part of its meaning, so none is widened
  kConverts = 1 << 7,        // it sees a quantized tensor's integers, not their real values
  kQuantizes = 1 << 8,       // to or from quantized values
  kTabulates = 1 << 9,       // element by element, so that a table can stand for it on bytes
  kFormulaTerm = 1 << 10,    // it can join a Formula
  kConditional = 1 << 11,    // ops/mask_rules.h has a rule for it
  kSetsMasks = 1 << 12,      // its outputs are predicates
};

struct OpDef {
  std::string_view name;
  uint32_t traits = 0;  // of OpTrait
  Arity inputs = {};
  Arity outputs = {};
  std::string_view attributes = {};  // space-separated; any other is refused

  InputSet shape_values = 0;    // their values decide the outputs' shapes
  InputSet fixed_values = 0;    // those among them that a plan is made for, such as axes
  InputSet metadata_only = 0;   // only their type and shape are read
  InputSet in_place = 0;        // output 0 may overwrite one of these, if its size is the same
  bool view = false;            // output 0 is the bytes of input 0
  bool data_dependent = false;  // infer() gives capacities, and run() sets the outputs' shapes
  bool never_fold = false;      // runs even where its inputs are constant
  bool has_effect = false;      // runs even where nothing reads its outputs
  bool internal = false;        // made only by passes; refused in a file

  // Writes the node as other nodes, giving a value to each of its outputs, or returns false to
  // keep it. Every tensor, new ones too, has its type and shape.
  bool (*lower)(GraphBuilder&, const Node&) = nullptr;
  bool lowers_dynamic = false;  // lower() takes expressions; otherwise guards fix them first

  // The shape rule on expressions (ops/extents.h). Without one, infer() runs for each new shape.
  void (*extents)(const ExtentCall&) = nullptr;
  std::unique_ptr<Operator> (*create)(const Node&) = nullptr;
};

template <class T>
std::unique_ptr<Operator> make(const Node& node) {
  if constexpr (std::is_constructible_v<T, const Node&>) {
    return std::unique_ptr<Operator>(new T(node));
  } else {
    return std::unique_ptr<Operator>(new T());
  }
}

// Helpers for shape rules.

// Counts a negative axis from the end, and fails on one that is out of range.
int resolve_axis(int64_t axis, int rank);
// The same for several, as a bit set. Fails on a repeated one.
uint32_t resolve_axes(const Shape& axes, int rank);
void require_same_type(const TensorView& a, const TensorView& b);
void require_float(const TensorView& tensor);

}  // namespace skiff
