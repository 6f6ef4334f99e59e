#include "tools/support/json.h"

#include <nlohmann/json.hpp>

#include "platform/error.h"

namespace skiff {

using Tree = nlohmann::ordered_json;

struct Json::Value {
  Tree tree;
};

Json::Json() : value_(std::make_shared<Value>()) {}
Json::Json(std::string_view value) : Json() { value_->tree = std::string(value); }
Json::Json(bool value) : Json() { value_->tree = value; }
Json::Json(double value) : Json() { value_->tree = value; }
Json::Json(int64_t value) : Json() { value_->tree = value; }

Json Json::object() {
  Json result;
  result.value_->tree = Tree::object();
  return result;
}

Json Json::array() {
  Json result;
  result.value_->tree = Tree::array();
  return result;
}

Json& Json::set(std::string_view key, const Json& value) {
  value_->tree[std::string(key)] = value.value_->tree;
  return *this;
}

Json& Json::push(const Json& value) {
  value_->tree.push_back(value.value_->tree);
  return *this;
}

std::string Json::dump() const {
  return value_->tree.dump(2, ' ', true, Tree::error_handler_t::replace) + '\n';
}

std::vector<std::pair<std::string, std::string>> read_json_labels(std::string_view source) {
  std::vector<std::pair<std::string, std::string>> labels;
  try {
    const Tree document = Tree::parse(source);
    for (const auto& item :
         (document.contains("id2label") ? document["id2label"] : document).items()) {
      const Tree& name = item.value();
      labels.emplace_back(
          item.key(), (name.is_array() && !name.empty() ? name.back() : name).get<std::string>());
    }
  } catch (const Tree::exception& error) {
    fail(Status::invalid_argument, "it is not a JSON list of names: ", Quoted{error.what()});
  }
  return labels;
}

}  // namespace skiff
