#include "converter/tflite/custom.h"

#include <algorithm>
#include <cstring>

#include "converter/custom_nodes.h"
#include "converter/tflite/flex_options.h"

namespace skiff::tflite {
namespace {

constexpr std::string_view kRawOptions = "custom_options";

void keep_bytes(TfliteNode& node, std::string_view key, Blob bytes, CustomNodeWriter& writer) {
  const Shape shape{static_cast<int64_t>(bytes.size)};
  const TensorId id = node.graph().constant(DType::u8, shape, Constant(std::move(bytes)));
  writer.tensors(key, {&id, 1}, false);
}

Blob raw_options(const TfliteNode& node) {
  const fb::Operator& source = node.source();
  const Blob& file = node.scope().file().bytes();
  if (const uint64_t offset = source.large_options_offset(); offset > 1) {
    require(offset <= file.size && source.large_options_size() <= file.size - offset,
            "its options reach beyond the end of the file");
    return file.slice(file.data + offset, static_cast<size_t>(source.large_options_size()));
  }
  const auto* given = source.custom_options();
  return given != nullptr ? file.slice(given->data(), given->size()) : Blob();
}

// Leaves out what is neither all numbers nor all strings.
void keep_values(TfliteNode& node, const FlexOptions& options, std::string_view key,
                 std::span<const flexbuffers::Reference> values, bool is_list,
                 CustomNodeWriter& writer) {
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string_view> strings;
  for (const flexbuffers::Reference& value : values) {
    if (value.IsIntOrUint() || value.IsBool()) integers.push_back(value.AsInt64());
    if (value.IsNumeric() || value.IsBool()) reals.push_back(value.AsDouble());
    if (!value.IsString() && !value.IsKey()) continue;
    // TensorFlow writes a list of strings as a typed vector, whose entries read as keys.
    const char* const first = value.IsKey() ? value.AsKey() : value.AsString().c_str();
    if (!options.holds(first, 0)) return;
    const size_t length = value.IsKey() ? std::strlen(first) : value.AsString().size();
    if (!options.holds(first, length)) return;
    node.scope().file().spend(sizeof(Tensor) + length);
    strings.emplace_back(first, length);
  }
  if (integers.size() == values.size()) return writer.integers(key, integers, is_list);
  if (reals.size() == values.size()) return writer.reals(key, reals, is_list);
  if (strings.size() == values.size()) writer.strings(key, strings, is_list);
}

void keep_map_entries(TfliteNode& node, const Blob& bytes, CustomNodeWriter& writer) {
  File& file = node.scope().file();
  const FlexOptions options(bytes.data, bytes.size);
  const flexbuffers::Map map = options.map();
  for (size_t index = 0; index < map.size(); ++index) {
    const flexbuffers::TypedVector keys = map.Keys();
    const std::string_view key = keys[index].AsKey();
    file.spend(sizeof(Tensor) + key.size());
    if (key == kRawOptions) continue;
    const flexbuffers::Reference value = map.Values()[index];
    std::vector<flexbuffers::Reference> items;
    const auto list = [&](const auto& vector) {
      file.spend(vector.size(), sizeof(flexbuffers::Reference));
      for (size_t item = 0; item < vector.size(); ++item) items.push_back(vector[item]);
      keep_values(node, options, key, items, true, writer);
    };
    if (value.IsBlob()) {
      const flexbuffers::Blob blob = value.AsBlob();
      file.spend(blob.size());
      if (options.holds(blob.data(), blob.size()))
        keep_bytes(node, key, Blob::copy_of(blob.data(), blob.size()), writer);
    } else if (value.IsUntypedVector()) {
      list(value.AsVector());
    } else if (value.IsTypedVector()) {
      list(value.AsTypedVector());
    } else if (value.IsFixedTypedVector()) {
      list(value.AsFixedTypedVector());
    } else {
      keep_values(node, options, key, {&value, 1}, false, writer);
    }
  }
}

// Of the numbers that options have: bytes, booleans, int, long and float.
void keep_numbers(File& file, std::string_view key, flatbuffers::ElementaryType type,
                  const uint8_t* data, size_t count, bool is_list, CustomNodeWriter& writer) {
  const DType stored = type == flatbuffers::ET_FLOAT  ? DType::f32
                       : type == flatbuffers::ET_LONG ? DType::i64
                       : type == flatbuffers::ET_INT  ? DType::i32
                       : type == flatbuffers::ET_CHAR ? DType::i8
                                                      : DType::u8;
  file.spend(count, sizeof(int64_t));
  // The verifier passes over deprecated fields.
  const auto offset = static_cast<size_t>(data - file.bytes().as<uint8_t>());
  require(offset + count * element_size(stored) <= file.bytes().size, "its options are damaged");
  const Blob aligned = Blob::copy_of(data, count * element_size(stored));
  if (stored == DType::f32) {
    const std::vector<double> reals(aligned.as<float>(), aligned.as<float>() + count);
    return writer.reals(key, reals, is_list);
  }
  std::vector<int64_t> integers(count);
  convert_elements(stored, aligned.data, DType::i64, integers.data(), count);
  writer.integers(key, integers, is_list);
}

// The fields that the file holds, by their names in tflite.fbs.
void keep_builtin_options(TfliteNode& node, CustomNodeWriter& writer) {
  const fb::Operator& source = node.source();
  const fb::Options tag = source.options_type();
  require_supported(tag != fb::Options::IfOptions && tag != fb::Options::WhileOptions &&
                        tag != fb::Options::CallOnceOptions &&
                        source.more_options_type() == fb::MoreOptions::NONE,
                    "a custom operator cannot have subgraphs or the options of StableHLO");
  const flatbuffers::TypeTable& all = *fb::OptionsTypeTable();
  const auto position = static_cast<size_t>(
      std::find(all.values, all.values + all.num_elems, static_cast<int64_t>(tag)) - all.values);
  if (position == 0 || position == all.num_elems || source.options() == nullptr) return;
  const flatbuffers::TypeTable& fields = *all.type_refs[all.type_codes[position].sequence_ref]();
  const auto& table = *static_cast<const flatbuffers::Table*>(source.options());
  for (size_t index = 0; index < fields.num_elems; ++index) {
    const auto field = flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(index));
    const auto type = static_cast<flatbuffers::ElementaryType>(fields.type_codes[index].base_type);
    const char* const key = fields.names[index];
    File& file = node.scope().file();
    if (!table.CheckField(field)) continue;
    if (type == flatbuffers::ET_STRING) {
      const std::string_view word = view_of(table.GetPointer<const flatbuffers::String*>(field));
      file.spend(word.size());
      writer.strings(key, {&word, 1}, false);
    } else if (fields.type_codes[index].is_repeating != 0) {
      const auto& list = *table.GetPointer<const flatbuffers::Vector<uint8_t>*>(field);
      keep_numbers(file, key, type, list.data(), list.size(), true, writer);
    } else {
      keep_numbers(file, key, type, table.GetAddressOf(field), 1, false, writer);
    }
  }
}

}  // namespace

void import_custom(TfliteNode& node) {
  CustomNodeWriter writer(node.graph());
  keep_builtin_options(node, writer);
  if (const Blob raw = raw_options(node); raw.size != 0) {
    node.scope().file().spend(raw.size);
    keep_bytes(node, kRawOptions, raw, writer);
    keep_map_entries(node, raw, writer);
  }
  std::vector<TensorId> inputs;
  for (size_t index = 0; index < node.input_count(); ++index) {
    if (!node.has_input(index)) {
      inputs.push_back(kAbsent);
      continue;
    }
    require_supported(!node.stored_input(index).is_variable(), "its input ", index,
                      " is a variable, which a custom operator cannot have");
    // A bias has parameters too.
    const bool is_constant = node.graph()[node.input(index)].is_constant();
    inputs.push_back(is_constant ? node.wide_input(index) : node.input(index));
  }
  const std::vector<TensorId> outputs = node.outputs();
  for (size_t index = 0; index < outputs.size(); ++index) {
    Tensor& output = node.graph()[outputs[index]];
    if (output.has_shape) continue;
    output.shape = declared_shape(node.stored_output(index));
    // Converters leave the shape empty where they could not infer it.
    output.has_shape = !output.shape.empty() || node.stored_output(index).has_rank();
  }
  writer.write(node.variant(), 0, std::move(inputs), outputs);
}

}  // namespace skiff::tflite
