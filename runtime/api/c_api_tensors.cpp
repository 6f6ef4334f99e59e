// A session's inputs and outputs.
#include <algorithm>
#include <cstring>

#include "runtime/api/c_api.h"
#include "runtime/api/lookup.h"

using namespace skiff;
using namespace skiff::c_api;

namespace {

// `shape` is null where only the model's declaration is known.
const skiff_tensor_info* describe_tensor(const Tensor& declared, DType type, const Shape* shape,
                                         skiff_session::Description& out) {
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
