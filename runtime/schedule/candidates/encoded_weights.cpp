#include "runtime/schedule/candidates/encoded_weights.h"

#include "kernels/strided_copy.h"

namespace skiff {
namespace {

// A matrix of the weights' layout, as [N, ...].
struct ByColumns : LoadedConstant {
  ByColumns(const Tensor& tensor, bool already) : LoadedConstant(tensor) {
    if (already) return;
    const Buffer transposed(bytes());
    shape = {shape[1], shape[0]};
    StridedCopy(shape, {1, shape[0]}, shape.strides(), type).run(data, transposed.data());
    storage = transposed;
    data = transposed.data();
  }
};

}  // namespace

EncodedMatrix packed_encoded_weights(const KernelRequest& request, size_t input, bool by_columns) {
  const Graph& graph = request.graph;
  const Encoding& encoding = request.input(input).encoding;
  const auto pack = [&] {
    const Tensor& values = graph[encoding.values];
    const TensorId nibbles = values.encoding.nibbles;
    const bool has_nibbles = nibbles != kAbsent && by_columns && values.shape[1] % 8 == 0;
    const ByColumns stored(has_nibbles ? graph[nibbles] : values, by_columns);
    std::optional<ByColumns> scales, zero_points;
    if (encoding.scales != kAbsent) scales.emplace(graph[encoding.scales], by_columns);
    if (encoding.zero_points != kAbsent)
      zero_points.emplace(graph[encoding.zero_points], by_columns);
    return pack_encoded({{stored.data, values.type, by_columns ? values.shape : stored.shape},
                         has_nibbles,
                         scales ? &*scales : nullptr,
                         zero_points ? &*zero_points : nullptr},
                        encoded_columns(request.isa), *request.call.pool,
                        [&](size_t bytes) { return request.weights.allocate(bytes); });
  };
  return encoded_matrix(request
                            .pack(Key{}.with("encoded", by_columns),
                                  {encoding.values, encoding.scales, encoding.zero_points}, pack)
                            .data);
}

}  // namespace skiff
