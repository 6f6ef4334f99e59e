#include "runtime/api/lookup.h"

#include <algorithm>

#include "platform/function_ref.h"

namespace skiff {
namespace {

// A tensor's own name goes before one that a TFLite signature gives it.
size_t find(const Session& session, const char* role, std::string_view name, size_t count,
            FunctionRef<std::string_view(size_t)> name_at) {
  for (size_t index = 0; index < count; ++index) {
    if (name_at(index) == name) return index;
  }
  const auto& metadata = session.module().metadata;
  const auto alias = metadata.find(text(role, "_alias/", session.entry().name, "/", name));
  for (size_t index = 0; alias != metadata.end() && index < count; ++index) {
    if (name_at(index) == alias->second) return index;
  }
  constexpr size_t kMostListed = 12;
  std::string known = count == 0 ? "none" : "";
  for (size_t index = 0; index < std::min(count, kMostListed); ++index) {
    known += text(index == 0 ? "" : ", ", Quoted{name_at(index)});
  }
  fail(Status::invalid_argument, "the model has no ", role, " ", Quoted{name}, "; it has ", known,
       count > kMostListed ? " and more" : "");
}

}  // namespace

size_t find_input(const Session& session, std::string_view name) {
  return find(session, "input", name, session.input_count(),
              [&](size_t index) -> std::string_view { return session.declared_input(index).name; });
}

size_t find_output(const Session& session, std::string_view name) {
  return find(
      session, "output", name, session.output_count(),
      [&](size_t index) -> std::string_view { return session.declared_output(index).name; });
}

}  // namespace skiff
