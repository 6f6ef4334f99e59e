// The operators that make complex tensors, and those that make real ones of them.
#include "converter/tflite/node.h"

namespace skiff::tflite {
namespace {

TensorId input_part(TfliteNode& node, Part part) {
  require(is_complex(node.stored_input()), "its input is not complex");
  return node.scope().tensor(node.input_index(0), part);
}

// Over the last two axes, each cut or padded to its length. Audio models have a single row.
void rfft_2d(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const Shape lengths = node.constant_input(1).integers();
  require(
      lengths.rank() == 2 && !is_complex(node.stored_input()) && is_complex(node.stored_output()),
      "it takes a real tensor and two lengths, and gives a complex tensor");
  TensorId x = graph.unsqueeze(node.input(), {-1});
  x = graph.op("DFT", {x, graph.integer(lengths[1]), graph.integer(-2)}, {{"onesided", true}});
  x = lengths[0] == 1 ? graph.slice(x, -3, 0, 1)
                      : graph.op("DFT", {x, graph.integer(lengths[0]), graph.integer(-3)});
  for (const Part part : {Part::real, Part::imaginary}) {
    const auto position = static_cast<int64_t>(part);
    graph.op_into({node.scope().tensor(node.output_index(), part)}, "Squeeze",
                  {graph.slice(x, -1, position, position + 1), node.list({-1})});
  }
}

template <Part kPart>
void part_of(TfliteNode& node) {
  node.emit("Identity", {input_part(node, kPart)});
}

void magnitude(TfliteNode& node) {
  GraphBuilder& graph = node.graph();
  const TensorId sum = graph.binary("add", graph.unary("square", input_part(node, Part::real)),
                                    graph.unary("square", input_part(node, Part::imaginary)));
  node.emit("Unary", {sum}, {{"kind", "sqrt"}});
}

constexpr Handler kHandlers[] = {
    {"RFFT2D", rfft_2d, "", Handler::complex},
    {"REAL", part_of<Part::real>, "", Handler::complex},
    {"IMAG", part_of<Part::imaginary>, "", Handler::complex},
    {"COMPLEX_ABS", magnitude, "", Handler::complex},
};

}  // namespace

std::span<const Handler> spectral_handlers() { return kHandlers; }

}  // namespace skiff::tflite
