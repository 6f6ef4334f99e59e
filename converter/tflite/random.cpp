// Operators that draw random numbers.
#include "converter/tflite/node.h"

namespace skiff::tflite {
namespace {

// Two seeds of 0 mean that there is none.
Attributes with_type_and_seed(const TfliteNode& node, Attributes attributes) {
  const auto& options = node.options<fb::RandomOptions>();
  attributes.set({"to", node.output_type()});
  if (options.seed() != 0 || options.seed2() != 0) {
    attributes.set({"seed", Key{}.with(options.seed(), options.seed2()).low});
  }
  return attributes;
}

void random(TfliteNode& node) {
  node.emit("Random", {node.input()}, with_type_and_seed(node, {{"distribution", node.variant()}}));
}

void multinomial(TfliteNode& node) {
  node.emit("Multinomial", {node.input(0), node.input(1)}, with_type_and_seed(node, {}));
}

constexpr Handler kHandlers[] = {
    {"MULTINOMIAL", multinomial},
    {"RANDOM_STANDARD_NORMAL", random, "normal"},
    {"RANDOM_UNIFORM", random, "uniform"},
};

}  // namespace

std::span<const Handler> random_handlers() { return kHandlers; }

}  // namespace skiff::tflite
