// The inputs and outputs of models and of sessions.
#include <algorithm>
#include <cstring>

#include "runtime/api/c_api.h"
#include "runtime/api/lookup.h"

using namespace skiff;
using namespace skiff::c_api;

namespace {

// `shape` is null where only the model's declaration is known.
const skiff_tensor_info* describe_tensor(const Tensor& declared, DType type, const Shape* shape,
                                         Description& out) {
  out.shape = shape != nullptr ? *shape : declared.shape;
  const auto rank = static_cast<size_t>(out.shape.rank());
  const bool named = declared.extent_names.size() == rank;
  for (size_t axis = 0; axis < rank; ++axis) {
    out.dim_names[axis] = named ? declared.extent_names[axis].c_str() : "";
  }
  const Quantization& quantization = declared.quantization;
  out.info = {declared.name.c_str(),
              static_cast<skiff_type>(type),
              shape != nullptr || declared.has_shape ? out.shape.rank() : -1,
              out.shape.begin(),
              out.dim_names,
              shape != nullptr && shape->elements() >= 0 ? checked_bytes(type, *shape) : 0,
              quantization.scales.size(),
              quantization.scales.data(),
              quantization.zero_points.data(),
              quantization.axis};
  return &out.info;
}

// Graph::inputs or Graph::outputs.
using Side = std::vector<TensorId> Graph::*;

size_t count_declared(const skiff_model* model, size_t entry, Side side) {
  if (entry >= skiff_model_entry_count(model)) return 0;
  return (model->model->module().entries[entry].*side).size();
}

[[gnu::noinline]] skiff_status describe_declared(const skiff_model* model, size_t entry, Side side,
                                                 size_t index, const skiff_tensor_info** info) {
  return guard([&] {
    const skiff_tensor_info*& found = result(info, "info");
    const size_t count = count_declared(required(model, "model"), entry, side);
    require_argument(index < count, "entry ", entry, " of the model has no ",
                     side == &Graph::inputs ? "input " : "output ", index);
    const Graph& graph = model->model->module().entries[entry];
    const Tensor& declared = graph[(graph.*side)[index]];
    const std::lock_guard lock(model->descriptions_mutex);
    // An info points to its tensor's own name, so the address tells whose it is.
    for (const Description& kept : model->descriptions) {
      if (kept.info.name == declared.name.c_str()) found = &kept.info;
    }
    if (found != nullptr) return;
    found = describe_tensor(declared, declared.type, is_fixed(declared) ? &declared.shape : nullptr,
                            model->descriptions.emplace_front());
  });
}

// The caller's elements in the input's current shape. The session checks their type.
TensorView input_view(const Session& session, size_t index, skiff_type type, const void* data,
                      size_t bytes) {
  check_index(index, session.input_count(), "input");
  const Tensor& declared = session.declared_input(index);
  const Shape* shape = session.input_shape(index);
  require_argument(shape != nullptr, "input ", Quoted{declared.name},
                   " needs a shape before its data: the model leaves it open");
  const TensorView view{const_cast<void*>(data), static_cast<DType>(type), *shape};
  require_argument(view.type != declared.type || bytes == view.bytes(), "input ",
                   Quoted{declared.name}, " is ", view.type, " ", view.shape, " and takes ",
                   view.bytes(), " bytes, not ", bytes);
  if (bytes != 0) required(data, "data");
  return view;
}

TensorView output_view(const Session& session, size_t index) {
  check_index(index, session.output_count(), "output");
  const char* missing = " has no result: the session has not run since it last changed or failed";
  const Quoted name{session.declared_output(index).name};
  require_argument(session.has_results(), "output ", name, missing);
  require_argument(session.was_produced(index), "output ", name,
                   " was not produced: its branch was off in the latest run");
  return session.output(index);
}

}  // namespace

size_t skiff_model_input_count(const skiff_model* model, size_t entry) {
  return count_declared(model, entry, &Graph::inputs);
}

size_t skiff_model_output_count(const skiff_model* model, size_t entry) {
  return count_declared(model, entry, &Graph::outputs);
}

skiff_status skiff_model_input_info(const skiff_model* model, size_t entry, size_t index,
                                    const skiff_tensor_info** info) {
  return describe_declared(model, entry, &Graph::inputs, index, info);
}

skiff_status skiff_model_output_info(const skiff_model* model, size_t entry, size_t index,
                                     const skiff_tensor_info** info) {
  return describe_declared(model, entry, &Graph::outputs, index, info);
}

size_t skiff_session_input_count(const skiff_session* session) {
  return session != nullptr ? session->inputs.size() : 0;
}

size_t skiff_session_output_count(const skiff_session* session) {
  return session != nullptr ? session->outputs.size() : 0;
}

skiff_status skiff_session_find_input(const skiff_session* session, const char* name,
                                      size_t* index) {
  return guard([&] {
    size_t& found = result(index, "index");
    found = find_input(required(session, "session")->session, required(name, "name"));
  });
}

skiff_status skiff_session_find_output(const skiff_session* session, const char* name,
                                       size_t* index) {
  return guard([&] {
    size_t& found = result(index, "index");
    found = find_output(required(session, "session")->session, required(name, "name"));
  });
}

skiff_status skiff_session_input_info(skiff_session* session, size_t index,
                                      const skiff_tensor_info** info) {
  return with_session(session, [&](Session& self) {
    const skiff_tensor_info*& found = result(info, "info");
    check_index(index, self.input_count(), "input");
    const Tensor& declared = self.declared_input(index);
    found =
        describe_tensor(declared, declared.type, self.input_shape(index), session->inputs[index]);
  });
}

skiff_status skiff_session_output_info(skiff_session* session, size_t index,
                                       const skiff_tensor_info** info) {
  return with_session(session, [&](Session& self) {
    const skiff_tensor_info*& found = result(info, "info");
    check_index(index, self.output_count(), "output");
    const Tensor& declared = self.declared_output(index);
    if (self.plan() == nullptr) {
      found = describe_tensor(declared, declared.type, nullptr, session->outputs[index]);
      return;
    }
    self.find_output_extents(index);
    const TensorView view = self.output_layout(index);
    found = describe_tensor(declared, view.type, &view.shape, session->outputs[index]);
  });
}

skiff_status skiff_session_set_input_shape(skiff_session* session, size_t index,
                                           const int64_t* dims, size_t rank) {
  return with_session(session, [&](Session& self) {
    check_index(index, self.input_count(), "input");
    require_argument(rank <= kMaxRank, "a rank of ", rank, " is above the largest, ", kMaxRank);
    if (rank != 0) required(dims, "dims");
    self.set_input_shape(index, Shape(std::span(dims, rank)));
  });
}

skiff_status skiff_session_set_input(skiff_session* session, size_t index, skiff_type type,
                                     const void* data, size_t bytes) {
  return with_session(session, [&](Session& self) {
    self.set_input(index, input_view(self, index, type, data, bytes));
  });
}

skiff_status skiff_session_bind_input(skiff_session* session, size_t index, skiff_type type,
                                      const void* data, size_t bytes) {
  return with_session(session, [&](Session& self) {
    self.bind_input(index, input_view(self, index, type, data, bytes));
  });
}

skiff_status skiff_session_bind_output(skiff_session* session, size_t index, void* data,
                                       size_t capacity) {
  return with_session(session, [&](Session& self) {
    check_index(index, self.output_count(), "output");
    self.bind_output(index, data, data != nullptr ? capacity : 0);
  });
}

skiff_status skiff_session_output_data(skiff_session* session, size_t index, const void** data,
                                       size_t* bytes) {
  return with_session(session, [&](Session& self) {
    const void*& found = result(data, "data");
    if (bytes != nullptr) result(bytes, "bytes");
    const TensorView view = output_view(self, index);
    found = view.data;
    if (bytes != nullptr) *bytes = view.bytes();
  });
}

skiff_status skiff_session_copy_output(skiff_session* session, size_t index, void* data,
                                       size_t capacity) {
  return with_session(session, [&](Session& self) {
    const TensorView view = output_view(self, index);
    require_argument(view.bytes() <= capacity, "output ", Quoted{self.declared_output(index).name},
                     " has ", view.bytes(), " bytes, but the buffer has ", capacity);
    if (view.bytes() != 0) std::memmove(required(data, "data"), view.data, view.bytes());
  });
}
