#include "bindings/python/tflite_file.h"

#include <algorithm>

#include "converter/custom_nodes.h"
#include "converter/open_model.h"
#include "converter/tflite/handlers.h"
#include "platform/file.h"

namespace skiff {
namespace {

void replace_input_shapes(const std::vector<std::vector<int64_t>>& shapes, Graph& entry) {
  require_argument(shapes.size() == entry.inputs.size(), "each input needs a shape");
  forget_custom_shapes(entry);
  // What the file says of the outputs holds for its own input shapes.
  for (const TensorId id : entry.outputs) {
    if (entry[id].is_constant()) continue;
    entry[id].shape = {};
    entry[id].has_shape = false;
  }
  for (size_t index = 0; index < shapes.size(); ++index) {
    Tensor& input = entry[entry.inputs[index]];
    input.shape = Shape(std::span<const int64_t>(shapes[index]));
    input.has_shape = true;
  }
}

}  // namespace

TfliteFile::TfliteFile(const Blob& bytes) : bytes_(bytes), file_(bytes, limits_) {}

const tflite::fb::Model& TfliteFile::root() const {
  check_mapping(bytes_);
  return file_.model();
}

const tflite::fb::SubGraph& TfliteFile::subgraph(int64_t index) const {
  return tflite::entry_of(root().subgraphs(), index, "subgraph");
}

const tflite::fb::Tensor& TfliteFile::tensor(int64_t subgraph_index, int64_t index) const {
  return tflite::entry_of(subgraph(subgraph_index).tensors(), index, "tensor");
}

Blob TfliteFile::constant(int64_t subgraph_index, int64_t index) const {
  const tflite::fb::Tensor& stored = tensor(subgraph_index, index);
  if (stored.sparsity() != nullptr || stored.is_variable()) return {};
  return file_.buffer(stored.buffer());
}

bool TfliteFile::has_operator(std::string_view name) const {
  const auto* codes = root().codes();
  return codes != nullptr && std::any_of(codes->begin(), codes->end(), [&](const auto* code) {
           return tflite::name_of(*code).name == name;
         });
}

bool TfliteFile::has_resource_variables() const { return has_operator("VAR_HANDLE"); }

std::shared_ptr<const Model> TfliteFile::import(const Options& options,
                                                const std::vector<InputShapes>& resized) const {
  // The importer builds the extents that the file states into these, so they would not follow.
  for (const char* name : {"Convolution2DTransposeBias", "DYNAMIC_UPDATE_SLICE"}) {
    require_supported(resized.empty() || !has_operator(name), "a model with ", name,
                      " can be resized only where its shape signature has -1");
  }
  check_mapping(bytes_);
  Module module = import_model(bytes_, "", options.limits, {}, options.operators);
  for (const InputShapes& shapes : resized) {
    const auto entry = std::find_if(
        module.entries.begin(), module.entries.end(),
        [&](const Graph& graph) { return shapes.first.empty() || graph.name == shapes.first; });
    require_argument(entry != module.entries.end(), "there is no entry ", Quoted{shapes.first});
    replace_input_shapes(shapes.second, *entry);
  }
  return std::make_shared<Model>(std::move(module), options, bytes_);
}

}  // namespace skiff
