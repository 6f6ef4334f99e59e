#include "runtime/format/state_metadata.h"

#include <charconv>

namespace skiff {
namespace {

constexpr std::string_view kTie = "skiff.state.", kShape = "skiff.largest.",
                           kExtent = "skiff.extent.";

// Negative unless all of the text is an extent.
int64_t parse_extent(std::string_view number) {
  int64_t extent = -1;
  const char* const end = number.data() + number.size();
  return std::from_chars(number.data(), end, extent).ptr == end ? extent : -1;
}

Shape parse_shape(const std::string& input, const std::string& value) {
  Shape shape;
  for (std::string_view rest = value; !rest.empty();) {
    const std::string_view number = rest.substr(0, rest.find('x'));
    const int64_t extent = parse_extent(number);
    require(extent >= 0, "the largest shape of ", Quoted{input}, " is ", Quoted{value});
    shape.push_back(extent);
    rest.remove_prefix(std::min(rest.size(), number.size() + 1));
  }
  return shape;
}

}  // namespace

void add_largest_extent(Declarations& declared, const std::string& tensor, int64_t extent) {
  require(extent >= 0 && extent <= kMaxExtent, "the largest extent of ", Quoted{tensor},
          " is no number from 0 to ", kMaxExtent);
  declared.largest_extents[tensor] = extent;
}

void read_state_metadata(Module& module) {
  for (const auto& [key, value] : module.metadata) {
    if (key.starts_with(kTie)) {
      module.declared.ties[key.substr(kTie.size())] = value;
    } else if (key.starts_with(kShape)) {
      const std::string input = key.substr(kShape.size());
      module.declared.largest_shapes[input] = parse_shape(input, value);
    } else if (key.starts_with(kExtent)) {
      add_largest_extent(module.declared, key.substr(kExtent.size()), parse_extent(value));
    }
  }
}

std::map<std::string, std::string> metadata_with(const Module& module,
                                                 const Declarations& declared) {
  std::map<std::string, std::string> metadata = module.metadata;
  std::erase_if(metadata, [](const auto& entry) {
    const std::string& key = entry.first;
    return key.starts_with(kTie) || key.starts_with(kShape) || key.starts_with(kExtent);
  });
  for (const auto& [output, input] : declared.ties) metadata[text(kTie, output)] = input;
  for (const auto& [input, shape] : declared.largest_shapes) {
    std::string& extents = metadata[text(kShape, input)];
    for (const int64_t extent : shape) extents += text(extents.empty() ? "" : "x", extent);
  }
  for (const auto& [tensor, extent] : declared.largest_extents)
    metadata[text(kExtent, tensor)] = text(extent);
  return metadata;
}

}  // namespace skiff
