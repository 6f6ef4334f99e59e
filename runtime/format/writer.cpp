#include "runtime/format/writer.h"

#include <map>

#include "runtime/format/container.h"

namespace skiff {
namespace {

using flatbuffers::Offset;
using Bytes = flatbuffers::Vector<uint8_t>;

// Builds in an aligned Buffer, which then becomes the result without a copy.
class BufferAllocator final : public flatbuffers::Allocator {
 public:
  uint8_t* allocate(size_t size) override {
    previous_ = std::exchange(current_, Buffer(size));
    return current_.as<uint8_t>();
  }
  void deallocate(uint8_t* /*bytes*/, size_t /*size*/) override { previous_ = {}; }
  Blob current() const { return current_; }

 private:
  Buffer current_, previous_;
};

// A graph to be written, with the tensors that something refers to numbered in their order.
struct Part {
  explicit Part(const Graph& whole) : graph(&whole), positions(whole.tensors.size(), kAbsent) {
    const auto mark = [&](const std::vector<TensorId>& ids) {
      for (const TensorId id : ids) {
        if (id == kAbsent) continue;
        require(id >= 0 && static_cast<size_t>(id) < positions.size(), "tensor index ", id,
                " is out of range");
        positions[id] = 0;
      }
    };
    mark(whole.inputs);
    mark(whole.outputs);
    for (const Node& node : whole.nodes) {
      mark(node.inputs);
      mark(node.outputs);
    }
    for (TensorId id = 0; static_cast<size_t>(id) < positions.size(); ++id) {
      if (positions[id] == kAbsent) continue;
      positions[id] = static_cast<TensorId>(used.size());
      used.push_back(id);
    }
  }

  const Graph* graph;
  std::vector<TensorId> positions;
  std::vector<TensorId> used;
};

// The entries, then the bodies in the order in which the writer meets them.
std::vector<Part> parts_of(const Module& module) {
  std::vector<Part> parts(module.entries.begin(), module.entries.end());
  for (size_t index = 0; index < parts.size(); ++index) {
    for (const Node& node : parts[index].graph->nodes) {
      for (const Attribute& attribute : node.attributes) {
        if (attribute.graph) parts.emplace_back(*attribute.graph);
      }
    }
  }
  return parts;
}

// More than the file will take. Growing the buffer would hold the weights twice.
size_t size_bound(const Module& module, const std::vector<Part>& parts) {
  constexpr uint64_t kTable = 96;  // with its vtable, its lists' lengths and their padding
  uint64_t size = 16 * kTable + module.name.size();
  for (const auto& [key, value] : module.metadata) size += kTable + key.size() + value.size();
  for (const Part& part : parts) {
    const Graph& graph = *part.graph;
    size += kTable + graph.name.size() + 4 * (graph.inputs.size() + graph.outputs.size());
    for (const TensorId id : part.used) {
      const Tensor& tensor = graph[id];
      size += 3 * kTable + tensor.name.size() + 12 * tensor.quantization.scales.size();
      for (const std::string& name : tensor.extent_names) size += kTable + name.size();
      if (tensor.is_constant()) size += tensor.bytes();
    }
    for (const Node& node : graph.nodes) {
      size += 2 * kTable + node.name.size() + std::string_view(node.op).size() +
              4 * (node.inputs.size() + node.outputs.size());
      for (const Attribute& attribute : node.attributes) {
        size += kTable + attribute.name.size() + attribute.word.size() +
                8 * (attribute.integers.size() + attribute.reals.size());
      }
    }
  }
  if (size >= FLATBUFFERS_MAX_BUFFER_SIZE - kAlignment) {
    fail(Status::limit_exceeded, "the model takes about ", size,
         " bytes, but a .ms file holds less than 2 GiB");
  }
  return align_up(static_cast<size_t>(size));
}

class Writer {
 public:
  explicit Writer(const Module& module)
      : module_(module),
        parts_(parts_of(module)),
        next_body_(static_cast<uint32_t>(module.entries.size())),
        out_(size_bound(module, parts_), &allocator_, false, kAlignment) {}

  Blob write() {
    // The file is built from its end. Kernels may read a little past the last constant.
    out_.Pad(kSlack);
    // Weights lie together behind the tables, so that loading touches none of their pages.
    std::vector<std::vector<Offset<Bytes>>> values;
    for (const Part& part : parts_) {
      values.emplace_back();
      for (const TensorId id : part.used) values.back().push_back(write_value((*part.graph)[id]));
    }
    std::vector<Offset<fb::SubGraphDef>> subgraphs;
    for (size_t index = 0; index < parts_.size(); ++index) {
      subgraphs.push_back(
          write_graph(parts_[index], values[index], index >= module_.entries.size()));
    }
    std::vector<Offset<fb::MetadataEntry>> metadata;
    for (const auto& [key, value] : module_.metadata) {
      const auto stored_key = string(key);
      metadata.push_back(fb::CreateMetadataEntry(out_, stored_key, string(value)));
    }
    require_argument(module_.memory_budget <= UINT32_MAX, "a memory budget of ",
                     module_.memory_budget, " bytes is more than a .ms file can record");
    // Here and below, each child has a statement of its own: the order in which arguments are
    // evaluated differs between compilers, and would show in the bytes.
    const auto name = string(module_.name);
    const auto pool = fb::CreateMempoolCfg(out_, static_cast<uint32_t>(module_.memory_budget),
                                           module_.shift_factor);
    const auto subgraph_list = out_.CreateVector(subgraphs);
    const auto metadata_list = list(metadata);
    const auto policy = write_policy(module_.policy);
    fb::FinishGraphDefBuffer(out_, fb::CreateGraphDef(out_, name, pool, subgraph_list,
                                                      kFormatVersion, metadata_list, policy));
    return allocator_.current().slice(out_.GetBufferPointer(), out_.GetSize());
  }

 private:
  // Empty strings and lists are left out.
  Offset<flatbuffers::String> string(const std::string& value) {
    return value.empty() ? 0 : out_.CreateString(value);
  }
  template <class T>
  Offset<flatbuffers::Vector<T>> list(const std::vector<T>& values) {
    if (values.empty()) return 0;
    return out_.CreateVector(values);
  }
  // For the few words that every node repeats.
  Offset<flatbuffers::String> word(const std::string& value) {
    Offset<flatbuffers::String>& stored = words_[value];
    if (stored.IsNull()) stored = string(value);
    return stored;
  }

  Offset<flatbuffers::Vector<uint32_t>> indices(const Part& part,
                                                const std::vector<TensorId>& ids) {
    std::vector<uint32_t> positions;
    positions.reserve(ids.size());
    for (const TensorId id : ids) {
      positions.push_back(static_cast<uint32_t>(id == kAbsent ? kAbsent : part.positions[id]));
    }
    return out_.CreateVector(positions);
  }

  Offset<fb::ExecutionPolicy> write_policy(const Policy& policy) {
    return fb::CreateExecutionPolicy(out_, static_cast<fb::ExecutionStrategy>(policy.flags),
                                     policy.workspace_limit);
  }

  bool holds(Offset<Bytes> stored, const Blob& bytes) {
    const Bytes& earlier = *flatbuffers::GetTemporaryPointer(out_, stored);
    return std::equal(earlier.data(), earlier.data() + earlier.size(), bytes.as<uint8_t>(),
                      bytes.as<uint8_t>() + bytes.size);
  }

  Offset<Bytes> write_value(const Tensor& tensor) {
    if (!tensor.is_constant()) return 0;
    const Blob bytes = tensor.value.load();
    Offset<Bytes>& stored = values_[Key::of_bytes(bytes.data, bytes.size)];
    if (stored.IsNull() || !holds(stored, bytes)) {
      out_.PreAlign(bytes.size, kAlignment);
      stored = out_.CreateVector(bytes.as<uint8_t>(), bytes.size);
    }
    tensor.value.drop_source_pages();
    return stored;
  }

  Offset<fb::QuantizationDef> write_quantization(const Quantization& quantization) {
    if (!quantization) return 0;
    const auto scales = list(quantization.scales);
    const auto zero_points = list(
        std::vector<int64_t>(quantization.zero_points.begin(), quantization.zero_points.end()));
    return fb::CreateQuantizationDef(out_, 0, 0, scales, zero_points, quantization.axis);
  }

  Offset<fb::TensorDef> write_tensor(const Tensor& tensor, Offset<Bytes> value, bool is_input) {
    std::vector<int32_t> extents;
    for (const int64_t extent : tensor.shape) {
      require(extent >= kUnknownExtent && extent <= kMaxExtent, "shape ", tensor.shape,
              " of tensor ", Quoted{tensor.name}, " is out of range");
      extents.push_back(static_cast<int32_t>(extent));
    }
    Offset<flatbuffers::Vector<int32_t>> dims;
    if (tensor.has_shape) dims = out_.CreateVector(extents);
    std::vector<Offset<fb::DimensionName>> names;
    for (size_t axis = 0; axis < tensor.extent_names.size(); ++axis) {
      if (tensor.extent_names[axis].empty()) continue;
      names.push_back(fb::CreateDimensionName(out_, static_cast<int32_t>(axis),
                                              string(tensor.extent_names[axis])));
    }
    const auto name_list = list(names);
    const auto quantization = write_quantization(tensor.quantization);
    const auto name = string(tensor.name);
    constexpr auto kNeverFreed = static_cast<int32_t>(fb::MSConst::WEIGHT_REFCOUNT);
    const int64_t offset = tensor.recorded_offset <= INT32_MAX ? tensor.recorded_offset : -1;
    return fb::CreateTensorDef(out_, static_cast<fb::DataType>(tensor.type), dims, fb::Format::NCHW,
                               is_input || tensor.is_constant() ? kNeverFreed : 0,
                               static_cast<int32_t>(offset), value, quantization, name, name_list);
  }

  Offset<fb::AttributeDef> write_attribute(const Attribute& attribute) {
    const auto name = word(attribute.name);
    const auto integers = list(attribute.integers);
    const auto reals = list(attribute.reals);
    const auto value = word(attribute.word);
    static_assert(static_cast<int>(Attribute::Kind::graph) ==
                  static_cast<int>(fb::AttributeKind::GRAPH));
    return fb::CreateAttributeDef(out_, name, static_cast<fb::AttributeKind>(attribute.kind),
                                  integers, reals, value, attribute.graph ? next_body_++ : 0);
  }

  Offset<fb::NodeDef> write_node(const Part& part, const Node& node) {
    std::vector<Offset<fb::AttributeDef>> attributes;
    for (const Attribute& each : node.attributes) attributes.push_back(write_attribute(each));
    const auto op = word(node.op.str());
    const auto generic = fb::CreateGeneric(out_, op, list(attributes));
    const auto name = string(node.name);
    const auto inputs = indices(part, node.inputs);
    const auto outputs = indices(part, node.outputs);
    const auto policy = node.policy ? write_policy(*node.policy) : 0;
    return fb::CreateNodeDef(out_, fb::FmkType::TF,
                             fb::CreateOpDef(out_, name, fb::OpT::Generic, generic.Union(), inputs,
                                             outputs, false, fb::QuantType::QUANT_NONE, policy));
  }

  Offset<fb::SubGraphDef> write_graph(const Part& part, const std::vector<Offset<Bytes>>& values,
                                      bool is_body) {
    const Graph& graph = *part.graph;
    std::vector<bool> is_input(graph.tensors.size());
    for (const TensorId id : graph.inputs) is_input[id] = true;
    std::vector<Offset<fb::TensorDef>> tensors;
    for (const TensorId id : part.used) {
      tensors.push_back(write_tensor(graph[id], values[tensors.size()], is_input[id]));
    }
    std::vector<Offset<fb::NodeDef>> nodes;
    nodes.reserve(graph.nodes.size());
    for (const Node& node : graph.nodes) nodes.push_back(write_node(part, node));
    const auto name = string(graph.name);
    const auto inputs = indices(part, graph.inputs);
    const auto outputs = indices(part, graph.outputs);
    const auto node_list = out_.CreateVector(nodes);
    const auto tensor_list = out_.CreateVector(tensors);
    const uint64_t arena =
        graph.recorded_arena_bytes <= UINT32_MAX ? graph.recorded_arena_bytes : 0;
    return fb::CreateSubGraphDef(out_, name, inputs, outputs, static_cast<uint32_t>(arena),
                                 node_list, tensor_list, is_body);
  }

  const Module& module_;
  std::vector<Part> parts_;
  uint32_t next_body_;
  BufferAllocator allocator_;
  flatbuffers::FlatBufferBuilder out_;
  std::map<Key, Offset<Bytes>> values_;
  std::map<std::string, Offset<flatbuffers::String>> words_;
};

}  // namespace

Blob write_module(const Module& module) { return Writer(module).write(); }

}  // namespace skiff
