// Operators that choose among a detector's boxes.
#include "runtime/ops/detection.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/reference/suppression.h"
#include "platform/float_mode.h"
#include "platform/interruption.h"

namespace skiff {
namespace {

using reference::Box;
using reference::box_around;
using reference::order_key;
using reference::Ranked;

// Scratch memory holds the boxes, and after them the ranked items.
size_t scratch_for(int64_t boxes, int64_t items) {
  return checked_size(boxes * int64_t{sizeof(Box)} + items * int64_t{sizeof(Ranked)});
}

bool is_given(const Call& call, size_t index) {
  return call.has_input(index) && call.in(index).elements() != 0;
}

Box read_box(const TensorView& boxes, int64_t index, bool centred) {
  float values[4];
  for (int i = 0; i < 4; ++i) values[i] = static_cast<float>(boxes.real(4 * index + i));
  return reference::box_of(values, centred);
}

// The tail of an SSD. Inputs: box encodings [1, n, 4 or more], scores [1, n, columns] whose last
// `num_classes` columns count, and anchors [n, 4]; encodings and anchors are (y, x, height, width).
// Gives boxes, classes, scores and their count, as float32 and filled up with zeros.
class DetectionPostProcess final : public Operator {
 public:
  explicit DetectionPostProcess(const Node& node)
      : most_(count_attribute(node, "max_detections", 0)),
        classes_per_box_(count_attribute(node, "max_classes_per_detection", 1)),
        most_per_class_(count_attribute(node, "detections_per_class", 100)),
        classes_(count_attribute(node, "num_classes", 0)),
        per_class_(node.attributes.flag("use_regular_nms")),
        lowest_(static_cast<float>(node.attributes.real("nms_score_threshold", 0))),
        overlap_(static_cast<float>(node.attributes.real("nms_iou_threshold", 0))),
        scales_{node.attributes.real("y_scale", 1), node.attributes.real("x_scale", 1),
                node.attributes.real("h_scale", 1), node.attributes.real("w_scale", 1)} {
    require(classes_ > 0 && classes_per_box_ > 0,
            "num_classes and max_classes_per_detection must be positive");
  }

  void infer(const Call& call) override {
    for (const TensorView* input : call.inputs) require_float(*input);
    const Shape& boxes = call.in(0).shape;
    const Shape& scores = call.in(1).shape;
    require(boxes.rank() == 3 && boxes[2] >= 4 && scores.rank() == 3 &&
                scores.slice(0, 2) == boxes.slice(0, 2) && call.in(2).shape == Shape{boxes[1], 4},
            "boxes ", boxes, ", scores ", scores, " and anchors ", call.in(2).shape, " do not fit");
    require_supported(boxes[0] == 1, "it takes a batch of 1, not ", boxes[0]);
    require(scores[2] >= classes_, "it has ", scores[2], " scores for ", classes_, " classes");
    count_ = boxes[1];
    const int64_t slots = most_ * classes_per_box_;
    call.set_output(0, DType::f32, {1, slots, 4});
    call.set_output(1, DType::f32, {1, slots});
    call.set_output(2, DType::f32, {1, slots});
    call.set_output(3, DType::f32, {1});
  }

  size_t scratch_bytes(const Call& /*call*/) const override {
    return scratch_for(count_, count_ + std::max(classes_, most_ + count_));
  }

  double multiply_adds(const Call& /*call*/) const override {
    const auto boxes = static_cast<double>(count_);
    const double kept = std::min(boxes, static_cast<double>(per_class_ ? most_per_class_ : most_));
    const double best = std::min(boxes * static_cast<double>(classes_), static_cast<double>(most_));
    return per_class_ ? static_cast<double>(classes_) * (boxes * kept + best) : boxes * kept;
  }

  void run(const Call& call) override {
    for (TensorView* output : call.outputs)
      std::fill_n(output->as<float>(), output->elements(), 0.F);
    auto* boxes = reinterpret_cast<Box*>(call.scratch);
    for (int64_t i = 0; i < count_; ++i) boxes[i] = decode(call, i);
    auto* items = reinterpret_cast<Ranked*>(boxes + count_);
    const size_t found = per_class_ ? select_per_class(call, boxes, items)
                                    : select_by_best_class(call, boxes, items);
    *call.out(3).as<float>() = static_cast<float>(found);
  }

 private:
  static int64_t count_attribute(const Node& node, const char* name, int64_t fallback) {
    const int64_t value = node.attributes.integer(name, fallback);
    require(value >= 0 && value <= kMaxExtent, name, " is out of range");
    return value;
  }

  Box decode(const Call& call, int64_t index) const {
    const auto code = [&](int i) {
      return call.in(0).real(index * call.in(0).shape[2] + i) / scales_[i];
    };
    const auto anchor = [&](int i) { return call.in(2).real(4 * index + i); };
    return box_around(static_cast<float>(code(0) * anchor(2) + anchor(0)),
                      static_cast<float>(code(1) * anchor(3) + anchor(1)),
                      static_cast<float>(std::exp(code(2)) * anchor(2)),
                      static_cast<float>(std::exp(code(3)) * anchor(3)));
  }

  float score(const Call& call, int64_t box, int64_t label) const {
    const TensorView& scores = call.in(1);
    const int64_t index = (box + 1) * scores.shape[2] - classes_ + label;
    return scores.type == DType::f32 ? scores.as<float>()[index]
                                     : static_cast<float>(scores.real(index));
  }

  void write(const Call& call, int64_t slot, const Box* boxes, int64_t box, int64_t label) const {
    std::memcpy(call.out(0).address(4 * slot), &boxes[box], sizeof(Box));
    call.out(1).as<float>()[slot] = static_cast<float>(label);
    call.out(2).as<float>()[slot] = score(call, box, label);
  }

  size_t select_by_best_class(const Call& call, const Box* boxes, Ranked* items) const {
    size_t found = 0;
    for (int64_t box = 0; box < count_; ++box) {
      float best = score(call, box, 0);
      for (int64_t label = 1; label < classes_; ++label)
        best = std::max(best, score(call, box, label));
      if (best >= lowest_) items[found++] = {order_key(best), box};
    }
    const std::span<Ranked> kept = reference::suppress(boxes, {items, found}, overlap_, most_);
    const std::span<Ranked> labels(items + count_, static_cast<size_t>(classes_));
    const int64_t shown = std::min(classes_per_box_, classes_);
    int64_t slot = 0;
    for (const Ranked& box : kept) {
      for (int64_t label = 0; label < classes_; ++label) {
        labels[label] = {order_key(score(call, box.position, label)), label};
      }
      reference::rank_highest(labels, static_cast<size_t>(shown));
      for (int64_t i = 0; i < shown; ++i)
        write(call, slot + i, boxes, box.position, labels[i].position);
      slot += classes_per_box_;
    }
    return kept.size();
  }

  size_t select_per_class(const Call& call, const Box* boxes, Ranked* items) const {
    Ranked* best = items + count_;
    size_t total = 0;
    WorkMeter meter;
    for (int64_t label = 0; label < classes_; ++label) {
      size_t found = 0;
      for (int64_t box = 0; box < count_; ++box) {
        const float value = score(call, box, label);
        if (value >= lowest_) items[found++] = {order_key(value), box};
      }
      for (const Ranked& kept :
           reference::suppress(boxes, {items, found}, overlap_, most_per_class_)) {
        best[total++] = {kept.key, label * count_ + kept.position};
      }
      meter.add(static_cast<int64_t>(total));
      reference::rank_highest({best, total}, static_cast<size_t>(most_));
      total = std::min(total, static_cast<size_t>(most_));
    }
    for (size_t i = 0; i < total; ++i) {
      write(call, static_cast<int64_t>(i), boxes, best[i].position % count_,
            best[i].position / count_);
    }
    return total;
  }

  int64_t most_, classes_per_box_, most_per_class_, classes_;
  bool per_class_;
  float lowest_, overlap_;
  double scales_[4];
  int64_t count_ = 0;
};

constexpr OpDef kOps[] = {
    {.name = "NonMaxSuppression",
     .inputs = {2, 5},
     .attributes = "center_point_box",
     .shape_values = input_set(2),
     .data_dependent = true,
     .create = make<NonMaxSuppression>},
    {.name = "DetectionPostProcess",
     .inputs = {3, 3},
     .outputs = {4, 4},
     .attributes = "max_detections max_classes_per_detection detections_per_class num_classes "
                   "use_regular_nms nms_score_threshold nms_iou_threshold y_scale x_scale h_scale "
                   "w_scale",
     .create = make<DetectionPostProcess>},
};

}  // namespace

std::span<const OpDef> detection_ops() { return kOps; }

NonMaxSuppression::NonMaxSuppression(const Node& node)
    : centred_(node.attributes.flag("center_point_box")) {}

void NonMaxSuppression::infer(const Call& call) {
  const Shape& boxes = call.in(0).shape;
  const Shape& scores = call.in(1).shape;
  require_float(call.in(0));
  require_float(call.in(1));
  require(scores.rank() == 3 && boxes == Shape{scores[0], scores[2], 4}, "boxes ", boxes,
          " and scores ", scores, " do not fit");
  most_ = is_given(call, 2) ? std::clamp<int64_t>(call.in(2).integer(0), 0, scores[2]) : 0;
  call.set_output(0, DType::i64, {scores[0] * scores[1] * most_, 3});
}

size_t NonMaxSuppression::scratch_bytes(const Call& call) const {
  return scratch_for(call.in().shape[1], call.in().shape[1]);
}

double NonMaxSuppression::multiply_adds(const Call& call) const {
  return static_cast<double>(call.in(1).elements()) * static_cast<double>(most_);
}

float NonMaxSuppression::overlap(const Call& call) {
  return static_cast<float>(is_given(call, 3) ? call.in(3).real(0) : 0);
}

std::optional<double> NonMaxSuppression::lowest_score(const Call& call) {
  return is_given(call, 4) ? std::optional(call.in(4).real(0)) : std::nullopt;
}

void NonMaxSuppression::run(const Call& call) {
  const FloatMode mode(false);  // what multiply_adds() counts are comparisons, which keep denormals
  const TensorView& scores = call.in(1);
  const int64_t classes = scores.shape[1];
  const int64_t count = scores.shape[2];
  const float threshold = overlap(call);
  const std::optional<double> lowest = lowest_score(call);
  auto* boxes = reinterpret_cast<Box*>(call.scratch);
  auto* candidates = reinterpret_cast<Ranked*>(boxes + count);
  auto* row = call.out().as<int64_t>();
  for (int64_t batch = 0; batch < scores.shape[0]; ++batch) {
    for (int64_t i = 0; i < count; ++i)
      boxes[i] = read_box(call.in(0), batch * count + i, centred_);
    for (int64_t label = 0; label < classes; ++label) {
      size_t found = 0;
      for (int64_t i = 0; i < count; ++i) {
        const double score = scores.real((batch * classes + label) * count + i);
        if (!lowest || score > *lowest) candidates[found++] = {order_key(score), i};
      }
      for (const Ranked& kept : reference::suppress(boxes, {candidates, found}, threshold, most_)) {
        for (const int64_t value : {batch, label, kept.position}) *row++ = value;
      }
    }
  }
  call.out().shape[0] = (row - call.out().as<int64_t>()) / 3;
}

}  // namespace skiff
