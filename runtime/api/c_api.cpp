// Errors, types, the CPU and options.
#include "runtime/api/c_api.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <iterator>
#include <new>
#include <stdexcept>

#include "kernels/selection.h"
#include "platform/cpu.h"
#include "runtime/session/blame.h"

namespace skiff::c_api {
namespace {

static_assert(SKIFF_INTERNAL == static_cast<int>(Status::internal));
static_assert(SKIFF_BFLOAT16 == static_cast<int>(DType::bf16));

// Not an Error, whose message would need memory.
struct Busy : std::exception {};

// Not a string, so that running out of memory can be reported too.
thread_local char last_error[2048];
thread_local bool last_was_mismatch = false;

skiff_status report(Status status, const char* message, bool is_mismatch = false) {
  last_was_mismatch = is_mismatch;
  size_t length = std::min(std::strlen(message), sizeof last_error - 1);
  while (length > 0 && (message[length] & 0xc0) == 0x80) --length;  // cut between characters
  std::memcpy(last_error, message, length);
  last_error[length] = '\0';
  return static_cast<skiff_status>(status);
}

}  // namespace

skiff_status guard(FunctionRef<void()> action) noexcept {
  try {
    action();
    return SKIFF_OK;
  } catch (const InputMismatch& error) {
    return report(error.status(), error.what(), true);
  } catch (const Error& error) {
    return report(error.status(), error.what());
  } catch (const Busy&) {
    return report(Status::busy,
                  "another thread is using the session, or one that shares its state");
  } catch (const std::bad_alloc&) {
    return report(Status::out_of_memory, "out of memory");
  } catch (const std::length_error&) {
    return report(Status::out_of_memory, "out of memory");
  } catch (const std::exception& error) {
    return report(Status::internal, error.what());
  } catch (...) {
    return report(Status::internal, "an unknown exception");
  }
}

bool last_error_is_mismatch() { return last_was_mismatch; }

Turn::Turn(std::atomic<bool>* flag) : flag_(flag) {
  if (flag != nullptr && flag->exchange(true, std::memory_order_acquire)) throw Busy();
}

Turn::~Turn() {
  if (flag_ != nullptr) flag_->store(false, std::memory_order_release);
}

skiff_status with_session(skiff_session* handle, FunctionRef<void(Session&)> action) noexcept {
  return guard([&] {
    const Turn session_turn(&required(handle, "session")->busy);
    const std::shared_ptr<std::atomic<bool>> state_busy = handle->state_busy;  // may be replaced
    const Turn state_turn(state_busy.get());
    action(handle->session);
  });
}

void check_pointer(const void* pointer, size_t alignment, const char* name) {
  require_argument(pointer != nullptr, "the argument \"", name, "\" is null");
  require_argument(is_aligned(pointer, alignment), "the argument \"", name, "\" is not aligned to ",
                   alignment, " bytes");
}

Options options_of(const skiff_options* given) {
  if (given == nullptr) return {};
  Options options = model_options(required(given, "options")->values);
  options.operators = given->operators;
  return options;
}

Options options_of(const skiff_options* given, const Model& model) {
  if (given == nullptr) return session_options(model, {});
  Options options = session_options(model, required(given, "options")->values);
  for (const auto& op : given->operators) options.operators.push_back(op);
  return options;
}

void check_index(size_t index, size_t count, const char* what) {
  require_argument(index < count, "there is no ", what, " ", index, ": the session has ", count);
}

const Plan& plan_of(const Session& session) {
  require_argument(session.plan() != nullptr, "the session is not prepared for its current shapes");
  return *session.plan();
}

}  // namespace skiff::c_api

using namespace skiff;
using namespace skiff::c_api;

const char* skiff_version() { return SKIFF_VERSION_STRING; }

const char* skiff_last_error() { return last_error; }

const char* skiff_status_name(skiff_status status) {
  static constexpr const char* kNames[] = {"ok",
                                           "invalid_argument",
                                           "invalid_model",
                                           "unsupported",
                                           "io_error",
                                           "out_of_memory",
                                           "limit_exceeded",
                                           "run_failed",
                                           "cancelled",
                                           "busy",
                                           "internal"};
  return static_cast<size_t>(status) < std::size(kNames) ? kNames[status] : "unknown";
}

const char* skiff_type_name(skiff_type type) { return type_name(static_cast<DType>(type)); }

size_t skiff_type_size(skiff_type type) { return element_size(static_cast<DType>(type)); }

skiff_status skiff_set_isa(const char* name) {
  return guard([&] { choose_isa(parse_isa(required(name, "name"))); });
}

const char* skiff_isa() {
  const char* name = "";
  guard([&] { name = isa_name(settle_isa()); });
  return name;
}

skiff_status skiff_options_create(skiff_options** options) {
  return guard([&] {
    skiff_options*& created = result(options, "options");
    created = new skiff_options;
  });
}

void skiff_options_destroy(skiff_options* options) { delete options; }

skiff_status skiff_options_set(skiff_options* options, const char* name, const char* value) {
  return guard([&] {
    OptionValues& values = required(options, "options")->values;
    add_value(values, required(name, "name"), required(value, "value"));
  });
}

skiff_status skiff_options_set_int(skiff_options* options, const char* name, int64_t value) {
  char digits[24];
  std::snprintf(digits, sizeof digits, "%" PRId64, value);
  return skiff_options_set(options, name, digits);
}
