// docs/operators.md ends with tables that are made from the code. Run this test with SKIFF_UPDATE=1
// to write them afresh.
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

std::string listed_words(std::string_view words) {
  std::vector<std::string_view> names;
  for (int i = 0; !word_at(words, i).empty(); ++i) names.push_back(word_at(words, i));
  return listed(names);
}

std::string count_of(Arity arity) {
  if (arity.most == kAnyNumber) return text(arity.required, " or more");
  return arity.most == arity.required ? text(arity.most) : text(arity.required, " to ", arity.most);
}

std::string kernels_of(const OpDef& def) {
  std::set<std::string> fast;
  for (const Candidate* candidate : all_candidates()) {
    const bool ours = candidate->source != Candidate::Source::xnnpack;
    if (candidate->op == def.name) fast.insert(text(ours ? "" : "xnnpack/", candidate->name));
  }
  if (!fast.empty()) return listed(fast);
  if (def.name == "Custom") return "*registered*";
  if (def.view) return "*view*";
  if (def.create == nullptr) return "*lowered*";
  return (def.traits & kStaysNarrow) != 0 ? "*copy*" : "*reference*";
}

std::string operator_table(bool internal) {
  std::string table =
      "| Operator | Inputs | Outputs | Attributes | Kernels |\n|---|---|---|---|---|\n";
  for (const OpDef* def : all_ops()) {
    if (def->internal != internal) continue;
    table += text("| ", def->name, " | ", count_of(def->inputs), " | ", count_of(def->outputs),
                  " | ", listed_words(def->attributes), " | ", kernels_of(*def), " |\n");
  }
  return table;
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
              "\n## Skiff's operators\n\nA `.ms` file can hold these.\n\n", operator_table(false),
              "\n| Operator | Values of `kind` |\n|---|---|\n| Unary | ", listed_words(kUnaryWords),
              " |\n| Binary | ", listed_words(kBinaryWords), " |\n| Reduce | ",
              listed_words(kReduceWords),
              " |\n\nPasses make the following ones, which appear only in `skiff inspect`.\n\n",
              operator_table(true));
}

TEST(OperatorPage, IsCurrent) {
  const std::string path = source_path("docs/operators.md");
  const Blob file = map_file(path);
  const std::string page(file.as<char>(), file.size);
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

}  // namespace
}  // namespace skiff::testing
