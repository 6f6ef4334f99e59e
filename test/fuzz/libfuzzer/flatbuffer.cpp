// .ms and TFLite files as trees, by their compiled schemas.
#include <flatbuffers/reflection_generated.h>

#include <cstring>
#include <set>

#include "platform/file.h"
#include "runtime/format/header.h"
#include "runtime/format/writer.h"
#include "test/fuzz/libfuzzer/tree.h"

namespace skiff::fuzz {
namespace {

using Kind = Field::Kind;

struct Damaged {};

class Decoder {
 public:
  explicit Decoder(std::string_view file) : file_(file), allowance_(4 * file.size()) {}

  Value read(const Field& field, size_t place) {
    spend(1);
    Value value{&field};
    if (field.kind == Kind::integer || field.kind == Kind::real) {
      value.number = number(place, field.width);
      return value;
    }
    place += word(place);
    if (field.kind == Kind::table) {
      read_members(value, place);
    } else if (field.kind == Kind::list) {
      const Field& element = field.members->front();
      for (size_t index = 0, count = word(place); index < count; ++index) {
        value.children.push_back(read(element, place + 4 + index * element.width));
      }
    } else {
      value.bytes = bytes(place + 4, word(place));
      spend(value.bytes.size());
    }
    return value;
  }

 private:
  // Parts can be shared, and so unfold without end.
  void spend(size_t amount) {
    if (amount > allowance_) throw Damaged();
    allowance_ -= amount;
  }
  std::string_view bytes(size_t place, size_t count) const {
    if (place > file_.size() || count > file_.size() - place) throw Damaged();
    return file_.substr(place, count);
  }
  int64_t number(size_t place, size_t width) const {
    uint64_t bits = 0;
    std::memcpy(&bits, bytes(place, width).data(), width);
    const size_t unused = 64 - 8 * width;
    return static_cast<int64_t>(bits << unused) >> unused;
  }
  size_t word(size_t place) const { return static_cast<uint32_t>(number(place, 4)); }

  void read_members(Value& table, size_t place) {
    const size_t vtable = place - static_cast<size_t>(number(place, 4));
    const auto offset_of = [&](int id) -> size_t {
      const int slot = 4 + 2 * id;
      return slot < number(vtable, 2) ? static_cast<uint16_t>(number(vtable + slot, 2)) : 0;
    };
    for (const Field& member : *table.field->members) {
      if (offset_of(member.id) == 0) continue;
      // A union's tag is the field before it.
      const size_t tag = member.union_tag != 0 ? offset_of(member.id - 1) : 0;
      if (member.union_tag != (tag != 0 ? number(place + tag, 1) : 0)) continue;
      table.children.push_back(read(member, place + offset_of(member.id)));
    }
  }

  std::string_view file_;
  size_t allowance_;
};

class Encoder {
 public:
  std::string finish(const Value& root, const char* identifier) {
    out_.Finish(Offset(write(root)), identifier);
    return {reinterpret_cast<const char*>(out_.GetBufferPointer()), out_.GetSize()};
  }

 private:
  using Offset = flatbuffers::Offset<void>;

  static bool is_number(const Field& field) {
    return field.kind == Kind::integer || field.kind == Kind::real;
  }

  flatbuffers::uoffset_t write(const Value& value) {
    const Field& field = *value.field;
    if (is_number(field)) return 0;
    if (field.members == nullptr) return out_.CreateString(value.bytes).o;
    std::vector<flatbuffers::uoffset_t> offsets;
    for (const Value& child : value.children) offsets.push_back(write(child));
    if (field.kind == Kind::list) {
      out_.StartVector(offsets.size(), field.members->front().width);
      for (size_t index = offsets.size(); index-- > 0;) push(value.children[index], offsets[index]);
      return out_.EndVector(offsets.size());
    }
    const flatbuffers::uoffset_t start = out_.StartTable();
    std::set<int> written;
    for (size_t index = 0; index < offsets.size(); ++index) {
      const Field& member = *value.children[index].field;
      if (!written.insert(member.id).second) continue;
      out_.TrackField(slot_of(member.id), push(value.children[index], offsets[index]));
      if (member.union_tag != 0)
        out_.AddElement(slot_of(member.id - 1), static_cast<uint8_t>(member.union_tag));
    }
    return out_.EndTable(start);
  }

  static flatbuffers::voffset_t slot_of(int id) {
    return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(id));
  }

  flatbuffers::uoffset_t push(const Value& value, flatbuffers::uoffset_t offset) {
    if (!is_number(*value.field)) return out_.PushElement(Offset(offset));
    switch (value.field->width) {
      case 1: return out_.PushElement(static_cast<int8_t>(value.number));
      case 2: return out_.PushElement(static_cast<int16_t>(value.number));
      case 4: return out_.PushElement(static_cast<int32_t>(value.number));
      default: return out_.PushElement(value.number);
    }
  }

  flatbuffers::FlatBufferBuilder out_;
};

class FlatBuffer : public Format {
 public:
  explicit FlatBuffer(const std::string& name)
      : file_(map_file(SKIFF_SCHEMA_DIR "/" + name + ".bfbs")),
        schema_(*reflection::GetSchema(file_.data)),
        tables_(schema_.objects()->size()) {
    for (flatbuffers::uoffset_t index = 0; index < schema_.objects()->size(); ++index) {
      const reflection::Object* object = schema_.objects()->Get(index);
      if (object == schema_.root_table()) root_.members = &tables_[index];
      for (const reflection::Field* field : *object->fields()) {
        if (!field->deprecated()) add(*field, tables_[index]);
      }
    }
  }

  std::optional<Value> decode(std::string_view file) const override {
    try {
      return Decoder(file).read(root_, 0);
    } catch (const Damaged&) {
      return {};
    }
  }

  std::string encode(const Value& root) const override {
    return Encoder().finish(root, schema_.file_ident()->c_str());
  }

 private:
  Field typed(Field field, reflection::BaseType type, int table) {
    using namespace reflection;
    if (type == Obj) {
      field.members = &tables_[static_cast<size_t>(table)];
      return field;
    }
    field.kind = type == String ? Kind::text : (type >= Float ? Kind::real : Kind::integer);
    if (type <= UShort) field.width = type <= UByte ? 1 : 2;
    if (type == Long || type == ULong || type == Double) field.width = 8;
    return field;
  }

  void add(const reflection::Field& source, std::deque<Field>& members) {
    const reflection::Type& type = *source.type();
    Field field{.name = source.name()->str(), .id = source.id()};
    if (type.base_type() == reflection::Union) {
      const auto* variants = schema_.enums()->Get(type.index())->values();
      for (const reflection::EnumVal* variant : *variants) {
        field.union_tag = static_cast<int>(variant->value());
        if (field.union_tag != 0)
          members.push_back(typed(field, reflection::Obj, variant->union_type()->index()));
      }
    } else if (type.base_type() == reflection::Vector) {
      Field element = typed(field, type.element(), type.index());
      element.repeated = true;
      field.kind = element.width == 1 ? Kind::bytes : Kind::list;
      if (field.kind == Kind::list) field.members = &tables_.emplace_back(1, element);
      members.push_back(field);
    } else if (type.base_type() != reflection::UType) {
      members.push_back(typed(field, type.base_type(), type.index()));
    }
  }

  Blob file_;
  const reflection::Schema& schema_;
  std::deque<std::deque<Field>> tables_;  // the schema's, then one for each list
  Field root_;
};

// A file of version 2 keeps its segments in the root's bytes. Its header is made anew, since nearly
// every change would otherwise end at the header's digest.
class MsFile final : public FlatBuffer {
 public:
  MsFile() : FlatBuffer("ms") {}

  std::optional<Value> decode(std::string_view file) const override {
    std::optional<Value> root = FlatBuffer::decode(file);
    FileHeader header;
    if (!root || !has_header(*root) || file.size() < FileHeader::kStart + sizeof header)
      return root;
    std::memcpy(&header, file.data() + FileHeader::kStart, sizeof header);
    if (header.segments_start <= file.size()) root->bytes = file.substr(header.segments_start);
    return root;
  }

  std::string encode(const Value& root) const override {
    std::string tables = FlatBuffer::encode(root);
    if (!has_header(root)) return tables;
    const Blob front =
        with_header(Blob().slice(tables.data(), tables.size()), kAlignment, root.bytes.size());
    return std::string(front.as<char>(), front.size) + root.bytes;
  }

 private:
  static bool has_header(const Value& root) {
    const Value* version = const_cast<Value&>(root).find("version");
    return version != nullptr && version->number == 2;
  }
};

}  // namespace

const Format& ms_format() {
  static const MsFile format;
  return format;
}

const Format& tflite_format() {
  static const FlatBuffer format("tflite");
  return format;
}

}  // namespace skiff::fuzz
