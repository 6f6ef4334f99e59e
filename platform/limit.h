// A refusal by a limit that the caller sets names the option, so that they can change it.
#pragma once

#include "platform/error.h"

namespace skiff {

// The end of such a message. It has the option's name in programs, and its flag in the command.
struct SetBy {
  std::string_view option;
};

void append_text(std::string& out, SetBy limit);

[[noreturn, gnu::cold]] void throw_at_limit(const char* option,
                                            std::initializer_list<TextPiece> pieces);

template <class... Parts>
[[noreturn, gnu::always_inline]] inline void fail_at_limit(const char* option,
                                                           const Parts&... parts) {
  throw_at_limit(option, {TextPiece(parts)...});
}

}  // namespace skiff
