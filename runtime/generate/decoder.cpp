#include "runtime/generate/decoder.h"

#include <algorithm>
#include <cstring>

#include "platform/limit.h"
#include "runtime/generate/adapted_model.h"
#include "runtime/session/declarations.h"

namespace skiff {
namespace {

// Enough rows that a product does not wait for its weights, and few enough to stay in cache.
constexpr int64_t kChunk = 256;

bool is_saved(Role role) {
  return role == Role::source || role == Role::source_mask || role == Role::cross_cache;
}

}  // namespace

void HeldTensor::resize(DType new_type, const Shape& new_shape) {
  const size_t size = checked_bytes(new_type, new_shape);
  if (storage.data() == nullptr || storage.size() < size) storage = Buffer(size);
  static_cast<TensorView&>(*this) = {storage.data(), new_type, new_shape};
}

void HeldTensor::fill_with_ones(DType new_type, const Shape& new_shape) {
  resize(new_type, new_shape);
  for (int64_t index = 0, count = elements(); index < count; ++index) set_real(index, 1);
}

Decoder::Decoder(std::shared_ptr<const Model> model, Options options, int64_t context,
                 Logits logits)
    : original_(std::move(model)), context_(context) {
  require_argument(context >= 0 && context <= kMaxExtent, "a context of ", context,
                   " tokens is out of range");
  const bool is_whole = logits == Logits::every_position;
  const std::shared_ptr<const Model> adapted =
      adapted_model(original_, options, is_whole ? Adaptation::whole_decoder : Adaptation::decoder);
  const Graph& graph = adapted->entry("");
  ports_ = find_ports(graph);
  if (context_ == 0) {
    const size_t cache = ports_.find(Role::cache);
    const auto largest = largest_shape(adapted->module(), options, graph[graph.inputs[cache]].name);
    const int axis = ports_.inputs[cache].axis;
    context_ = largest && axis < largest->rank() ? (*largest)[axis] : kDefaultContext;
  }

  options.starts_with_symbols = true;
  options.state.clear();
  if (ports_.has(Role::branch)) {
    options.share_threads = true;
    first_ = std::make_unique<Session>(adapted, options);
  }
  inputs_.resize(graph.inputs.size());
  double elements = 0;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Tensor& input = graph[graph.inputs[index]];
    const Port& port = ports_.inputs[index];
    if (port.role != Role::cache) continue;
    Shape& largest = options.largest_shapes[input.name] = input.shape;
    largest[port.axis] = context_;
    require_supported(largest.elements() >= 0, "the generator cannot place input ",
                      Quoted{input.name}, ": its shape ", input.shape,
                      " leaves more than the length open; give it with max_shape");
    options.state[graph[graph.outputs[port.output]].name] = input.name;
    elements += static_cast<double>(checked_bytes(DType::u8, largest));
  }
  // The session counts the caches' bytes, but only after the mask has been filled.
  if (elements > static_cast<double>(options.limits.arena_bytes)) {
    fail_at_limit("max_arena_bytes", "the caches for a context of ", context_,
                  " tokens are above the limit of ", options.limits.arena_bytes, " bytes");
  }
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Role role = ports_.inputs[index].role;
    if (role != Role::cache && !is_saved(role))
      inputs_[index].fill_with_ones(graph[graph.inputs[index]].type, {context_});
  }
  session_ = std::make_unique<Session>(adapted, options);
  latest_ = session_.get();
  resize_caches(0);

  // Exporters trace a merged decoder's branch with a past for one token, without a causal mask.
  const bool takes_one = first_ || session_->declared_input(ports_.find(Role::ids)).shape[1] == 1;
  chunk_ = takes_one ? 1 : (is_whole ? context_ : std::clamp<int64_t>(context_ - 2, 1, kChunk));
  const Shape& declared = session_->declared_output(ports_.logits).shape;
  vocabulary_ = declared.empty() ? kUnknownExtent : declared.back();
  if (!first_ && !ports_.has(Role::source) && (!is_whole || vocabulary_ < 0)) {
    compile_plans();
    const Shape planned = session_->output_layout(ports_.logits).shape;
    vocabulary_ = planned.empty() ? kUnknownExtent : planned.back();
  }
  require_supported(vocabulary_ > 0, "the generator cannot place output \"logits\": its shape ",
                    declared, " does not give the size of the vocabulary");
}

Shape Decoder::cache_shape(size_t input, int64_t length) const {
  Shape shape = session_->declared_input(input).shape;
  shape[ports_.inputs[input].axis] = length;
  return shape;
}

void Decoder::bind_inputs(Session& session, int64_t past, int64_t count) {
  const bool is_first = &session == first_.get();
  for (size_t index = 0; index < inputs_.size(); ++index) {
    TensorView view = inputs_[index];
    const Role role = ports_.inputs[index].role;
    if (role == Role::cache || (role == Role::cross_cache && is_first)) {
      if (is_first) session.set_input_shape(index, cache_shape(index, 0));
      continue;
    }
    if (role == Role::branch) {
      view.shape = {is_first ? 0 : 1};
    } else if (!is_saved(role)) {
      view.shape = Shape::filled(session.declared_input(index).shape.rank(), 1);
      view.shape.back() = role == Role::mask ? past + count : count;
    }
    for (int64_t row = 0; role == Role::positions && row < count; ++row)
      view.set_integer(row, past + row);
    session.bind_input(index, view);
  }
}

// Gives every cache that length, and fills it with zeros.
void Decoder::resize_caches(int64_t length) {
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (session_->is_state(index)) session_->set_input_shape(index, cache_shape(index, length));
  }
}

// A token's plan has to come first, since that of a chunk would serve a token too, but slowly. The
// chunk shrinks until it suits the memory budget and the model's own positions.
void Decoder::compile_plans() {
  for (;; chunk_ /= 2) {
    try {
      const int64_t past = std::min(std::max<int64_t>(chunk_, 2), context_ - chunk_);
      resize_caches(past);
      for (const int64_t count : {int64_t{1}, chunk_}) {
        bind_inputs(*session_, past, count);
        session_->prepare();
      }
      session_->truncate_caches(0);
      has_plans_ = true;
      return;
    } catch (const Error& error) {
      const bool may_help =
          error.status() == Status::invalid_argument || error.status() == Status::limit_exceeded;
      if (chunk_ == 1 || !may_help) throw;
    }
  }
}

void Decoder::set_source(const TensorView& states) {
  const size_t source = ports_.find(Role::source);
  require_argument(source != inputs_.size(), "the decoder takes no output of an encoder");
  const Tensor& declared = session_->declared_input(source);
  require_argument(states.type == declared.type && accepts(declared, states.shape),
                   "the encoder gives ", states.type, " ", states.shape, ", but the decoder takes ",
                   declared.type, " ", declared.shape);
  HeldTensor copy = inputs_[source];
  copy.resize(states.type, states.shape);
  if (const size_t mask = ports_.find(Role::source_mask); mask != inputs_.size())
    inputs_[mask].fill_with_ones(session_->declared_input(mask).type, states.shape.slice(0, 2));
  std::memcpy(copy.data, states.data, states.bytes());
  inputs_[source] = copy;
  truncate(0);
}

void Decoder::check_tokens(std::span<const Token> tokens, int64_t before) const {
  require_argument(!tokens.empty(), "the prompt is empty; it needs at least one token");
  for (const Token token : tokens) {
    require_argument(token >= 0 && token < vocabulary_, "token ", token,
                     " is out of range: the vocabulary has ", vocabulary_);
  }
  if (std::ssize(tokens) > context_ - before) {
    fail(Status::limit_exceeded, "the context is full: it holds ", before, " of ", context_,
         " tokens, and cannot take ", tokens.size(), " more; truncate it, or ask for a larger one");
  }
  const size_t source = ports_.find(Role::source);
  require_argument(source == inputs_.size() || inputs_[source].data != nullptr,
                   "the decoder needs the encoder's output: encode an input first");
}

// Has the first run write the cross-attention caches to the buffers that later runs read.
void Decoder::hold_cross_caches() {
  first_->prepare();
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Port& port = ports_.inputs[index];
    if (port.role != Role::cross_cache) continue;
    const TensorView layout = first_->output_layout(port.output);
    inputs_[index].resize(layout.type, layout.shape);
    first_->bind_output(port.output, inputs_[index].data, layout.bytes());
  }
}

void Decoder::run(std::span<const Token> tokens, const Plan::Observer& after_step) {
  check_cancel();
  const bool is_first = first_ && length_ == 0;
  latest_ = is_first ? first_.get() : session_.get();
  if (!is_first && length_ == 0 && ports_.has(Role::source) && !has_plans_) compile_plans();
  const TensorView& ids = inputs_[ports_.find(Role::ids)];
  for (int64_t row = 0; row < std::ssize(tokens); ++row) ids.set_integer(row, tokens[row]);
  bind_inputs(*latest_, length_, std::ssize(tokens));
  if (is_first) hold_cross_caches();
  latest_->run(after_step);
  if (is_first && !has_plans_) compile_plans();
  for (size_t index = 0; is_first && index < inputs_.size(); ++index) {
    if (session_->is_state(index))
      session_->set_input(index, first_->output(ports_.inputs[index].output));
  }
  length_ += std::ssize(tokens);
}

TensorView Decoder::feed(std::span<const Token> tokens, const Plan::Observer& after_step) {
  check_tokens(tokens, length_);
  original_->check_file();
  const int64_t before = length_;
  try {
    while (!tokens.empty()) {
      const size_t count = first_ && length_ == 0
                               ? tokens.size()
                               : std::min(tokens.size(), static_cast<size_t>(chunk_));
      run(tokens.first(count), after_step);
      tokens = tokens.subspan(count);
    }
    TensorView logits = latest_->output(ports_.logits);
    require_supported(is_float(logits.type) && logits.elements() > 0 && logits.rank() > 0 &&
                          logits.shape.back() == vocabulary_,
                      "the generator cannot place output \"logits\": it is ", logits.type, " ",
                      logits.shape);
    logits.shape = {logits.elements() / vocabulary_, vocabulary_};
    return logits;
  } catch (...) {
    truncate(before);
    throw;
  }
}

void Decoder::truncate(int64_t length) {
  if (length >= length_) return;
  session_->truncate_caches(length);
  length_ = length;
}

void Decoder::cancel() {
  is_cancelled_ = true;
  session_->cancel();
  if (first_) first_->cancel();
}

void Decoder::check_cancel() const {
  if (is_cancelled_) fail(Status::cancelled, "the generator was cancelled");
}

// The length; the rank, extents and elements of each tensor of the source; the session's state.
size_t Decoder::save(std::byte* to) const {
  size_t size = 0;
  const auto write = [&](const void* from, size_t bytes) {
    if (to != nullptr && bytes != 0) std::memcpy(to + size, from, bytes);
    size += bytes;
  };
  write(&length_, sizeof length_);
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (!is_saved(ports_.inputs[index].role)) continue;
    const HeldTensor& tensor = inputs_[index];
    const int64_t rank = tensor.rank();
    write(&rank, sizeof rank);
    write(tensor.shape.begin(), static_cast<size_t>(rank) * sizeof(int64_t));
    if (rank != 0) write(tensor.data, tensor.bytes());
  }
  if (to != nullptr) session_->save_state(to + size);
  return size + session_->saved_state_bytes();
}

void Decoder::restore(std::span<const std::byte> saved, int64_t most_tokens) {
  const auto expect = [](bool condition) {
    require_argument(condition, "this is not a saved state of a generator of this model");
  };
  const auto take = [&](size_t bytes) {
    expect(bytes <= saved.size());
    return std::exchange(saved, saved.subspan(bytes)).data();
  };
  const auto number = [&] {
    int64_t value = 0;
    std::memcpy(&value, take(sizeof value), sizeof value);
    expect(value >= 0 && value <= kMaxExtent);
    return value;
  };
  const int64_t length = number();
  expect(length <= most_tokens);
  std::vector<HeldTensor> restored = inputs_;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    if (!is_saved(ports_.inputs[index].role)) continue;
    const Tensor& declared = session_->declared_input(index);
    Shape shape;
    for (int64_t rank = number(); rank > 0; --rank) shape.push_back(number());
    restored[index] = {};
    if (shape.empty()) continue;
    expect(accepts(declared, shape));
    const std::byte* elements = take(checked_bytes(declared.type, shape));
    restored[index].resize(declared.type, shape);
    std::memcpy(restored[index].data, elements, restored[index].bytes());
  }
  session_->restore_state(saved);
  inputs_ = std::move(restored);
  length_ = length;
}

}  // namespace skiff
