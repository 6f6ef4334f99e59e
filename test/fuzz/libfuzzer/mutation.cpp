#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "runtime/graph/key.h"
#include "test/fuzz/libfuzzer/tree.h"

namespace skiff::fuzz {
namespace {

using Kind = Field::Kind;

// A value and where it hangs.
struct Place {
  Value* parent;
  Value* value;
};

void collect(Value& parent, std::vector<Place>& places) {
  for (Value& child : parent.children) {
    places.push_back({&parent, &child});
    collect(child, places);
  }
}

class Mutator {
 public:
  Mutator(Value& root, Engine& random) : random_(random) { collect(root, places_); }

  bool is_empty() const { return places_.empty(); }

  void change() {
    const Place place = any_place();
    Value& value = *place.value;
    std::vector<Value>& siblings = place.parent->children;
    const auto position = siblings.begin() + (&value - siblings.data());
    if (one_in(10)) {
      siblings.erase(position);
    } else if (one_in(8)) {
      const Field& member = one_of(*place.parent->field->members);
      Value added = invent(member, 2);
      if (!member.repeated)
        std::erase_if(siblings, [&](const Value& old) { return old.field->id == member.id; });
      siblings.push_back(std::move(added));
    } else if (value.field->repeated && one_in(6)) {
      siblings.insert(position, Value(value));
    } else if (value.field->repeated && one_in(12)) {
      std::swap(value, one_of(siblings));
    } else if (value.field->members != nullptr && !value.field->members->empty()) {
      value.children.insert(value.children.begin(), invent(one_of(*value.field->members), 2));
    } else if (value.field->kind == Kind::integer && one_in(3)) {
      change_everywhere(*value.field, value.number);
    } else {
      change_leaf(value);
    }
  }

  void take_from(Mutator& donor) {
    const Place place = any_place();
    const Value* gift = donor.any_of(place.value->field);
    if (gift == nullptr) return change();
    if (gift->field->repeated && one_in(2)) return place.parent->children.push_back(*gift);
    *place.value = *gift;
  }

 private:
  bool one_in(size_t count) { return random_() % count == 0; }
  template <class List>
  auto one_of(List& list) -> decltype(list[0]) {
    return list[random_() % std::size(list)];
  }

  // Names are many and matter little, and a table's change mostly breaks the graph.
  Place any_place() {
    const Place place = one_of(places_);
    const bool is_dull = place.value->field->name == "name" || place.value->field->members;
    return is_dull && !one_in(4) ? any_place() : place;
  }

  const Value* any_of(const Field* field) {
    const Value* chosen = nullptr;
    size_t seen = 0;
    for (const Place& place : places_) {
      if (place.value->field == field && one_in(++seen)) chosen = place.value;
    }
    return chosen;
  }

  int64_t integer_near(int64_t old) {
    const auto step = static_cast<uint64_t>(random_() % 5) - 2;
    switch (random_() % 6) {
      case 0: return extreme_integer(random_);
      case 1: return static_cast<int64_t>(static_cast<uint64_t>(old) + step);
      case 2: return static_cast<int64_t>(random_() % (one_in(3) ? 210 : 34));
      default: return static_cast<int64_t>(random_() % 7) - 2;
    }
  }

  int64_t real_bits(size_t width) {
    constexpr float kReals[] = {0,    1,     -1,     0.5F,  2,        3.5F,      1e-3F, 1e-40F,
                                3e9F, 1e19F, -1e19F, 3e38F, INFINITY, -INFINITY, NAN};
    const float real = one_of(kReals);
    return width == 8 ? std::bit_cast<int64_t>(double{real}) : std::bit_cast<int32_t>(real);
  }

  // Extents and types have to agree between operands.
  void change_everywhere(const Field& field, int64_t old) {
    const int64_t number = integer_near(old);
    for (const Place& place : places_) {
      Value& value = *place.value;
      if (value.number == old && value.field->name == field.name) value.number = number;
    }
  }

  void change_raw(std::string& bytes) {
    const size_t size = bytes.size();
    bytes.resize(size + 8);
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  }

  // The elements' type is not known here, so it is guessed.
  void change_elements(std::string& bytes) {
    const size_t width = one_in(6) ? 1 : (one_in(2) ? 4 : 8);
    if (bytes.size() < width || one_in(6)) return change_raw(bytes);
    const int64_t number = one_in(4) ? real_bits(4) : integer_near(0);
    const size_t count = bytes.size() / width;
    const bool all = one_in(4);
    for (size_t index = all ? 0 : random_() % count; index < count; index += all ? 1 : count) {
      std::memcpy(&bytes[index * width], &number, width);
    }
  }

  void change_leaf(Value& value) {
    if (const Value* other = one_in(4) ? any_of(value.field) : nullptr; other && other != &value) {
      value = *other;
    } else if (value.field->kind == Kind::integer) {
      value.number = integer_near(value.number);
    } else if (value.field->kind == Kind::real) {
      value.number = real_bits(value.field->width);
    } else if (value.field->kind == Kind::bytes) {
      change_elements(value.bytes);
    } else if (one_in(4)) {
      change_raw(value.bytes);
    } else {
      value.bytes = one_in(12) ? "" : word_near(value.bytes, random_);
    }
  }

  Value invent(const Field& field, int depth) {
    if (const Value* other = one_in(2) ? any_of(&field) : nullptr) return *other;
    Value value{&field};
    if (field.members == nullptr) change_leaf(value);
    if (field.members == nullptr || depth == 0) return value;
    for (const Field& member : *field.members) {
      for (size_t count = random_() % (member.repeated ? 4 : 2); count > 0; --count) {
        if (member.union_tag == 0) value.children.push_back(invent(member, depth - 1));
      }
    }
    return value;
  }

  Engine& random_;
  std::vector<Place> places_;
};

// `sizes` has a digit for each type's code: the bytes of an element, or 0 to leave the data alone.
void fit(Value* data, const Value* type, const Value* extents, std::string_view sizes) {
  constexpr int64_t kLongest = 16384;
  const auto code = static_cast<size_t>(type != nullptr ? type->number : 0);
  if (data == nullptr || data->bytes.empty() || code >= sizes.size() || sizes[code] == '0') return;
  int64_t size = sizes[code] - '0';
  for (size_t axis = 0; extents != nullptr && axis < extents->children.size(); ++axis) {
    const Value& extent = extents->children[axis];
    if (extent.field->name != "dims" && extent.field->name != "shape") continue;
    if (extent.number < 0 || extent.number > kLongest || (size *= extent.number) > kLongest) return;
  }
  while (data->bytes.size() < static_cast<size_t>(size)) data->bytes += data->bytes;
  data->bytes.resize(static_cast<size_t>(size));
}

// Makes a segment's digest that of the bytes to which it points.
void fit_digest(Value& segment, std::string_view all) {
  const auto number = [&](std::string_view name) {
    const Value* found = segment.find(name);
    return found != nullptr ? static_cast<size_t>(found->number) : 0;
  };
  Value *const low = segment.find("digestLow"), *const high = segment.find("digestHigh");
  if (low == nullptr || high == nullptr || number("offset") > all.size()) return;
  const std::string_view bytes = all.substr(number("offset"), number("size"));
  const Key digest = Key::of_bytes(bytes.data(), bytes.size());
  low->number = static_cast<int64_t>(digest.low);
  high->number = static_cast<int64_t>(digest.high);
}

}  // namespace

Value* Value::find(std::string_view name) {
  const auto found = std::find_if(children.begin(), children.end(),
                                  [&](const Value& child) { return child.field->name == name; });
  return found != children.end() ? &*found : nullptr;
}

int64_t extreme_integer(Engine& random) {
  constexpr int kBits[] = {7, 8, 12, 15, 16, 20, 30, 31, 31, 31, 32, 62, 63, 63};
  const uint64_t value = (uint64_t{1} << kBits[random() % std::size(kBits)]) - random() % 2;
  return static_cast<int64_t>(random() % 4 == 0 ? 0 - value : value);
}

void mutate(Value& root, Engine& random) {
  if (Mutator mutator(root, random); !mutator.is_empty()) mutator.change();
}

void graft(Value& root, Value& donor, Engine& random) {
  Mutator mutator(root, random), giver(donor, random);
  if (!mutator.is_empty()) mutator.take_from(giver);
}

void fit_constants(Value& root, const Format& format) {
  std::vector<Place> places;
  collect(root, places);
  Value* buffers = root.find("buffers");
  for (const auto [parent, value] : places) {
    const std::string& name = value->field->name;
    if (&format == &onnx_format() && name == "raw_data") {
      fit(value, parent->find("data_type"), parent, "04112248012848002");
    } else if (&format == &ms_format() && name == "data") {
      fit(value, parent->find("dataType"), parent->find("dims"), "421410004000000008122882");
    } else if (&format == &ms_format() && name == "digestLow") {
      fit_digest(*parent, root.bytes);
    } else if (name == "buffer" && buffers != nullptr && parent->find("sparsity") == nullptr &&
               static_cast<size_t>(value->number) < buffers->children.size()) {
      fit(buffers->children[static_cast<size_t>(value->number)].find("data"), parent->find("type"),
          parent->find("shape"), "4241801281808004202");
    }
  }
}

}  // namespace skiff::fuzz
