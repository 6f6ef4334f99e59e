// Loading models, and their entries and metadata.
#include "platform/file.h"
#include "runtime/api/c_api.h"
#include "runtime/format/reader.h"
#include "runtime/session/operators.h"

using namespace skiff;
using namespace skiff::c_api;

namespace {

skiff_status load(FunctionRef<Blob(const Limits&)> bytes, const skiff_options* given,
                  skiff_model** model) {
  return guard([&] {
    skiff_model*& loaded = result(model, "model");
    const Options options = options_of(given);
    const Blob file = bytes(options.limits);
    register_operators();
    loaded =
        new skiff_model{std::make_shared<Model>(read_module(file, options.limits), options, file)};
  });
}

}  // namespace

skiff_status skiff_model_load_file(const char* path, const skiff_options* options,
                                   skiff_model** model) {
  const auto bytes = [&](const Limits& limits) {
    return map_file(required(path, "path"), Guarded::yes, limits.file_bytes);
  };
  return load(bytes, options, model);
}

skiff_status skiff_model_load_memory(const void* data, size_t size, const skiff_options* options,
                                     skiff_model** model) {
  return load([&](const Limits&) { return Blob().slice(required(data, "data"), size); }, options,
              model);
}

skiff_status skiff_model_load_descriptor(int descriptor, uint64_t offset, uint64_t length,
                                         const skiff_options* options, skiff_model** model) {
  const auto bytes = [&](const Limits&) {
    return map_descriptor(descriptor, offset, length, Guarded::yes);
  };
  return load(bytes, options, model);
}

void skiff_model_destroy(skiff_model* model) { delete model; }

size_t skiff_model_entry_count(const skiff_model* model) {
  return model != nullptr ? model->model->module().entries.size() : 0;
}

const char* skiff_model_entry_name(const skiff_model* model, size_t index) {
  if (index >= skiff_model_entry_count(model)) return nullptr;
  return model->model->module().entries[index].name.c_str();
}

size_t skiff_model_metadata_count(const skiff_model* model) {
  return model != nullptr ? model->model->module().metadata.size() : 0;
}

const char* skiff_model_metadata_key(const skiff_model* model, size_t index) {
  if (model == nullptr) return nullptr;
  for (const auto& pair : model->model->module().metadata) {
    if (index-- == 0) return pair.first.c_str();
  }
  return nullptr;
}

const char* skiff_model_metadata(const skiff_model* model, const char* key) {
  if (model == nullptr || key == nullptr) return nullptr;
  for (const auto& [name, value] : model->model->module().metadata) {
    if (name == key) return value.c_str();
  }
  return nullptr;
}
