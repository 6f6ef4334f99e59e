#include "runtime/ops/channels.h"

#include <algorithm>
#include <cstring>

#include "runtime/ops/elementwise.h"

namespace skiff {
namespace {

constexpr size_t kFieldsOfRun = 5;

constexpr OpDef kOps[] = {
    {.name = "Channels",
     .traits = kMapsChannels,
     .inputs = {1, kAnyNumber},
     .attributes = "runs channels",
     .internal = true,
     .create = make<Channels>},
    {.name = "ConvOfChannels",
     .inputs = {2, 4},
     .attributes = "first_channel activation alpha beta",
     .internal = true,
     .create = make<ConvOfChannels>},
};

Shape with_channels(Shape shape, int64_t channels) {
  shape[3] = channels;
  return shape;
}

size_t row_bytes(const TensorView& image) {
  return static_cast<size_t>(image.shape.product(2, 4)) * element_size(image.type);
}

}  // namespace

std::span<const OpDef> channels_ops() { return kOps; }

Channels::Channels(const Node& node)
    : channels_(node.attributes.integer("channels")), input_channels_(node.inputs.size()) {
  const std::span<const int64_t> all = node.attributes.integers("runs");
  for (size_t at = 0; at < all.size(); at += kFieldsOfRun)
    runs_.push_back({all[at], all[at + 1], all[at + 2], all[at + 3], all[at + 4]});
  row_copies_.resize(runs_.size());
}

Attributes Channels::attributes(std::span<const ChannelRun> runs, int64_t channels) {
  std::vector<int64_t> all;
  for (const ChannelRun& run : runs) {
    for (const int64_t field : {run.input, run.from, run.count, run.to, run.step})
      all.push_back(field);
  }
  return {{"runs", all}, {"channels", channels}};
}

void Channels::infer(const Call& call) {
  const TensorView& x = call.in();
  call.set_output(0, x.type, with_channels(x.shape, channels_));
  type_ = x.type;
  width_ = x.shape[2];
  element_size_ = element_size(x.type);
  int64_t covered = 0;
  for (size_t index = 0; index < runs_.size(); ++index) {
    const ChannelRun& run = runs_[index];
    const auto input = static_cast<size_t>(run.input);
    input_channels_[input] = call.in(input).shape.back();
    row_copies_[index] = copy_of(run, 1);
    covered += run.count;
  }
  bytes_to_clear_ = covered < channels_ ? row_bytes(call.out()) : 0;
}

StridedCopy Channels::copy_of(const ChannelRun& run, size_t rows) const {
  return {{static_cast<int64_t>(rows) * width_, run.count},
          {input_channels_[static_cast<size_t>(run.input)], 1},
          {channels_, run.step},
          type_};
}

void Channels::copy(FunctionRef<const std::byte*(size_t)> row_of, size_t rows,
                    std::byte* to) const {
  std::memset(to, 0, rows * bytes_to_clear_);
  for (size_t index = 0; index < runs_.size(); ++index) {
    const ChannelRun& run = runs_[index];
    const auto copy_by = [&](const StridedCopy& box) {
      box.run(row_of(static_cast<size_t>(run.input)) + run.from * element_size_,
              to + run.to * element_size_);
    };
    rows == 1 ? copy_by(row_copies_[index]) : copy_by(copy_of(run, rows));
  }
}

void Channels::copy_rows(const Call& call, size_t first, size_t last) const {
  // Short rows would spend their time in setting out, so they go together.
  constexpr size_t kShortRowBytes = 1024, kBlockBytes = 16384;
  const size_t bytes = row_bytes(call.out());
  const size_t block = bytes < kShortRowBytes ? kBlockBytes / bytes : 1;
  for (size_t row = first; row < last; row += block) {
    const auto at = [&](const TensorView& image) {
      return image.as<std::byte>() + row * row_bytes(image);
    };
    copy([&](size_t input) { return at(call.in(input)); }, std::min(block, last - row),
         at(call.out()));
  }
}

void Channels::run(const Call& call) {
  copy_rows(call, 0, static_cast<size_t>(call.out().shape.product(0, 2)));
}

ConvOfChannels::ConvOfChannels(const Node& node)
    : first_channel_(node.attributes.integer("first_channel", 0)),
      activation_(read_activation(node.attributes)) {}

void ConvOfChannels::infer(const Call& call) {
  call.set_output(0, call.in().type, with_channels(call.in().shape, call.in(1).shape[0]));
}

size_t ConvOfChannels::scratch_bytes(const Call& call) const {
  return call.has_input(kResidualInput) ? call.out().bytes() : 0;
}

void ConvOfChannels::run(const Call& call) {
  const TensorView& x = call.in();
  const TensorView& y = call.out();
  const int64_t pixels = y.shape.product(0, 3);
  const int64_t depth = call.in(1).shape.back();
  reference::Epilogue epilogue = epilogue_of(call, activation_);
  const TensorView padded{call.scratch, y.type, y.shape};
  if (epilogue.residual != nullptr) {
    const int64_t given = epilogue.residual->elements() / pixels;
    std::memset(padded.data, 0, padded.bytes());
    StridedCopy({pixels, given}, {given, 1}, {y.shape.back(), 1}, y.type)
        .run(epilogue.residual->data, padded.data);
    epilogue.residual = &padded;
  }
  reference::matmul({pixels, y.shape.back(), depth, x.shape.back(), 1, 1, depth},
                    {x.address(first_channel_), x.type, x.shape}, call.in(1), epilogue, y);
}

double ConvOfChannels::multiply_adds(const Call& call) const {
  return static_cast<double>(call.out().elements()) * static_cast<double>(call.in(1).shape.back());
}

}  // namespace skiff
