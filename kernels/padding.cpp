#include "kernels/padding.h"

#include <algorithm>
#include <cstring>

#include "kernels/strided_copy.h"
#include "platform/error.h"

namespace skiff {
namespace {

// The position in [0, length) that is repeated at `position`, which is outside.
int64_t repeated_position(PadMode mode, int64_t position, int64_t length) {
  if (mode == PadMode::edge || length == 1) return position < 0 ? 0 : length - 1;
  const int64_t period =
      mode == PadMode::wrap ? length : 2 * (mode == PadMode::reflect ? length - 1 : length);
  const int64_t phase = (position % period + period) % period;
  if (phase < length) return phase;
  return mode == PadMode::reflect ? period - phase : period - 1 - phase;
}

}  // namespace

struct Padding::Filler {
  const std::byte* value;
  size_t size;
  bool is_one_byte = std::equal(value + 1, value + size, value);

  void operator()(std::byte* to, int64_t bytes) const {
    if (bytes == 0) return;
    if (is_one_byte) {
      std::memset(to, static_cast<int>(*value), static_cast<size_t>(bytes));
    } else {
      fill_elements(to, value, size, static_cast<size_t>(bytes) / size);
    }
  }
};

Padding::Padding(PadMode mode, DType type, const Shape& shape, const Shape& before,
                 const Shape& after)
    : mode_(mode), element_size_(element_size(type)), from_strides_(shape.strides()) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const int64_t length = shape[axis];
    require(std::min(before[axis], after[axis]) >= -kMaxExtent &&
                std::max(before[axis], after[axis]) <= kMaxExtent &&
                length + before[axis] + after[axis] >= 0,
            "pads ", before, " and ", after, " do not fit shape ", shape);
    const int64_t begin = std::clamp<int64_t>(-before[axis], 0, length);
    output_.push_back(length + before[axis] + after[axis]);
    before_.push_back(std::max<int64_t>(before[axis], 0));
    kept_.push_back(std::clamp(length + after[axis], begin, length) - begin);
    require(mode == PadMode::constant || kept_[axis] > 0 || output_[axis] == 0, "axis ", axis,
            " has no elements to repeat");
    from_strides_[axis] *= static_cast<int64_t>(element_size_);
    if (kept_[axis] > 0) first_byte_ += begin * from_strides_[axis];
    if (before[axis] != 0 || after[axis] != 0) last_padded_ = axis;
  }
  checked_bytes(type, output_);
  to_strides_ = output_.strides();
  for (int64_t& stride : to_strides_) stride *= static_cast<int64_t>(element_size_);
}

void Padding::run(const void* from, const void* value, void* to) const {
  if (output_.empty()) {
    std::memcpy(to, from, element_size_);
  } else if (kept_.elements() == 0) {
    fill_elements(to, value, element_size_, static_cast<size_t>(output_.elements()));
  } else {
    write(0, static_cast<const std::byte*>(from) + first_byte_,
          {static_cast<const std::byte*>(value), element_size_}, static_cast<std::byte*>(to));
  }
}

int Padding::slice_rank() const {
  constexpr int64_t kEnough = 64, kLongRow = 1024;
  int rank = 0;
  // Short rows are written many at once.
  const auto can_cut = [&](int axis) {
    return axis + 1 < last_padded_ || (axis < last_padded_ && to_strides_[axis] >= kLongRow);
  };
  while (can_cut(rank) && output_.product(0, rank) < kEnough) ++rank;
  return kept_.elements() != 0 ? rank : 0;
}

size_t Padding::slices() const { return static_cast<size_t>(output_.product(0, slice_rank())); }

void Padding::run_slices(const void* from, const void* value, void* to, size_t first,
                         size_t last) const {
  const int rank = slice_rank();
  if (rank == 0) return run(from, value, to);
  const Filler filler{static_cast<const std::byte*>(value), element_size_};
  const int64_t bytes = to_strides_[rank - 1];
  Shape position = Shape::filled(rank, 0);
  const Shape extents = output_.slice(0, rank);
  for (int axis = 0; axis < rank; ++axis)
    position[axis] = static_cast<int64_t>(first) / extents.product(axis + 1, rank) % extents[axis];
  for (size_t slice = first; slice < last; ++slice, advance(position, extents)) {
    int64_t source = first_byte_;
    bool is_filled = false;
    for (int axis = 0; axis < rank; ++axis) {
      int64_t at = position[axis] - before_[axis];
      if (at < 0 || at >= kept_[axis]) {
        is_filled = mode_ == PadMode::constant;
        at = is_filled ? 0 : repeated_position(mode_, at, kept_[axis]);
      }
      source += at * from_strides_[axis];
    }
    std::byte* const target = static_cast<std::byte*>(to) + static_cast<int64_t>(slice) * bytes;
    if (is_filled) {
      filler(target, bytes);
    } else {
      write(rank, static_cast<const std::byte*>(from) + source, filler, target);
    }
  }
}

void Padding::write(int axis, const std::byte* from, const Filler& filler, std::byte* to) const {
  if (axis == last_padded_) return write_rows(1, from, filler, to);
  const int64_t stride = to_strides_[axis];
  const int64_t before = before_[axis];
  const int64_t kept = kept_[axis];
  const int64_t end = output_[axis] - before;
  std::byte* inside = to + before * stride;
  if (mode_ == PadMode::constant) filler(to, before * stride);
  if (axis + 1 == last_padded_) {
    constexpr int64_t kCachedBytes = 8 << 10;
    const int64_t band = kCachedBytes / stride + 1;
    for (int64_t i = 0; i < kept; i += band)
      write_rows(std::min(band, kept - i), from + i * from_strides_[axis], filler,
                 inside + i * stride);
  } else {
    for (int64_t i = 0; i < kept; ++i) {
      write(axis + 1, from + i * from_strides_[axis], filler, inside + i * stride);
    }
  }
  if (mode_ == PadMode::constant) return filler(inside + kept * stride, (end - kept) * stride);
  // The inside is already padded along the later axes, so corners need no case of their own.
  const auto repeat = [&](int64_t i) {
    std::memcpy(inside + i * stride, inside + repeated_position(mode_, i, kept) * stride,
                static_cast<size_t>(stride));
  };
  for (int64_t i = -before; i < 0; ++i) repeat(i);
  for (int64_t i = kept; i < end; ++i) repeat(i);
}

// Rows may be short, so each step is done for all of them.
void Padding::write_rows(int64_t rows, const std::byte* from, const Filler& filler,
                         std::byte* to) const {
  const int axis = last_padded_;
  const int64_t stride = to_strides_[axis], pitch = stride * output_[axis];
  const int64_t before = before_[axis], kept = kept_[axis], end = output_[axis] - before;
  std::byte* inside = to + before * stride;
  if (mode_ == PadMode::constant && rows > 1) {
    filler(to, rows * pitch);
  } else if (mode_ == PadMode::constant) {
    filler(to, before * stride);
    filler(inside + kept * stride, (end - kept) * stride);
  }
  copy_rows(rows, kept * stride, from, axis > 0 ? from_strides_[axis - 1] : 0, inside, pitch);
  if (mode_ == PadMode::constant) return;
  const auto repeat = [&](int64_t i) {
    copy_rows(rows, stride, inside + repeated_position(mode_, i, kept) * stride, pitch,
              inside + i * stride, pitch);
  };
  for (int64_t i = -before; i < 0; ++i) repeat(i);
  for (int64_t i = kept; i < end; ++i) repeat(i);
}

void fill_elements(void* to, const void* value, size_t element_size, size_t count) {
  if (count == 0) return;
  auto* bytes = static_cast<std::byte*>(to);
  std::memcpy(bytes, value, element_size);
  for (size_t done = element_size, total = count * element_size; done < total;) {
    const size_t more = std::min(done, total - done);
    std::memcpy(bytes + done, bytes, more);
    done += more;
  }
}

}  // namespace skiff
