// JSON. nlohmann-json compiles slowly, so only json.cpp sees it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace skiff {

// Copies share their value.
class Json {
 public:
  Json();  // null
  Json(std::string_view value);
  Json(const std::string& value) : Json(std::string_view(value)) {}
  Json(const char* value) : Json(std::string_view(value)) {}
  Json(bool value);
  Json(double value);
  Json(int64_t value);
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  Json(T value) : Json(static_cast<int64_t>(value)) {}

  static Json object();
  static Json array();
  template <class Range>
  static Json array_of(const Range& values) {
    Json result = array();
    for (const auto& value : values) result.push(value);
    return result;
  }

  Json& set(std::string_view key, const Json& value);
  Json& push(const Json& value);

  // Ends in a newline. Bytes that are not UTF-8 become U+FFFD.
  std::string dump() const;

 private:
  struct Value;
  std::shared_ptr<Value> value_;
};

// The names in a JSON list, or in an object keyed by class number (at the top, or under
// "id2label"), with their keys. A name that is itself a list counts by its last element.
std::vector<std::pair<std::string, std::string>> read_json_labels(std::string_view source);

}  // namespace skiff
