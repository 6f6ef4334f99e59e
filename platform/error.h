// Inside Skiff a failure is an exception, which the C API turns into a status and a message.
// Messages are put together only on failure, so a passing check never allocates.
#pragma once

#include <cstdint>
#include <exception>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

namespace skiff {

// The values are those of skiff_status.
enum class Status {
  ok,
  invalid_argument,
  invalid_model,
  unsupported,
  io_error,
  out_of_memory,
  limit_exceeded,
  run_failed,
  cancelled,
  busy,
  internal,
};

class Error : public std::exception {
 public:
  Error(Status status, std::string message, const char* option = "")
      : status_(status), message_(std::move(message)), option_(option) {}
  Status status() const { return status_; }
  std::string_view option() const { return option_; }  // that sets the limit which was met, if any
  const char* what() const noexcept override { return message_.c_str(); }

  // Puts "place: " before the message, unless a narrower place is already there.
  void locate(std::string_view place);

 private:
  Status status_;
  std::string message_;
  const char* option_;
  bool located_ = false;
};

// Whether a node has refused its operands, as opposed to meeting a limit or lacking support.
inline bool breaks_rule(const Error& error) {
  return error.status() == Status::invalid_model || error.status() == Status::run_failed;
}

// For a handler that goes on after any other failure.
void rethrow_if_cancelled(const Error& error);

// A name from a model or a user: printed in quotes, shortened, with control bytes escaped.
struct Quoted {
  std::string_view name;
};

void append_text(std::string& out, std::string_view value);
void append_text(std::string& out, Quoted value);
void append_number(std::string& out, int64_t value);
void append_number(std::string& out, uint64_t value);
void append_number(std::string& out, double value);

// One part of a message. A type becomes printable by overloading append_text.
class TextPiece {
 public:
  explicit TextPiece(const char* value) : object_(value), append_(&append_string) {}
  template <class T>
  explicit TextPiece(const T& value) : object_(&value), append_(&append_value<T>) {}
  void append_to(std::string& out) const { append_(out, object_); }

 private:
  static void append_string(std::string& out, const void* object);
  template <class T>
  static void append_value(std::string& out, const void* object) {
    const T& value = *static_cast<const T*>(object);
    if constexpr (std::is_floating_point_v<T>) {
      append_number(out, static_cast<double>(value));
    } else if constexpr (std::is_integral_v<T>) {
      using Wide = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
      append_number(out, static_cast<Wide>(value));
    } else {
      append_text(out, value);
    }
  }
  const void* object_;
  void (*append_)(std::string&, const void*);
};

std::string join_pieces(std::initializer_list<TextPiece> pieces);
[[noreturn, gnu::cold]] void throw_error(Status status, std::initializer_list<TextPiece> pieces);

template <class... Parts>
std::string text(const Parts&... parts) {
  return join_pieces({TextPiece(parts)...});
}

template <class... Parts>
[[noreturn, gnu::always_inline]] inline void fail(Status status, const Parts&... parts) {
  throw_error(status, {TextPiece(parts)...});
}

// The model breaks a rule.
template <class... Parts>
[[gnu::always_inline]] inline void require(bool condition, const Parts&... parts) {
  if (!condition) fail(Status::invalid_model, parts...);
}

// The model may be right, but Skiff cannot compute it.
template <class... Parts>
[[gnu::always_inline]] inline void require_supported(bool condition, const Parts&... parts) {
  if (!condition) fail(Status::unsupported, parts...);
}

// The caller asks for something that cannot be.
template <class... Parts>
[[gnu::always_inline]] inline void require_argument(bool condition, const Parts&... parts) {
  if (!condition) fail(Status::invalid_argument, parts...);
}

// Arithmetic on sizes that come from a file. Overflow fails with limit_exceeded.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);
size_t checked_size(int64_t value);

}  // namespace skiff
