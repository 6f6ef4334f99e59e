#include "runtime/format/control_tables.h"

#include "runtime/ops/collective.h"
#include "runtime/ops/mask_rules.h"

namespace skiff {
namespace {

template <class Enum>
Attribute word(std::string_view name, std::string_view words, Enum value) {
  const std::string_view found = word_at(words, static_cast<int>(value));
  require_supported(!found.empty(), "its ", name, " ", static_cast<int>(value), " is unknown");
  return {name, found};
}

template <class Mark>
Attributes mark_attributes(const Mark& mark) {
  return {word("grad_mode", kGradModeWords, mark.grad_mode()),
          word("static_infer", kStaticInferWords, mark.static_infer())};
}

template <class Table>
Attributes optional_axis(const Table& table) {
  constexpr int kNoAxis = 7;
  int axis = kNoAxis;
  if (const fb::OptionalAxis* old = table.axis_as_OptionalAxis()) {
    require(old->axis() >= -1 && old->axis() < kNoAxis, "axis ", old->axis(), " is out of range");
    if (old->axis() != -1) axis = old->axis();
  } else if (const fb::OptionalAxisV1* given = table.axis_as_OptionalAxisV1()) {
    axis = given->axis();
    require(axis >= -kNoAxis && axis <= kNoAxis, "axis ", axis, " is out of range");
  } else {
    require_supported(table.axis_type() <= fb::OptionalAxisT::MAX,
                      "its axis is of an unknown kind");
  }
  return axis == kNoAxis ? Attributes() : Attributes{{"axis", axis}};
}

}  // namespace

Attributes control_attributes(const fb::OpDef& op) {
  if (const auto* test = op.attr_as_CondExecPred()) {
    return {word("mode", kPredicateWords, test->mode()), {"eps", double{test->eps()}}};
  }
  if (const auto* logical = op.attr_as_CondExecPredLogical()) {
    return {word("mode", kLogicalWords, logical->mode())};
  }
  if (const auto* mark = op.attr_as_CondExecMark()) return mark_attributes(*mark);
  if (const auto* mark = op.attr_as_CondExecMarkIfNeed()) return mark_attributes(*mark);
  if (const auto* merge = op.attr_as_CondExecMerge()) {
    return {word("mode", kMergeWords, merge->mode()),
            {"nr_output", merge->nr_output()},
            {"nr_shape", merge->nr_shape()}};
  }
  if (const auto* check = op.attr_as_AssertEqual()) {
    return {{"maxerr", double{check->maxerr()}}, {"verbose", check->verbose()}};
  }
  if (const auto* storage = op.attr_as_PersistentOutputStorage()) {
    return {{"share_key", storage->share_key()}};
  }
  if (const auto* collective = op.attr_as_CollectiveComm()) {
    return {word("mode", kCollectiveWords, collective->mode()), {"root", collective->root()}};
  }
  if (const auto* query = op.attr_as_GetVarShape()) return optional_axis(*query);
  if (const auto* reshape = op.attr_as_ReshapeTo()) return optional_axis(*reshape);
  fail(Status::unsupported, "this version of Skiff cannot read its table");
}

}  // namespace skiff
