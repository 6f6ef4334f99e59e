// Evaluating expressions for a run.
#include <algorithm>
#include <cstring>

#include "kernels/selection.h"
#include "platform/error.h"
#include "runtime/graph/symbols.h"

namespace skiff {

int64_t element_bits(const TensorView& tensor, int64_t index) {
  if (!is_float(tensor.type) && element_size(tensor.type) < sizeof(int64_t)) {
    alignas(int64_t) std::byte aligned[sizeof(int64_t)];
    std::memcpy(aligned, tensor.address(index), element_size(tensor.type));
    return TensorView{aligned, tensor.type, {}}.integer(0);
  }
  int64_t bits = 0;
  std::memcpy(&bits, tensor.address(index), element_size(tensor.type));
  return bits;
}

void write_elements(const Symbols& symbols, std::span<const Extent> elements,
                    const TensorView& to) {
  const size_t size = element_size(to.type);
  for (size_t index = 0; index < elements.size(); ++index) {
    const int64_t bits = symbols.value(elements[index]);
    std::memcpy(to.as<std::byte>() + index * size, &bits, size);
  }
}

bool Symbols::evaluate(std::span<const TensorView> inputs) {
  if (!has(Component::changing_shapes)) return true;
  for (const uint32_t index : work_[0].entries) {
    const Entry& each = entries_[index];
    if (each.kind != Kind::axis && each.kind != Kind::element) continue;
    const TensorView& input = inputs[static_cast<size_t>(each.parts.number)];
    const int64_t position = each.parts.terms[0].of;
    if (each.kind == Kind::axis) {
      values_[index] = input.shape[static_cast<int>(position)];
    } else if (input.data != nullptr && position < input.elements()) {
      values_[index] = element_bits(input, position);
    } else {
      return false;
    }
  }
  return evaluate(0);
}

bool Symbols::evaluate(int stage) {
  const Work& work = work_[static_cast<size_t>(stage)];
  try {
    for (const uint32_t index : work.entries) {
      const Entry& each = entries_[index];
      if (each.kind > Kind::result) values_[index] = compute(each, false);
      if (each.rule) each.rule->apply(*this, &values_[index]);
    }
  } catch (const Error& error) {
    rethrow_if_cancelled(error);
    return false;
  }
  return std::all_of(work.guards.begin(), work.guards.end(),
                     [&](const auto& guard) { return value(guard.first) == value(guard.second); });
}

bool Symbols::assign(int number, size_t list, std::span<const int64_t> values) {
  const std::vector<Extent>& extents = stage(number).extents[list];
  bool agrees = extents.size() == values.size();
  for (size_t index = 0; index < std::min(extents.size(), values.size()); ++index) {
    const Extent x = extents[index];
    if (stage_of(x) == number) values_[index_of(x)] = values[index];
    agrees = agrees && value(x) == values[index];
  }
  return agrees;
}

Shape Symbols::value(Shape shape) const {
  for (int64_t& extent : shape) extent = value(extent);
  return shape;
}

void Symbols::reset_to_examples() {
  for (size_t index = 0; index < entries_.size(); ++index) values_[index] = entries_[index].example;
}

bool Symbols::is_at_examples() const {
  return std::equal(values_.begin(), values_.end(), entries_.begin(),
                    [](int64_t value, const Entry& each) { return value == each.example; });
}

}  // namespace skiff
