// Skiff for C++17: the handles of skiff.h own themselves, and failures are exceptions. skiff.h
// documents what each call does and what must outlive what; get() leads to the calls not wrapped.
#ifndef SKIFF_HPP_
#define SKIFF_HPP_

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "skiff.h"

// The inline namespace keeps these symbols apart from those of the library's own classes.
namespace skiff {
inline namespace api_v1 {

class Error : public std::runtime_error {
 public:
  Error(skiff_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  skiff_status status() const { return status_; }

 private:
  skiff_status status_;
};

inline void check(skiff_status status) {
  if (status != SKIFF_OK) throw Error(status, skiff_last_error());
}

template <class T>
constexpr skiff_type type_of() {
  if constexpr (std::is_same_v<T, float>) {
    return SKIFF_FLOAT32;
  } else if constexpr (std::is_same_v<T, double>) {
    return SKIFF_FLOAT64;
  } else if constexpr (std::is_same_v<T, bool>) {
    return SKIFF_BOOL;
  } else {
    static_assert(std::is_integral_v<T>, "a tensor's elements are numbers");
    static_assert(!std::is_same_v<T, char>, "char's sign differs by CPU: use int8_t or uint8_t");
    constexpr bool is_signed = std::is_signed_v<T>;
    if (sizeof(T) == 1) return is_signed ? SKIFF_INT8 : SKIFF_UINT8;
    if (sizeof(T) == 2) return is_signed ? SKIFF_INT16 : SKIFF_UINT16;
    if (sizeof(T) == 4) return is_signed ? SKIFF_INT32 : SKIFF_UINT32;
    return is_signed ? SKIFF_INT64 : SKIFF_UINT64;
  }
}

// Elements that belong to a session.
template <class T>
class View {
 public:
  View(const T* data, size_t size) : data_(data), size_(size) {}
  const T* data() const { return data_; }
  size_t size() const { return size_; }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size_; }
  const T& operator[](size_t index) const { return data_[index]; }

 private:
  const T* data_;
  size_t size_;
};

namespace detail {

template <class T>
class Handle {
 public:
  T* get() const { return handle_.get(); }

 protected:
  // Takes what `create(arguments..., &handle)` gives.
  template <class Create, class... Arguments>
  void acquire(Create create, Arguments... arguments) {
    T* created = nullptr;
    check(create(arguments..., &created));
    handle_.reset(created);
  }

 private:
  struct Destroy {
    void operator()(skiff_options* options) const { skiff_options_destroy(options); }
    void operator()(skiff_model* model) const { skiff_model_destroy(model); }
    void operator()(skiff_session* session) const { skiff_session_destroy(session); }
  };
  std::unique_ptr<T, Destroy> handle_;
};

}  // namespace detail

class Options : public detail::Handle<skiff_options> {
 public:
  Options() { acquire(skiff_options_create); }

  Options& set(const std::string& name, const std::string& value) {
    check(skiff_options_set(get(), name.c_str(), value.c_str()));
    return *this;
  }
  Options& set(const std::string& name, int64_t value) { return set(name, std::to_string(value)); }
};

class Model : public detail::Handle<skiff_model> {
 public:
  explicit Model(const std::string& path, const Options& options = {}) {
    acquire(skiff_model_load_file, path.c_str(), options.get());
  }
  // Borrows the bytes. As a template it does not take Model("model.ms", {}) for an empty model.
  template <class Size, class = std::enable_if_t<std::is_integral_v<Size>>>
  Model(const void* data, Size size, const Options& options = {}) {
    acquire(skiff_model_load_memory, data, static_cast<size_t>(size), options.get());
  }
  Model(int descriptor, uint64_t offset, uint64_t length, const Options& options = {}) {
    acquire(skiff_model_load_descriptor, descriptor, offset, length, options.get());
  }

  std::vector<std::string> entries() const {
    std::vector<std::string> names;
    while (const char* name = skiff_model_entry_name(get(), names.size())) names.emplace_back(name);
    return names;
  }
  // Null where the model has no such key.
  const char* metadata(const std::string& key) const {
    return skiff_model_metadata(get(), key.c_str());
  }
  std::vector<std::string> metadata_keys() const {
    std::vector<std::string> keys;
    while (const char* key = skiff_model_metadata_key(get(), keys.size())) keys.emplace_back(key);
    return keys;
  }

  // As the file declares them. `entry` is a position in entries().
  size_t input_count(size_t entry = 0) const { return skiff_model_input_count(get(), entry); }
  size_t output_count(size_t entry = 0) const { return skiff_model_output_count(get(), entry); }
  // In the order of the C functions, so the entry comes first where it is given.
  const skiff_tensor_info& input_info(size_t index) const { return input_info(0, index); }
  const skiff_tensor_info& output_info(size_t index) const { return output_info(0, index); }
  const skiff_tensor_info& input_info(size_t entry, size_t index) const {
    const skiff_tensor_info* info = nullptr;
    check(skiff_model_input_info(get(), entry, index, &info));
    return *info;
  }
  const skiff_tensor_info& output_info(size_t entry, size_t index) const {
    const skiff_tensor_info* info = nullptr;
    check(skiff_model_output_info(get(), entry, index, &info));
    return *info;
  }
};

// A Range is anything contiguous: an array, a std::vector, a std::span. A count is of elements.
// The forms with `bytes` serve any type, float16 too.
class Session : public detail::Handle<skiff_session> {
 public:
  explicit Session(const Model& model) { acquire(skiff_session_create, model.get(), nullptr); }
  Session(const Model& model, const Options& options) {
    acquire(skiff_session_create, model.get(), options.get());
  }

  size_t input_count() const { return skiff_session_input_count(get()); }
  size_t output_count() const { return skiff_session_output_count(get()); }
  size_t find_input(const std::string& name) const {
    return ask<size_t>(skiff_session_find_input, name.c_str());
  }
  size_t find_output(const std::string& name) const {
    return ask<size_t>(skiff_session_find_output, name.c_str());
  }
  const skiff_tensor_info& input_info(size_t index) {
    return *ask<const skiff_tensor_info*>(skiff_session_input_info, index);
  }
  const skiff_tensor_info& output_info(size_t index) {
    return *ask<const skiff_tensor_info*>(skiff_session_output_info, index);
  }
  const skiff_memory_info& memory_info() {
    return *ask<const skiff_memory_info*>(skiff_session_memory_info);
  }
  const skiff_plan_info& plan_info() {
    return *ask<const skiff_plan_info*>(skiff_session_plan_info);
  }
  size_t step_count() { return ask<size_t>(skiff_session_step_count); }
  skiff_step_info step_info(size_t index) {
    return *ask<const skiff_step_info*>(skiff_session_step_info, index);
  }

  // Borrows memory that is aligned to 64 bytes; null goes back to the session's own.
  void set_arena(void* data, size_t bytes) { check(skiff_session_set_arena(get(), data, bytes)); }

  void set_input_shape(size_t index, const std::vector<int64_t>& dims) {
    check(skiff_session_set_input_shape(get(), index, dims.data(), dims.size()));
  }
  void set_input(size_t index, skiff_type type, const void* data, size_t bytes) {
    check(skiff_session_set_input(get(), index, type, data, bytes));
  }
  template <class T>
  void set_input(size_t index, const T* elements, size_t count) {
    set_input(index, type_of<T>(), elements, count * sizeof(T));
  }
  template <class Range>
  void set_input(size_t index, const Range& elements) {
    set_input(index, std::data(elements), std::size(elements));
  }

  // Binding keeps the address, so it takes no temporary range.
  void bind_input(size_t index, skiff_type type, const void* data, size_t bytes) {
    check(skiff_session_bind_input(get(), index, type, data, bytes));
  }
  template <class T>
  void bind_input(size_t index, const T* elements, size_t count) {
    bind_input(index, type_of<T>(), elements, count * sizeof(T));
  }
  template <class Range>
  void bind_input(size_t index, Range& elements) {
    bind_input(index, std::data(elements), std::size(elements));
  }
  template <class Range>
  void bind_input(size_t index, const Range&& elements) = delete;

  void bind_output(size_t index, skiff_type type, void* data, size_t bytes) {
    check_output_type(index, type);
    check(skiff_session_bind_output(get(), index, data, bytes));
  }
  template <class T>
  void bind_output(size_t index, T* elements, size_t count) {
    bind_output(index, type_of<T>(), elements, count * sizeof(T));
  }
  template <class Range>
  void bind_output(size_t index, Range& elements) {
    bind_output(index, std::data(elements), std::size(elements));
  }
  void unbind_output(size_t index) { check(skiff_session_bind_output(get(), index, nullptr, 0)); }

  // Writes a camera's frame to `elements`, as the input takes it; bind them to the session.
  template <class Range>
  void frame_to_input(const skiff_frame& frame, size_t index, Range& elements) {
    using T = std::remove_pointer_t<decltype(std::data(elements))>;
    const skiff_tensor_info& info = input_info(index);
    check_type("input", info, type_of<T>());
    check(
        skiff_frame_to_input(&frame, &info, std::data(elements), std::size(elements) * sizeof(T)));
  }
  // The way back, in place, for a range of floats: two for each point, or four for each box.
  template <class Range>
  void points_to_frame(const skiff_frame& frame, size_t index, Range& coordinates) {
    check(skiff_points_to_frame(&frame, &input_info(index), std::data(coordinates),
                                count_groups(std::size(coordinates), 2)));
  }
  template <class Range>
  void boxes_to_frame(const skiff_frame& frame, size_t index, Range& coordinates) {
    check(skiff_boxes_to_frame(&frame, &input_info(index), std::data(coordinates),
                               count_groups(std::size(coordinates), 4)));
  }

  void prepare() { check(skiff_session_prepare(get())); }
  void run() { check(skiff_session_run(get())); }
  void cancel() { check(skiff_session_cancel(get())); }
  std::string report() { return ask<const char*>(skiff_session_report); }

  bool input_is_state(size_t index) const {
    return ask<int>(skiff_session_input_is_state, index) != 0;
  }
  void share_state(Session& other) { check(skiff_session_share_state(get(), other.get())); }
  void reset_state() { check(skiff_session_reset_state(get())); }
  void truncate_caches(int64_t length) { check(skiff_session_truncate_caches(get(), length)); }
  std::vector<std::byte> save_state() {
    std::vector<std::byte> saved(ask<size_t>(skiff_session_save_state, nullptr, 0));
    ask<size_t>(skiff_session_save_state, saved.data(), saved.size());
    return saved;
  }
  void restore_state(const std::vector<std::byte>& saved) {
    check(skiff_session_restore_state(get(), saved.data(), saved.size()));
  }

  bool output_produced(size_t index) { return ask<int>(skiff_session_output_produced, index) != 0; }
  template <class T>
  View<T> output(size_t index) {
    const void* data = nullptr;
    size_t bytes = 0;
    check(skiff_session_output_data(get(), index, &data, &bytes));
    check_output_type(index, type_of<T>());
    return {static_cast<const T*>(data), bytes / sizeof(T)};
  }

 private:
  template <class Result, class Function, class... Arguments>
  Result ask(Function function, Arguments... arguments) const {
    Result result{};
    check(function(get(), arguments..., &result));
    return result;
  }

  static size_t count_groups(size_t coordinates, size_t group) {
    if (coordinates % group == 0) return coordinates / group;
    throw Error(
        SKIFF_INVALID_ARGUMENT,
        std::to_string(coordinates) + " coordinates are no multiple of " + std::to_string(group));
  }

  void check_output_type(size_t index, skiff_type wanted) {
    check_type("output", output_info(index), wanted);
  }

  static void check_type(const char* role, const skiff_tensor_info& info, skiff_type wanted) {
    if (info.type == wanted || info.type == SKIFF_UNKNOWN_TYPE) return;
    throw Error(SKIFF_INVALID_ARGUMENT, std::string(role) + " \"" + info.name + "\" is " +
                                            skiff_type_name(info.type) + ", not " +
                                            skiff_type_name(wanted));
  }
};

}  // namespace api_v1
}  // namespace skiff

#endif  // SKIFF_HPP_
