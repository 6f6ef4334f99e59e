#include "converter/quantize/decoder_feeds.h"

#include <algorithm>
#include <random>

#include "runtime/generate/sampler.h"

namespace skiff {
namespace {

// Many short sequences show more kinds of text than a few long ones.
constexpr size_t kUsualLength = 128, kLeastLength = 8;
// Enough that writing does not wait for the weights.
constexpr size_t kBatch = 32;
constexpr int64_t kMadeUpSourceLength = 64;

// The least likely tokens together would soon derail a small model.
constexpr float kTopP = 0.97F;

int batch_axis(const Shape& cache) { return cache.rank() == 5 ? 1 : 0; }

}  // namespace

DecoderFeeds::DecoderFeeds(std::shared_ptr<const Model> model, Options options)
    : model_(std::move(model)), options_(std::move(options)) {
  const Graph& graph = model_->entry(options_.entry);
  ports_ = find_ports(graph);
  const Tensor& ids = graph[graph.inputs[ports_.find(Role::ids)]];
  require_supported(ids.shape[0] <= 1 && ids.shape[1] == kUnknownExtent, "input ", Quoted{ids.name},
                    " is fixed at ", ids.shape);
  const Decoder decoder(model_, options_, kLeastLength, Decoder::Logits::every_position);
  vocabulary_ = decoder.vocabulary();
  for (size_t index = 0; index < ports_.inputs.size(); ++index) {
    inputs_.push_back(decoder.session().declared_input(index));
  }
  find_length();
}

// Nothing in a graph states how many positions it has, but a run beyond them fails.
void DecoderFeeds::find_length() {
  length_ = kLeastLength;
  if (has_source()) return;
  for (length_ = kUsualLength;; length_ /= 2) {
    try {
      Session session(model_, options_);
      sample(Tokens(length_)).feed(session);
      return session.run();
    } catch (const Error& error) {
      if (length_ == kLeastLength || error.status() == Status::unsupported) throw;
    }
  }
}

OwnedTensor DecoderFeeds::input(size_t index, std::span<const Token> tokens, int64_t batch,
                                int64_t past) const {
  const Tensor& declared = inputs_[index];
  const Port& port = ports_.inputs[index];
  const int64_t count = std::ssize(tokens) / batch;
  const auto filled = [&](const Shape& shape, const auto& value_at) {
    OwnedTensor tensor(declared.type, shape);
    for (int64_t i = 0, end = tensor.elements(); i < end; ++i) {
      tensor.set_real(i, static_cast<double>(value_at(i)));
    }
    return tensor;
  };
  const auto one = [](int64_t) { return 1; };
  const auto source_shape = [&] {
    Shape shape = inputs_[ports_.find(Role::source)].shape;
    if (shape[1] == kUnknownExtent) shape[1] = kMadeUpSourceLength;
    require_argument(shape[2] != kUnknownExtent, "the model leaves the width of the encoder's ",
                     "output open; give real inputs with --input or --calibration");
    return shape;
  };
  std::minstd_rand random;
  Shape shape = declared.shape;
  switch (port.role) {
    case Role::ids:
      return filled({batch, count}, [&](int64_t i) { return tokens[static_cast<size_t>(i)]; });
    case Role::mask: return filled({batch, past + count}, one);
    case Role::positions:
      return filled(shape.rank() == 1 ? Shape{count} : Shape{batch, count},
                    [&](int64_t i) { return past + i % count; });
    case Role::branch: return filled({1}, [&](int64_t) { return past != 0; });
    case Role::source:
      return filled(source_shape(),
                    [&](int64_t) { return static_cast<double>(random() % 4096) / 4096 - 0.5; });
    case Role::source_mask: return filled(source_shape().slice(0, 2), one);
    case Role::cache:
    case Role::cross_cache: break;
  }
  shape[batch_axis(shape)] = batch;
  shape[port.axis] = 0;
  return {declared.type, shape};
}

Sample DecoderFeeds::sample(const Tokens& tokens) const {
  std::vector<OwnedTensor> tensors;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    tensors.push_back(input(index, tokens, 1, 0));
  }
  return {text("with ", tokens.size(), " tokens"), [tensors] { return tensors; }};
}

std::vector<Tokens> DecoderFeeds::write(size_t count, const Progress& progress) const {
  try {
    return write_in_batches(count, progress);
  } catch (const Error&) {
    // Some exports take only one sequence, whether or not their shapes say so.
    Decoder decoder(model_, options_, static_cast<int64_t>(length_));
    const auto step = [&](std::span<const Token> latest, int64_t past) {
      decoder.truncate(past);
      return decoder.feed(latest);
    };
    return draw(count, 1, step, progress);
  }
}

std::vector<Tokens> DecoderFeeds::write_in_batches(size_t count, const Progress& progress) const {
  const Graph& graph = model_->entry(options_.entry);
  const size_t batches = (count + kBatch - 1) / kBatch, batch = (count + batches - 1) / batches;
  const auto rows = static_cast<int64_t>(batch);
  Options options = options_;
  options.starts_with_symbols = true;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Port& port = ports_.inputs[index];
    if (port.role != Role::cache) continue;
    options.state[graph[graph.outputs[port.output]].name] = inputs_[index].name;
    Shape& largest = options.largest_shapes[inputs_[index].name];
    largest = input(index, {}, rows, 0).shape;
    largest[port.axis] = static_cast<int64_t>(length_);
  }
  Session session(model_, options);
  const auto step = [&](std::span<const Token> latest, int64_t past) {
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (past == 0 || !session.is_state(index))
        session.set_input(index, input(index, latest, rows, past));
    }
    session.run();
    return session.output(ports_.logits);
  };
  return draw(count, batch, step, progress);
}

std::vector<Tokens> DecoderFeeds::draw(size_t count, size_t batch, Step step,
                                       const Progress& progress) const {
  std::mt19937_64 random(options_.seed.value_or(0));
  std::vector<float> scores(static_cast<size_t>(vocabulary_));
  Sampler sampler(scores.size());
  std::vector<Tokens> sequences;
  Tokens latest(batch);
  const size_t steps = (count + batch - 1) / batch * (length_ - 1);
  for (size_t done = 0; done < steps; ++done) {
    const auto past = static_cast<int64_t>(done % (length_ - 1));
    for (size_t row = 0; past == 0 && row < batch; ++row) {
      latest[row] = static_cast<Token>(random() % scores.size());
      sequences.push_back({latest[row]});
    }
    const TensorView logits = step(latest, past);
    require_supported(logits.elements() == std::ssize(latest) * vocabulary_,
                      "output \"logits\" is ", logits.shape, " for ", batch, " tokens");
    for (size_t row = 0; row < batch; ++row) {
      convert_elements(logits.type, logits.address(static_cast<int64_t>(row) * vocabulary_),
                       DType::f32, scores.data(), scores.size());
      latest[row] =
          sampler.pick(scores.data(), {}, {.temperature = 1, .top_p = kTopP, .seed = random()});
      sequences[sequences.size() - batch + row].push_back(latest[row]);
    }
    if (progress) progress("writing text", done + 1, steps);
  }
  sequences.resize(count);
  return sequences;
}

}  // namespace skiff
