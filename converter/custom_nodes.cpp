#include "converter/custom_nodes.h"

#include <algorithm>

#include "runtime/custom/stored_attributes.h"

namespace skiff {
namespace {

constexpr std::string_view kNeedsApp = "which only the program that registers it can";

skiff_status refuse(skiff_node* node, const std::string& what) {
  skiff_node_fail(node, text(what, ", ", kNeedsApp).c_str());
  return SKIFF_UNSUPPORTED;
}

template <OpenExtents kOpen>
skiff_status infer_as_declared(skiff_node* node, void* /*user*/) {
  const skiff_tensor_info* const first = skiff_node_input(node, 0);
  for (size_t index = 0; index < skiff_node_output_count(node); ++index) {
    const skiff_tensor_info& declared = *skiff_node_output(node, index);
    const bool has_rank = declared.rank >= 0 && declared.type != SKIFF_UNKNOWN_TYPE;
    Shape shape(std::span(declared.dims, has_rank ? static_cast<size_t>(declared.rank) : 0));
    for (int axis = 0; kOpen == OpenExtents::guess && axis < shape.rank(); ++axis) {
      if (shape[axis] == kUnknownExtent)
        shape[axis] = first != nullptr && axis < first->rank ? first->dims[axis] : 1;
    }
    if (!has_rank || std::count(shape.begin(), shape.end(), kUnknownExtent) != 0) {
      return refuse(node, text("the file does not declare the type and shape of output ", index,
                               ", so they have to be inferred"));
    }
    skiff_node_set_output(node, index, declared.type, shape.begin(),
                          static_cast<size_t>(shape.rank()));
  }
  return SKIFF_OK;
}

skiff_status write_zeros(skiff_node* node, void* /*user*/, void* /*state*/) {
  for (size_t index = 0; index < skiff_node_output_count(node); ++index) {
    std::fill_n(static_cast<std::byte*>(skiff_node_output_data(node, index)),
                skiff_node_output(node, index)->bytes, std::byte{});
  }
  return SKIFF_OK;
}

}  // namespace

void CustomNodeWriter::begin(std::string_view key, skiff_attribute_kind kind, size_t count,
                             bool is_list) {
  require(key.find('\0') == key.npos && (is_list || count == 1), "attribute ", Quoted{key},
          " is damaged");
  keys_.append(key).push_back('\0');
  kinds_.push_back(kind);
  counts_.push_back(is_list ? static_cast<int64_t>(count) : kSingleValue);
}

void CustomNodeWriter::integers(std::string_view key, std::span<const int64_t> values,
                                bool is_list) {
  begin(key, SKIFF_ATTRIBUTE_INTEGERS, values.size(), is_list);
  constants_.push_back(graph_.constant(DType::i64, {std::ssize(values)}, values.data()));
}

void CustomNodeWriter::reals(std::string_view key, std::span<const double> values, bool is_list) {
  begin(key, SKIFF_ATTRIBUTE_REALS, values.size(), is_list);
  constants_.push_back(graph_.constant(DType::f64, {std::ssize(values)}, values.data()));
}

void CustomNodeWriter::strings(std::string_view key, std::span<const std::string_view> values,
                               bool is_list) {
  begin(key, SKIFF_ATTRIBUTE_STRINGS, values.size(), is_list);
  for (const std::string_view value : values) {
    constants_.push_back(
        graph_.constant(DType::u8, {std::ssize(value) + 1}, std::string(value).c_str()));
  }
}

void CustomNodeWriter::tensors(std::string_view key, std::span<const TensorId> constants,
                               bool is_list) {
  begin(key, SKIFF_ATTRIBUTE_TENSORS, constants.size(), is_list);
  constants_.insert(constants_.end(), constants.begin(), constants.end());
}

void CustomNodeWriter::write(std::string_view name, int64_t version, std::vector<TensorId> inputs,
                             std::vector<TensorId> outputs) {
  require_supported(!outputs.empty(), "a custom operator needs an output");
  inputs.insert(inputs.end(), constants_.begin(), constants_.end());
  graph_.op_into(std::move(outputs), "Custom", std::move(inputs),
                 {{"operator", name},
                  {"version", version},
                  {"keys", std::string_view(keys_)},
                  {"kinds", kinds_},
                  {"counts", counts_}});
}

std::vector<std::string> custom_operators(const Module& module) {
  std::vector<std::string> names;
  for (const Graph& entry : module.entries) list_custom_operators(entry, names);
  return names;
}

std::shared_ptr<const Registration> stand_in(std::string_view name, OpenExtents open) {
  for (const std::string_view plain : {"::", "ai.onnx::"}) {
    if (name.starts_with(plain)) name.remove_prefix(plain.size());
  }
  const std::string whole(name);
  skiff_operator op{sizeof op};
  op.name = whole.c_str();
  op.infer = infer_as_declared<OpenExtents::refuse>;
  op.run = [](skiff_node* node, void*, void*) { return refuse(node, "it has to be run"); };
  if (open == OpenExtents::guess) {
    op.infer = infer_as_declared<OpenExtents::guess>;
    op.run = write_zeros;
  }
  return std::make_shared<const Registration>(op);
}

void add_stand_ins(const Module& module, Registrations& operators, OpenExtents open) {
  for (const std::string& name : custom_operators(module)) {
    // Another name is refused when the model is checked.
    if (is_operator_name(name) && !find_registration(operators, name))
      operators.push_back(stand_in(name, open));
  }
}

bool needs_real_operator(const Error& error) {
  return error.status() == Status::unsupported &&
         std::string_view(error.what()).ends_with(kNeedsApp);
}

void forget_custom_shapes(Graph& graph) {
  for (const Node& node : graph.nodes) {
    for (const Attribute& attribute : node.attributes) {
      // Until its model is loaded, a body has one owner.
      if (attribute.graph) forget_custom_shapes(const_cast<Graph&>(*attribute.graph));
    }
    if (node.op != "Custom") continue;
    for (const TensorId id : node.outputs) {
      Tensor& output = graph[id];
      for (int axis = 0; axis < output.shape.rank(); ++axis) {
        if (output.quantization.scales.size() <= 1 || axis != output.quantization.axis)
          output.shape[axis] = kUnknownExtent;
      }
    }
  }
}

}  // namespace skiff
