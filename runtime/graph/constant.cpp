#include "runtime/graph/constant.h"

#include <atomic>

#include "platform/error.h"
#include "platform/file.h"

namespace skiff {

struct Constant::State {
  Blob stored;
  std::vector<Constant> sources;
  Compute compute;
  int steps = 0;  // recipes that one load() follows
  Key digest;
  mutable std::atomic<bool> is_checked = false;
  mutable std::atomic<DType> finite_as = DType::unknown;
};

Constant::Constant(Blob bytes, Key digest)
    : state_(new State{std::move(bytes), {}, {}, 0, digest}) {}

Constant Constant::derive(Key method, std::vector<Constant> sources, Compute compute) {
  Constant result;
  int steps = 1;
  for (const Constant& source : sources) {
    method = method.with(source.key());
    result.transient_ = result.transient_ || source.transient_;
    steps += source.state_->steps;
  }
  result.key_ = method;
  result.state_.reset(new State{{}, std::move(sources), std::move(compute), steps});
  // Recipes that share sources would otherwise cost time exponential in their depth.
  constexpr int kLongestRecipe = 24;
  if (steps > kLongestRecipe) result.state_ = Constant(result.load()).state_;
  return result;
}

Blob Constant::load() const {
  if (is_stored()) return state_->stored;
  std::vector<Blob> sources;
  sources.reserve(state_->sources.size());
  for (const Constant& source : state_->sources) sources.push_back(source.load());
  return state_->compute(sources);
}

const Constant::State& Constant::state() const {
  if (!state_) fail(Status::internal, "a value that only the run knows was taken for a constant");
  return *state_;
}

bool Constant::is_stored() const { return !state().compute; }

Key Constant::key() const {
  if (key_ != Key{}) return key_;
  return has_digest() ? state_->digest : Key::of_bytes(state_->stored.data, state_->stored.size);
}

bool Constant::has_digest() const { return state().digest != Key{}; }

void Constant::check_digest() const {
  if (!has_digest() || state_->is_checked) return;
  const Blob& bytes = state_->stored;
  require(Key::of_bytes(bytes.data, bytes.size) == state_->digest,
          "the .ms file is damaged: a constant does not match its digest");
  drop_pages(bytes);
  state_->is_checked = true;
}

void Constant::mark_finite(DType type) const { state().finite_as = type; }

bool Constant::is_marked_finite(DType type) const { return state().finite_as == type; }

Constant Constant::named(Key key) const {
  Constant result = *this;
  result.key_ = key;
  return result;
}

Constant Constant::transient(bool value) const {
  Constant result = *this;
  result.transient_ = value;
  return result;
}

void Constant::drop_source_pages() const {
  drop_pages(state_->stored);
  for (const Constant& source : state_->sources) source.drop_source_pages();
}

Blob aligned_for(Blob bytes, size_t element_size) {
  if (bytes.data != nullptr && is_aligned(bytes.data, element_size)) return bytes;
  return Blob::copy_of(bytes.data, bytes.size);
}

}  // namespace skiff
