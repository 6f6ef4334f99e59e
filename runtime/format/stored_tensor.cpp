#include "runtime/format/stored_tensor.h"

#include <algorithm>
#include <cmath>

namespace skiff {
namespace {

// The affine map that spreads [low, high], widened to hold zero, over all values of the type.
void add_range(Quantization& quantization, DType type, double low, double high) {
  require(low <= high && std::isfinite(high - low), "its range from ", low, " to ", high,
          " is not an interval");
  const int bits = 8 * static_cast<int>(std::min<size_t>(element_size(type), 4));
  const double steps = std::ldexp(1, bits) - 1;
  const double lowest = is_unsigned(type) ? 0 : -std::ldexp(1, bits - 1);
  low = std::min(low, 0.0);
  high = std::max(high, 0.0);
  const double scale = high > low ? (high - low) / steps : 1;
  const double zero_point = lowest + std::round(-low / scale);
  quantization.scales.push_back(static_cast<float>(scale));
  quantization.zero_points.push_back(static_cast<int32_t>(std::min<double>(zero_point, INT32_MAX)));
}

Quantization read_quantization(Container& file, const fb::QuantizationDef& stored,
                               const Tensor& tensor) {
  Quantization quantization;
  quantization.scales = file.list<float>(stored.scale());
  if (quantization) {
    for (const int64_t zero_point : file.list<int64_t>(stored.zero_point())) {
      require(zero_point >= INT32_MIN && zero_point <= INT32_MAX, "its zero point ", zero_point,
              " is out of range for ", tensor.type);
      quantization.zero_points.push_back(static_cast<int32_t>(zero_point));
    }
    std::vector<int32_t>& zero_points = quantization.zero_points;
    if (zero_points.size() <= 1) {
      zero_points.assign(quantization.scales.size(),
                         int32_t{zero_points.empty() ? 0 : zero_points[0]});
    }
  } else {
    const std::vector<float> lows = file.list<float>(stored.min());
    const std::vector<float> highs = file.list<float>(stored.max());
    require(lows.size() == highs.size(), "its quantization has ", lows.size(), " minima but ",
            highs.size(), " maxima");
    for (size_t i = 0; i < lows.size(); ++i)
      add_range(quantization, tensor.type, lows[i], highs[i]);
  }
  if (!quantization) return {};
  quantization.axis = stored.dimension() + (stored.dimension() < 0 ? tensor.shape.rank() : 0);
  return quantization;
}

// From [N, ceil(C / 4), H, W, 4] to [N, C, H, W].
Blob unpack_channels(Container& file, const Blob& packed, const Tensor& tensor) {
  constexpr size_t kLanes = 4;
  const size_t bytes = tensor.bytes();
  const size_t size = element_size(tensor.type);
  const auto channels = static_cast<size_t>(tensor.shape[1]);
  const size_t padded = align_up(channels, kLanes);
  const uint64_t expected = bytes == 0 ? 0 : uint64_t{bytes / channels} * padded;
  require(packed.size == expected, "it holds ", packed.size, " bytes, but ", tensor.type, " ",
          tensor.shape, " takes ", expected, " in NC4HW4");
  file.charge(bytes);
  const Buffer plain(bytes);
  const auto pixels = static_cast<size_t>(tensor.shape.product(2, 4));
  for (size_t index = 0; index < bytes / size; ++index) {
    const size_t plane = index / pixels;
    const size_t lane = plane / channels * padded + plane % channels;
    const size_t source = (lane / kLanes * pixels + index % pixels) * kLanes + lane % kLanes;
    std::memcpy(plain.data() + index * size, packed.data + source * size, size);
  }
  return plain;
}

void read_shape(Container& file, const fb::TensorDef& stored, Tensor& tensor) {
  tensor.shape = file.shape(stored.dims());
  tensor.has_shape = file.is_original() ? !tensor.shape.empty() : stored.dims() != nullptr;
  for (const int64_t extent : tensor.shape) {
    require(extent >= (file.is_original() ? 0 : kUnknownExtent), "shape ", tensor.shape,
            " has a negative extent");
  }
  for (uint32_t index = 0; index < length_of(stored.dimNames()); ++index) {
    const fb::DimensionName& named = *stored.dimNames()->Get(index);
    require(named.axis() >= 0 && named.axis() < tensor.shape.rank(), "it names axis ", named.axis(),
            " of shape ", tensor.shape);
    tensor.extent_names.resize(static_cast<size_t>(tensor.shape.rank()));
    tensor.extent_names[static_cast<size_t>(named.axis())] = file.string(named.name());
  }
}

void read_value(Container& file, const fb::TensorDef& stored, Tensor& tensor) {
  Constant value = file.value_of(stored);
  const bool has_no_elements = std::count(tensor.shape.begin(), tensor.shape.end(), 0) != 0;
  if (!value || (value.load().size == 0 && !has_no_elements)) return;
  if (!tensor.has_shape) tensor.shape = {1};
  tensor.has_shape = true;
  if (tensor.type == DType::unknown && file.is_original()) tensor.type = DType::f32;
  require(tensor.type != DType::unknown, "a constant needs an element type");
  if (stored.format() == fb::Format::NC4HW4 && tensor.shape.rank() == 4) {
    value.check_digest();
    value = Constant(unpack_channels(file, value.load(), tensor));
  }
  tensor.value = std::move(value);
}

}  // namespace

Tensor read_tensor(Container& file, const fb::TensorDef& stored, bool is_written) {
  Tensor tensor;
  tensor.name = file.string(stored.name());
  tensor.type = static_cast<DType>(stored.dataType());
  require_supported(tensor.type == DType::unknown || element_size(tensor.type) != 0,
                    "its data type ", static_cast<int>(stored.dataType()), " is unknown");
  const fb::Format format = stored.format();
  require_supported(
      format == fb::Format::NCHW || format == fb::Format::NHWC || format == fb::Format::NC4HW4,
      "its format ", static_cast<int>(format), " is unknown");
  read_shape(file, stored, tensor);
  if (!is_written) read_value(file, stored, tensor);
  if (!tensor.is_constant()) tensor.recorded_offset = std::max(stored.offset(), -1);
  // On a float tensor, a range only records what training saw.
  if (stored.quantization() != nullptr && is_integer(tensor.type)) {
    tensor.quantization = read_quantization(file, *stored.quantization(), tensor);
  }
  return tensor;
}

}  // namespace skiff
