#include "runtime/schedule/row_kernel.h"

#include <algorithm>

namespace skiff {

namespace {

int64_t height_of(const TensorView& tensor) { return tensor.shape.product(1, tensor.rank() - 2); }

}  // namespace

Rows rows_of_image(const TensorView& tensor, int64_t image) {
  const int64_t row = tensor.shape.product(std::max(tensor.rank() - 2, 1), tensor.rank());
  const size_t row_bytes = static_cast<size_t>(row) * element_size(tensor.type);
  return {tensor.as<std::byte>() + static_cast<size_t>(image * height_of(tensor)) * row_bytes,
          row_bytes};
}

RowRange RowKernel::rows_read(size_t input, RowRange band) const {
  const WindowAxis& axis = *rows_of(input);
  return {std::clamp<int64_t>(axis.source(band.first, 0), 0, axis.input),
          std::clamp<int64_t>(axis.source(band.last - 1, axis.kernel - 1) + 1, 0, axis.input)};
}

Rows RowKernel::image_rows(const Call& call, size_t input, int64_t image) const {
  if (!call.has_input(input) || call.in(input).data == nullptr) return {};
  return image_rows(call.in(input), input, call.out(), image);
}

Rows RowKernel::image_rows(const TensorView& tensor, size_t input, const TensorView& output,
                           int64_t image) const {
  const bool has_images = tensor.rank() == output.rank() && tensor.shape[0] == output.shape[0];
  return rows_of(input) != nullptr || has_images ? rows_of_image(tensor, image)
                                                 : Rows{tensor.as<std::byte>()};
}

size_t RowKernel::scratch_bytes(const Call& call) const {
  const auto each = static_cast<int64_t>(align_up(row_scratch_bytes(height_of(call.out()))));
  return checked_size(checked_multiply(each, call.pool->threads_for(work_)));
}

void RowKernel::run(const Call& call) {
  const int64_t height = height_of(call.out());
  const int64_t granule = row_granule();
  const auto bands = static_cast<size_t>((height + granule - 1) / granule);
  const size_t scratch = align_up(row_scratch_bytes(height));
  const auto run_range = [&](size_t begin, size_t end, size_t part) {
    while (begin < end) {
      const auto image = static_cast<int64_t>(begin / bands);
      const size_t first = begin % bands;
      const size_t last = std::min(bands, first + end - begin);
      Rows inputs[kMostInputs];
      for (size_t index = 0; index < call.inputs.size(); ++index) {
        inputs[index] = image_rows(call, index, image);
      }
      run_rows({inputs, rows_of_image(call.out(), image), static_cast<int64_t>(first) * granule,
                std::min(static_cast<int64_t>(last) * granule, height),
                call.scratch + part * scratch});
      begin += last - first;
    }
  };
  call.pool->for_ranges(static_cast<size_t>(call.out().shape[0]) * bands, work_, run_range);
}

}  // namespace skiff
