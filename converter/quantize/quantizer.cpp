#include "converter/quantize/quantizer.h"

#include <algorithm>
#include <cmath>

#include "converter/quantize/weights.h"
#include "runtime/format/writer.h"
#include "runtime/ops/elementwise.h"
#include "runtime/ops/quantization.h"
#include "runtime/ops/registry.h"
#include "runtime/passes/specialize.h"

namespace skiff {
namespace {

std::vector<bool> nodes_named(const Graph& graph, const std::vector<std::string>& patterns) {
  std::vector<bool> named;
  for (const Node& node : graph.nodes) named.push_back(matches_any(patterns, {&node.name, 1}));
  return named;
}

bool is_quantized(const Graph& graph) {
  const auto quantizes = [](const Node& node) {
    return has_trait(node, kQuantizes) ||
           std::any_of(node.attributes.begin(), node.attributes.end(), [](const Attribute& each) {
             return each.graph && is_quantized(*each.graph);
           });
  };
  return std::any_of(graph.tensors.begin(), graph.tensors.end(),
                     [](const Tensor& each) { return bool{each.quantization}; }) ||
         std::any_of(graph.nodes.begin(), graph.nodes.end(), quantizes);
}

// A session checks the sample.
Graph specialize_for(const Graph& graph, const Sample& sample,
                     const std::shared_ptr<const Model>& model, const Options& options) {
  Session session(model, options);
  sample.feed(session);
  const std::vector<OwnedTensor> tensors = sample.load();
  Example example;
  for (size_t index = 0; index < session.input_count(); ++index) {
    example.inputs.push_back(
        {*session.input_shape(index), index < tensors.size() ? tensors[index].data : nullptr});
  }
  return specialize(graph, example, options);
}

}  // namespace

void require_quantizable(const Graph& graph, const QuantizeOptions& how) {
  require_argument(how.block_size > 0 && how.block_size % 16 == 0,
                   "the block size must be a multiple of 16");
  require_argument(!is_quantized(graph),
                   "the model is already quantized; start from its float original");
  require_nodes(graph, how.keep_float);
}

uint64_t file_bytes(const Module& module) {
  uint64_t bytes = 0;
  for (const Blob& part : file_parts(module)) bytes += part.size;
  return bytes;
}

// Writes quantized nodes into a copy of the float graph. A tensor with an integer form keeps its id
// for the float one, and an Identity converts whichever of the two is not computed.
class Quantizer::Writer {
 public:
  Writer(const Quantizer& quantizer, Graph& graph) : quantizer_(quantizer), graph_(graph) {}

  GraphBuilder& builder() { return graph_; }

  // Writes node `index` in its quantized form, and gives its results to `outputs`.
  void write(size_t index, const std::vector<TensorId>& outputs) {
    const FloatGraph& model = quantizer_.model_;
    Node node = model.graph.nodes[index];
    graph_.begin_node(node.name, node.policy);
    if (quantizer_.chosen_[index])
      at_node(node, [&] { quantize_weights(node, model.layers.at(index)); });
    if (!quantizer_.regions_.in_integers[index]) {
      node.outputs = outputs;
      return graph_.add(std::move(node));
    }
    const std::vector<TensorId>& inputs = model.graph.nodes[index].inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (model.is_activation(inputs[i])) node.inputs[i] = integer_form(inputs[i]);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      node.outputs[i] = integers_[outputs[i]] = integer_tensor(node.outputs[i]);
      graph_.assign(outputs[i], node.outputs[i]);
    }
    graph_.add(std::move(node));
  }

  // After all nodes, when only branches still read these matrices.
  void write_branches() {
    const QuantizeOptions& how = quantizer_.how_;
    std::vector<TensorId> ids, small;
    std::vector<bool> in_blocks;
    for (const Matrix& matrix : quantizer_.matrices_) {
      if (matrix.readers_in_branches == 0 || matches_any(how.keep_float, matrix.readers)) continue;
      graph_.begin_node(matrix.readers.back());
      ids.push_back(matrix.id);
      in_blocks.push_back(matrix.is_multiplied && suits_blocks(matrix.id, matrix.channel_axis));
      small.push_back(
          as_argument(graph_, small_form(matrix.id, matrix.channel_axis, in_blocks.back())));
    }
    edit_readers(graph_.graph(), ids, [&](GraphBuilder& body, Node& reader, size_t index) {
      if (in_blocks[index]) read_in_blocks(reader, static_cast<size_t>(how.block_size));
      if (quantizes_input(reader)) reader.inputs[0] = once_quantized(body, reader.input(0));
    });
    for (size_t index = 0; index < ids.size(); ++index) {
      redirect(graph_.graph(), ids[index], small[index]);
    }
  }

 private:
  // Products that share an input share its quantized form, and can then be joined.
  static TensorId once_quantized(GraphBuilder& body, TensorId x) {
    const std::vector<Node>& nodes = body.graph().nodes;
    const auto found = std::find_if(nodes.begin(), nodes.end(), [&](const Node& node) {
      return node.op == "DynamicQuantize" && node.input(0) == x;
    });
    return found != nodes.end() ? found[1].output() : dynamically_quantized(body, x);
  }

  const Quantization& range_of(TensorId id) const {
    return quantizer_.ranges_.at(quantizer_.regions_.range_source[id]).parameters;
  }

  TensorId integer_tensor(TensorId original) {
    const TensorId id = graph_.tensor(graph_[original].name + "/int8");
    graph_[id].type = DType::i8;
    graph_[id].quantization = range_of(original);
    return id;
  }

  TensorId integer_form(TensorId id) {
    if (!integers_.contains(id)) graph_.assign(integers_[id] = integer_tensor(id), id);
    return integers_[id];
  }

  // Weight scales with which the bias, counted in steps of the sum, stays well within 32 bits.
  std::vector<float> scales_for_bias(const Node& node) {
    if (node.input(kBiasInput) == kAbsent) return {};
    const LoadedConstant bias(graph_[node.input(kBiasInput)]);
    std::vector<float> scales;
    for (int64_t i = 0; i < bias.elements(); ++i) {
      scales.push_back(
          static_cast<float>(std::abs(bias.real(i)) / range_of(node.input(0)).scales[0] * 0x1p-29));
    }
    return scales;
  }

  void quantize_weights(Node& node, const Layer& layer) {
    const QuantizeOptions& how = quantizer_.how_;
    TensorId& weights = node.inputs[layer.weights_input];
    const bool is_product = node.op == "MatMul";
    if (how.mode == QuantizeMode::static_int8 && node.op != "Gather") {
      weights = int8_weights(graph_, weights, layer.channel_axis, scales_for_bias(node));
      return;
    }
    const bool in_blocks =
        (is_product || is_tied(weights)) && suits_blocks(weights, layer.channel_axis);
    weights = small_form(weights, layer.channel_axis, in_blocks);
    if (in_blocks) read_in_blocks(node, static_cast<size_t>(how.block_size));
    if (quantizes_input(node)) {
      const TensorId x = node.input(0);
      if (!integers_.contains(x)) integers_[x] = dynamically_quantized(graph_, x);
      node.inputs[0] = integers_[x];
    }
  }

  bool is_tied(TensorId id) const {
    return std::any_of(
        quantizer_.matrices_.begin(), quantizer_.matrices_.end(),
        [&](const Matrix& each) { return each.id == id && each.is_table && each.is_multiplied; });
  }

  bool suits_blocks(TensorId weights, int channel_axis) {
    return quantizer_.how_.mode == QuantizeMode::int4_weights &&
           graph_[weights].shape[1 - channel_axis] % quantizer_.how_.block_size == 0;
  }

  bool quantizes_input(const Node& node) const {
    return quantizer_.how_.mode == QuantizeMode::dynamic_int8 && node.op == "MatMul" &&
           !node.attributes.flag("transpose_a");
  }

  TensorId small_form(TensorId weights, int channel_axis, bool in_blocks) {
    const QuantizeOptions& how = quantizer_.how_;
    const auto [entry, is_new] = small_.try_emplace({weights, channel_axis, in_blocks});
    if (!is_new) return entry->second;
    if (how.mode == QuantizeMode::float16_weights)
      return entry->second = float16_weights(graph_, weights);
    if (!in_blocks) return entry->second = int8_weights(graph_, weights, channel_axis, {});
    require_within_float16(graph_[weights]);
    // Nothing is measured here, and a tied embedding is usually the matrix that loses most.
    const int bits = is_tied(weights) ? 8 : 4;
    const BlockMatrix rounded =
        round_in_blocks(LoadedMatrix(graph_[weights], channel_axis),
                        static_cast<size_t>(how.block_size), bits, nullptr, ThreadPool());
    return entry->second = block_weights(graph_, weights, rounded);
  }

  const Quantizer& quantizer_;
  GraphBuilder graph_;
  std::map<TensorId, TensorId> integers_;
  std::map<std::tuple<TensorId, int, bool>, TensorId> small_;
};

Quantizer::Quantizer(const Module& module, Options options, QuantizeOptions how,
                     const std::vector<Sample>& samples, const Progress& progress)
    : options_(measuring_options(std::move(options))), how_(std::move(how)) {
  require_argument(!samples.empty(), "there are no samples");

  Options plainly = options_;
  plainly.optimize = false;
  plainly.kernels = "reference";
  const auto source = std::make_shared<const Model>(module, plainly);
  const Graph& entry = source->entry(options_.entry);
  require_quantizable(entry, how_);
  module_ = source->module();
  entry_ = static_cast<size_t>(&entry - source->module().entries.data());
  // Nothing checks a dead node, so its facts would be whatever the file states.
  Graph live = entry;
  drop_unused(live, options_.limits);
  if (how_.mode != QuantizeMode::static_int8) matrices_ = share_matrices(live, options_.limits);
  Graph facts = specialize_for(live, samples[0], source, plainly);
  model_ = fold_layers(std::move(live), std::move(facts));

  const std::vector<bool> kept_in_float = nodes_named(model_.graph, how_.keep_float);
  choose_layers(kept_in_float);
  const bool is_static = how_.mode == QuantizeMode::static_int8;
  regions_ =
      find_regions(model_, is_static ? chosen_ : std::vector<bool>(chosen_.size()), kept_in_float);
  Graph observed = model_.graph;
  observed.outputs = range_sources(regions_);
  if (observed.outputs.empty()) return;
  Session session = observe(std::move(observed));
  ranges_ = calibrate(session, model_, regions_, samples, how_.ranges, progress);
}

void Quantizer::choose_layers(const std::vector<bool>& kept_in_float) {
  chosen_.resize(model_.graph.nodes.size());
  for (const auto& [index, layer] : model_.layers) {
    const Node& node = model_.graph.nodes[index];
    const bool any_size = how_.mode == QuantizeMode::float16_weights ||
                          (how_.mode == QuantizeMode::static_int8 && node.op != "Gather");
    chosen_[index] = !kept_in_float[index] &&
                     (any_size || model_.graph[node.input(layer.weights_input)].shape.elements() >=
                                      kLeastWeights);
  }
}

size_t Quantizer::layer_count() const {
  size_t count = model_.layers.size();
  for (const Matrix& matrix : matrices_) count += matrix.readers_in_branches;
  return count;
}

size_t Quantizer::quantized_layer_count() const {
  auto count = static_cast<size_t>(std::count(chosen_.begin(), chosen_.end(), true));
  for (const Matrix& matrix : matrices_) {
    if (!matches_any(how_.keep_float, matrix.readers)) count += matrix.readers_in_branches;
  }
  return count;
}

Module Quantizer::module_with(Graph graph) const {
  drop_unused(graph, options_.limits);
  Module module = module_;
  module.entries[entry_] = std::move(graph);
  return module;
}

// The model's own outputs follow the observed ones, since its state may name them.
Session Quantizer::observe(Graph graph) const {
  graph.outputs.insert(graph.outputs.end(), model_.graph.outputs.begin(),
                       model_.graph.outputs.end());
  return {std::make_shared<const Model>(module_with(std::move(graph)), options_), options_};
}

Module Quantizer::result() const {
  Graph graph = model_.graph;
  graph.nodes.clear();
  Writer writer(*this, graph);
  for (size_t index = 0; index < chosen_.size(); ++index)
    writer.write(index, model_.graph.nodes[index].outputs);
  writer.write_branches();
  return module_with(std::move(graph));
}

// Beside each layer of the float graph runs its quantized form, on the same float input.
std::vector<LayerLoss> Quantizer::layer_losses(std::span<const Sample> samples,
                                               const Progress& progress) const {
  Graph graph = model_.graph;
  graph.outputs.clear();
  Writer writer(*this, graph);
  GraphBuilder& builder = writer.builder();
  std::vector<LayerLoss> losses;
  for (size_t index = 0; index < chosen_.size(); ++index) {
    if (!chosen_[index]) continue;
    const Node& node = model_.graph.nodes[index];
    const TensorId rounded = builder.tensor();
    writer.write(index, {rounded});
    TensorId exact = node.output();
    if (const auto found = ranges_.find(exact); found != ranges_.end()) {
      exact = builder.clamp(exact, found->second.useful.low, found->second.useful.high);
    }
    for (const TensorId id : {exact, builder.binary("sub", rounded, exact)}) {
      graph.outputs.push_back(builder.reduce("sum_square", id, {}, false));
    }
    losses.push_back({node.name, node.op.str()});
  }
  if (losses.empty()) return losses;
  Session session = observe(std::move(graph));
  for (size_t done = 0; done < samples.size(); ++done) {
    samples[done].feed(session);
    session.run();
    for (size_t i = 0; i < losses.size(); ++i) {
      if (session.output(2 * i).data == nullptr) continue;
      losses[i].signal += session.output(2 * i).real(0);
      losses[i].noise += session.output(2 * i + 1).real(0);
    }
    if (progress) progress("measuring layers", done + 1, samples.size());
  }
  const auto share = [](const LayerLoss& loss) {
    const double ratio = loss.noise / loss.signal;
    return std::isnan(ratio) ? 0 : ratio;
  };
  std::stable_sort(losses.begin(), losses.end(),
                   [&](const LayerLoss& a, const LayerLoss& b) { return share(a) > share(b); });
  return losses;
}

}  // namespace skiff
