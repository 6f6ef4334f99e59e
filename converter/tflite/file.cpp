#include "converter/tflite/file.h"

#include <algorithm>

namespace skiff::tflite {
namespace {

constexpr uint64_t kLeastBudget = uint64_t{256} << 20;
constexpr uint64_t kBudgetPerByte = 128;

}  // namespace

std::string_view view_of(const flatbuffers::String* text) {
  return text != nullptr ? std::string_view(text->c_str(), text->size()) : std::string_view();
}

Shape shape_of(const flatbuffers::Vector<int32_t>* values) {
  Shape shape;
  for (flatbuffers::uoffset_t i = 0; i < size_of(values); ++i) shape.push_back(values->Get(i));
  return shape;
}

File::File(Blob bytes, const Limits& limits)
    : bytes_(aligned_for(std::move(bytes), sizeof(uint64_t))),
      limits_(limits),
      budget_(kLeastBudget + kBudgetPerByte * bytes_.size) {
  if (bytes_.size > static_cast<uint64_t>(limits.file_bytes)) {
    fail(Status::limit_exceeded, "the file is larger than the limit of ", limits.file_bytes,
         " bytes");
  }
  const size_t size = std::min<size_t>(bytes_.size, FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  constexpr flatbuffers::uoffset_t kDepth = 16;
  const auto most_tables = static_cast<flatbuffers::uoffset_t>(size / 4);
  flatbuffers::Verifier verifier(bytes_.as<uint8_t>(), size, kDepth, most_tables);
  require(fb::VerifyModelBuffer(verifier), "the file is no TFLite model, or is damaged");
  model_ = fb::GetModel(bytes_.data);
  require_supported(model_->version() == 3, "the model has TFLite schema version ",
                    model_->version(), ", not 3");
}

Blob File::buffer(uint32_t index) const {
  if (index == 0 && size_of(model_->buffers()) == 0) return {};
  const fb::Buffer& buffer = entry_of(model_->buffers(), index, "buffer");
  if (buffer.offset() > 1) {
    require(buffer.offset() <= bytes_.size && buffer.size() <= bytes_.size - buffer.offset(),
            "its data reaches beyond the end of the file");
    return bytes_.slice(bytes_.data + buffer.offset(), static_cast<size_t>(buffer.size()));
  }
  if (buffer.data() == nullptr) return {};
  return bytes_.slice(buffer.data()->data(), buffer.data()->size());
}

void File::spend(size_t bytes) {
  if (bytes > budget_) {
    fail(Status::limit_exceeded, "the model expands to far more than the size of its file");
  }
  budget_ -= bytes;
}

void File::count_node() {
  if (++nodes_ > limits_.nodes) {
    fail(Status::limit_exceeded, "the model has more than ", limits_.nodes, " nodes");
  }
}

void File::attempt(FunctionRef<std::string()> place, FunctionRef<void()> action) {
  try {
    action();
  } catch (Error& error) {
    error.locate(place());
    if (error.status() != Status::unsupported) throw;
    problems_.emplace_back(error.what());
    spend(sizeof(Tensor) + problems_.back().size());
  }
}

void File::fail_on_problems() const {
  if (problems_.empty()) return;
  if (problems_.size() == 1) fail(Status::unsupported, problems_[0]);
  std::string message = text(problems_.size(), " parts of the model are not supported:");
  for (const std::string& problem : problems_) message += "\n  " + problem;
  throw Error(Status::unsupported, std::move(message));
}

}  // namespace skiff::tflite
