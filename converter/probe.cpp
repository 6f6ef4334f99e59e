#include "converter/probe.h"

#include <algorithm>
#include <map>

#include "converter/inputs/owned_tensor.h"

namespace skiff {
namespace {

constexpr int64_t kMostGuessedValues = 4096;

struct Guess {
  int64_t batch;
  int64_t other;
};

Shape guess_shape(const Tensor& declared, Guess guess, std::map<std::string, int64_t>& by_name) {
  Shape shape = declared.shape;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] != kUnknownExtent) continue;
    shape[axis] = axis == 0 ? guess.batch : guess.other;
    if (declared.extent_names.empty()) continue;
    const std::string& name = declared.extent_names[static_cast<size_t>(axis)];
    if (!name.empty()) shape[axis] = by_name.emplace(name, shape[axis]).first->second;
  }
  return shape;
}

// Ones are valid as counts, extents, scales and most indices.
void set_input_to_ones(Session& session, size_t index) {
  const OwnedTensor ones(session.declared_input(index).type, *session.input_shape(index));
  for (int64_t i = 0, count = ones.elements(); i < count; ++i) ones.set_integer(i, 1);
  session.set_input(index, ones);
}

}  // namespace

bool prepare_with_guesses(Session& session, const std::vector<bool>& has_value) {
  if (session.plan() != nullptr) return true;
  std::vector<bool> open;
  for (size_t index = 0; index < session.input_count(); ++index) {
    open.push_back(session.input_shape(index) == nullptr && !session.is_state(index));
    if (open.back() && !session.declared_input(index).has_shape) return false;
  }
  // Where nothing is guessed, a failure is the model's or the caller's.
  bool guessing = std::count(open.begin(), open.end(), true) != 0;
  for (const Guess guess : {Guess{1, 64}, {1, 224}, {1, 1}, {1, 512}, {2, 2}}) {
    try {
      std::map<std::string, int64_t> by_name;
      for (size_t index = 0; index < session.input_count(); ++index) {
        if ((index < has_value.size() && has_value[index]) || session.is_state(index)) continue;
        const Shape shape = open[index] ? guess_shape(session.declared_input(index), guess, by_name)
                                        : *session.input_shape(index);
        session.set_input_shape(index, shape);
        // Which values decide shapes shows only in the attempt.
        if (shape.elements() <= kMostGuessedValues) set_input_to_ones(session, index);
      }
      session.prepare();
      return true;
    } catch (const Error& error) {
      for (size_t index = 0; index < open.size(); ++index) {
        const bool given = index < has_value.size() && has_value[index];
        guessing =
            guessing || (session.decides_shapes(index) && !given && !session.is_state(index));
      }
      if (!guessing || error.status() == Status::unsupported) throw;
    }
  }
  return false;
}

}  // namespace skiff
