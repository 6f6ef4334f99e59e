#include "converter/onnx/scope.h"

#include "platform/limit.h"

namespace skiff::onnx {
namespace {

// Up to this size a constant is copied into a nested graph, where handlers can then read it.
constexpr size_t kCopiedBytes = 256;

int64_t deeper(int64_t depth, const Limits& limits) {
  if (depth >= limits.nesting_depth) {
    fail_at_limit("max_nesting_depth", "graphs and functions nest deeper than the limit of ",
                  limits.nesting_depth);
  }
  return depth + 1;
}

}  // namespace

Scope::Scope(Import& import, GraphBuilder& builder, Scope* outer)
    : import_(import),
      builder_(builder),
      outer_(outer),
      call_(outer != nullptr ? outer->call_ : nullptr),
      depth_(outer != nullptr ? deeper(outer->depth_, import.ledger.limits()) : 0) {}

Scope::Scope(Scope& caller, const FunctionCall& call)
    : import_(caller.import_),
      builder_(caller.builder_),
      outer_(nullptr),
      call_(&call),
      depth_(deeper(caller.depth_, import_.ledger.limits())) {}

Scope::Entry& Scope::add_entry(std::string_view name) {
  const auto [place, added] = entries_.try_emplace(name);
  require(added, "tensor ", Quoted{name}, " is defined twice");
  return place->second;
}

void Scope::declare(std::string_view name) { add_entry(name); }

void Scope::declare_initializer(std::string_view name, Message message, bool sparse) {
  Entry& entry = add_entry(name);
  entry.initializer = message;
  entry.sparse = sparse;
}

bool Scope::has_initializer(std::string_view name) const {
  const auto found = entries_.find(name);
  return found != entries_.end() && found->second.initializer;
}

std::string Scope::qualified(std::string_view name) {
  if (call_ == nullptr) return std::string(name);
  ledger().spend(call_->name.size());
  return text(call_->name, "/", name);
}

void Scope::define(std::string_view name, const Value& value) {
  Entry& entry = entries_[name];
  entry.value = value;
  const bool is_tensor = value.kind == Value::Kind::tensor;
  if (is_tensor && builder_[value.tensor].name.empty())
    builder_[value.tensor].name = qualified(name);
  if (entry.early == kAbsent || value.kind == Value::Kind::refused) return;
  require_supported(is_tensor && value.packed_bits == 0, Quoted{name},
                    " is no plain tensor, and is read before it is made");
  builder_.assign(entry.early, value.tensor);
}

void Scope::abandon(std::string_view name, Value::Kind kind) {
  if (!name.empty() && !entries_[name].value) define(name, {.kind = kind});
}

TensorId Scope::add(Tensor tensor) {
  const TensorId id = builder_.tensor();
  builder_[id] = std::move(tensor);
  return id;
}

TensorId Scope::shared_constant(TensorId latest) {
  const Tensor& tensor = builder_[latest];
  std::deque<Tensor>& tensors = builder_.graph().tensors;
  if (&tensor != &tensors.back() || !tensor.is_constant() || tensor.type != DType::i64 ||
      tensor.shape.elements() != 1) {
    return latest;
  }
  const auto [place, is_new] =
      short_constants_.try_emplace(tensor.value.key().with(tensor.shape), latest);
  if (!is_new) tensors.pop_back();
  return place->second;
}

Value Scope::read_initializer(std::string_view name, const Entry& entry) {
  const Message message = entry.initializer.value_or("");
  try {
    Tensor tensor = entry.sparse ? import_.tensors.read(parse_sparse_tensor(message))
                                 : import_.tensors.read(parse_tensor(message), true);
    tensor.name = name;
    return {.tensor = add(std::move(tensor)),
            .packed_bits = entry.sparse ? 0 : packed_bits(parse_tensor(message).data_type)};
  } catch (const Error& error) {
    fail(error.status(), "initializer ", Quoted{name}, ": ", error.what());
  }
}

TensorId Scope::capture(TensorId outer) {
  if (outer == kAbsent) return kAbsent;
  const Tensor& source = outer_->builder_[outer];
  ledger().spend(sizeof(Tensor) + source.name.size());
  if (source.is_constant() && source.bytes() <= kCopiedBytes) return add(source);
  const auto [place, added] = captures_.try_emplace(outer);
  if (added) place->second = builder_.tensor(source.name);
  return place->second;
}

Value Scope::value(std::string_view name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    if (outer_ == nullptr) fail(Status::invalid_model, "nothing produces tensor ", Quoted{name});
    Value seen = outer_->value(name);
    seen.tensor = capture(seen.tensor);
    seen.part_sizes = capture(seen.part_sizes);
    for (TensorId& item : seen.items) item = capture(item);
    entries_[name].value = seen;
    return seen;
  }
  Entry& entry = found->second;
  if (!entry.value && entry.initializer) {
    entry.value = read_initializer(name, entry);
  }
  if (!entry.value) {
    if (entry.early == kAbsent) entry.early = builder_.tensor();
    return {.tensor = entry.early};
  }
  require_supported(entry.value->kind != Value::Kind::unset, "it reads ", Quoted{name},
                    ", an optional output that Skiff does not compute");
  ledger().spend(entry.value->items.size(), sizeof(TensorId));
  return *entry.value;
}

TensorId Scope::tensor(std::string_view name) {
  const Value found = widened(name);
  require_supported(found.packed_bits == 0, Quoted{name}, " has elements of ", found.packed_bits,
                    " bits, which are not supported here");
  return found.tensor;
}

Value Scope::widened(std::string_view name) {
  Value found = value(name);
  if (found.kind == Value::Kind::refused) return {.tensor = builder_.tensor()};
  require_supported(found.kind == Value::Kind::tensor, Quoted{name},
                    " is a sequence or an empty optional value, and only a tensor can stand here");
  return found;
}

}  // namespace skiff::onnx
