#include "platform/limit.h"

namespace skiff {

void append_text(std::string& out, SetBy limit) {
  out += text("; the option ", limit.option, " (--");
  for (const char letter : limit.option) out += letter == '_' ? '-' : letter;
  out += ") sets this limit";
}

void throw_at_limit(const char* option, std::initializer_list<TextPiece> pieces) {
  throw Error(Status::limit_exceeded, text(join_pieces(pieces), SetBy{option}), option);
}

}  // namespace skiff
