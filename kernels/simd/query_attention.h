// A single query, as in decoding, waits for memory. It reads K and V once, as they are stored, for
// all heads of its group. AttentionKernels describes these functions.
#pragma once

#include "kernels/attention.h"

namespace skiff::SKIFF_ISA {

int64_t span_floats(const AttentionHead& head);
int64_t span_scratch_floats(const AttentionHead& head);
void attend_span(const AttentionHead& head, const AttentionData& data, int64_t query, int64_t span,
                 float* results, float* scratch);
void merge_spans(const AttentionHead& head, const AttentionData& data, int64_t query,
                 float* results);

}  // namespace skiff::SKIFF_ISA
