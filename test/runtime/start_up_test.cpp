// What makes compiling cheap must not change what it does.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "runtime/ops/registry.h"
#include "runtime/schedule/weight_store.h"

namespace skiff {
namespace {

TEST(OpName, FindsEveryOperatorAndNoOther) {
  for (const OpDef* def : all_ops()) EXPECT_EQ(&op_def(def->name), def) << def->name;
  for (const char* name : {"", "Con", "Convs", "PersistentOutputStorageAndMore"})
    EXPECT_THROW(op_def(name), Error) << name;
}

// Passes compare the numbers alone.
TEST(OpName, NoTwoOperatorsShareANumber) {
  std::set<uint64_t> numbers;
  for (const OpDef* def : all_ops())
    EXPECT_TRUE(numbers.insert(op_number(def->name)).second) << def->name;
}

TEST(OpName, IsNotFoundByItsNumberAlone) {
  // A known collision of FNV-1a.
  ASSERT_EQ(op_number("costarring"), op_number("liquid"));
  static constexpr OpDef kOps[] = {{.name = "liquid"}};
  OpTable table;
  table.add(kOps);
  EXPECT_EQ(table.at(table.slot_of("liquid")), kOps);
  EXPECT_EQ(table.at(table.slot_of("costarring")), nullptr);
}

TEST(Attributes, ChangingACopyLeavesTheOriginal) {
  const Attributes original{{"b", 2}, {"a", 1}};
  Attributes copy = original;
  copy.set({"a", 3}).erase("b").erase("absent");
  EXPECT_EQ(original.integer("a"), 1);
  EXPECT_EQ(original.integer("b"), 2);
  EXPECT_EQ(copy.integer("a"), 3);
  EXPECT_FALSE(copy.has("b"));
}

TEST(WeightStore, WeightsWithinAndBeyondTheSharedBlockAreZeroAndApart) {
  constexpr size_t kBytes = 700'001;
  WeightStore store{Limits()};
  store.expect(3 * kBytes);
  std::vector<Blob> parts;
  for (int index = 1; index <= 4; ++index) {
    const Blob& part = parts.emplace_back(store.allocate(kBytes));
    EXPECT_TRUE(is_aligned(part.data, kAlignment));
    EXPECT_EQ(std::count(part.data, part.data + kBytes, std::byte{0}), kBytes);
    std::memset(const_cast<std::byte*>(part.data), index, kBytes);
  }
  EXPECT_EQ(parts[0].owner, parts[1].owner);
  EXPECT_NE(parts[0].owner, parts[3].owner);
  store.keep({});
  int index = 0;
  for (const Blob& part : parts)
    EXPECT_EQ(std::count(part.data, part.data + kBytes, static_cast<std::byte>(++index)), kBytes);
}

}  // namespace
}  // namespace skiff
