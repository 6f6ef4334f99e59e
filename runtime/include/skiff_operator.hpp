// Operators of the app's own, for C++17. skiff_operator.h says when each callback is called, and
// what it may rely on. An exception from one fails the call that it serves, with its message.
#ifndef SKIFF_OPERATOR_HPP_
#define SKIFF_OPERATOR_HPP_

#include <functional>
#include <initializer_list>
#include <new>
#include <string_view>
#include <utility>

#include "skiff.hpp"
#include "skiff_operator.h"

namespace skiff {
inline namespace api_v1 {

namespace detail {

template <class Action>
skiff_status catching(skiff_node* node, const Action& action) noexcept {
  try {
    action();
    return SKIFF_OK;
  } catch (const Error& error) {
    skiff_node_fail(node, error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    return SKIFF_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    return skiff_node_fail(node, error.what());
  } catch (...) {
    return skiff_node_fail(node, "it threw an unknown exception");
  }
}

}  // namespace detail

// Valid during one callback.
class CustomNode {
 public:
  explicit CustomNode(skiff_node* node, void* state = nullptr) : node_(node), state_(state) {}
  skiff_node* get() const { return node_; }

  const char* name() const { return skiff_node_name(node_); }
  int64_t version() const { return skiff_node_version(node_); }

  size_t input_count() const { return skiff_node_input_count(node_); }
  size_t output_count() const { return skiff_node_output_count(node_); }
  bool has_input(size_t index) const { return skiff_node_input(node_, index) != nullptr; }
  const skiff_tensor_info& input_info(size_t index) const {
    return present(skiff_node_input(node_, index), "input ", index);
  }
  const skiff_tensor_info& output_info(size_t index) const {
    return present(skiff_node_output(node_, index), "output ", index);
  }
  // These check the type. Outside run, only a constant input has elements.
  template <class T>
  View<T> input(size_t index) const {
    const skiff_tensor_info& info = of_type<T>(input_info(index), "input ", index);
    const void* const data = skiff_node_input_data(node_, index);
    return {static_cast<const T*>(data), data != nullptr ? info.bytes / sizeof(T) : 0};
  }
  template <class T>
  T* output(size_t index) const {
    of_type<T>(output_info(index), "output ", index);
    return static_cast<T*>(skiff_node_output_data(node_, index));
  }

  void set_output(size_t index, skiff_type type, const int64_t* dims, size_t rank) const {
    check(skiff_node_set_output(node_, index, type, dims, rank));
  }
  void set_output(size_t index, skiff_type type, std::initializer_list<int64_t> dims) const {
    set_output(index, type, dims.begin(), dims.size());
  }
  void set_output(size_t index, const skiff_tensor_info& like) const {
    set_output(index, like.type, like.dims, static_cast<size_t>(like.rank));
  }

  // Null where there is none.
  const skiff_attribute_info* attribute(const char* key) const {
    return skiff_node_find_attribute(node_, key);
  }
  int64_t integer(const char* key, int64_t fallback) const {
    return skiff_node_integer(node_, key, fallback);
  }
  double real(const char* key, double fallback) const {
    return skiff_node_real(node_, key, fallback);
  }
  std::string_view string(const char* key, std::string_view fallback) const {
    const skiff_attribute_info* const found = attribute(key);
    if (found == nullptr) return fallback;
    if (found->kind != SKIFF_ATTRIBUTE_STRINGS || found->count != 1)
      throw Error(SKIFF_RUN_FAILED, std::string("attribute \"") + key + "\" is not one string");
    return {found->strings[0], found->string_lengths[0]};
  }

  // What CustomOperator::create has returned, which must have been a T.
  template <class T>
  T& state() const {
    if (state_ == nullptr) throw Error(SKIFF_RUN_FAILED, "the node has no state");
    return *static_cast<T*>(state_);
  }
  template <class T = void>
  T* scratch() const {
    return static_cast<T*>(skiff_node_scratch(node_));
  }

  size_t thread_count() const { return skiff_node_thread_count(node_); }
  // Calls task(index, thread).
  template <class Task>
  void parallel_for(size_t count, const Task& task) const {
    struct Job {
      skiff_node* node;
      const Task& task;
    } job{node_, task};
    const auto call = [](void* context, size_t index, size_t thread) {
      const Job& given = *static_cast<const Job*>(context);
      return detail::catching(given.node, [&] { given.task(index, thread); });
    };
    check(skiff_node_parallel_for(node_, count, call, &job));
  }
  void check_cancel() const { check(skiff_node_check_cancel(node_)); }

 private:
  static const skiff_tensor_info& present(const skiff_tensor_info* info, const char* role,
                                          size_t index) {
    if (info != nullptr) return *info;
    throw Error(SKIFF_RUN_FAILED, role + std::to_string(index) + " is missing");
  }
  template <class T>
  static const skiff_tensor_info& of_type(const skiff_tensor_info& info, const char* role,
                                          size_t index) {
    if (info.type == type_of<T>()) return info;
    throw Error(SKIFF_RUN_FAILED, role + std::to_string(index) + " is " +
                                      skiff_type_name(info.type) + ", not " +
                                      skiff_type_name(type_of<T>()));
  }

  skiff_node* node_;
  void* state_;
};

// Only `run` is required. The functions live as long as anything that was made with the options.
struct CustomOperator {
  std::function<void(const CustomNode&)> infer;
  std::function<std::shared_ptr<void>(const CustomNode&)> create;
  std::function<size_t(const CustomNode&)> scratch_size;
  std::function<void(const CustomNode&)> run;
};

inline void add_operator(Options& options, const std::string& domain, const std::string& name,
                         CustomOperator functions) {
  using State = std::shared_ptr<void>;
  struct Calls {
    static const CustomOperator& of(void* user) { return *static_cast<CustomOperator*>(user); }
    static CustomNode with(skiff_node* node, void* state) {
      return CustomNode(node, state != nullptr ? static_cast<State*>(state)->get() : nullptr);
    }
    static void release(void* user) { delete static_cast<CustomOperator*>(user); }
    static skiff_status infer(skiff_node* node, void* user) {
      return detail::catching(node, [&] { of(user).infer(CustomNode(node)); });
    }
    static skiff_status create(skiff_node* node, void* user, void** state) {
      return detail::catching(node, [&] {
        State made = of(user).create(CustomNode(node));
        *state = new State(std::move(made));
      });
    }
    static void destroy(void* /*user*/, void* state) { delete static_cast<State*>(state); }
    static skiff_status scratch_size(skiff_node* node, void* user, void* state, size_t* bytes) {
      return detail::catching(node, [&] { *bytes = of(user).scratch_size(with(node, state)); });
    }
    static skiff_status run(skiff_node* node, void* user, void* state) {
      return detail::catching(node, [&] { of(user).run(with(node, state)); });
    }
  };
  auto owned = std::make_unique<CustomOperator>(std::move(functions));
  skiff_operator op{};
  op.struct_size = sizeof op;
  op.domain = domain.c_str();
  op.name = name.c_str();
  op.user = owned.get();
  op.release = Calls::release;
  op.destroy = Calls::destroy;
  if (owned->infer) op.infer = Calls::infer;
  if (owned->create) op.create = Calls::create;
  if (owned->scratch_size) op.scratch_size = Calls::scratch_size;
  if (owned->run) op.run = Calls::run;
  check(skiff_options_add_operator(options.get(), &op));
  [[maybe_unused]] const auto* const released = owned.release();
}

}  // namespace api_v1
}  // namespace skiff

#endif  // SKIFF_OPERATOR_HPP_
