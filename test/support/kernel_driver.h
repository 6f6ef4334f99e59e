// Drives one candidate's kernel through changing extents, beside a fresh reference operator.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "platform/cpu.h"
#include "runtime/ops/integer.h"
#include "runtime/ops/registry.h"
#include "runtime/schedule/choice.h"
#include "runtime/schedule/streaming.h"
#include "test/support/quantized_graph.h"

namespace skiff::testing {

// The extents that change. In a shape, N, H and W stand for them.
struct Extents {
  int64_t n, h, w;
};
constexpr int64_t N = -1, H = -2, W = -3;

inline Shape resolved(Shape shape, Extents e) {
  for (int64_t& extent : shape) extent = extent < 0 ? Shape{e.w, e.h, e.n}[3 + extent] : extent;
  return shape;
}

using Values = std::map<TensorId, Array>;

// One node, or the members of one chain.
class Case : public QuantizedGraph {
 public:
  explicit Case(unsigned seed) : QuantizedGraph(seed, DType::f32) {}

  TensorId varying(std::function<Array(Extents)> make) {
    const TensorId id = tensor();
    makers_[id] = std::move(make);
    return id;
  }
  TensorId varying(const Shape& shape, DType type = DType::f32) {
    return varying([=, this](Extents e) { return any(type, resolved(shape, e)); });
  }
  // An input of the shape of its node's output.
  TensorId residual(DType type = DType::f32) {
    const TensorId id = tensor();
    (*this)[id].type = type;
    return id;
  }
  TensorId fixed(const Shape& shape) { return weights(random.array(shape, -0.5, 0.5)); }
  TensorId maybe(TensorId id) { return random.chance() ? id : kAbsent; }
  std::string_view pick(std::string_view words) {
    const int64_t last = std::count(words.begin(), words.end(), ' ');
    return word_at(words, static_cast<int>(random.between(0, last)));
  }

  // All tensors at these extents. The reference kernels run only if `computes`.
  Values evaluate(Extents e, bool computes) {
    Values values;
    for (const auto& [id, make] : makers_) values[id] = make(e);
    const ThreadPool pool;
    const RunControl control;
    for (const Node& node : graph().nodes) {
      Node known = node;
      for (TensorId& id : known.inputs) {
        if (id != kAbsent && (*this)[id].is_constant())
          values[id] = Array::copy_of(LoadedConstant((*this)[id]));
        if (!values.contains(id)) id = kAbsent;
      }
      OwnedCall probe(known, pool, &control), call(node, pool, &control);
      bind_inputs(probe, known, values);
      op_def(node.op).create(known)->infer(probe);
      for (const TensorId id : node.inputs) {
        if (id != kAbsent && !values.contains(id))
          values[id] = any((*this)[id].type, probe.out().shape);
      }
      bind_inputs(call, node, values);
      const std::unique_ptr<Operator> reference = op_def(node.op).create(node);
      reference->infer(call);
      for (size_t index = 0; index < node.outputs.size(); ++index) {
        TensorView& out = call.out(index);
        out = values[node.outputs[index]] = Array(out.type, out.shape);
      }
      if (!computes) continue;
      reference->reshape(call);
      const Buffer scratch(reference->scratch_bytes(call));
      call.scratch = scratch.data();
      reference->run(call);
    }
    return values;
  }

  static void bind_inputs(OwnedCall& call, const Node& node, const Values& values) {
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (call.has_input(index)) call.views[index] = values.at(node.inputs[index]);
    }
  }

  Options options;
  double tolerance = 3e-5;   // for floats, as a share of the largest, or of 1
  bool may_decline = false;  // else the kernel has to take every shape
  Extents largest{2, 14, 30};
  int threads = static_cast<int>(random.between(1, 3));

 private:
  Array any(DType type, const Shape& shape) {
    return is_byte(type) ? bytes(type, shape) : random.array(shape, -1, 1, type);
  }

  std::map<TensorId, std::function<Array(Extents)>> makers_;
};

inline Attributes scales(Case& c, std::initializer_list<std::string_view> prefixes, DType type,
                         Attributes attributes = {}) {
  for (const std::string_view prefix : prefixes)
    ByteScale{type, c.random.real(0.04, 0.06), c.random.between(5, 90)}.write(attributes, prefix);
  return attributes;
}

inline TensorId integer_linear(Case& c, std::string_view op, TensorId x, const Shape& weights,
                               TensorId residual, const Attributes& attributes) {
  const Shape channels{weights[0]};
  return c.op(op,
              {x, c.weights(c.bytes(DType::i8, weights)), kAbsent, residual,
               c.weights(c.random.array(channels, 2e-5, 6e-5, DType::f64)),
               c.weights(Array(DType::i8, channels)), kAbsent, c.scalar(3, DType::i8)},
              scales(c, {"", "b_", "sum_"}, DType::i8, attributes));
}

// A candidate's kernel, driven as a plan drives it.
class Driver {
 public:
  Driver(Case& c, const Candidate& candidate, Isa isa, Extents example)
      : case_(c),
        candidate_(candidate),
        on_xnnpack_(candidate.source == Candidate::Source::xnnpack),
        pool_(c.threads),
        options_(c.options) {
    options_.kernels =
        candidate.op == "Stream" ? c.pick("skiff winograd2 int8_winograd") : candidate.name;
    const Values values = c.evaluate(example, false);
    graph_ = c.graph();
    graph_.symbols = std::make_shared<Symbols>(0);
    for (const auto& [id, value] : values) {
      graph_[id].type = value.type;
      graph_[id].shape = value.shape;
    }
    if (candidate.op == "Stream") {
      const Policy own{Policy::heuristic | kPreferOwnKernels};
      const PlanContext context{options_, own, weights_, pool_, control_};
      graph_ = ChainFinder(graph_, context, 0)
                   .chained({{{0, graph_.nodes.size() - 1}}, c.random.chance()});
    }
    op_ = op_def(node().op).create(node());
    call_.emplace(node(), pool_, &control_);
    call_->symbols = graph_.symbols.get();
    infer(values);
    const KernelRequest request{graph_, node(), *op_, *call_,   options_,
                                {},     isa,    true, weights_, held_};
    if (candidate.fit(request) != Fit::no) kernel_ = candidate.create(request);
  }

  bool fits() const { return kernel_ != nullptr; }

  // Returns the bytes of scratch, or nothing where the kernel declines.
  std::optional<size_t> expect_as_reference(Extents e) {
    SCOPED_TRACE(text("at ", Shape{e.n, e.h, e.w}));
    return run_on(case_.evaluate(e, true));
  }

  std::optional<size_t> run_on(const Values& values) {
    Call& call = *call_;
    infer(values);
    if (!kernel_->takes(call)) {
      // XNNPACK keeps its pads, which change only with "same" at a stride.
      const bool pads_change = on_xnnpack_ && node().attributes.has("pad_mode") &&
                               node().attributes.integer("strides") > 1;
      EXPECT_TRUE(case_.may_decline || pads_change);
      return {};
    }
    kernel_->reshape(call);
    const size_t scratch_bytes = kernel_->scratch_bytes(call);

    std::vector<Array> storage;
    const auto garbage = [&](size_t bytes) {
      storage.emplace_back(DType::u8, Shape{static_cast<int64_t>(bytes)});
      return static_cast<std::byte*>(std::memset(storage.back().data, 0xff, bytes));
    };
    call.scratch = garbage(align_up(scratch_bytes));
    for (size_t index = 0; index < call.inputs.size(); ++index) {
      if (!call.has_input(index)) continue;
      const Array& value = values.at(node().inputs[index]);
      void*& data = call.inputs[index]->data = value.data;
      if (on_xnnpack_) data = std::memcpy(garbage(value.bytes() + kSlack), data, value.bytes());
      if (contains(candidate_.packs, index) && graph_[node().inputs[index]].is_constant())
        data = nullptr;
    }
    for (TensorView* output : call.outputs) output->data = garbage(output->bytes());
    kernel_->run(call);
    for (size_t index = 0; index < call.outputs.size(); ++index)
      expect_near(call.out(index), values.at(node().outputs[index]));
    return scratch_bytes;
  }

 private:
  const Node& node() const { return graph_.nodes[0]; }

  // Only inputs that decide shapes have data. A chain's output shape is the plan's to set.
  void infer(const Values& values) {
    Case::bind_inputs(*call_, node(), values);
    for (size_t index = 0; index < node().inputs.size(); ++index) {
      if (!contains(op_def(node().op).shape_values, index)) call_->views[index].data = nullptr;
    }
    op_->infer(*call_);
    call_->out().shape = values.at(node().output()).shape;
  }

  void expect_near(const TensorView& actual, const Array& expected) const {
    if (is_float(actual.type)) {
      // A sum of a few terms may be near 0.
      double largest = 1, error = 0;
      for (int64_t index = 0; index < actual.elements(); ++index) {
        const double got = actual.real(index), wanted = expected.real(index);
        if (!std::isfinite(wanted)) {
          EXPECT_TRUE(std::isnan(wanted) ? std::isnan(got) : got == wanted)
              << got << " for " << wanted << " at " << index;
          continue;
        }
        const double difference = std::abs(got - wanted);
        largest = std::max(largest, std::abs(wanted));
        if (difference > error || std::isnan(difference)) error = difference;
      }
      EXPECT_LE(error, case_.tolerance * largest);
      return;
    }
    // XNNPACK rounds in its own way, and a residual's scale can widen that step to two.
    for (int64_t index = 0; index < actual.elements(); ++index)
      ASSERT_NEAR(actual.real(index), expected.real(index), on_xnnpack_ ? 2 : 0) << index;
  }

  Case& case_;
  const Candidate& candidate_;
  bool on_xnnpack_;
  ThreadPool pool_;
  RunControl control_;
  Options options_;
  WeightStore weights_{options_.limits};
  std::vector<Blob> held_;
  Graph graph_;
  std::unique_ptr<Operator> op_;
  std::optional<OwnedCall> call_;
  std::unique_ptr<Kernel> kernel_;
};

// Passes work out the attributes of these. StridedAttention has the kernel of Attention.
inline bool can_be_tested(const Candidate& candidate) {
  return candidate.op != "StridedAttention" && candidate.op != "CacheMatMul" &&
         candidate.op != "Rotate";
}

inline const Candidate& candidate_named(std::string_view name) {
  const auto& all = all_candidates();
  return **std::find_if(all.begin(), all.end(), [&](const Candidate* candidate) {
    return candidate->name == name && candidate->source != Candidate::Source::xnnpack;
  });
}

}  // namespace skiff::testing
