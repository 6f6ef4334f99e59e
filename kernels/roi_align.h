// RoiAlign of float32. The mean of a cell's bilinear samples is separable, so the weights that
// fall on one row or column are summed first, and each pixel is read once for a cell.
#pragma once

#include "kernels/reference/sampling.h"
#include "kernels/sampling.h"

namespace skiff {

size_t roi_scratch_bytes(const reference::RoiSampling& sampling, const Shape& x, const Shape& y);

// As reference::roi_align, for the rows of cells [begin, end), counted through all boxes.
void align_rois(const SamplingKernels& kernels, const reference::RoiSampling& sampling,
                const TensorView& x, const TensorView& boxes, const TensorView& images,
                const TensorView& y, int64_t begin, int64_t end, std::byte* scratch);

}  // namespace skiff
