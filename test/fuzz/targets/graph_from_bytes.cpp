#include <algorithm>
#include <cmath>

#include "kernels/elementwise.h"
#include "kernels/padding.h"
#include "kernels/reference/reduction.h"
#include "kernels/resize_axis.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/specialize.h"
#include "test/fuzz/targets/targets.h"

namespace skiff::fuzz {
namespace {

constexpr int64_t kExtremeIntegers[] = {
    INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, int64_t{1} << 31, int64_t{1} << 32, 1 << 30, 65536,
    255,       13,        -13,       -2};
constexpr double kReals[] = {1,     0.5,  2,      0,        -1,        3.5, 1e-3,
                             1e-40, 1e30, -1e300, INFINITY, -INFINITY, NAN};
constexpr DType kTypes[] = {DType::f32,     DType::i64, DType::i32, DType::u8,  DType::i8,
                            DType::boolean, DType::f16, DType::f64, DType::i16, DType::u16,
                            DType::u32,     DType::u64, DType::bf16};

// The attributes that are no integers. Any that is missing here is still tried with every kind.
constexpr char kRealAttributes[] =
    "alpha beta epsilon momentum scale softcap p cubic_coeff_a extrapolation_value "
    "nms_score_threshold nms_iou_threshold y_scale x_scale h_scale w_scale clip";
constexpr char kListAttributes[] =
    "strides dilations pads kernel order axes output_extents output_padding";
constexpr char kTypeWords[] = "float32 int64 int32 uint8 int8 bool float16 float64 int16 uint64";
struct WordAttribute {
  std::string_view names;
  std::string_view words;
};
constexpr WordAttribute kWordAttributes[] = {
    {"kind activation", kUnaryWords},
    {"kind", kBinaryWords},
    {"kind", kReduceWords},
    {"kind", "max min average lp standard rms"},
    {"mode", kPadModeWords},
    {"mode", kResizeModeWords},
    {"mode", "DCR CRD"},
    {"coordinate_transformation_mode", kResizeCoordinateWords},
    {"nearest_mode", kNearestRoundingWords},
    {"keep_aspect_ratio_policy", "stretch not_larger not_smaller"},
    {"pad_mode", "explicit same_upper same_lower"},
    {"padding_mode", "zeros border reflection"},
    {"data_layout out_layout", "N*C NC* NHWC CWN"},
    {"kernel_layout", "O*I I*O OI* *IO"},
    {"layout kv_layout", "BHSD BSHD"},
    {"reduction", "none add mul max min sum mean"},
    {"direction", "forward reverse bidirectional"},
    {"equation", "ij,jk->ik ...ii->...i ...,... ij-> a...b->b...a bij,bij->b"},
    {"to out_type", kTypeWords},
};

class Generator {
 public:
  Generator(const Blob& bytes, const Options& options) : bytes_(bytes), options_(options) {}

  Graph generate() {
    constexpr size_t kMostNodes = 5;
    constexpr int kAttempts = 64;
    static const std::vector<const OpDef*> ops = all_ops();
    while (next_ < bytes_.size && graph_.nodes.size() < kMostNodes) {
      // The operators with most fast kernels and passes get a larger share.
      const OpDef def =
          one_in(3) ? op_def(word("Conv ConvTranspose MatMul Pool Binary Unary Transpose Reduce"))
                    : *ops[below(ops.size())];
      for (int attempt = 0; attempt < kAttempts && next_ < bytes_.size && !def.internal;
           ++attempt) {
        if (try_node(def)) break;
      }
    }
    return graph_;
  }

 private:
  size_t below(size_t count) {
    return next_ < bytes_.size ? static_cast<size_t>(bytes_.data[next_++]) % count : 0;
  }
  // Never true once the bytes have run out.
  bool one_in(size_t count) { return below(count) == count - 1; }
  template <class T, size_t kCount>
  T one_of(const T (&values)[kCount]) {
    return values[below(kCount)];
  }
  std::string_view word(std::string_view words) {
    const auto count = static_cast<size_t>(std::count(words.begin(), words.end(), ' ')) + 1;
    return word_at(words, static_cast<int>(below(count)));
  }
  int64_t integer() {
    constexpr int64_t kUsual[] = {1, 0, 2, 1, 0, 3, -1, 4};
    return one_in(8) ? one_of(kExtremeIntegers) : one_of(kUsual);
  }

  // Mostly of the extents of `like`, since operands have to fit each other.
  Shape shape_near(const Shape& like) {
    constexpr int64_t kExtents[] = {1, 2, 3, 4, 1, 2, 5, 8, 17, 0};
    switch (below(8)) {
      case 0:
      case 1: return like;
      case 2: return {};
      case 3:
        return like.slice(std::max(like.rank() - 1 - static_cast<int>(below(2)), 0), like.rank());
      default: break;
    }
    Shape shape =
        Shape::filled(one_in(2) && !like.empty() ? like.rank() : 1 + static_cast<int>(below(5)), 1);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      shape[axis] = axis < like.rank() && one_in(2) ? like[axis] : one_of(kExtents);
    }
    return shape;
  }

  TensorId constant(GraphBuilder& graph, DType type, const Shape& shape) {
    const Buffer bytes(checked_bytes(type, shape));
    const TensorView view{bytes.data(), type, shape};
    constexpr int64_t kDistinct = 8;
    const int64_t distinct = one_in(2) ? 1 : kDistinct;
    for (int64_t i = 0; i < view.elements(); ++i) {
      if (is_float(type)) {
        view.set_real(i, i < distinct ? one_of(kReals) : view.real(i - distinct));
      } else {
        view.set_integer(i, i < distinct ? integer() : view.integer(i - distinct));
      }
    }
    return graph.constant(type, shape, Constant(bytes));
  }

  void perhaps_quantize(Tensor& tensor) {
    if ((tensor.type != DType::i8 && tensor.type != DType::u8) || one_in(3)) return;
    constexpr float kScales[] = {0.1F, 1, 0.003F, 1e-30F, 1e30F};
    tensor.quantization = {{one_of(kScales)}, {static_cast<int32_t>(below(3) * 63)}};
  }

  TensorId operand(GraphBuilder& graph, const OpDef& def, size_t index, const Tensor& first) {
    if (index >= def.inputs.required && def.inputs.most != kAnyNumber && one_in(3)) return kAbsent;
    if (!results_.empty() && one_in(index == 0 ? 2 : 8)) return results_[below(results_.size())];
    if (contains(def.shape_values, index)) {
      const int64_t lengths[] = {1, first.shape.rank(), int64_t{2} * first.shape.rank(), 2};
      return constant(graph, one_in(5) ? DType::f32 : DType::i64, {one_of(lengths)});
    }
    DType type = first.type;
    if (one_in(3)) type = one_in(2) ? kTypes[below(5)] : one_of(kTypes);
    Shape shape = shape_near(first.shape);
    if (checked_bytes(type, shape) > 1 << 16) shape = {};
    const bool is_input = index == 0 ? !one_in(8) : one_in(4);
    const TensorId id = is_input ? graph.input(text("x", graph.graph().inputs.size()), type, shape)
                                 : constant(graph, type, shape);
    perhaps_quantize(graph[id]);
    return id;
  }

  Attribute attribute(std::string_view name, int rank) {
    if (one_in(32))
      return one_in(2) ? Attribute(name, one_of(kReals))
                       : Attribute(name, word("none nearest linear"));
    std::vector<std::string_view> lists;
    for (const WordAttribute& known : kWordAttributes) {
      if (word_index(known.names, name) >= 0) lists.push_back(known.words);
    }
    if (!lists.empty()) return {name, word(lists[below(lists.size())])};
    if (word_index(kRealAttributes, name) >= 0) return {name, one_of(kReals)};
    const size_t spatial = static_cast<size_t>(std::max(rank - 2, 1));
    const size_t lengths[] = {1, spatial, 2 * spatial, static_cast<size_t>(rank)};
    std::vector<int64_t> values(word_index(kListAttributes, name) >= 0 ? one_of(lengths) : 1);
    for (int64_t& value : values) value = integer();
    return {name, values};
  }

  Node make_node(GraphBuilder& graph, const OpDef& def) {
    const auto count_in = [&](Arity arity) {
      return arity.required + below(std::min(arity.most - arity.required, size_t{6}) + 1);
    };
    Node node{text("node ", graph_.nodes.size()), std::string(def.name)};
    Tensor first{.type = DType::f32};
    if (one_in(2)) first.shape = {1, 4, 4, 4};
    for (size_t index = 0, count = count_in(def.inputs); index < count; ++index) {
      const TensorId id = operand(graph, def, index, first);
      node.inputs.push_back(id);
      if (index == 0 && id != kAbsent) first = graph[id].has_shape ? graph[id] : facts_[id];
    }
    for (size_t count = count_in(def.outputs); count > 0; --count) {
      node.outputs.push_back(graph.tensor());
      if (!first.quantization || one_in(4)) continue;
      graph[node.outputs.back()].type = first.type;
      perhaps_quantize(graph[node.outputs.back()]);
    }
    const auto names =
        static_cast<int>(std::count(def.attributes.begin(), def.attributes.end(), ' ')) + 1;
    for (int index = 0; index < names && !def.attributes.empty(); ++index) {
      const std::string_view name = word_at(def.attributes, index);
      if (one_in(names > 4 && name != "kernel" ? 4 : 2))
        node.attributes.set(attribute(name, first.shape.rank()));
    }
    return node;
  }

  bool try_node(const OpDef& def) {
    Graph trial = graph_;
    try {
      GraphBuilder graph(trial);
      const Node node = make_node(graph, def);
      graph.add(node);
      // What the node reads may stop being an output, so that the passes can fuse the two.
      if (!one_in(4)) std::erase(trial.outputs, node.input(0));
      trial.outputs.insert(trial.outputs.end(), node.outputs.begin(), node.outputs.end());
      check_graph(trial, options_.limits);
      Example example;
      for (const TensorId id : trial.inputs) example.inputs.push_back({trial[id].shape});
      Graph known = specialize(trial, example, options_);
      if (known.symbols->failure) return false;
      for (Tensor& tensor : known.tensors) {
        if (tensor.is_dynamic()) tensor.shape = known.symbols->example(tensor.shape);
      }
      facts_ = std::move(known);
      for (const TensorId id : node.outputs) facts_[id].quantization = trial[id].quantization;
      results_.insert(results_.end(), node.outputs.begin(), node.outputs.end());
    } catch (const Error& error) {
      if (error.status() == Status::internal) throw;
      return false;
    }
    graph_ = std::move(trial);
    return true;
  }

  const Blob& bytes_;
  const Options& options_;
  size_t next_ = 0;
  Graph graph_;
  Graph facts_;
  std::vector<TensorId> results_;
};

}  // namespace

Graph graph_from(const Blob& bytes, const Options& options) {
  return Generator(bytes, options).generate();
}

}  // namespace skiff::fuzz
