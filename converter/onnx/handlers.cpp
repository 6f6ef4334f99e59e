#include "converter/onnx/handlers.h"

#include <algorithm>

#include "platform/fork.h"

namespace skiff::onnx {

#define SKIFF_ONNX_FAMILY(family) std::span<const Handler> family##_handlers();
#include "converter/onnx/families.def"
#undef SKIFF_ONNX_FAMILY

namespace {

auto key_of(const Handler* handler) { return std::pair(handler->domain, handler->op_type); }

std::vector<const Handler*> collect_handlers() {
  std::vector<const Handler*> handlers;
#define SKIFF_ONNX_FAMILY(family) \
  for (const Handler& handler : family##_handlers()) handlers.push_back(&handler);
#include "converter/onnx/families.def"
#undef SKIFF_ONNX_FAMILY
  std::sort(handlers.begin(), handlers.end(),
            [](auto* a, auto* b) { return key_of(a) < key_of(b); });
  return handlers;
}

}  // namespace

const std::vector<const Handler*>& all_handlers() { return made_once<collect_handlers>(); }

const Handler* find_handler(std::string_view domain, std::string_view op_type) {
  const std::vector<const Handler*>& handlers = all_handlers();
  const std::pair key(domain, op_type);
  const auto found = std::partition_point(handlers.begin(), handlers.end(),
                                          [&](auto* handler) { return key_of(handler) < key; });
  return found != handlers.end() && key_of(*found) == key ? *found : nullptr;
}

}  // namespace skiff::onnx
