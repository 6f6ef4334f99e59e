// What the files of the C API share: the handles, and the wall that no exception crosses.
#pragma once

#include <atomic>
#include <forward_list>
#include <memory>
#include <mutex>
#include <vector>

#include "platform/function_ref.h"
#include "runtime/api/named_options.h"
#include "runtime/passes/options.h"
#include "runtime/session/session.h"
#include "skiff.h"

struct skiff_options {
  skiff::OptionValues values;
  skiff::Registrations operators;
};

namespace skiff::c_api {

// An info, and what it points to.
struct Description {
  skiff_tensor_info info{};
  Shape shape;
  const char* dim_names[kMaxRank] = {};
};

}  // namespace skiff::c_api

struct skiff_model {
  std::shared_ptr<const skiff::Model> model;
  // Each is made when it is first asked for, by any thread.
  mutable std::forward_list<skiff::c_api::Description> descriptions;
  mutable std::mutex descriptions_mutex;
};

struct skiff_session {
  skiff_session(std::shared_ptr<const skiff::Model> model, const skiff::Options& options);

  skiff::Session session;
  std::atomic<bool> busy{false};
  std::shared_ptr<std::atomic<bool>> state_busy;  // one for all the sessions that share state
  bool time_steps;
  std::vector<skiff::c_api::Description> inputs;
  std::vector<skiff::c_api::Description> outputs;
  std::vector<double> step_seconds;
  skiff_step_info step{};
  skiff_memory_info memory{};
  skiff_plan_info plans{};
  std::string report;
};

namespace skiff::c_api {

// Runs `action`, and turns what it throws into a status and this thread's message.
skiff_status guard(FunctionRef<void()> action) noexcept;

// Whether this thread's latest failure was an InputMismatch, which has no status of its own.
bool last_error_is_mismatch();

// guard() for a call that needs the session to itself.
skiff_status with_session(skiff_session* handle, FunctionRef<void(Session&)> action) noexcept;

// Fails with `busy` unless the flag was free, and holds it while it lives.
class Turn {
 public:
  explicit Turn(std::atomic<bool>* flag);  // may be null
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

 private:
  std::atomic<bool>* flag_;
};

void check_pointer(const void* pointer, size_t alignment, const char* name);

// Fails on a pointer that is null or not aligned for its type, naming the argument.
template <class T>
T* required(T* pointer, const char* name) {
  check_pointer(pointer, alignof(std::conditional_t<std::is_void_v<T>, char, T>), name);
  return pointer;
}

// A result argument, cleared so that a failure leaves nothing stale in it.
template <class T>
T& result(T* pointer, const char* name) {
  return *required(pointer, name) = T{};
}

// What the caller's options, which may be null, come to for a load and for a session.
Options options_of(const skiff_options* given);
Options options_of(const skiff_options* given, const Model& model);

void check_index(size_t index, size_t count, const char* what);

// Fails unless the session is prepared.
const Plan& plan_of(const Session& session);

}  // namespace skiff::c_api
