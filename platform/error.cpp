#include "platform/error.h"

#include <algorithm>
#include <cstddef>
#include <cstdio>

namespace skiff {

void Error::locate(std::string_view place) {
  if (located_) return;
  message_ = text(place, ": ", message_);
  located_ = true;
}

void append_text(std::string& out, std::string_view value) { out += value; }

void append_text(std::string& out, Quoted value) {
  constexpr size_t kLongestName = 200;
  size_t length = std::min(value.name.size(), kLongestName);
  // The cut falls between two characters of UTF-8, which have up to three continuation bytes.
  while (length < value.name.size() && length + 3 > kLongestName &&
         (value.name[length] & 0xc0) == 0x80)
    --length;
  const std::string_view shown = value.name.substr(0, length);
  out += '"';
  for (size_t i = 0; i < shown.size(); ++i) {
    const auto byte = static_cast<unsigned char>(shown[i]);
    // U+0080 to U+009F steer terminals just as the ASCII controls do.
    const bool high_control =
        byte == 0xc2 && i + 1 < shown.size() && static_cast<unsigned char>(shown[i + 1]) < 0xa0;
    if (byte < 0x20 || byte == 0x7f || high_control) {
      char escaped[8];
      const auto code = static_cast<unsigned char>(shown[high_control ? ++i : i]);
      std::snprintf(escaped, sizeof escaped, "\\x%02x", code);
      out += escaped;
    } else {
      out += shown[i];
    }
  }
  out += shown.size() < value.name.size() ? "...\"" : "\"";
}

void append_number(std::string& out, int64_t value) { out += std::to_string(value); }
void append_number(std::string& out, uint64_t value) { out += std::to_string(value); }

void append_number(std::string& out, double value) {
  char digits[32];
  std::snprintf(digits, sizeof digits, "%g", value);
  out += digits;
}

void TextPiece::append_string(std::string& out, const void* object) {
  out += static_cast<const char*>(object);
}

std::string join_pieces(std::initializer_list<TextPiece> pieces) {
  std::string out;
  for (const TextPiece& piece : pieces) piece.append_to(out);
  return out;
}

void throw_error(Status status, std::initializer_list<TextPiece> pieces) {
  throw Error(status, join_pieces(pieces));
}

void rethrow_if_cancelled(const Error& error) {
  if (error.status() == Status::cancelled) throw error;
}

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail(Status::limit_exceeded, a, " + ", b, " overflows");
  return sum;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    fail(Status::limit_exceeded, a, " x ", b, " overflows");
  }
  return product;
}

size_t checked_size(int64_t value) {
  if (value < 0 || value > PTRDIFF_MAX / 2) {
    fail(Status::limit_exceeded, "a size of ", value, " cannot be addressed");
  }
  return static_cast<size_t>(value);
}

}  // namespace skiff
