#include "runtime/custom/node_context.h"

#include <algorithm>

namespace skiff {

void CustomOperand::show(DType type, const Shape& extents, bool has_rank) {
  static constexpr const char* kNoNames[] = {"", "", "", "", "", "", "", "", "", "", "", ""};
  static_assert(std::size(kNoNames) == kMaxRank);
  shape = extents;
  is_known = has_rank && type != DType::unknown &&
             std::count(shape.begin(), shape.end(), kUnknownExtent) == 0;
  info = {declared->name.c_str(),
          static_cast<skiff_type>(type),
          has_rank ? shape.rank() : -1,
          shape.begin(),
          kNoNames,
          is_known ? checked_bytes(type, shape) : 0};
  if (quantization == nullptr) return;
  info.scale_count = quantization->scales.size();
  info.scales = quantization->scales.data();
  info.zero_points = quantization->zero_points.data();
  info.quantized_axis = quantization->axis;
}

void check_custom_output(size_t index, const Tensor& declared, DType type, const Shape& shape) {
  require(element_size(type) != 0, "output ", index, " cannot have the type ",
          static_cast<int>(type));
  for (const int64_t extent : shape) {
    require(extent >= 0, "output ", index, " cannot have the negative extent ", extent);
  }
  const auto fits = [](int64_t given, int64_t wanted) {
    return given == wanted || wanted == kUnknownExtent;
  };
  require(declared.type == DType::unknown || declared.type == type, "output ", index, " is set to ",
          type, ", but the file declares ", declared.type);
  require(!declared.has_shape || std::equal(shape.begin(), shape.end(), declared.shape.begin(),
                                            declared.shape.end(), fits),
          "output ", index, " is set to ", shape, ", but the file declares ", declared.shape);
}

}  // namespace skiff
