// What the files of the C API share: the handles, and the wall that no exception crosses.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "platform/function_ref.h"
#include "runtime/api/session.h"
#include "skiff.h"

struct skiff_options {
  skiff::Options options;
};

struct skiff_model {
  std::shared_ptr<const skiff::Model> model;
};

struct skiff_session {
  skiff_session(std::shared_ptr<const skiff::Model> model, const skiff::Options& options);

  // An info, and what it points to.
  struct Description {
    skiff_tensor_info info{};
    skiff::Shape shape;
    const char* dim_names[skiff::kMaxRank] = {};
  };

  skiff::Session session;
  std::atomic<bool> busy{false};
  bool time_steps;
  std::vector<Description> inputs;
  std::vector<Description> outputs;
  std::vector<double> step_seconds;
  skiff_step_info step{};
  skiff_memory_info memory{};
  std::string report;
};

namespace skiff::c_api {

// Runs `action`, and turns what it throws into a status and this thread's message.
skiff_status guard(FunctionRef<void()> action) noexcept;

// The same for a call that needs the session to itself.
skiff_status with_session(skiff_session* handle, FunctionRef<void(Session&)> action) noexcept;

// Fails on null, naming the argument.
template <class T>
T* required(T* pointer, const char* name) {
  require_argument(pointer != nullptr, "the argument \"", name, "\" is null");
  return pointer;
}

// A result argument, cleared so that a failure leaves nothing stale in it.
template <class T>
T& result(T* pointer, const char* name) {
  return *required(pointer, name) = T{};
}

void check_index(size_t index, size_t count, const char* what);

// Fails unless the session is prepared.
const Plan& plan_of(const Session& session);

}  // namespace skiff::c_api
