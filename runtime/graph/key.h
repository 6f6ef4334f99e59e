#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace skiff {

// A 128-bit name for some bytes, or for the way in which they are computed.
struct Key {
  uint64_t low = 0;
  uint64_t high = 0;

  static Key of_bytes(const void* data, size_t size);

  // The key of something made from this, in the way that `parts` describe.
  template <class... Parts>
  Key with(const Parts&... parts) const {
    std::string recipe;
    append(recipe, *this);
    (append(recipe, parts), ...);
    // Or a constant whose bytes spell the recipe would have the same key.
    const Key key = of_bytes(recipe.data(), recipe.size());
    return {key.low, ~key.high};
  }

  auto operator<=>(const Key&) const = default;

 private:
  template <class T>
  static void append(std::string& recipe, const T& part) {
    if constexpr (std::is_convertible_v<T, std::string_view>) {
      const std::string_view characters = part;
      append(recipe, uint64_t{characters.size()});
      recipe += characters;
    } else if constexpr (requires { part.begin(); }) {
      append(recipe, static_cast<uint64_t>(part.end() - part.begin()));
      for (const auto& item : part) append(recipe, item);
    } else {
      static_assert(std::is_floating_point_v<T> || std::has_unique_object_representations_v<T>);
      recipe.append(reinterpret_cast<const char*>(&part), sizeof part);
    }
  }
};

}  // namespace skiff
