#include "runtime/format/writer.h"

#include <map>

#include "platform/file.h"
#include "runtime/format/container.h"
#include "runtime/format/header.h"
#include "runtime/format/state_metadata.h"

namespace skiff {
namespace {

using flatbuffers::Offset;
using Bytes = flatbuffers::Vector<uint8_t>;

// From this many bytes of constants on, hashing them would be most of a cached load.
constexpr uint64_t kLargeModel = uint64_t{256} << 20;
// In version 2, constants above this size are segments.
constexpr size_t kMostInTables = 64;
// A large segment starts at a page, on systems with pages of 16 KiB too. Padding small ones so
// would show in the size of a quantized file.
constexpr size_t kPage = 16 << 10, kLargeSegment = 1 << 20;

// Where a constant's bytes have been put: in one of the two, or in neither for no constant.
struct Place {
  Offset<Bytes> data;
  int32_t segment = -1;
};

struct Segment {
  Blob bytes;
  uint64_t offset;
  Key digest;
};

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

uint32_t lowest_version(const Module& module, const std::vector<Part>& parts) {
  uint64_t bytes = 0;
  for (const Part& part : parts) {
    for (const TensorId id : part.used) {
      if ((*part.graph)[id].is_constant()) bytes += (*part.graph)[id].bytes();
    }
  }
  const bool needs_tables = !module.declared_for.empty() || module.memory_budget > UINT32_MAX;
  return bytes >= kLargeModel || needs_tables ? 2 : 1;
}

// More than the graphs will take. Growing the buffer would hold the weights in it twice.
size_t size_bound(const Module& module, const std::vector<Part>& parts, uint32_t version) {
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
      if (tensor.is_constant()) size += version >= 2 ? kMostInTables : tensor.bytes();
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
    fail(Status::limit_exceeded, "without its weights the model takes about ", size,
         " bytes, but a .ms file has less than 2 GiB for that");
  }
  return align_up(static_cast<size_t>(size));
}

class Writer {
 public:
  Writer(const Module& module, uint32_t least_version)
      : module_(module),
        parts_(parts_of(module)),
        version_(std::max(least_version, lowest_version(module, parts_))),
        next_body_(static_cast<uint32_t>(module.entries.size())),
        out_(size_bound(module, parts_, version_), &allocator_, false, kAlignment) {}

  std::vector<Blob> write() {
    const Blob tables = write_tables();
    if (version_ < 2) return {tables};
    const Blob zeros = Buffer::zeroed(kPage);
    std::vector<Blob> parts{with_header(tables, widest_alignment_, segments_end_ + kSlack)};
    uint64_t end = 0;
    for (const Segment& segment : segments_) {
      parts.push_back(zeros.slice(zeros.data, static_cast<size_t>(segment.offset - end)));
      parts.push_back(segment.bytes);
      end = segment.offset + segment.bytes.size;
    }
    parts.push_back(zeros.slice(zeros.data, kSlack));
    return parts;
  }

 private:
  Blob write_tables() {
    // The file is built from its end. Kernels may read a little past the last constant.
    out_.Pad(kSlack);
    // Weights lie together behind the tables, so that loading touches none of their pages.
    std::vector<std::vector<Place>> values;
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
    const Declarations as_metadata = version_ < 2 ? module_.declared : Declarations();
    for (const auto& [key, value] : metadata_with(module_, as_metadata)) {
      const auto stored_key = string(key);
      metadata.push_back(fb::CreateMetadataEntry(out_, stored_key, string(value)));
    }
    std::vector<Offset<fb::SegmentDef>> segments;
    segments.reserve(segments_.size());
    for (const auto& [bytes, offset, digest] : segments_)
      segments.push_back(fb::CreateSegmentDef(out_, offset, bytes.size, digest.low, digest.high));
    // Here and below, each child has a statement of its own: the order in which arguments are
    // evaluated differs between compilers, and would show in the bytes.
    const auto name = string(module_.name);
    const auto pool = fb::CreateMempoolCfg(out_, static_cast<uint32_t>(module_.memory_budget),
                                           module_.shift_factor,
                                           static_cast<uint32_t>(module_.memory_budget >> 32));
    const auto subgraph_list = out_.CreateVector(subgraphs);
    const auto metadata_list = list(metadata);
    const auto policy = write_policy(module_.policy);
    const auto segment_list = list(segments);
    const auto declarations = version_ >= 2 ? write_declarations(module_.declared) : 0;
    fb::FinishGraphDefBuffer(
        out_, fb::CreateGraphDef(out_, name, pool, subgraph_list, version_, metadata_list, policy,
                                 segment_list, declarations));
    return allocator_.current().slice(out_.GetBufferPointer(), out_.GetSize());
  }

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

  Offset<fb::DeclarationsDef> write_declarations(const Declarations& declared) {
    std::vector<Offset<fb::TieDef>> ties;
    for (const auto& [output, input] : declared.ties) {
      const auto name = string(output);
      ties.push_back(fb::CreateTieDef(out_, name, string(input)));
    }
    std::vector<Offset<fb::LargestShapeDef>> shapes;
    for (const auto& [input, shape] : declared.largest_shapes) {
      const auto name = string(input);
      const std::vector<int64_t> dims(shape.begin(), shape.end());
      shapes.push_back(fb::CreateLargestShapeDef(out_, name, list(dims)));
    }
    std::vector<Offset<fb::LargestExtentDef>> extents;
    for (const auto& [tensor, extent] : declared.largest_extents)
      extents.push_back(fb::CreateLargestExtentDef(out_, string(tensor), extent));
    const auto tie_list = list(ties);
    const auto shape_list = list(shapes);
    return fb::CreateDeclarationsDef(out_, tie_list, shape_list, list(extents));
  }

  bool holds(Place place, const Blob& bytes) {
    Blob earlier;
    if (place.segment >= 0) {
      earlier = segments_[static_cast<size_t>(place.segment)].bytes;
    } else {
      const Bytes& stored = *flatbuffers::GetTemporaryPointer(out_, place.data);
      earlier = earlier.slice(stored.data(), stored.size());
    }
    const bool is_equal = std::equal(earlier.as<uint8_t>(), earlier.as<uint8_t>() + earlier.size,
                                     bytes.as<uint8_t>(), bytes.as<uint8_t>() + bytes.size);
    drop_pages(earlier);
    return is_equal;
  }

  Place store(const Blob& bytes, Key digest) {
    if (version_ < 2 || bytes.size <= kMostInTables) {
      out_.PreAlign(bytes.size, kAlignment);
      return {out_.CreateVector(bytes.as<uint8_t>(), bytes.size)};
    }
    const size_t alignment = bytes.size >= kLargeSegment ? kPage : kAlignment;
    widest_alignment_ = std::max(widest_alignment_, alignment);
    const uint64_t offset = (segments_end_ + alignment - 1) / alignment * alignment;
    segments_.push_back({bytes, offset, digest});
    segments_end_ = offset + bytes.size;
    return {0, static_cast<int32_t>(segments_.size() - 1)};
  }

  Place write_value(const Tensor& tensor) {
    if (!tensor.is_constant()) return {};
    tensor.value.check_digest();  // or damage would get a digest that fits it
    const Blob bytes = tensor.value.load();
    const Key digest = Key::of_bytes(bytes.data, bytes.size);
    const auto [place, is_new] = values_.try_emplace(digest);
    if (is_new || !holds(place->second, bytes)) place->second = store(bytes, digest);
    tensor.value.drop_source_pages();
    return place->second;
  }

  Offset<fb::QuantizationDef> write_quantization(const Quantization& quantization) {
    if (!quantization) return 0;
    const auto scales = list(quantization.scales);
    const auto zero_points = list(
        std::vector<int64_t>(quantization.zero_points.begin(), quantization.zero_points.end()));
    return fb::CreateQuantizationDef(out_, 0, 0, scales, zero_points, quantization.axis);
  }

  Offset<fb::TensorDef> write_tensor(const Tensor& tensor, Place value, bool is_input) {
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
                               static_cast<int32_t>(offset), value.data, quantization, name,
                               name_list, value.segment);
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

  Offset<fb::SubGraphDef> write_graph(const Part& part, const std::vector<Place>& values,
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
    const auto own = module_.declared_for.find(graph.name);
    const bool declares = !is_body && own != module_.declared_for.end();
    const auto declarations = declares ? write_declarations(own->second) : 0;
    const uint64_t arena =
        graph.recorded_arena_bytes <= UINT32_MAX ? graph.recorded_arena_bytes : 0;
    return fb::CreateSubGraphDef(out_, name, inputs, outputs, static_cast<uint32_t>(arena),
                                 node_list, tensor_list, is_body, declarations);
  }

  const Module& module_;
  std::vector<Part> parts_;
  uint32_t version_, next_body_;
  BufferAllocator allocator_;
  flatbuffers::FlatBufferBuilder out_;
  std::vector<Segment> segments_;
  uint64_t segments_end_ = 0;
  size_t widest_alignment_ = kAlignment;
  std::map<Key, Place> values_;
  std::map<std::string, Offset<flatbuffers::String>> words_;
};

}  // namespace

std::vector<Blob> file_parts(const Module& module, uint32_t least_version) {
  return Writer(module, least_version).write();
}

Blob write_module(const Module& module, uint32_t least_version) {
  const std::vector<Blob> parts = file_parts(module, least_version);
  if (parts.size() == 1) return parts[0];
  const Buffer whole(checked_size(static_cast<int64_t>(total_size(parts))));
  std::byte* next = whole.data();
  for (const Blob& part : parts) {
    next = std::copy_n(part.data, part.size, next);
    drop_pages(part);
  }
  return whole;
}

Blob with_header(const Blob& tables, size_t alignment, uint64_t rest) {
  constexpr size_t kStart = FileHeader::kStart, kFrom = FileHeader::kDigestedFrom;
  const Buffer front = Buffer::zeroed(align_up(tables.size + sizeof(FileHeader), alignment));
  std::memcpy(front.data(), tables.data, kStart);
  std::memcpy(front.data() + kStart + sizeof(FileHeader), tables.data + kStart,
              tables.size - kStart);
  *front.as<uint32_t>() += sizeof(FileHeader);  // the root has moved
  FileHeader& header = *reinterpret_cast<FileHeader*>(front.data() + kStart);
  header.segments_start = front.size();
  header.file_bytes = front.size() + rest;
  header.digest = Key::of_bytes(front.data() + kFrom, front.size() - kFrom);
  return front;
}

}  // namespace skiff
