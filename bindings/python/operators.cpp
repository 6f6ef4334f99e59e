// Elements cross as copies, since an array may outlive its callback, and the arena may move.
#include "bindings/python/operators.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <atomic>
#include <cstring>
#include <utility>

#include "bindings/python/gil.h"
#include "bindings/python/status.h"
#include "runtime/custom/registration.h"

namespace nb = nanobind;

namespace skiff {
namespace {

thread_local PyObject* interruption = nullptr;  // owned; see raise_interruption()

// Python's code gives up the GIL and takes it again, so the thread may be ended in it: see gil.h.
template <class... Arguments>
nb::object call_python(nb::handle function, const Arguments&... arguments) {
  const nb::tuple packed = nb::make_tuple(arguments...);
  PyObject* result = nullptr;
  take_gil_or_sleep([&] { result = PyObject_CallObject(function.ptr(), packed.ptr()); });
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::bytes copy_of(const void* data, size_t size) { return nb::bytes(size != 0 ? data : "", size); }

nb::object describe(const skiff_tensor_info* info) {
  if (info == nullptr) return nb::none();
  nb::object dims = nb::none();
  if (info->rank >= 0) dims = nb::cast(std::vector(info->dims, info->dims + info->rank));
  return nb::make_tuple(nb::bytes(info->name), skiff_type_name(info->type), dims,
                        std::vector(info->scales, info->scales + info->scale_count),
                        std::vector(info->zero_points, info->zero_points + info->scale_count),
                        info->quantized_axis);
}

nb::object value_at(const skiff_attribute_info& attribute, size_t index) {
  if (attribute.kind == SKIFF_ATTRIBUTE_INTEGERS) return nb::int_(attribute.integers[index]);
  if (attribute.kind == SKIFF_ATTRIBUTE_REALS) return nb::float_(attribute.reals[index]);
  if (attribute.kind == SKIFF_ATTRIBUTE_STRINGS)
    return copy_of(attribute.strings[index], attribute.string_lengths[index]);
  const skiff_tensor_info* const tensor = attribute.tensors[index];
  return nb::make_tuple(describe(tensor), copy_of(attribute.tensor_data[index], tensor->bytes));
}

// A node for as long as its callback lasts.
struct LentNode {
  skiff_node* get() const {
    require_argument(node != nullptr, "a node can be used only during its callback");
    return node;
  }

  nb::list inputs() const {
    nb::list infos;
    for (size_t index = 0; index < skiff_node_input_count(get()); ++index)
      infos.append(describe(skiff_node_input(node, index)));
    return infos;
  }
  nb::list outputs() const {
    nb::list infos;
    for (size_t index = 0; index < skiff_node_output_count(get()); ++index)
      infos.append(describe(skiff_node_output(node, index)));
    return infos;
  }
  nb::list attributes() const {
    nb::list all;
    for (size_t index = 0; const auto* attribute = skiff_node_attribute(get(), index); ++index) {
      nb::list values;
      for (size_t at = 0; at < attribute->count; ++at) values.append(value_at(*attribute, at));
      all.append(nb::make_tuple(nb::bytes(attribute->name), attribute->is_list != 0, values));
    }
    return all;
  }

  nb::object read(size_t index) const {
    const skiff_tensor_info* const info = skiff_node_input(get(), index);
    const void* const data = skiff_node_input_data(node, index);
    if (data == nullptr) return nb::none();
    return copy_of(data, info->bytes);
  }
  void write(size_t index, const nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>& bytes) const {
    if (bytes.nbytes() == 0) return;
    void* const data = skiff_node_output_data(get(), index);
    require_argument(data != nullptr && bytes.nbytes() == skiff_node_output(node, index)->bytes,
                     "the bytes do not fit output ", index);
    std::memcpy(data, bytes.data(), bytes.nbytes());
  }
  void set_output(size_t index, const std::string& type, const std::vector<int64_t>& dims) const {
    check(skiff_node_set_output(get(), index, static_cast<skiff_type>(parse_type(type)),
                                dims.data(), dims.size()));
  }

  // Raises the first exception of a task. Only if the callback lets that pass has it failed.
  void parallel_for(size_t count, nb::handle task) const {
    struct Job {
      nb::handle task;
      std::atomic<bool> has_failed{false};
      std::exception_ptr failure;
    } job{task};
    const auto call = [](void* context, size_t index, size_t thread) {
      Job& given = *static_cast<Job*>(context);
      if (given.has_failed) return SKIFF_OK;
      const GilHeld held;
      try {
        call_python(given.task, index, thread);
      } catch (const std::exception&) {
        if (!given.has_failed.exchange(true)) given.failure = std::current_exception();
      }
      return SKIFF_OK;
    };
    skiff_node* const lent = get();
    skiff_status status = SKIFF_OK;
    {
      const GilReleased unlocked;
      status = skiff_node_parallel_for(lent, count, call, &job);
    }
    if (job.failure) std::rethrow_exception(job.failure);
    check(status);
  }

  skiff_node* node;
};

// `user` is a weak reference to the adapter. A strong one would hide a cycle from the collector
// wherever a callback is a method of the session's owner.
nb::object adapter_of(void* user) { return nb::handle(static_cast<PyObject*>(user))(); }

// The adapter's method gives a status and a number.
skiff_status call_adapter(skiff_node* node, void* user, const char* method, void* state,
                          size_t* number = nullptr) {
  const GilHeld held;
  nb::object lent;
  skiff_status status = SKIFF_RUN_FAILED;
  try {
    lent = nb::cast(LentNode{node});
    const nb::object result = call_python(adapter_of(user).attr("call"), method, lent,
                                          reinterpret_cast<uintptr_t>(state));
    if (number != nullptr) *number = nb::cast<size_t>(result[1]);
    status = static_cast<skiff_status>(nb::cast<int>(result[0]));
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_Exception)) {
      skiff_node_fail(node, error.what());
    } else {
      nb::handle(std::exchange(interruption, error.value().inc_ref().ptr())).dec_ref();
      status = SKIFF_CANCELLED;
    }
  } catch (const std::exception& error) {
    skiff_node_fail(node, error.what());
  }
  if (lent.is_valid()) nb::cast<LentNode&>(lent).node = nullptr;
  return status;
}

PythonOperator make_operator(const std::string& domain, const std::string& name,
                             const nb::handle& adapter) {
  nb::weakref weak(adapter);
  skiff_operator op{sizeof op, domain.c_str(), name.c_str(), weak.ptr()};
  op.release = [](void* user) {
    if (!nb::is_alive()) return;
    const GilHeld held;
    nb::handle(static_cast<PyObject*>(user)).dec_ref();
  };
  op.infer = [](skiff_node* node, void* user) {
    return call_adapter(node, user, "infer", nullptr);
  };
  // The state is the number under which the adapter keeps it.
  op.create = [](skiff_node* node, void* user, void** state) {
    size_t number = 0;
    const skiff_status status = call_adapter(node, user, "create", nullptr, &number);
    *state = reinterpret_cast<void*>(number);
    return status;
  };
  op.destroy = [](void* user, void* state) {
    if (!nb::is_alive()) return;
    const GilHeld held;
    const nb::error_scope pending;
    try {
      const nb::object alive = adapter_of(user);
      if (!alive.is_none()) call_python(alive.attr("destroy"), reinterpret_cast<uintptr_t>(state));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("a custom operator's state");
    }
  };
  op.scratch_size = [](skiff_node* node, void* user, void* state, size_t* /*bytes*/) {
    return call_adapter(node, user, "reshape", state);
  };
  op.run = [](skiff_node* node, void* user, void* state) {
    return call_adapter(node, user, "run", state);
  };
  PythonOperator made{std::make_shared<const Registration>(op)};
  weak.release();
  return made;
}

}  // namespace

Options with_operators(Options options, const PythonOperators& operators) {
  for (const PythonOperator& op : operators) options.operators.push_back(op.registration);
  return options;
}

bool raise_interruption() {
  const nb::object error = nb::steal(std::exchange(interruption, nullptr));
  if (error.is_valid()) PyErr_SetObject(error.type().ptr(), error.ptr());
  return error.is_valid();
}

void define_operators(nb::module_& module) {
  const nb::class_<PythonOperator> registered(module, "Registration");
  module.def("register", &make_operator);
  nb::class_<LentNode>(module, "Node")
      .def("name", [](const LentNode& self) { return nb::bytes(skiff_node_name(self.get())); })
      .def("version", [](const LentNode& self) { return skiff_node_version(self.get()); })
      .def("threads", [](const LentNode& self) { return skiff_node_thread_count(self.get()); })
      .def("check_cancel", [](const LentNode& self) { check(skiff_node_check_cancel(self.get())); })
      .def("fail", [](const LentNode& self,
                      const nb::bytes& message) { skiff_node_fail(self.get(), message.c_str()); })
      .def("inputs", &LentNode::inputs)
      .def("outputs", &LentNode::outputs)
      .def("attributes", &LentNode::attributes)
      .def("read", &LentNode::read)
      .def("write", &LentNode::write)
      .def("set_output", &LentNode::set_output)
      .def("parallel_for", &LentNode::parallel_for);
}

}  // namespace skiff
