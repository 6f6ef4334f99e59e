#include "platform/limit.h"

namespace skiff {

void append_text(std::string& out, SetBy limit) {
  out += text("; the option ", limit.option, " (--");
  for (const char letter : limit.option) out += letter == '_' ? '-' : letter;
  out += ") sets this limit";
}

}  // namespace skiff
