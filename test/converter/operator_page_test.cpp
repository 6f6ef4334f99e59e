// docs/operators.md ends with lists that are made from the code. Run this test with SKIFF_UPDATE=1
// to write them afresh. docs/format-operators.md is written by hand, and is checked against the
// code.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>

#include "converter/onnx/handlers.h"
#include "converter/tflite/handlers.h"
#include "kernels/reference/reduction.h"
#include "platform/file.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/registry.h"
#include "runtime/schedule/candidate.h"
#include "test/support/harness.h"

namespace skiff::testing {
namespace {

constexpr std::string_view kMark =
    "<!-- The rest of this page is written by test/converter/operator_page_test.cpp. -->\n";

template <class Names>
std::string listed(const Names& names) {
  std::string list;
  for (const auto& name : names) list += text(list.empty() ? "" : ", ", name);
  return list;
}

std::vector<std::string_view> split_words(std::string_view words) {
  std::vector<std::string_view> names;
  for (int i = 0; !word_at(words, i).empty(); ++i) names.push_back(word_at(words, i));
  return names;
}

std::string read_page(const std::string& path) {
  const Blob file = map_file(path);
  return {file.as<char>(), file.size};
}

// Views, plain copies and operators that are always lowered have no use for a fast kernel.
std::vector<std::string_view> reference_only_ops() {
  std::set<std::string_view> fast{"Custom"};
  for (const Candidate* candidate : all_candidates()) fast.insert(candidate->op);
  std::vector<std::string_view> names;
  for (const OpDef* def : all_ops()) {
    const bool computes = def->create != nullptr && !def->view && (def->traits & kStaysNarrow) == 0;
    if (!def->internal && computes && !fast.contains(def->name)) names.push_back(def->name);
  }
  return names;
}

std::string name_table(const char* heading,
                       const std::map<std::string_view, std::vector<std::string_view>>& groups) {
  std::string table = text("| ", heading, " | Count | Operators |\n|---|---|---|\n");
  for (const auto& [group, names] : groups) {
    table += text("| ", group, " | ", names.size(), " | ", listed(names), " |\n");
  }
  return table;
}

std::string tables() {
  std::map<std::string_view, std::vector<std::string_view>> of_onnx, of_tflite;
  for (const onnx::Handler* handler : onnx::all_handlers()) {
    of_onnx[handler->domain.empty() ? "ai.onnx" : handler->domain].push_back(handler->op_type);
  }
  for (const tflite::Handler* handler : tflite::all_handlers()) {
    const bool custom = (handler->flags & tflite::Handler::custom) != 0;
    of_tflite[custom ? "custom" : "built-in"].push_back(handler->op);
  }
  return text("\n## ONNX\n\nUp to opset ", onnx::kNewestOpset, ".\n\n",
              name_table("Domain", of_onnx), "\n## TFLite\n\n", name_table("Kind", of_tflite),
              "\n## Without a fast kernel\n\nThese operators of Skiff's own have only a plain C++ "
              "reference kernel, which is slow on large tensors: ",
              listed(reference_only_ops()), ".\n");
}

TEST(OperatorPage, IsCurrent) {
  const std::string path = source_path("docs/operators.md");
  const std::string page = read_page(path);
  const size_t mark = page.find(kMark);
  ASSERT_NE(mark, std::string::npos);
  const std::string current = page.substr(0, mark + kMark.size()) + tables();
  if (std::getenv("SKIFF_UPDATE") != nullptr) {
    write_file(path, Blob::copy_of(current.data(), current.size()));
    GTEST_SKIP() << "the page is rewritten";
  }
  EXPECT_TRUE(page == current) << "run this test with SKIFF_UPDATE=1 to rewrite the page";
}

// The tables are sorted, and a name that two families define would hide one of them.
TEST(OperatorPage, NamesAreUnique) {
  std::set<std::string> names;
  std::set<uint32_t> numbers;  // by which names are compared
  for (const OpDef* def : all_ops()) {
    EXPECT_TRUE(names.emplace(def->name).second) << def->name;
    EXPECT_TRUE(numbers.insert(OpName(def->name).number()).second) << def->name;
  }
  for (const onnx::Handler* handler : onnx::all_handlers()) {
    EXPECT_TRUE(names.insert(text(handler->domain, ":", handler->op_type)).second)
        << handler->op_type;
  }
}

// What lies between the first `start` and the next `end`. Empty where there is no `start`.
std::string_view between(std::string_view page, std::string_view start, std::string_view end) {
  const size_t first = page.find(start);
  if (first == page.npos) return {};
  page.remove_prefix(first + start.size());
  return page.substr(0, page.find(end));
}

// The names in a list such as "axis=0, reverse, WINDOW", with those that each group stands for.
std::set<std::string_view> attributes_in(std::string_view list, std::string_view page) {
  std::set<std::string_view> names;
  while (!list.empty()) {
    list.remove_prefix(std::min(list.find_first_not_of(" \n"), list.size()));
    const std::string_view name = list.substr(0, list.find_first_of("=,"));
    const std::string_view group = between(page, text("`", name, "` stands for `"), "`");
    if (group.empty()) names.insert(name);
    names.merge(attributes_in(group, {}));
    list.remove_prefix(std::min(list.find(','), list.size()));
    if (!list.empty()) list.remove_prefix(1);
  }
  return names;
}

// The page from its first section on. The text before that has a signature as an example.
std::string specification() {
  const std::string page = read_page(source_path("docs/format-operators.md"));
  return page.substr(page.find("\n## "));
}

TEST(OperatorPage, SpecifiesEveryOperatorAndAttribute) {
  const std::string page = specification();
  for (const OpDef* def : all_ops()) {
    if (def->internal) continue;
    const std::string_view signature = between(page, text("`", def->name, "("), ")");
    if (signature.empty()) {
      ADD_FAILURE() << "add an entry `" << def->name
                    << "(inputs; attributes)` to docs/format-operators.md";
      continue;
    }
    std::set<std::string_view> named = attributes_in(between(signature, ";", ")"), page);
    for (const std::string_view attribute : split_words(def->attributes)) {
      EXPECT_TRUE(named.erase(attribute) == 1)
          << "add `" << attribute << "` and its default to the signature of " << def->name
          << " in docs/format-operators.md";
    }
    EXPECT_TRUE(named.empty()) << def->name << " does not take " << listed(named)
                               << "; correct its signature in docs/format-operators.md";
  }
}

TEST(OperatorPage, SpecifiesEveryKind) {
  const std::string page = specification();
  const std::pair<const char*, std::string_view> kinds[] = {
      {"Unary", kUnaryWords}, {"Binary", kBinaryWords}, {"Reduce", kReduceWords}};
  for (const auto& [op, words] : kinds) {
    const std::string_view entry = between(page, text("\n- `", op, "("), "\n- ");
    for (const std::string_view kind : split_words(words)) {
      EXPECT_TRUE(entry.find(text("`", kind, "`")) != entry.npos)
          << "add the kind `" << kind << "` to the entry of " << op
          << " in docs/format-operators.md";
    }
  }
}

}  // namespace
}  // namespace skiff::testing
